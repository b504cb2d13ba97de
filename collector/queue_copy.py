"""The queue of submitted files on the collectors' disk, which is put back if Redis loses it."""

import logging
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from eyestream.collector.collector import CANCELLED
from eyestream.collector.folder import Folder
from eyestream.shared import health
from eyestream.shared.durable import WriteError, replace_file, sync, writing
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.messages import Job, unpack_job
from eyestream.shared.packing import pack, unpack
from eyestream.shared.store import Shard, Store, files, members, results

log = logging.getLogger(__name__)

# Jobs taken in at once.
PAGE = 200
OPEN_STATES = ("new", "waiting", "running")


class QueueCopy:
    """One file for each job that is waiting or running, and one for each of their models."""

    def __init__(self, store: Store, folder: Folder, home: Path) -> None:
        self._store, self._folder = store, folder
        self._jobs, self._models = home / "queue", home / "models"

    def take_in(self, shard: Shard, everything: bool = False) -> bool:
        """Copy newly submitted jobs, and tidy after ended ones. True if there may be more."""
        arrivals, done = results.intake(shard, PAGE, everything), {}
        for arrival in arrivals:
            health.beat()
            try:
                if finished := self._take(arrival):
                    done[arrival.id] = finished
            except (InputError, UsageError):  # Whoever takes the job up will say why it fails.
                pass
            except WriteError as error:
                if error.whole_disk:
                    raise
                log.error("%s", error)
        if arrivals:
            with suppress(OSError):
                sync(self._jobs)
            results.admit(shard, arrivals, done)
        return bool(arrivals)

    def restore(self) -> None:
        """Submit again what Redis does not know, and delete the copies of jobs that have ended."""
        copies = [path.name for path in self._jobs.glob("[!.]*")]
        for path in self._models.glob("[!.]*"):
            with suppress(OSError):
                if not copies:
                    path.unlink()
                elif not members.share_model(self._store, path.name, None):
                    members.share_model(self._store, path.name, path.read_bytes())
        missing = []
        for shard, ids in self._store.by_shard(copies):
            health.beat()
            for job_id, state in zip(ids, results.states(shard, ids), strict=True):
                with suppress(OSError, InputError):  # Another collector may have deleted it.
                    if not state:
                        missing.append(unpack(files.Submission, (self._jobs / job_id).read_bytes()))
                    elif state not in OPEN_STATES:
                        (self._jobs / job_id).unlink()
        if missing:
            log.info("putting %d submitted jobs back into Redis", len(missing))
            files.submit(
                self._store,
                sorted(missing, key=lambda job: (job.submitted, job.number)),
                only_missing=True,
            )

    def _take(self, arrival: results.Arrival) -> tuple[bytes, str] | None:
        """The record and track of a waiting job that needs no doing."""
        if not arrival.id.isalnum():  # It comes from Redis, and becomes a file's name.
            return None
        copy = self._jobs / arrival.id
        with writing(copy):
            if arrival.state not in OPEN_STATES:
                copy.unlink(missing_ok=True)
                if arrival.state and not arrival.recorded:
                    self._folder.tidy_after(unpack_job(arrival.spec), arrival.problem or CANCELLED)
                return None
            job = unpack_job(arrival.spec)
            if arrival.state == "waiting" and (record := self._folder.finished(job)):
                return pack(asdict(record)), str(self._folder.path(record.name).absolute())
            if arrival.location and not copy.exists():
                self._keep_model(job)
                self._jobs.mkdir(parents=True, exist_ok=True)
                fields = {name: getattr(arrival, name) for name in files.Submission._fields}
                replace_file(
                    copy, pack(fields), mode=0o600, synced=False
                )  # It may hold a password.
        return None

    def _keep_model(self, job: Job) -> None:
        path = self._models / job.model
        if (
            job.model.isalnum()
            and not path.exists()
            and (model := members.fetch_model(self._store, job.model))
        ):
            self._models.mkdir(parents=True, exist_ok=True)
            replace_file(path, model)
