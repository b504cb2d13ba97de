"""The messages that travel through Redis."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from eyestream.shared.errors import InputError
from eyestream.shared.options import Options
from eyestream.shared.packing import pack, unpack, unpacking
from eyestream.tracks.schema import FACE, Sighting

# The pixels of one run: a lead frame and 32 more of 1080p.
MAX_RUN_BYTES = 72 << 20
# A run has room for a lead frame and four of its own.
MAX_FRAME_BYTES = MAX_RUN_BYTES // 5
MICROSECONDS = 1_000_000

_FACE_NAMES = " ".join(FACE.names)


class Job(NamedTuple):
    """One source with one model and one set of options."""

    id: str
    identity: str  # Equal for jobs that give the same rows, so that one can resume the other.
    kind: Literal["file", "camera"]
    name: str
    origin: str  # Where the input is: an absolute path, or a URL without its secrets.
    model: str  # The digest of the model file.
    options: Options
    private: bool = False  # Collected by the `track` that made it, not by the service.
    listed: bool = False  # One of the service's cameras, which keeps its name at a new URL.

    @property
    def live(self) -> bool:
        return self.kind == "camera"


class Location(NamedTuple):
    """How a producer reaches a submitted file. It may hold a password, so it is never shown."""

    path: bytes = b""
    size: int = 0  # The path's bytes when it was submitted.
    url: bytes = b""  # Instead of a path: a packed Camera, which has the URL and its login.


class Run(NamedTuple):
    """Consecutive frames of a file, all of one size."""

    job: bytes  # The packed Job.
    first: int  # Counted from the job's first frame.
    times: Sequence[int]  # Microseconds, one for each frame.
    size: tuple[int, int]  # Width and height of the upright frame: the rows' coordinates.
    lead: int = 0  # Frames of the run before, sent ahead of this run's own.
    skipped: int = 0  # Frames of the file before `options.start`.
    lost: Sequence[int] = ()  # Which of its frames could not be decoded.
    seam_before: int = 0  # Checksums of the frame before this run, and of its own last frame.
    seam_after: int = 0
    problem: str = ""  # What its decoder has found wrong with the file so far.


class Capture(NamedTuple):
    """Consecutive frames of one connection to a camera. Only dropped ones come several at once."""

    job: bytes
    connection: str  # A new name for each connection.
    first: int  # Counted from the connection's first frame.
    times: Sequence[int]
    wall_times: Sequence[float]  # When each frame was received.
    size: tuple[int, int] = (0, 0)  # Zeros if it was not decoded.
    outage: str = ""  # Why the connection before this one ended.


class Result(NamedTuple):
    """What became of frames: a sighting for each, an error, or neither if they were dropped."""

    sightings: Sequence[Sighting] = ()
    error: str = ""


class End(NamedTuple):
    """The end of a job."""

    frames: int = 0  # Of a file.
    seam: int = 0  # The checksum of its last frame, if that was read.
    problem: str = ""
    notes: Sequence[str] = ()  # What the user should know, though nothing failed.


@lru_cache(maxsize=4096)
def unpack_job(data: bytes) -> Job:
    return unpack(Job, data)


def unpack_run(data: bytes) -> Run:
    run = unpack(Run, data)
    _check_counts("run", run, run.lead, run.skipped, *run.lost)
    return run


def unpack_capture(data: bytes) -> Capture:
    capture = unpack(Capture, data)
    _check_counts("capture", capture)
    if [*map(type, capture.wall_times)] != [float] * len(capture.times):
        raise InputError("a capture message is malformed: a frame has no wall time")
    return capture


def pack_result(sightings: Sequence[Sighting] = (), error: str = "") -> bytes:
    flat = [
        sighting._asdict() | {"faces": [*map(FACE.values, sighting.faces)]}
        for sighting in sightings
    ]
    return pack({"face": _FACE_NAMES, "sightings": flat, "error": error})


def unpack_result(data: bytes, frames: int) -> Result:
    if not data:
        return Result()
    with unpacking("result", data) as fields:
        sightings, error = fields["sightings"], str(fields["error"])
        if not error and len(sightings) != frames:
            raise ValueError(f"{len(sightings)} sightings for {frames} frames")
        build = _face_builder(fields["face"])
        found = [Sighting(**seen | {"faces": [*map(build, seen["faces"])]}) for seen in sightings]
        return Result(found, error)


_face_builder = lru_cache(maxsize=4)(lambda names: FACE.builder(tuple(names.split())))


def _check_counts(kind: str, message: Run | Capture, *others: int) -> None:
    counts = (message.first, *message.size, *message.times, *others)
    if (
        not message.times
        or len(message.size) != 2
        or {*map(type, counts)} != {int}
        or min(counts) < 0
    ):
        raise InputError(f"a {kind} message is malformed: its counts are not whole numbers from 0")
