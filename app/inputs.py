"""From what a user types (files, folders, URLs, webcams) to named recordings and cameras."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from eyestream.producers.decode.folders import list_files, passed_over_note, printable
from eyestream.producers.decode.sequences import files_of, is_pattern, without_number
from eyestream.shared.cameras import WEBCAM, Camera
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.names import VIDEO_SUFFIXES, Naming, as_name, check_name, distinct_names
from eyestream.shared.packing import digest
from eyestream.shared.urls import Url, origin_of
from eyestream.tracks.metadata import SourceRecord


@dataclass(frozen=True, slots=True)
class Login:
    """How the cameras of a command line are reached."""

    transport: str = "tcp"
    password_env: str | None = None
    password_file: str | None = None
    ca_file: str | None = None


@dataclass(frozen=True, slots=True)
class FileInput:
    """A recorded video: a file, numbered images, or a URL with an end."""

    name: str
    location: Path | Url
    version: tuple[object, ...] | None  # Changes with the content; None if nothing can tell.
    origin: str  # For the metadata: the absolute path, or the URL without its secrets.
    size: int = 0  # Bytes; 0 if unknown.


@dataclass(frozen=True, slots=True)
class Inputs:
    files: list[FileInput] = field(default_factory=list)
    cameras: list[Camera] = field(default_factory=list)
    failures: list[SourceRecord] = field(default_factory=list)  # Inputs that are not there.
    notes: list[str] = field(default_factory=list)  # For the closing lines.


class _Found(NamedTuple):
    naming: Naming
    file: FileInput | None = None  # Not named yet.
    camera_url: str = ""


def find_inputs(
    given: Sequence[str | os.PathLike[str]], login: Login, name: str | None = None
) -> Inputs:
    """Expand folders, tell recordings from cameras, and give each source a name of its own.

    A file in a folder is named by its path below it. `name` replaces the name of a single input.
    """
    if name is not None:
        check_name(name)
    inputs, passed_over = Inputs(), Counter[str]()
    # An input named twice, by itself and in its folder, say, is one source.
    distinct: dict[str, _Found] = {}
    for item in _expand(given, login, inputs.failures, passed_over):
        distinct.setdefault(item.naming.origin, item)
    found = list(distinct.values())
    if name is not None and len(found) > 1:
        raise UsageError(f"--name is for one input, and there are {len(found)}")
    names = [name] if name is not None else distinct_names([item.naming for item in found])
    for (_, file, camera_url), source_name in zip(found, names, strict=False):
        if file:
            inputs.files.append(replace(file, name=source_name))
        else:
            inputs.cameras.append(_camera(source_name, camera_url, login))
    if passed_over:
        inputs.notes.append(passed_over_note(passed_over, "a video"))
    return inputs


def version_of(path: Path) -> tuple[object, ...]:
    """What changes when a file or numbered images do. Raises OSError or InputError if gone."""
    return _file_input(path).version or ()


def _expand(
    given: Iterable[str | os.PathLike[str]],
    login: Login,
    failures: list[SourceRecord],
    passed_over: Counter[str],
) -> Iterator[_Found]:
    def fail(item: str | os.PathLike[str], error: OSError | InputError) -> None:
        cause = error.strerror if isinstance(error, OSError) else error
        failures.append(SourceRecord(printable(item), str(cause)))

    for item in given:
        if isinstance(item, str) and ("://" in item or WEBCAM.fullmatch(item)):
            yield _address(item, login)
        elif not Path(item).is_dir():
            try:
                yield _file(Path(item))
            except (OSError, InputError) as error:
                fail(item, error)
        else:
            listing = list_files(Path(item), VIDEO_SUFFIXES)
            passed_over.update(listing.passed_over)
            for failure in listing.failures:
                fail(failure.filename, failure)
            if not (listing.files or listing.failures):
                fail(item, InputError(_no_videos(listing.passed_over)))
            for path in listing.files:
                try:
                    yield _file(path, depth=len(path.relative_to(item).parts))
                except (OSError, InputError) as error:
                    fail(path, error)


def _no_videos(suffixes: Counter[str]) -> str:
    images = [suffix for suffix in (".jpg", ".jpeg", ".png", ".tif", ".bmp") if suffixes[suffix]]
    advice = f"; give numbered frames as FOLDER/%d{images[0]}, or use `locate`" if images else ""
    return f"the folder holds no video files{advice}"


def _file(path: Path, depth: int = 1) -> _Found:
    file = _file_input(path)
    # Links are not followed here: a name is made of the folders that the user sees.
    folders = Path(os.path.normpath(path.absolute())).parent.parts[1:]
    stem = without_number(path.stem) if is_pattern(path) else path.stem
    parts = (*folders, stem) if stem else folders or ("frames",)
    return _Found(Naming(parts=parts, shown=depth, suffix=path.suffix, origin=file.origin), file)


def _file_input(path: Path) -> FileInput:
    files = {os.fsencode(file.name): file.stat() for file in files_of(path)}
    if not all(stat.S_ISREG(facts.st_mode) for facts in files.values()):
        raise InputError("a pipe or device cannot be read twice: save it as a file first")
    real = path.parent.resolve() / path.name
    size = sum(facts.st_size for facts in files.values())
    changes = [(name, facts.st_size, facts.st_mtime_ns) for name, facts in files.items()]
    version = (os.fsencode(real), digest(changes))
    return FileInput(name="", location=path, version=version, origin=printable(real), size=size)


def _address(text: str, login: Login) -> _Found:
    """A camera is named by its host and path, and a recording as a file is."""
    url = Url.parse(text)
    place = url.place if url else text.rpartition("@")[2]
    variant = f"-{url.variant}" if url and url.variant else ""
    parts: tuple[str, ...] = (re.sub(r"[^\w.]+", "-", place).strip("-") + variant,)
    # Logins may differ where nothing else does, and only a hash of this is ever shown.
    whole = f"{url.scheme}://{url.user}@{url.rest}" if url else text
    if not (recording := _recording_url(_camera(as_name(parts[0]), text, login))):
        return _Found(Naming(parts=parts, shown=1, suffix="", origin=whole), camera_url=text)
    path, suffix = PurePosixPath(place), ""
    if len(path.parts) > 1 and VIDEO_SUFFIXES.fullmatch(path.suffix):
        parts, suffix = (*path.parent.parts, path.stem + variant), path.suffix
    file = FileInput(name="", location=recording, version=None, origin=origin_of(text))
    return _Found(Naming(parts=parts, shown=1, suffix=suffix, origin=whole), file)


def _camera(name: str, url: str, login: Login) -> Camera:
    return Camera(
        name=name,
        url=url,
        transport=login.transport,
        password_env=login.password_env,
        password_file=login.password_file,
        ca_file=login.ca_file,
    )


def _recording_url(camera: Camera) -> Url | None:
    """The URL, if it serves a video with an end. Such a one is a file, and loses no frames."""
    url = camera.login_url()
    if not url or not url.scheme.startswith("http"):
        return None
    from eyestream.producers.decode.probing import is_recording

    return url if is_recording(url) else None
