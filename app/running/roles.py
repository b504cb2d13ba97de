"""The service's three roles, each as a process that runs until it is done or told to stop."""

import logging
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import ceil, inf
from pathlib import Path
from threading import Event, Timer

from eyestream.collector.collector import Collector
from eyestream.collector.outputs import Folder
from eyestream.producers.cameras.roster import Roster
from eyestream.running.pipeline import CAMERAS_PER_PROCESS, per_process
from eyestream.shared.durable import writing
from eyestream.shared.processes import Child, cores, stop_all, stop_on
from eyestream.shared.store import Store, Unreachable
from eyestream.sources import Sources
from eyestream.tracks.metadata import SourceRecord

log = logging.getLogger(__name__)

# Seconds between checks on the children, and so also between restarts of one that keeps dying.
CHECK = 0.5


@contextmanager
def serving(store: Store, monitor: str | None) -> Iterator[Event]:
    """The event that SIGTERM and Ctrl-C set, with the monitoring endpoints up if wanted."""
    stop = stop_on(signal.SIGTERM, signal.SIGINT)
    with ExitStack() as stack:
        if monitor:
            from eyestream.web.monitor import monitoring

            stack.enter_context(monitoring(monitor, store.address))
        yield stop


def work(stop: Event, store: Store, count: int) -> None:
    workers = [
        Child("worker", "eyestream.workers.worker:serve", store.address) for _ in range(count)
    ]
    log.info("serving %s with %d worker%s", store.server, count, "s" * (count > 1))
    try:
        while not stop.wait(CHECK):
            _revive(workers)
    finally:
        stop_all(workers)


def collect(stop: Event, store: Store, folder: Folder) -> None:
    store.stop = stop
    collector = Collector(store, folder)
    log.info("collecting from %s", store.server)
    with suppress(Unreachable):  # Only once it has been told to stop.
        while not stop.is_set():
            for _, summary in collector.poll():
                if summary.problem:
                    log.error("%s: %s", summary.name, summary.problem)
                else:
                    log.info("%s: wrote %d frames", summary.name, summary.frames)
    collector.close(save=True)


def produce(
    stop: Event, store: Store, sources: Sources, model: bytes, budget: int, duration: float | None
) -> list[SourceRecord]:
    """Publish these files and cameras, and return the failures."""
    from eyestream.producers.files.batch import produce_files

    function, failures = "eyestream.producers.cameras.leases:serve_given", list(sources.failures)
    groups = per_process(sources.cameras)
    children = [
        Child("producer", function, store.address, some, model, duration) for some in groups
    ]
    try:
        if duration and sources.files:
            timer = Timer(duration, stop.set)
            timer.daemon = True
            timer.start()
        problems = produce_files(stop, store.address, sources.files, model, budget, cores())
        for (_, place), problem in zip(sources.files, problems, strict=True):
            if problem:
                failures.append(SourceRecord(str(place), problem))
        while not all(child.ending() for child in children) and not stop.wait(0.1):
            pass
    finally:
        stop_all(children)
    # SIGTERM ends a child outright only while it is still starting.
    return failures + [
        SourceRecord(", ".join(camera.name for camera, _ in some), f"its producer {child.ending()}")
        for child, some in zip(children, groups, strict=True)
        if child.process.returncode not in (0, -signal.SIGTERM)
    ]


def produce_cameras(
    stop: Event,
    store: Store,
    roster: Roster,
    model: bytes,
    copy: Path | None,
    duration: float | None,
) -> None:
    """Serve the service's cameras, with more processes as their number grows."""
    children: list[Child] = []
    deadline = time.monotonic() + (duration or inf)
    if copy:
        with writing(copy):
            roster.load(copy)
    log.info("serving the cameras of %s", store.server)
    try:
        while not stop.is_set() and time.monotonic() < deadline:
            with suppress(Unreachable):  # The children say so.
                wanted = ceil(len(roster.refresh(store)) / CAMERAS_PER_PROCESS)
                while len(children) < max(1, min(wanted, 2 * cores())):
                    function = "eyestream.producers.cameras.leases:serve_roster"
                    children.append(
                        Child("producer", function, store.address, roster.fresh(), model)
                    )
            if copy:
                with writing(copy):
                    roster.save(copy)
            _revive(children)
            stop.wait(CHECK)
    finally:
        stop_all(children)


def _revive(children: Sequence[Child]) -> None:
    for child in children:
        if child.ending():
            child.restart()
