"""The jobs that a user's inputs become."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from secrets import token_hex

from eyestream import __version__
from eyestream.inputs import Login, find_inputs
from eyestream.producers.cameras.roster import CameraJob, camera_job
from eyestream.producers.files.given import GivenFile
from eyestream.shared.errors import UsageError
from eyestream.shared.messages import Job
from eyestream.shared.options import Options
from eyestream.shared.packing import digest
from eyestream.tracks.metadata import SourceRecord


@dataclass(frozen=True, slots=True)
class Sources:
    files: list[GivenFile]
    cameras: list[CameraJob]
    failures: list[SourceRecord]  # Inputs that are not there.
    notes: list[str]  # For the closing lines.

    @property
    def jobs(self) -> list[Job]:
        return [each.job for each in self.files] + [each.job for each in self.cameras]

    def labels(self) -> dict[str, str]:
        """For each job's id, how a message names its input."""
        files = {file.job.id: str(file.location) for file in self.files}
        return files | {each.job.id: each.camera.shown_url for each in self.cameras}


def find_sources(
    given: Sequence[str | os.PathLike[str]],
    model: str,
    options: Options,
    login: Login,
    *,
    private: bool,
    name: str | None = None,
) -> Sources:
    """`private` jobs are for one `track` alone. Others have ids that follow from their work."""
    inputs = find_inputs(given, login, name)
    if inputs.cameras and (options.start or options.end):
        raise UsageError("--start and --end are for files: give a camera --duration")
    shard = token_hex(3)  # Ids that begin alike are in one shard.

    def own(job: Job) -> Job:
        return job._replace(id=shard + token_hex(9), private=True) if private else job

    files = []
    for file in inputs.files:
        # Nothing tells whether a file on a server has changed, so it is never taken as done.
        identity = digest(__version__, file.version or token_hex(12), file.name, model, options)
        job = Job(
            id=identity,
            identity=identity,
            kind="file",
            name=file.name,
            origin=file.origin,
            model=model,
            options=options,
        )
        files.append(GivenFile(own(job), file.location, file.size))
    cameras = [CameraJob(each, own(camera_job(each, model, options))) for each in inputs.cameras]
    return Sources(files, cameras, inputs.failures, inputs.notes)
