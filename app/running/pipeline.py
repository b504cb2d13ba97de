"""The whole pipeline on one machine: Redis, producers and workers around a collector."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import ceil, inf
from threading import Event as Flag
from typing import TypeVar

from eyestream.collector.collector import Ended, TrackCollector
from eyestream.collector.outputs import Output
from eyestream.collector.source import Source
from eyestream.producers.decode.cuda import check_decoder
from eyestream.producers.files.given import WAITING_FILES
from eyestream.running.private_redis import PrivateRedis
from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.messages import Job
from eyestream.shared.processes import Child, cores, stop_all
from eyestream.shared.store import (
    Address,
    Store,
    Unreachable,
    check_eviction,
    connect,
    files,
    members,
)
from eyestream.sources import Sources
from eyestream.tracks.events import Event

T = TypeVar("T")

# Bytes of files' frames that may wait in Redis: a few runs of 1080p, to keep workers fed.
BUDGET = 256 << 20
# More threads than this in one process slow each other.
CAMERAS_PER_PROCESS = 10
MAX_WORKERS = 256
# Without a number of workers, more are started while those there use this much of a core each.
BUSY_WITH_FILES, BUSY_WITH_CAMERAS = 0.8, 0.5
# Seconds between checks on the children.
CHECK = 0.25


@dataclass(frozen=True, slots=True)
class Setup:
    """How the pipeline runs. Only the model affects the rows."""

    model: bytes
    workers: int | None = None
    redis: Address | None = None
    duration: float | None = None

    def __post_init__(self) -> None:
        fewest = 0 if self.redis else 1
        if self.workers is not None and not fewest <= self.workers <= MAX_WORKERS:
            raise UsageError(f"workers is {self.workers}: give {fewest} to {MAX_WORKERS}")
        if self.duration is not None and not 0 < self.duration < inf:
            raise UsageError(f"duration is {self.duration}: give seconds above 0")


def per_process(cameras: Sequence[T]) -> list[Sequence[T]]:
    """The cameras in even groups, one for each process."""
    processes = ceil(len(cameras) / CAMERAS_PER_PROCESS)
    return [cameras[index::processes] for index in range(processes)]


class Pipeline:
    """A context in which `steps` runs the sources. Leaving it, however, leaves no process."""

    def __init__(
        self,
        sources: Sources,
        output: Output,
        setup: Setup,
        on_events: Callable[[Source, Sequence[Event]], None] | None = None,
    ) -> None:
        check_decoder(sources.jobs[0].options)
        self.stop = Flag()  # Set it to end the cameras in good order.
        self._sources, self._setup, self._cores = sources, setup, cores()
        self._open = {job.id: job for job in sources.jobs}
        self._workers: list[Child] = []
        self._producers: list[tuple[Child, list[Job]]] = []
        with ExitStack() as stack:
            private = None
            if setup.redis:
                check_eviction(store := connect(setup.redis))
                self._store = store.with_stop(Flag())  # An outage is waited out.
                stack.callback(store.close)
                stack.callback(self._cancel_jobs, store)
            else:
                stack.callback((private := PrivateRedis()).close)
                self._store = Store(Address(private.url), private.ended)
                stack.callback(self._store.close)
            stack.callback(self._stop_children)
            self._start_children()
            if private:
                private.wait_until_up()
            shard, at_once = self._store.shard(sources.jobs[0].id), self._cores + WAITING_FILES
            self.collector = TrackCollector(shard, output, sources.jobs, at_once, on_events)
            stack.callback(self.collector.close)
            stack.callback(setattr, self._store, "stop", None)
            self._stack = stack.pop_all()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def steps(self) -> Iterator[Ended | None]:
        """Collect until every job has ended. Yields each that ends, and None between polls."""
        deadline = time.monotonic() + (self._setup.duration or inf)
        next_check = 0.0
        while self._open:
            for ended in self.collector.poll():
                del self._open[ended.job.id]
                yield ended
            yield None
            if self._open and (now := time.monotonic()) >= next_check:
                self._check_children()
                next_check = now + CHECK
                unfinished = (job.name for job in self._open.values() if not job.live)
                if now > deadline and (name := next(unfinished, None)):
                    raise EyestreamError(f"{name}: the duration ran out before its end")

    def _start_children(self) -> None:
        sources, setup = self._sources, self._setup
        for _ in range(1 if setup.workers is None else setup.workers):
            self._add_worker()
        if sources.files:
            arguments = (sources.files, setup.model, BUDGET, self._cores)
            self._add_producer("files.producer", [file.job for file in sources.files], *arguments)
        for some in per_process(sources.cameras):
            # They connect once a worker can take their frames, which would otherwise be dropped.
            needs_worker = bool(self._workers)
            jobs = [each.job for each in some]
            self._add_producer(
                "cameras.leases", jobs, some, setup.model, setup.duration, needs_worker
            )

    def _add_worker(self) -> None:
        function = "eyestream.workers.worker:serve"
        self._workers.append(Child("worker", function, self._store.address, self._setup.model))

    def _add_producer(self, module: str, its_jobs: list[Job], *arguments: object) -> None:
        function = f"eyestream.producers.{module}:serve_given"
        self._producers.append(
            (Child("producer", function, self._store.address, *arguments), its_jobs)
        )

    def _check_children(self) -> None:
        for worker in self._workers:
            if ending := worker.ending():
                if worker.process.returncode > 0:
                    raise EyestreamError(f"a worker {ending}")
                worker.restart()
        if self._setup.workers is None and len(self._workers) < self._cores and self._all_busy():
            for _ in range(min(len(self._workers), self._cores - len(self._workers))):
                self._add_worker()
        for producer, its_jobs in self._producers:
            if self.stop.is_set():
                producer.process.terminate()
            # A producer that ends well has ended its jobs, though results may still be unread.
            if producer.process.poll() and any(job.id in self._open for job in its_jobs):
                name = next(job.name for job in its_jobs if job.id in self._open)
                raise EyestreamError(f"{name}: its producer {producer.ending()} before the end")

    def _all_busy(self) -> bool:
        facts = members.read_members(self._store).facts
        loads = [member["load"] for member in facts if member["role"] == "worker"]
        busy = BUSY_WITH_CAMERAS if self._sources.cameras else BUSY_WITH_FILES
        return len(loads) >= len(self._workers) and sum(loads) > busy * len(loads)

    def _stop_children(self) -> None:
        # On a shared Redis they leave in good order, since a worker may hold another job's run.
        producers = [producer for producer, _ in self._producers]
        stop_all([*producers, *self._workers], 2 if self._setup.redis else 0)

    def _cancel_jobs(self, store: Store) -> None:
        with suppress(Unreachable):
            for job in self._sources.jobs:
                files.cancel(store, job.id)
                files.forget(store, job.id)
            members.Member(store, "collector").leave()
