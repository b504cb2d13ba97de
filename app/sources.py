"""From what a user names (files, folders, URLs, webcams) to named sources and their jobs."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from secrets import token_hex

from eyestream import __version__
from eyestream.collector.transcript import Summary
from eyestream.shared.cameras import WEBCAM, Camera
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.messages import Job, digest
from eyestream.shared.names import alternatives, as_name
from eyestream.shared.options import Options
from eyestream.shared.roster import camera_job
from eyestream.shared.urls import Url

VIDEO_SUFFIXES = re.compile(
    r"\.(h?26[45]|3g[2p]|asf|avi|dv|f[4l]v|hevc|ivf|m2ts?|m[24]v|mjpe?g|mkv|mov|mp4|mpe?g|m?ts"
    r"|mxf|nut|ogv|qt|vob|webm|wmv|y4m)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Login:
    """How the cameras of a command line are reached."""

    transport: str = "tcp"
    password_env: str | None = None
    password_file: str | None = None


@dataclass(frozen=True, slots=True)
class Sources:
    files: list[tuple[Job, Path | Url]]
    cameras: list[tuple[Camera, Job]]
    failures: list[Summary]  # Inputs that are not there.

    @property
    def jobs(self) -> list[Job]:
        return [job for job, _ in self.files] + [job for _, job in self.cameras]

    def labels(self) -> dict[str, str]:
        """For each job's id, how a message names its input."""
        files = {job.id: str(location) for job, location in self.files}
        return files | {job.id: camera.shown_url for camera, job in self.cameras}


def find_sources(
    inputs: Sequence[str | os.PathLike[str]],
    model: str,
    options: Options,
    login: Login,
    *,
    private: bool,
    name: str | None = None,
) -> Sources:
    sources = Sources([], [], [])
    # An input named twice, by itself and in its folder, say, is one source.
    found = list({_fingerprint(item): item for item in _expand(inputs, sources.failures)}.items())
    if name is not None and len(found) > 1:
        raise UsageError(f"--name is for one input, and there are {len(found)}")
    names = [name] if name is not None else _unique([_default_name(item) for _, item in found])
    for (fingerprint, item), source_name in zip(found, names, strict=False):
        camera = None if isinstance(item, Path) else _camera(source_name, item, login)
        location = item if isinstance(item, Path) else _recording_url(camera)
        if location:
            # Nothing tells whether a file on a server has changed, so it is never taken as done.
            version = fingerprint if isinstance(item, Path) else token_hex(12)
            identity = digest(__version__, version, source_name, model, options)
            job_id = token_hex(12) if private else identity
            job = Job(job_id, identity, source_name, model, options, private=private)
            sources.files.append((job, location))
        elif camera:
            if options.start or options.end:
                raise UsageError("--start and --end are for files: give a camera --duration")
            job = camera_job(camera, model, options)
            if private:
                job = job._replace(id=token_hex(12), identity=token_hex(12), private=True)
            sources.cameras.append((camera, job))
    return sources


def _expand(
    inputs: Iterable[str | os.PathLike[str]], failures: list[Summary]
) -> Iterator[Path | str]:
    for item in inputs:
        if isinstance(item, str) and ("://" in item or WEBCAM.fullmatch(item)):
            yield item
            continue
        try:
            mode = Path(item).stat().st_mode
            videos = (
                sorted(_videos_in(Path(item), failures)) if stat.S_ISDIR(mode) else [Path(item)]
            )
            if not videos:
                raise InputError("the folder holds no video files")
            if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
                raise InputError("a pipe or device cannot be read twice: save it as a file first")
            yield from videos
        except OSError as error:
            failures.append(Summary(os.fspath(item), str(error.strerror)))
        except InputError as error:
            failures.append(Summary(os.fspath(item), str(error)))


def _videos_in(folder: Path, failures: list[Summary]) -> Iterator[Path]:
    """Videos in the folder and below it. Hidden files, such as macOS's `._clip.mp4`, are not."""

    def fail(error: OSError) -> None:
        failures.append(Summary(error.filename, str(error.strerror)))

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if VIDEO_SUFFIXES.fullmatch(path.suffix):
                try:
                    if stat.S_ISREG(path.stat().st_mode):
                        yield path
                except OSError as error:
                    fail(error)


def _fingerprint(item: Path | str) -> tuple[object, ...]:
    if isinstance(item, str):
        return (item,)
    facts = item.stat()
    return os.fsencode(item.parent.resolve() / item.name), facts.st_size, facts.st_mtime_ns


def _default_name(item: Path | str) -> str:
    if isinstance(item, Path):
        return as_name(item.stem)
    url = Url.parse(item)
    place = PurePosixPath(url.place if url else item.rpartition("@")[2])
    if len(place.parts) > 1 and VIDEO_SUFFIXES.fullmatch(place.suffix):
        return as_name(place.stem)
    return as_name(re.sub(r"[^\w.]+", "-", str(place)).strip("-"))


def _unique(names: Sequence[str]) -> list[str]:
    """Number the names that repeat. Case is ignored, as some file systems ignore it."""
    given = {name.casefold() for name in names}
    tried: dict[str, Iterator[str]] = {}
    unique = []
    for name in names:
        if numbered := tried.get(name.casefold()):
            name = next(other for other in numbered if other.casefold() not in given)
        else:
            tried[name.casefold()] = alternatives(name)
        unique.append(name)
    return unique


def _camera(name: str, url: str, login: Login) -> Camera:
    return Camera(name, url, login.transport, login.password_env, login.password_file)


def _recording_url(camera: Camera | None) -> Url | None:
    """The URL, if it serves a video with an end. Such a one is a file, and loses no frames."""
    url = camera and camera.login_url()
    if not url or not url.scheme.startswith("http"):
        return None
    from eyestream.producers.containers import open_video

    try:
        container, _ = open_video(url, {"probesize": "65536"})
    except InputError:
        return url if PurePosixPath(url.place).suffix.lower() in (".mp4", ".mov", ".mkv") else None
    with container:
        sized = (container.size or 0) > 0 and container.format.name != "hls"
        return url if container.duration or sized else None
