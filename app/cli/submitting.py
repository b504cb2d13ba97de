"""Put files in the service's queue, and follow them."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from math import inf
from pathlib import Path
from threading import Event

from eyestream.cli.closing import close
from eyestream.cli.progress import Meter
from eyestream.inputs import Login
from eyestream.producers.files.given import GivenFile
from eyestream.running.outcomes import Outcome
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.messages import Location
from eyestream.shared.packing import pack
from eyestream.shared.store import Store, files, jobs, members, results
from eyestream.sources import Sources

log = logging.getLogger(__name__)

# Seconds between looks at the jobs, and more for each one, since Redis must read them all.
LOOK, LOOK_PER_JOB = 0.05, 0.0001
# Seconds for which a job may stand still for one cause before the user is told.
STALLED_SECONDS = 5


def submit_files(store: Store, sources: Sources, model: bytes, login: Login, wait: bool) -> int:
    """Returns the exit status."""
    began = time.monotonic()
    if sources.cameras:
        shown = sources.cameras[0].camera.shown_url
        raise UsageError(f"{shown} is a camera, or does not answer: a camera goes to `source add`")
    batch = _Batch(store.with_stop(Event()), sources, model, login)
    added = batch.submit(list(batch.open))
    # The jobs outlast Redis only once a collector has them on disk.
    while (states := batch.look())["new"] and batch.has_collector():
        batch.pause()
    if sources.files:
        log.info("%s", _queued_line(len(sources.files), added, batch.outcomes.values()))
    if states["new"]:
        log.warning("no collector runs: the jobs wait for one, and only Redis has them until then")
    if not wait:
        return close(sources, {}, 0)
    try:
        batch.follow()
    except KeyboardInterrupt:
        log.info("interrupted; the jobs go on: see `eyestream jobs`")
        raise
    return close(sources, batch.outcomes, time.monotonic() - began)


def _queued_line(given: int, added: int, outcomes: Iterable[Outcome]) -> str:
    done = sum(each.record is each.before and not each.record.problem for each in outcomes)
    line = f"queued {added - done:,} file{'s' * (added - done != 1)}"
    if given > added:
        line += f"; {given - added:,} were waiting or running already"
    return line + (f"; {done:,} are done already" if done else "")


class _Batch:
    def __init__(self, store: Store, sources: Sources, model: bytes, login: Login) -> None:
        self._store, self._sources, self._model, self._login = store, sources, model, login
        self.open = {file.job.id: file for file in sources.files}
        self.outcomes: dict[str, Outcome] = {}
        self._running: list[str] = []
        self._stall: tuple[str | None, float] = None, inf  # Its cause, and when to tell of it.

    def submit(self, ids: list[str], only_missing: bool = False) -> int:
        """Returns how many were added."""
        if not ids:
            return 0
        try:
            members.share_model(self._store, self.open[ids[0]].job.model, self._model)
        except MemoryError as error:
            raise EyestreamError(str(error)) from None
        now, submissions = members.read_members(self._store).now, []
        for number, file in enumerate(map(self.open.__getitem__, ids)):
            location = pack(self._location(file))
            submissions.append(
                files.Submission(
                    file.job.id, pack(file.job), location, file.size, submitted=now, number=number
                )
            )
        return len(files.submit(self._store, submissions, only_missing))

    def look(self) -> Counter[str]:
        """Note the jobs that have ended, and submit again those that Redis has lost."""
        states = {
            job_id: state
            for shard, ids in self._store.by_shard(self.open)
            for job_id, state in zip(ids, results.states(shard, ids), strict=True)
        }
        ended = [job_id for job_id, state in states.items() if state in jobs.ENDED_STATES]
        for found in jobs.find(self._store, ended):
            if found.text("state") in jobs.ENDED_STATES:
                name = self.open.pop(found.id).job.name
                self.outcomes[found.id] = Outcome.of_service(name, found)
        missing = [job_id for job_id, state in states.items() if not state]
        lost = self.submit(missing, only_missing=True)
        self._running = [job_id for job_id, state in states.items() if state == "running"]
        return Counter(states.values()) + Counter(new=lost)

    def has_collector(self) -> bool:
        facts = members.read_members(self._store).facts
        return any(member["role"] == "collector" and not member["standing_by"] for member in facts)

    def pause(self) -> None:
        time.sleep(LOOK + LOOK_PER_JOB * len(self.open))

    def follow(self) -> None:
        """Show progress until every job has ended."""
        counted, show_at = set(self.outcomes), 0.0
        with closing(Meter(list(self.open.values()), None, bar=True)) as meter:
            while self.open:
                self.pause()
                self.look()
                for job_id in self.outcomes.keys() - counted:
                    meter.ended(job_id, self.outcomes[job_id].record.frames)
                    counted.add(job_id)
                if self.open and time.monotonic() >= show_at:
                    show_at = time.monotonic() + members.HEARTBEAT
                    self._show(meter)

    def _show(self, meter: Meter) -> None:
        found = jobs.find(self._store, self._running or [next(iter(self.open))])
        shown = list(jobs.statuses(found, members.read_members(self._store).facts))
        if meter.due:
            meter.update((job.id, job.frames, job.expected or 0) for job in shown)
        stalled = shown and all(job.cause and not job.ended for job in shown)
        if (cause := shown[0].cause if stalled else None) != self._stall[0]:
            self._stall = cause, time.monotonic() + STALLED_SECONDS
        elif cause and time.monotonic() > self._stall[1]:
            log.warning("waiting: %s", cause)
            self._stall = cause, inf

    def _location(self, file: GivenFile) -> Location:
        if isinstance(path := file.location, Path):
            return Location(path=os.fsencode(path.parent.resolve() / path.name), size=file.size)
        login = self._login
        named = login.password_env or login.password_file  # Then only the name goes to Redis.
        server = Camera(
            name=file.job.name,
            url=(path._replace(password="") if named else path).reveal(),
            password_env=login.password_env,
            password_file=login.password_file and str(Path(login.password_file).absolute()),
            ca_file=login.ca_file and str(Path(login.ca_file).absolute()),
        )
        return Location(url=server.pack())
