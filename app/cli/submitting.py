"""Put files in the service's queue, and follow them."""

import logging
import os
import time
from collections import Counter
from contextlib import closing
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
        done = sum(
            each.record is each.before and not each.record.problem
            for each in batch.outcomes.values()
        )
        parts = [
            (len(sources.files) - added, "were waiting or running already"),
            (done, "are done already"),
        ]
        count = added - done
        log.info(
            "%s",
            "; ".join(
                [
                    f"queued {count:,} file{'s' * (count != 1)}",
                    *(f"{n:,} {what}" for n, what in parts if n),
                ]
            ),
        )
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


class _Batch:
    def __init__(self, store: Store, sources: Sources, model: bytes, login: Login) -> None:
        self._store, self._sources, self._model, self._login = store, sources, model, login
        self.open = {file.job.id: file for file in sources.files}
        self.outcomes: dict[str, Outcome] = {}
        self._running: list[str] = []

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
        for found in jobs.find(
            self._store, [each for each, state in states.items() if state in jobs.ENDED_STATES]
        ):
            if found.text("state") in jobs.ENDED_STATES:
                self.outcomes[found.id] = Outcome.of_service(
                    self.open.pop(found.id).job.name, found
                )
        lost = self.submit(
            [job_id for job_id, state in states.items() if not state], only_missing=True
        )
        self._running = [job_id for job_id, state in states.items() if state == "running"]
        return Counter(states.values()) + Counter(new=lost)

    def has_collector(self) -> bool:
        facts = members.read_members(self._store).facts
        return any(member["role"] == "collector" and not member["standing_by"] for member in facts)

    def pause(self) -> None:
        time.sleep(LOOK + LOOK_PER_JOB * len(self.open))

    def follow(self) -> None:
        cause, since, counted = None, 0.0, set(self.outcomes)
        left = Sources(list(self.open.values()), [], [], [])
        with closing(Meter(left, None, bar=True)) as meter:
            check_at = 0.0
            while self.open:
                self.pause()
                self.look()
                for job_id in self.outcomes.keys() - counted:
                    meter.ended(job_id, self.outcomes[job_id].record.frames)
                    counted.add(job_id)
                if not self.open or time.monotonic() < check_at:
                    continue
                check_at = time.monotonic() + 0.5
                found = jobs.find(self._store, self._running or [next(iter(self.open))])
                shown = list(jobs.statuses(found, members.read_members(self._store).facts))
                if meter.due:
                    meter.update(
                        (job.id, job.frames, job.expected or 0)
                        for job in shown
                        if job.id in self.open
                    )
                now_cause = (
                    shown[0].cause
                    if shown and all(job.cause and not job.ended for job in shown)
                    else None
                )
                if now_cause != cause:
                    cause, since = now_cause, time.monotonic()
                elif cause and time.monotonic() > since + STALLED_SECONDS:
                    log.warning("waiting: %s", cause)
                    since = float("inf")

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
