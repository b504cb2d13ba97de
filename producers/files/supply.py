"""Which file a free decoder works on: one of a command line's, or one from the service's queue."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from eyestream.producers.decode.cuda import check_decoder
from eyestream.producers.decode.sequences import files_of
from eyestream.producers.files.decoding import Task
from eyestream.producers.files.given import WAITING_FILES, GivenFile
from eyestream.shared.allowance import Allowance
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import InputError
from eyestream.shared.messages import Job, Location, unpack_job
from eyestream.shared.packing import unpack
from eyestream.shared.store import Shard, Store, Unreachable, files, members
from eyestream.shared.urls import Url

# Seconds after which a file that could not be read is looked at again.
RETRY_DECLINED = 2.0


class Supply(Protocol):
    pause: float  # Seconds between looks while there is nothing to do.

    @property
    def exhausted(self) -> bool: ...

    def next_task(self) -> Task | None: ...

    def facts(self) -> dict[str, Any]:
        """For the producer's heartbeat."""


class GivenFiles:
    """Starts the files in their order, and sees each one through to its end.

    `on_end` is then called, and returns False if Redis has lost the outcome meanwhile.
    """

    pause = 0.05

    def __init__(
        self,
        store: Store,
        given: Sequence[GivenFile],
        model: bytes,
        decoders: int,
        on_end: Callable[[GivenFile], bool] = lambda _: True,
    ) -> None:
        self._store, self._model, self._most = store, model, decoders + WAITING_FILES
        self._pending, self._pending_bytes = deque(given), sum(file.size for file in given)
        self._began = time.monotonic()
        self._started: dict[str, GivenFile] = {}
        self._on_end = on_end

    @property
    def exhausted(self) -> bool:
        return not (self._pending or self._started)

    def facts(self) -> dict[str, Any]:
        seconds = time.monotonic() - self._began
        given = {"waiting": len(self._pending), "bytes": self._pending_bytes, "seconds": seconds}
        return {"shared": False, "given": given}

    def next_task(self) -> Task | None:
        states = {
            state.id: state
            for shard, ids in self._store.by_shard(self._started)
            for state in files.describe(shard, ids)
        }
        for job_id, file in list(self._started.items()):
            state = states[job_id]
            if state.state not in ("", "waiting", "running"):
                if self._on_end(file):
                    del self._started[job_id]
                continue
            start = state.state != "running"
            free = start or any(section.free for section in state.sections)
            if free and (task := self._take(file, start)):
                return task
        while self._pending and len(self._started) < self._most:
            task = self._take(file := self._pending[0], start=True)
            self._started[file.job.id] = self._pending.popleft()
            self._pending_bytes -= file.size
            if task:
                return task
        for job_id, file in self._started.items():
            if job_id in states and states[job_id].run_length:
                return Task(file.job, file.location, lease=None)
        return None

    def _take(self, file: GivenFile, start: bool) -> Task | None:
        shard = self._store.shard(file.job.id)
        members.share_model(self._store, file.job.model, self._model)
        if start:
            files.start(shard, file.job, file.size)
        lease = files.lease(shard, file.job.id)
        return Task(file.job, file.location, lease) if lease else None


class SubmittedFiles:
    """Takes abandoned sections first, then waiting jobs, and then parts of running ones."""

    exhausted = False

    def __init__(self, store: Store, allowance: Allowance) -> None:
        self._store, self._allowance = store, allowance
        self.pause = 0.1 if len(store.shards) == 1 else 0.25
        self._shards = deque(store.with_stop(None).shards)  # One that is down holds up no other.
        self._passed: dict[
            str, int
        ] = {}  # By shard: the last place in the queue that was declined.
        self._declined: set[str] = set()
        self._declining_seconds = self._forgot_at = 0.0

    def facts(self) -> dict[str, Any]:
        return {"shared": True}

    def next_task(self) -> Task | None:
        # Going through a long queue of files that are not for this host must take little of it.
        if time.monotonic() - self._forgot_at > max(RETRY_DECLINED, 20 * self._declining_seconds):
            self._passed, self._declined = {}, set()
            self._declining_seconds, self._forgot_at = 0.0, time.monotonic()
        splittable = []
        for _ in range(len(self._shards)):
            self._shards.rotate(-1)
            with suppress(Unreachable):
                task, others = self._look(self._shards[0])
                if task:
                    return task
                splittable += others
        for state in splittable:
            if found := self._resolve(state):
                return Task(*found, lease=None)
        return None

    def _look(self, shard: Shard) -> tuple[Task | None, list[files.FileState]]:
        while True:
            offers = files.look(shard, self._passed.get(shard.prefix, 0))
            for state in (*offers.offered, *offers.waiting):
                if not (found := self._resolve(state)):
                    self._passed[shard.prefix] = state.place or self._passed.get(shard.prefix, 0)
                elif lease := files.lease(self._store.shard(state.id), state.id):
                    return Task(*found, lease), []
            if not offers.waiting:
                return None, offers.splittable

    def _resolve(self, state: files.FileState) -> tuple[Job, Path | Url] | None:
        """The job and its input, or None after telling Redis why this producer cannot read it."""
        if state.id in self._declined:
            return None
        began = time.monotonic()
        try:
            job = unpack_job(state.spec)
            location = self._locate(unpack(Location, state.location))
            check_decoder(job.options)  # Another producer may have a card.
            if not members.share_model(self._store, job.model, None):
                raise InputError("its model is no longer in Redis")
        except InputError as error:
            files.decline(self._store.shard(state.id), state.id, str(error))
            self._declined.add(state.id)
            self._declining_seconds += time.monotonic() - began
            return None
        return job, location

    def _locate(self, location: Location) -> Path | Url:
        if location.url:
            server = Camera.unpack(location.url)
            self._allowance.check(server)
            if not ((url := server.login_url()) and url.scheme.startswith("http")):
                raise InputError("a submitted URL must start with http:// or https://")
            return url
        path, size = Path(os.fsdecode(location.path)), 0
        self._allowance.check_media(path)
        for file in files_of(path):
            self._allowance.check_media(file)
            if not (file.is_file() and os.access(file, os.R_OK)):
                raise InputError(f"{file} is missing, or may not be read")
            size += file.stat().st_size
        if size != location.size:
            raise InputError(f"{path} is not of the size that was submitted: submit it again")
        return path
