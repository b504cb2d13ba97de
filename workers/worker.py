"""The worker loop: cameras first, then files, and the runs of workers that have died."""

import logging
import os
import signal
import subprocess
import time
from contextlib import suppress
from math import inf
from threading import Event, Thread

from eyestream.shared.errors import InputError
from eyestream.shared.messages import pack_outcome
from eyestream.shared.processes import Child, stop_all
from eyestream.shared.store import Address, Store, Unreachable, work
from eyestream.shared.transport import SharedMemory
from eyestream.workers.analyst import Analyst

log = logging.getLogger(__name__)

# Seconds between signs of life, and between looks for abandoned runs.
HEARTBEAT = 1.0
# A run given out this often may be what kills its workers, so it gets a process of its own.
SUSPECT_TRIES = 3
# A run is marked as failed after it has crashed this many child processes.
CRASHES_TO_FAIL = 3
# No run takes this many seconds, even with kernels to compile on a crowded machine.
STUCK_SECONDS = 300
# Cameras' turns taken at once under load: enough to share round trips, and about this much work.
MAX_TURNS, BATCH_SECONDS = 8, 0.005


def serve(
    stop: Event, address: Address, memory: SharedMemory | None = None, model: bytes | None = None
) -> None:
    """Serve the frame streams until `stop` is set, and finish what is in hand."""
    _Worker(stop, address, memory).run(model)


def serve_alone(
    stop: Event, address: Address, memory: SharedMemory | None, delivery: work.Delivery
) -> None:
    Analyst(Store(address, stop), memory).serve_run(delivery)


class _Worker:
    def __init__(self, stop: Event, address: Address, memory: SharedMemory | None) -> None:
        self._stop, self._memory = stop, memory
        self._store = Store(address, stop)
        self._analyst = Analyst(self._store, memory)
        self._held: work.Delivery | None = None
        self._stuck_at = inf
        self._done = Event()

    def run(self, model: bytes | None) -> None:
        with suppress(InputError):  # Each job that uses a damaged model is told.
            self._analyst.warm_up(model)
        heart = Thread(target=self._beat, daemon=True)
        heart.start()
        next_look = 0.0
        while not self._stop.is_set():
            turns: list[work.Turn] = []
            if time.monotonic() >= next_look:
                self._held = work.reclaim(self._store)
                next_look = 0.0 if self._held else time.monotonic() + HEARTBEAT
            if not self._held:
                turns, self._held = work.take(self._store, 1, HEARTBEAT)
            self._serve_cameras(turns)
            if self._held:
                self._serve_run(self._held)
        self._done.set()
        heart.join()
        self._store.leave()

    def _serve_cameras(self, turns: list[work.Turn]) -> None:
        """Serve turns until no camera waits."""
        while turns:
            start = time.monotonic()
            if not self._analyst.serve_turns(turns) or self._stop.is_set():
                return
            affordable = int(BATCH_SECONDS * len(turns) / (time.monotonic() - start))
            turns, _ = work.take(self._store, max(1, min(affordable, MAX_TURNS)), None)

    def _serve_run(self, delivery: work.Delivery) -> None:
        if delivery.tries >= SUSPECT_TRIES:
            self._isolate(delivery)
        else:
            self._stuck_at = time.monotonic() + STUCK_SECONDS
            self._analyst.serve_run(delivery)
        self._held, self._stuck_at = None, inf

    def _isolate(self, delivery: work.Delivery) -> None:
        """Try a suspect run in a child. If this worker dies meanwhile, the run is not blamed."""
        arguments = (self._store.address, self._memory, delivery)
        for _ in range(CRASHES_TO_FAIL):
            child = Child(
                "trial", f"{__name__}:serve_alone", *arguments, inherit=self._memory or ()
            )
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(STUCK_SECONDS)
            ending = child.ending() or "hung"
            stop_all([child], 0)
            if child.process.returncode == 0 or self._stop.is_set():
                return
        problem = f"set aside a run of frames: each worker that tried it {ending}"
        self._store.report(problem)
        work.settle(self._store, delivery, pack_outcome(error=problem))

    def _beat(self) -> None:
        last, busy, load = time.monotonic(), time.process_time(), 0.0
        while True:
            with suppress(Unreachable):
                self._store.heartbeat("worker", load=load, frames=self._analyst.frames)
                if held := self._held:
                    work.keep(self._store, held)
            if time.monotonic() > self._stuck_at:
                log.error("a run has taken over %d seconds; giving it up", STUCK_SECONDS)
                os.kill(os.getpid(), signal.SIGKILL)
            if self._done.wait(HEARTBEAT):
                return
            now, used = time.monotonic(), time.process_time()
            last, busy, load = now, used, min(1.0, (used - busy) / (now - last))
