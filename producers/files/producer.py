"""A process that decodes recorded videos, several at once."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from threading import Event, Lock, get_ident

from eyestream.producers.files.decoding import Context, Decoding, Task
from eyestream.producers.files.given import GivenFile
from eyestream.producers.files.supply import GivenFiles, SubmittedFiles, Supply
from eyestream.shared import health
from eyestream.shared.allowance import Allowance
from eyestream.shared.processes import run_threads
from eyestream.shared.store import Address, Shard, Store, Unreachable, members
from eyestream.shared.transport.sender import Sender

# FFmpeg gains little from more threads on one video, and each holds frames in memory.
MAX_THREADS = 8
# Files yield to cameras, whose decoders have a niceness of 10.
NICENESS_BESIDE_CAMERAS = 19
# Seconds for which a producer that stops lets workers finish the runs in its memory.
DRAIN_SECONDS = 2


def serve_queue(
    stop: Event, address: Address, allowance: Allowance, budget: int, decoders: int
) -> None:
    """Decode submitted files until stopped."""
    store = Store(address, stop)
    FileProducer(store, stop, SubmittedFiles(store, allowance), budget, decoders).run()


def serve_given(
    stop: Event,
    address: Address,
    given: Sequence[GivenFile],
    model: bytes,
    budget: int,
    decoders: int,
) -> None:
    """Decode these files, in a child whose exit status says if it left any job unfinished."""
    store = Store(address, stop)
    supply = GivenFiles(store, given, model, decoders)
    FileProducer(store, stop, supply, budget, decoders, given).run()
    if not supply.exhausted:
        os._exit(1)


class FileProducer:
    def __init__(
        self,
        store: Store,
        stop: Event,
        supply: Supply,
        budget: int,
        decoders: int,
        given: Sequence[GivenFile] = (),
    ) -> None:
        self._store, self._stop, self._supply, self._decoders = store, stop, supply, decoders
        self._given, self._private = bool(given), any(file.job.private for file in given)
        self._sender = Sender(budget)
        self._member = members.Member(store, "file producer")
        threads = min(decoders, MAX_THREADS) if len(given) == 1 else 1
        self._context = Context(store, stop, self._sender, self._given, threads, self._on_run)
        self._choosing = Lock()
        self._changed = Event()  # There may be something new for a free decoder.
        self._busy: dict[int, bool] = {}  # For each decoder at work: whether it has published.
        self._beside_cameras = False

    def run(self) -> None:
        """Returns when the supply is exhausted, or once stopped."""
        loops = [partial(self._keep_leases, shard) for shard in self._store.shards]
        try:
            for shard in self._store.shards:  # Nothing may be leased before Redis knows by whom.
                self._renew(shard)
            run_threads(self._stop, [*loops, *[self._decode] * self._decoders])
            self._drain()
        finally:
            self._member.leave()
            self._sender.memory.close()

    def _keep_leases(self, shard: Shard) -> None:
        while not self._stop.wait(members.HEARTBEAT):
            health.beat()
            if health.is_healthy():  # A stuck decoder's section should go to another producer.
                self._renew(shard)

    def _renew(self, shard: Shard) -> None:
        streams = self._sender.streams(shard, "frames")
        members.renew(shard, private=self._private, takes_files=not self._given, streams=streams)
        if shard is self._store.hub:
            others = self._member.heartbeat(
                host=self._sender.memory.host,
                decoders=self._decoders,
                busy=len(self._busy) / self._decoders,
                **self._supply.facts(),
            )
            self._sender.workers, self._beside_cameras = others.workers, others.cameras
            self._sender.memory.release_idle()
        self._sender.settle_runs(shard)

    def _decode(self) -> None:
        while task := self._next_task():
            self._busy[get_ident()] = False
            try:
                Decoding(task, self._context).run()
            finally:
                del self._busy[get_ident()]
                self._changed.set()

    def _next_task(self) -> Task | None:
        """Of the free decoders, one looks for work and the others wait behind it."""
        while not self._choosing.acquire(timeout=1):
            health.beat()
        try:
            while not self._stop.is_set():
                health.beat()
                self._changed.clear()
                with suppress(MemoryError):  # A full Redis has no room for the model yet.
                    if task := self._supply.next_task():
                        return task
                if self._supply.exhausted:
                    self._stop.set()
                else:
                    self._changed.wait(self._supply.pause)
            return None
        finally:
            self._choosing.release()

    def _on_run(self) -> None:
        if not self._busy[get_ident()]:  # The file can now be split.
            self._busy[get_ident()] = True
            self._changed.set()
        if self._beside_cameras and sys.platform == "linux":  # There it is the thread's alone.
            os.setpriority(os.PRIO_PROCESS, 0, NICENESS_BESIDE_CAMERAS)

    def _drain(self) -> None:
        deadline = time.monotonic() + DRAIN_SECONDS
        with suppress(Unreachable):
            while (
                self._sender.settle_runs()
                and self._sender.workers.local
                and time.monotonic() < deadline
            ):
                time.sleep(0.02)
