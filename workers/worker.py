"""The worker's loops: one for cameras and one for files, so that no run delays a camera."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from threading import Event, Lock

from eyestream.shared import health
from eyestream.shared.messages import pack_result
from eyestream.shared.processes import Child, run_threads, stop_all
from eyestream.shared.store import Address, Shard, Store, Unreachable, members, work
from eyestream.shared.transport.receiver import Receiver
from eyestream.vision.model_file import model_digest, read_model
from eyestream.workers.analyst import Analyst
from eyestream.workers.models import STUCK_SECONDS, Models

log = logging.getLogger(__name__)

# Seconds of one wait for work, and so between looks for abandoned runs.
WAIT = 1.0
# Seconds between tidyings of the streams.
TIDY = 10
# A run given out this often may be what kills its workers, so it gets a process of its own.
SUSPECT_TRIES = 3
# A run is marked as failed after it has crashed this many child processes.
CRASHES_TO_FAIL = 3
# A worker that is at work for this share of the time has none to spare.
FULL = 0.8
# A camera's frame gives up the interpreter at each kernel, and must not wait 5 ms to get it back.
SWITCH_SECONDS = 0.0003


def serve(stop: Event, address: Address, model: bytes | None = None) -> None:
    """Serve the streams until `stop` is set, and finish what is in hand."""
    sys.setswitchinterval(SWITCH_SECONDS)
    _Worker(stop, address).run(model or read_model())


def serve_alone(stop: Event, address: Address, shard: int, delivery: work.Delivery) -> None:
    store = Store(address, stop)
    Analyst(Models(store), Receiver()).serve_run(store.shards[shard], delivery)


class _Lane:
    """Work of one kind. Each shard has a thread that waits for it, and they take turns."""

    def __init__(self) -> None:
        self._lock = Lock()
        self.since = inf  # When the work in hand began.
        self._seconds = 0.0
        self._sample = time.monotonic(), 0.0
        self.busy = 0.0  # The share of the time.

    @contextmanager
    def working(self) -> Iterator[None]:
        while not self._lock.acquire(timeout=WAIT):
            health.beat()
        self.since = time.monotonic()
        try:
            yield
        finally:
            self._seconds, self.since = self._seconds + time.monotonic() - self.since, inf
            self._lock.release()

    def measure(self) -> None:
        now, (then, before) = time.monotonic(), self._sample
        if now - then >= members.HEARTBEAT:
            self._sample = now, self._seconds + max(0.0, now - self.since)
            self.busy = (self._sample[1] - before) / (now - then)


class _Worker:
    def __init__(self, stop: Event, address: Address) -> None:
        self._stop, self._store = stop, Store(address, stop)
        # Work in hand fails at once in an outage, or a shard that is down would hold up the rest.
        fail_fast = self._store.with_stop(None)
        self._fail_fast = dict(zip(self._store.shards, fail_fast.shards, strict=True))
        self._models, self._receiver = Models(fail_fast), Receiver()
        self._analyst = Analyst(self._models, self._receiver)
        self._member = members.Member(fail_fast, "worker")
        self._cameras, self._files = _Lane(), _Lane()
        self._held: dict[Shard, list[work.Delivery]] = {}

    def run(self, model: bytes) -> None:
        self._models.load(model_digest(model), model)
        self._models.wanted = members.wanted_models(self._store)
        self._load_wanted()  # Before the first heartbeat, so that no camera's frame waits for one.
        loops = [
            partial(loop, shard)
            for shard in self._store.shards
            for loop in (self._serve_cameras, self._serve_files)
        ]
        run_threads(self._stop, [*loops, self._heartbeat, self._keep_models_loaded])
        self._member.leave()

    def _serve_cameras(self, shard: Shard) -> None:
        while not self._stop.is_set():
            health.beat()
            for delivery in work.take(shard, self._receiver.streams(shard, "live"), WAIT):
                with self._cameras.working(), suppress(Unreachable):
                    self._analyst.serve_turns(self._fail_fast[shard], delivery)

    def _serve_files(self, shard: Shard) -> None:
        reclaim_at = tidy_at = 0.0
        while not self._stop.is_set():
            health.beat()
            streams, now = self._receiver.streams(shard, "frames"), time.monotonic()
            if now >= tidy_at:
                work.tidy(shard, [*streams, *self._receiver.streams(shard, "live")])
                tidy_at = now + TIDY
            if self._cameras.busy > FULL:  # Cameras go before files.
                self._stop.wait(members.HEARTBEAT)
                continue
            abandoned = work.reclaim(shard, streams) if now >= reclaim_at else None
            if now >= reclaim_at and not abandoned:
                reclaim_at = now + WAIT
            self._held[shard] = [abandoned] if abandoned else work.take(shard, streams, WAIT)
            for delivery in self._held[shard]:
                with self._files.working():
                    health.beat(STUCK_SECONDS)
                    if delivery.tries >= SUSPECT_TRIES:
                        self._isolate(shard, delivery)
                    else:
                        with suppress(Unreachable):  # The run is then given out again.
                            self._analyst.serve_run(self._fail_fast[shard], delivery)
            self._held[shard] = []

    def _isolate(self, shard: Shard, delivery: work.Delivery) -> None:
        """Try a suspect run in a child. If this worker dies meanwhile, the run is not blamed."""
        arguments = (self._store.address, self._store.shards.index(shard), delivery)
        outages = self._store.client.outages
        for _ in range(CRASHES_TO_FAIL):
            self._files.since = time.monotonic()
            health.beat(STUCK_SECONDS)
            child = Child("trial", f"{__name__}:serve_alone", *arguments)
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(STUCK_SECONDS - 10)
            ending = child.ending()
            stop_all([child], 0)
            # A child that hangs may only be waiting for Redis.
            if (
                child.process.returncode == 0
                or self._stop.is_set()
                or self._store.client.outages != outages
            ):
                return
        problem = f"set aside a run of frames: each worker that tried it {ending or 'hung'}"
        self._store.report(problem)
        work.settle(shard, delivery, outcome=pack_result(error=problem))

    def _heartbeat(self) -> None:
        while True:
            health.beat()
            lanes = (self._cameras, self._files)
            if time.monotonic() > min(lane.since for lane in lanes) + STUCK_SECONDS:
                log.error("some frames have taken over %d seconds; giving them up", STUCK_SECONDS)
                os.kill(os.getpid(), signal.SIGKILL)
            for lane in lanes:
                lane.measure()
            busy = min(1.0, sum(lane.busy for lane in lanes))
            for shard, held in list(self._held.items()):
                for delivery in held:
                    with suppress(Unreachable):
                        work.keep(self._fail_fast[shard], delivery)
            with suppress(Unreachable):
                self._models.wanted = self._member.heartbeat(
                    host=self._receiver.host,
                    models=self._models.digests(),
                    spare=busy < FULL,
                    busy=busy,
                    frames=self._analyst.frames,
                ).models
            self._receiver.release_idle()
            if self._stop.wait(members.HEARTBEAT):
                return

    def _keep_models_loaded(self) -> None:
        while not self._stop.wait(members.HEARTBEAT / 2):
            health.beat()
            self._load_wanted()

    def _load_wanted(self) -> None:
        for digest in self._models.wanted:
            with suppress(Unreachable):
                self._models.load(digest)
