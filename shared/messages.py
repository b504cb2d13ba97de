"""The messages that travel through Redis."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from eyestream.shared.errors import InputError
from eyestream.shared.options import Options
from eyestream.shared.packing import pack, unpack, unpacking
from eyestream.tracks.schema import FACE, Sighting

# The pixels of one run. It holds five 4K frames, and is an eighth of what Redis takes at once.
MAX_RUN_BYTES = 64 << 20
# A run has room for a lead frame and four of its own, in whole pages of memory.
MAX_FRAME_BYTES = MAX_RUN_BYTES // 5 // 4096 * 4096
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

    @property
    def live(self) -> bool:
        return self.kind == "camera"


class Run(NamedTuple):
    """Consecutive frames of one size. Their pixels lie beside the message, in a key or a slot."""

    model: str
    options: Options
    first: int  # Counted from the job's first frame, or for a camera from the connection's.
    times: Sequence[int]  # Microseconds, one for each frame.
    size: tuple[int, int] = (0, 0)  # Width and height of the upright frame: the rows' coordinates.
    shape: tuple[int, int] = (0, 0)  # Height and width as sent; zeros for frames not decoded.
    slot: int | None = None  # Where the pixels are in shared memory.
    lead: int = 0  # Frames of the run before, sent ahead of this run's own.
    skipped: int = 0  # Frames of the file before `options.start`.
    connection: str = ""  # Cameras: a new name for each connection.
    wall_time: float | None = None  # Cameras: when the frame was received.
    outage: str = ""  # Cameras: why the connection before this one ended.

    @property
    def pixel_bytes(self) -> int:
        return (self.lead + len(self.times)) * self.shape[0] * self.shape[1]


class End(NamedTuple):
    """The end of a job: how many frames it had, and what was wrong with its source."""

    frames: int
    problem: str = ""


class Result(NamedTuple):
    """What became of a run: a sighting for each frame, an error, or neither if it was dropped."""

    run: Run
    sightings: Sequence[Sighting] = ()
    error: str = ""


def unpack_run(data: bytes) -> Run:
    run = unpack(Run, data)
    counts = (run.first, *run.size, *run.shape, run.lead, run.skipped, *run.times)
    pairs = len(run.size) == len(run.shape) == 2
    if not (run.times and pairs) or any(type(count) is not int or count < 0 for count in counts):
        raise InputError("a run message is malformed: its counts are not whole numbers from 0 up")
    if run.pixel_bytes > MAX_RUN_BYTES:
        raise InputError(f"a run's {run.pixel_bytes} bytes of pixels is over {MAX_RUN_BYTES}")
    return run


def pack_outcome(sightings: Sequence[Sighting] = (), error: str = "") -> bytes:
    """A worker's part of a result. Redis joins it to the run's message."""
    flat = [
        sighting._asdict() | {"faces": [*map(FACE.values, sighting.faces)]}
        for sighting in sightings
    ]
    return pack({"face": _FACE_NAMES, "sightings": flat, "error": error})


def unpack_result(head: bytes, outcome: bytes) -> Result:
    run = unpack_run(head)
    if not outcome:
        return Result(run)
    with unpacking("result", outcome) as fields:
        sightings, error = fields["sightings"], str(fields["error"])
        if not error and len(sightings) != len(run.times):
            raise ValueError(f"{len(sightings)} sightings for {len(run.times)} frames")
        build = FACE.builder(tuple(fields["face"].split()))
        found = [Sighting(**seen | {"faces": [*map(build, seen["faces"])]}) for seen in sightings]
        return Result(run, found, error)
