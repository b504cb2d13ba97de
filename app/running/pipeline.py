"""The whole pipeline on one machine: Redis, producers and workers around a collector."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import ceil, inf
from threading import Event
from typing import TypeVar

from eyestream.collector.collector import Collector
from eyestream.collector.outputs import Output
from eyestream.collector.source import Source
from eyestream.running.private_redis import PrivateRedis
from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.messages import MAX_FRAME_BYTES, MAX_RUN_BYTES, Job
from eyestream.shared.processes import Child, cores, stop_all
from eyestream.shared.store import Address, Store, Unreachable, jobs
from eyestream.shared.store.status import read_status
from eyestream.shared.transport import RING, SharedMemory
from eyestream.sources import Sources
from eyestream.tracks.metadata import SourceRecord

T = TypeVar("T")

# Bytes of frames that may wait in Redis: a few runs, which is enough to keep workers fed.
BUDGET = 64 << 20
# More threads than this in one process slow each other.
CAMERAS_PER_PROCESS = 10
MAX_WORKERS = 256
LAST_IN_LINE = 19  # The greatest niceness.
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
        on_events: Callable[[Source], None] | None = None,
    ) -> None:
        self.stop = Event()  # Set it to end the cameras in good order.
        self._sources, self._setup = sources, setup
        self._open = {job.id: job for job in sources.jobs}
        self._workers: list[Child] = []
        self._producers: list[tuple[Child, list[Job]]] = []
        with ExitStack() as stack:
            self._memory = None if setup.redis else SharedMemory.create()
            if self._memory:
                stack.callback(self._memory.close)
            private = None if setup.redis else PrivateRedis()
            if private:
                stack.callback(private.close)
            self._address = setup.redis or Address(private.url if private else "")
            # A private Redis that dies stays dead, but another may come back.
            self._store = Store(self._address, Event() if setup.redis else None)
            stack.callback(self._store.close)
            if setup.redis:
                self._store.check()
                stack.callback(self._cancel_jobs)
            stack.callback(self._stop_children)
            self._start_children()
            if private:
                private.wait_until_up()
            self.collector = Collector(self._store, output, sources.jobs, on_events)
            stack.callback(self.collector.close)
            stack.callback(setattr, self._store, "stop", None)
            self._stack = stack.pop_all()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def steps(self) -> Iterator[tuple[Job, SourceRecord] | None]:
        """Collect until every job has ended. Yields each that ends, and None between polls."""
        deadline = time.monotonic() + (self._setup.duration or inf)
        next_check = 0.0
        while self._open:
            for job, summary in self.collector.poll():
                del self._open[job.id]
                yield job, summary
            yield None
            if self._open and (now := time.monotonic()) >= next_check:
                self._check_children()
                next_check = now + CHECK
                unfinished = [job.name for job in self._open.values() if not job.live]
                if unfinished and now > deadline:
                    raise EyestreamError(f"{unfinished[0]}: the duration ran out before its end")

    def _start_children(self) -> None:
        sources, memory = self._sources, self._memory
        workers = self._setup.workers
        slots = memory and memory.reserve(cores() + max(2, workers or cores()), MAX_RUN_BYTES)
        self._rings = memory and {
            camera.name: memory.reserve(RING, MAX_FRAME_BYTES) for camera, _ in sources.cameras
        }
        self._cameras_started = not sources.cameras
        for _ in range(1 if workers is None else workers):
            self._add_worker()
        if sources.files:
            arguments = (
                sources.files,
                self._setup.model,
                BUDGET,
                cores(),
                memory and (memory, slots),
            )
            self._add_producer(
                "files.batch:produce_for_track", [job for job, _ in sources.files], *arguments
            )
            if sources.cameras:  # They go first in decoding too.
                os.setpriority(os.PRIO_PROCESS, self._producers[-1][0].process.pid, LAST_IN_LINE)

    def _start_cameras(self) -> None:
        memory = self._memory
        for some in per_process(self._sources.cameras):
            arguments = (
                some,
                self._setup.model,
                self._setup.duration,
                memory and (memory, self._rings),
            )
            self._add_producer("cameras.leases:serve_given", [job for _, job in some], *arguments)
        self._cameras_started = True

    def _add_worker(self) -> None:
        arguments = (self._address, self._memory, self._setup.model)
        function = "eyestream.workers.worker:serve"
        self._workers.append(Child("worker", function, *arguments, inherit=self._memory or ()))

    def _add_producer(self, function: str, its_jobs: list[Job], *arguments: object) -> None:
        function = f"eyestream.producers.{function}"
        child = Child("producer", function, self._address, *arguments, inherit=self._memory or ())
        self._producers.append((child, its_jobs))

    def _check_children(self) -> None:
        for worker in self._workers:
            if ending := worker.ending():
                if worker.process.returncode > 0:
                    raise EyestreamError(f"a worker {ending}")
                worker.restart()
        loads = [worker.load for worker in read_status(self._store).workers]
        # Cameras start once a worker can take their frames, which would otherwise be dropped.
        if not self._cameras_started and (loads or not self._workers):
            self._start_cameras()
        busy = BUSY_WITH_CAMERAS if self._sources.cameras else BUSY_WITH_FILES
        all_busy = len(loads) >= len(self._workers) and sum(loads) > busy * len(loads)
        if self._setup.workers is None and all_busy:
            for _ in range(min(len(self._workers), cores() - len(self._workers))):
                self._add_worker()
        for producer, its_jobs in self._producers:
            if self.stop.is_set():
                producer.process.terminate()
            # A producer that ends well has ended its jobs, though results may still be unread.
            if producer.process.poll() and any(job.id in self._open for job in its_jobs):
                name = next(job.name for job in its_jobs if job.id in self._open)
                raise EyestreamError(f"{name}: its producer {producer.ending()} before the end")

    def _stop_children(self) -> None:
        stop_all([producer for producer, _ in self._producers], 0)
        # On a shared Redis a worker may hold another job's run, so it gets time to finish.
        stop_all(self._workers, 2 if self._setup.redis else 0)

    def _cancel_jobs(self) -> None:
        with suppress(Unreachable):
            for job in self._sources.jobs:
                jobs.cancel(self._store, job.id)
                jobs.forget(self._store, job.id)
