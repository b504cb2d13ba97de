"""One collector of the service. Those with one folder share the jobs; any other stands by."""

import logging
import socket
import time
from contextlib import suppress
from functools import partial
from secrets import token_hex
from threading import Event

from eyestream.collector.folder import Folder
from eyestream.collector.queue_copy import QueueCopy
from eyestream.collector.share import ProcessState, ServiceCollector
from eyestream.shared import health
from eyestream.shared.camera_list import CameraList
from eyestream.shared.durable import replace_file, writing
from eyestream.shared.errors import InputError
from eyestream.shared.processes import run_threads
from eyestream.shared.store import Shard, Store, Unreachable, demand, members, results

log = logging.getLogger(__name__)

# Seconds for which a folder's collectors may be away, as in a restart, before one that has been
# standing by takes over. Tracks are then in two places.
PATIENCE = 10
# A collector that has to wait this many seconds is standing by, and not just starting.
STANDBY_SECONDS = 6
# Seconds for which a heartbeat shows that tracks go to this folder.
IN_CHARGE_SECONDS = 3
# Seconds between comparisons of the queue with its copy, and between updates for autoscalers.
RESTORE_SECONDS, DEMAND_SECONDS = 30, 5


class CollectorService:
    def __init__(self, stop: Event, store: Store, folder: Folder) -> None:
        self._stop, self._store, self._folder = stop, store.with_stop(stop), folder
        self._fail_fast = store.with_stop(None)
        self._home = folder.folder / ".eyestream"
        self._id = self._own_id()
        self._process, self._member = (
            ProcessState(self._id),
            members.Member(self._fail_fast, "collector"),
        )
        self._removed = CameraList(removals_only=True)
        self._waiting_since: float | None = None
        self._took_charge = Event()

    def run(self) -> None:
        """Collect until stopped."""
        with suppress(InputError):
            self._removed.load(self._home / "removed-cameras")
        loops = [partial(self._collect, shard) for shard in self._store.shards]
        log.info("collecting from %s", self._store.server)
        try:
            with suppress(Unreachable):
                self._heartbeat()
            run_threads(self._stop, [*loops, self._keep_in_touch, self._keep_queue])
        finally:
            self._member.leave()
            self._folder.close()

    def _collect(self, shard: Shard) -> None:
        collector = ServiceCollector(shard, self._folder, self._process)
        with suppress(Unreachable):  # Only once it has been told to stop.
            while not self._stop.is_set():
                for job, record, before in collector.poll():
                    track = self._folder.path(record.name)
                    if record.frames > before.frames:
                        log.info("%s: wrote %d frames to %s", job.origin, record.frames, track)
                    if record.problem:
                        log.error("%s: %s", job.origin, record.problem)
        collector.close(save=True)

    def _keep_in_touch(self) -> None:
        demand_at = 0.0
        while not self._stop.wait(members.HEARTBEAT):
            health.beat()
            with suppress(Unreachable, MemoryError):
                self._heartbeat()
                if not self._process.standing_by and time.monotonic() >= demand_at:
                    demand_at = time.monotonic() + DEMAND_SECONDS
                    demand.publish(self._fail_fast)

    def _heartbeat(self) -> None:
        process, began, mark = self._process, time.monotonic(), self._home / "standing-by"
        place = f"{socket.gethostname()}:{self._folder.folder.absolute()}"
        with writing(self._home):
            if not (self._home / "id").exists():  # The folder was deleted, or emptied.
                self._home.mkdir(parents=True, exist_ok=True)
                replace_file(self._home / "id", self._id.encode())
            patient = mark.exists()
            chosen, in_use = results.choose_folder(
                self._fail_fast, self._id, place, PATIENCE * patient
            )
            if chosen:
                if patient:
                    log.warning(
                        "no collector of another folder is left; tracks now go to %s", place
                    )
                    mark.unlink(missing_ok=True)
                if process.standing_by:
                    self._took_charge.set()
                process.in_charge_until, self._waiting_since = began + IN_CHARGE_SECONDS, None
            else:
                if self._waiting_since is None:
                    log.warning(
                        "standing by, since tracks go to another folder (%s)",
                        in_use or "not yet known",
                    )
                process.in_charge_until, self._waiting_since = 0.0, self._waiting_since or began
                if began > self._waiting_since + STANDBY_SECONDS and not patient:
                    mark.touch()
        process.standing_by = not chosen
        self._member.heartbeat(
            folder=place, standing_by=not chosen, sources=sum(process.held.values())
        )
        if self._removed.refresh(self._fail_fast):
            self._removed.save(self._home / "removed-cameras")

    def _keep_queue(self) -> None:
        copy, process = QueueCopy(self._fail_fast, self._folder, self._home), self._process
        everything, outages, restore_at = set(self._fail_fast.shards), -1, 0.0
        while not self._stop.is_set():
            health.beat()
            due = process.intake.wait(members.HEARTBEAT)
            process.intake.clear()
            if time.monotonic() > process.in_charge_until:
                continue
            if self._took_charge.is_set():
                self._took_charge.clear()
                everything, restore_at = set(self._fail_fast.shards), 0.0
            for shard in self._fail_fast.shards if due else list(everything):
                with suppress(Unreachable):
                    if copy.take_in(shard, shard in everything):
                        process.intake.set()
                    everything.discard(shard)
            now_outages = self._store.client.outages + process.restarts
            if now_outages != outages or time.monotonic() >= restore_at:
                with suppress(Unreachable, MemoryError):
                    copy.restore()
                    outages, restore_at = now_outages, time.monotonic() + RESTORE_SECONDS

    def _own_id(self) -> str:
        """Collectors that share the folder read the same one, whatever its path is for each."""
        path = self._home / "id"
        with writing(path):
            self._home.mkdir(exist_ok=True)
            with suppress(FileExistsError), path.open("x") as file:
                file.write(token_hex(8))
            for _ in range(100):  # Another collector may be writing it this moment.
                if found := path.read_text():
                    return found
                time.sleep(0.01)
            replace_file(path, (found := token_hex(8)).encode())
            return found
