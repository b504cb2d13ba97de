"""The service's producers and workers, each as a process that runs until done or told to stop."""

import logging
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from math import ceil, inf
from pathlib import Path
from threading import Event
from typing import NamedTuple

from eyestream.producers.cameras.roster import Roster
from eyestream.producers.files.given import GivenFile
from eyestream.running.outcomes import Outcome
from eyestream.running.pipeline import CAMERAS_PER_PROCESS, per_process
from eyestream.shared import health
from eyestream.shared.allowance import Allowance
from eyestream.shared.camera_list import CameraList
from eyestream.shared.cameras import Camera
from eyestream.shared.durable import writing
from eyestream.shared.errors import InputError
from eyestream.shared.limits import allow_many_files
from eyestream.shared.processes import Child, cores, stop_all, stop_on
from eyestream.shared.store import Store, Unreachable, jobs, members
from eyestream.sources import Sources
from eyestream.tracks.metadata import SourceRecord

log = logging.getLogger(__name__)

# Seconds between checks on the children, and so also between restarts of one that keeps dying.
CHECK = 0.5
# Seconds without a worker or a collector after which `produce FILE` says so.
LACKING_SECONDS = 10
# A saved camera list waits this many seconds, for collectors to put back what was removed since.
SAVED_LIST_SECONDS = 2
STOPPED = "stopped before the end; run the command again to go on"


class Producing(NamedTuple):
    model: bytes
    budget: int
    decoders: int
    duration: float | None


@contextmanager
def serving(store: Store, monitor: str | None, token: str | None) -> Iterator[Event]:
    """The event that SIGTERM and Ctrl-C set, with the monitoring endpoints up if wanted."""
    stop = stop_on(signal.SIGTERM, signal.SIGINT)
    allow_many_files()
    with ExitStack() as stack:
        if monitor:
            from eyestream.web.monitor import monitoring

            stack.enter_context(monitoring(monitor, store.address, token))
        yield stop


def work(stop: Event, store: Store, count: int) -> None:
    function = "eyestream.workers.worker:serve"
    workers = [Child("worker", function, store.address) for _ in range(count)]
    log.info("serving %s with %d worker%s", store.server, count, "s" * (count > 1))
    with _supervising(workers):
        while not stop.wait(CHECK):
            _revive(workers)


def serve(
    stop: Event,
    store: Store,
    roster: Roster,
    allowance: Allowance,
    saved_list: Path | None,
    producing: Producing,
) -> None:
    """Serve submitted files, and the cameras with more processes as their number grows."""
    model, budget, decoders, duration = producing
    function = "eyestream.producers.files.producer:serve_queue"
    children = [Child("producer", function, store.address, allowance, budget, decoders)]
    began, most = time.monotonic(), 2 * cores()
    copy = _SavedList(store, saved_list) if saved_list else None
    log.info("serving the cameras and submitted files of %s", store.server)
    with _supervising(children):
        while not stop.is_set() and time.monotonic() < began + (duration or inf):
            with suppress(Unreachable, MemoryError):
                if copy:
                    copy.keep()
                processes = max(
                    1, min(ceil(len(roster.refresh(store)) / CAMERAS_PER_PROCESS), most)
                )
                while len(children) <= processes:
                    function = "eyestream.producers.cameras.leases:serve_roster"
                    children.append(
                        Child("producer", function, store.address, roster, model, processes)
                    )
            _revive(children)
            stop.wait(CHECK)


