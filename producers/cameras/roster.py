"""The cameras that a service's producer may serve: its configured ones, and those in Redis."""

from collections.abc import Sequence
from pathlib import Path

from eyestream.shared.cameras import Camera, camera_job_id
from eyestream.shared.durable import replace_file
from eyestream.shared.errors import InputError
from eyestream.shared.messages import Job
from eyestream.shared.options import Options
from eyestream.shared.packing import pack, unpacking
from eyestream.shared.store import Store, cameras
from eyestream.shared.urls import origin_of


class Roster:
    """Remembers Redis's list, to put it back if Redis restarts empty."""

    def __init__(self, configured: Sequence[Camera], model: str, options: Options) -> None:
        self.configured = configured
        self._model, self._options = model, options
        self._epoch = b""
        self._listed: dict[bytes, bytes] = {}
        self._wanted: dict[str, tuple[Camera, Job]] | None = None
        self._saved = b""

    def fresh(self) -> "Roster":
        """A copy for a child. It remembers nothing, since it may be restarted long from now."""
        return Roster(self.configured, self._model, self._options)

    def refresh(self, store: Store) -> dict[str, tuple[Camera, Job]]:
        self._epoch, listed = cameras.sync(store, self._epoch, self._listed)
        if listed != self._listed or self._wanted is None:
            readable = []
            for name, packed in listed.items():
                try:
                    readable.append(Camera.unpack(packed))
                except InputError as error:
                    if self._listed.get(name) != packed:
                        store.report(str(error))
            self._listed, self._wanted = listed, self._with_jobs([*readable, *self.configured])
        return self._wanted

    def load(self, path: Path) -> None:
        """Take up the list that `save` left, for when Redis and every producer restart at once."""
        if path.exists():
            with unpacking(f"saved camera list ({path})", path.read_bytes()) as saved:
                self._epoch, self._listed = saved["epoch"], dict(saved["cameras"])

    def save(self, path: Path) -> None:
        data = pack({"epoch": self._epoch, "cameras": self._listed})
        if data != self._saved:
            replace_file(path, data, mode=0o600)  # A URL may hold a password.
            self._saved = data

    def _with_jobs(self, listed: Sequence[Camera]) -> dict[str, tuple[Camera, Job]]:
        return {
            camera.name: (camera, camera_job(camera, self._model, self._options))
            for camera in listed
        }


def camera_job(camera: Camera, model: str, options: Options) -> Job:
    job_id = camera_job_id(camera.name)
    return Job(
        id=job_id,
        identity=job_id,
        kind="camera",
        name=camera.name,
        origin=origin_of(camera.url),
        model=model,
        options=options,
    )
