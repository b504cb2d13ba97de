"""From what a user types (files, folders, URLs, webcams) to named recordings and cameras."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from eyestream.shared.cameras import WEBCAM, Camera
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.names import alternatives, as_name
from eyestream.shared.urls import Url
from eyestream.tracks.metadata import SourceRecord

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
    ca_file: str | None = None


@dataclass(frozen=True, slots=True)
class FileInput:
    name: str
    location: Path | Url
    version: tuple[object, ...] | None  # Changes with the content; None if nothing can tell.


@dataclass(frozen=True, slots=True)
class Inputs:
    files: list[FileInput]
    cameras: list[Camera]
    failures: list[SourceRecord]  # Inputs that are not there.


def find_inputs(
    given: Sequence[str | os.PathLike[str]], login: Login, name: str | None = None
) -> Inputs:
    inputs = Inputs([], [], [])
    # An input named twice, by itself and in its folder, say, is one source.
    found = list({_fingerprint(item): item for item in _expand(given, inputs.failures)}.items())
    if name is not None and len(found) > 1:
        raise UsageError(f"--name is for one input, and there are {len(found)}")
    names = [name] if name is not None else _unique([_default_name(item) for _, item in found])
    for (fingerprint, item), source_name in zip(found, names, strict=False):
        if isinstance(item, Path):
            inputs.files.append(FileInput(source_name, item, fingerprint))
        elif url := _recording_url(camera := _camera(source_name, item, login)):
            inputs.files.append(FileInput(source_name, url, None))
        else:
            inputs.cameras.append(camera)
    return inputs


def _expand(
    inputs: Iterable[str | os.PathLike[str]], failures: list[SourceRecord]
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
            failures.append(SourceRecord(os.fspath(item), str(error.strerror)))
        except InputError as error:
            failures.append(SourceRecord(os.fspath(item), str(error)))


def _videos_in(folder: Path, failures: list[SourceRecord]) -> Iterator[Path]:
    """Videos in the folder and below it. Hidden files, such as macOS's `._clip.mp4`, are not."""

    def fail(error: OSError) -> None:
        failures.append(SourceRecord(error.filename, str(error.strerror)))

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
    return Camera(
        name, url, login.transport, login.password_env, login.password_file, login.ca_file
    )


def _recording_url(camera: Camera | None) -> Url | None:
    """The URL, if it serves a video with an end. Such a one is a file, and loses no frames."""
    url = camera and camera.login_url()
    if not url or not url.scheme.startswith("http"):
        return None
    from eyestream.producers.decode.containers import open_video

    try:
        container, _ = open_video(url, {"probesize": "65536"})
    except InputError:
        return url if PurePosixPath(url.place).suffix.lower() in (".mp4", ".mov", ".mkv") else None
    with container:
        sized = (container.size or 0) > 0 and container.format.name != "hls"
        return url if container.duration or sized else None