def produce(
    stop: Event, store: Store, sources: Sources, producing: Producing
) -> dict[str, Outcome]:
    """Publish these files and cameras. Returns each file's outcome, and any camera's failure."""
    function, groups = (
        "eyestream.producers.cameras.leases:serve_given",
        per_process(sources.cameras),
    )
    children = [
        Child("producer", function, store.address, some, producing.model, producing.duration)
        for some in groups
    ]
    outcomes = {
        file.job.id: Outcome(SourceRecord(file.job.name, STOPPED)) for file in sources.files
    }
    files_done, began = Event(), time.monotonic()
    complete_at = began
    with _supervising(children), ThreadPoolExecutor(1) as thread:
        decoding = thread.submit(_decode, files_done, store, sources.files, producing, outcomes)
        try:
            while not stop.is_set() and not (
                decoding.done() and all(child.ending() for child in children)
            ):
                if decoding.done():
                    decoding.result()
                    stop.wait(0.1)
                elif not files_done.wait(CHECK):
                    complete_at = _warn_if_lacking(store, complete_at)
                if time.monotonic() > began + (producing.duration or inf):
                    files_done.set()
                _note_health([child for child in children if not child.ending()])
        finally:
            files_done.set()
        with suppress(Unreachable):
            decoding.result()
    for child, some in zip(children, groups, strict=True):
        # SIGTERM ends a child outright only while it is still starting.
        if child.process.returncode not in (0, -signal.SIGTERM):
            problem = f"its producer {child.ending()}"
            outcomes |= {
                each.job.id: Outcome(SourceRecord(each.job.name, problem)) for each in some
            }
    return outcomes


def _decode(
    done: Event,
    store: Store,
    files: Sequence[GivenFile],
    producing: Producing,
    outcomes: dict[str, Outcome],
) -> None:
    if not files:
        return
    from eyestream.producers.files.producer import FileProducer
    from eyestream.producers.files.supply import GivenFiles

    def note_end(file: GivenFile) -> bool:
        for found in jobs.find(store, [file.job.id]):
            if found.text("state") in jobs.ENDED_STATES:
                outcomes[file.job.id] = Outcome.of_service(file.job.name, found)
                return True
        return False

    store = store.with_stop(done)
    supply = GivenFiles(store, files, producing.model, producing.decoders, note_end)
    FileProducer(store, done, supply, producing.budget, producing.decoders, files).run()


def _warn_if_lacking(store: Store, complete_at: float) -> float:
    """Returns when the service last had both other roles, or infinity once it has warned."""
    with suppress(Unreachable):
        roles = {member["role"] for member in members.read_members(store).facts}
        lacking = [
            name
            for name, role in (("work", "worker"), ("collect", "collector"))
            if role not in roles
        ]
        if not lacking:
            return time.monotonic()
        if time.monotonic() > complete_at + LACKING_SECONDS:
            log.warning("waiting, since no `eyestream %s` is running", "` or `".join(lacking))
            return inf
    return complete_at


class _SavedList:
    """The camera list in a file, for when Redis and every producer restart at once."""

    def __init__(self, store: Store, path: Path) -> None:
        self._store, self._path, self._list = store, path, CameraList()
        try:
            self._list.load(path)
        except InputError as error:
            with writing(path):
                kept = path.replace(path.with_name(f"{path.name}.unreadable"))
            store.report(f"{error}. It is now {kept}: add its cameras again with `source add`")
        self._from = time.monotonic() + SAVED_LIST_SECONDS * bool(self._list.listings)

    def keep(self) -> None:
        if time.monotonic() >= self._from and self._list.refresh(self._store):
            models, self._list.models = self._list.models, {}
            for packed in self._list.cameras.values():
                with suppress(InputError):
                    if digest := Camera.unpack(packed).model:
                        members.share_model(self._store, digest, models.get(digest))
                        if model := models.get(digest) or members.fetch_model(self._store, digest):
                            self._list.models[digest] = models[digest] = model
            self._list.save(self._path)


@contextmanager
def _supervising(children: Sequence[Child]) -> Iterator[None]:
    try:
        with health.watched():
            yield
    finally:
        stop_all(children)


def _revive(children: Sequence[Child]) -> None:
    for child in children:
        if child.ending():
            child.restart()
    _note_health(children)


def _note_health(children: Sequence[Child]) -> None:
    """A process is only as healthy as its children."""
    healthy = [child.is_healthy() for child in children]
    health.beat(health.STUCK_SECONDS if all(healthy) else 0)
