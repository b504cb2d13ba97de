"""The jobs that a user's inputs become."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

from eyestream import __version__
from eyestream.inputs import Login, find_inputs
from eyestream.producers.cameras.roster import camera_job
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import UsageError
from eyestream.shared.messages import Job
from eyestream.shared.options import Options
from eyestream.shared.packing import digest
from eyestream.shared.urls import Url
from eyestream.tracks.metadata import SourceRecord


@dataclass(frozen=True, slots=True)
class Sources:
    files: list[tuple[Job, Path | Url]]
    cameras: list[tuple[Camera, Job]]
    failures: list[SourceRecord]  # Inputs that are not there.

    @property
    def jobs(self) -> list[Job]:
        return [job for job, _ in self.files] + [job for _, job in self.cameras]

    def labels(self) -> dict[str, str]:
        """For each job's id, how a message names its input."""
        files = {job.id: str(location) for job, location in self.files}
        return files | {job.id: camera.shown_url for camera, job in self.cameras}


def find_sources(
    given: Sequence[str | os.PathLike[str]],
    model: str,
    options: Options,
    login: Login,
    *,
    private: bool,
    name: str | None = None,
) -> Sources:
    inputs = find_inputs(given, login, name)
    sources = Sources([], [], inputs.failures)
    for file in inputs.files:
        # Nothing tells whether a file on a server has changed, so it is never taken as done.
        identity = digest(__version__, file.version or token_hex(12), file.name, model, options)
        job = Job(
            id=token_hex(12) if private else identity,
            identity=identity,
            kind="file",
            name=file.name,
            origin=file.origin,
            model=model,
            options=options,
            private=private,
        )
        sources.files.append((job, file.location))
    for camera in inputs.cameras:
        if options.start or options.end:
            raise UsageError("--start and --end are for files: give a camera --duration")
        job = camera_job(camera, model, options)
        if private:
            job = job._replace(id=token_hex(12), identity=token_hex(12), private=True)
        sources.cameras.append((camera, job))
    return sources
