"""The cameras that a service's producer may serve: its configured ones, and those in Redis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from eyestream import __version__
from eyestream.shared.allowance import Allowance
from eyestream.shared.camera_list import CameraList
from eyestream.shared.cameras import Camera, camera_job_id
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.messages import Job
from eyestream.shared.options import Options
from eyestream.shared.packing import digest
from eyestream.shared.store import Store
from eyestream.shared.urls import origin_of


class CameraJob(NamedTuple):
    camera: Camera
    job: Job
    allowance: Allowance | None = None  # For a camera that came from Redis.


class Roster:
    def __init__(
        self, configured: Sequence[Camera], model: str, options: Options, allowance: Allowance
    ) -> None:
        self.configured = configured
        self._model, self._options, self._allowance = model, options, allowance
        self._list = CameraList()
        self._wanted: dict[str, CameraJob] | None = None
        self._unreadable: set[bytes] = set()

    def refresh(self, store: Store) -> dict[str, CameraJob]:
        """By job id. It is the same object for as long as nothing changes."""
        if self._list.refresh(store) or self._wanted is None:
            wanted = []
            for packed in set(self._list.cameras.values()) - self._unreadable:
                try:
                    wanted.append(self._with_job(Camera.unpack(packed), self._allowance))
                except InputError as error:
                    self._unreadable.add(packed)
                    store.report(str(error))
            wanted += [self._with_job(camera, None) for camera in self.configured]
            self._wanted = {each.job.id: each for each in wanted}
        return self._wanted

    def _with_job(self, camera: Camera, allowance: Allowance | None) -> CameraJob:
        try:
            options = replace(self._options, **camera.options)
        except (TypeError, UsageError) as error:
            raise InputError(f"camera {camera.name} has options that do not fit: {error}") from None
        job = camera_job(camera, camera.model or self._model, options)
        return CameraJob(
            camera, job._replace(id=camera_job_id(camera.name), listed=True), allowance
        )


def camera_job(camera: Camera, model: str, options: Options) -> Job:
    """The job of a camera on a command line. Any producer given the same one may take it over."""
    origin = origin_of(camera.url)
    return Job(
        id=digest("camera", camera.name, origin),
        identity=digest(__version__, camera.name, origin, model, options),
        kind="camera",
        name=camera.name,
        origin=origin,
        model=model,
        options=options,
    )
