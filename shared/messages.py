"""The messages that travel through Redis. Each is a msgpack array that starts with a version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

import msgpack

from eyestream.shared.errors import InputError
from eyestream.shared.options import Options
from eyestream.tracks.schema import FACE, Sighting

VERSION = 1
# The pixels of one run. It holds five 4K frames, and is an eighth of what Redis takes at once.
MAX_RUN_BYTES = 64 << 20
MICROSECONDS = 1_000_000

_FACE_NAMES = " ".join(FACE.names)
_option_values = attrgetter(*Options.__slots__)
_options = lru_cache(maxsize=64)(Options)


def pack(*fields: object) -> bytes:
    return bytes(msgpack.packb((VERSION, *fields), default=_option_values))


@contextmanager
def unpacking(kind: str, data: bytes) -> Iterator[Sequence[Any]]:
    """The fields of a message. Anything wrong with them, here or in the block, is an InputError."""
    try:
        version, *fields = msgpack.unpackb(data, use_list=False)
        if version != VERSION:
            raise InputError(
                f"a {kind} message has format version {version!r:.20}; this release reads {VERSION}"
            )
        yield fields
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"a {kind} message is malformed: {error!r:.200}") from None


def digest(*parts: object) -> str:
    """A short name that follows from `parts` alone."""
    return sha256(pack(*parts)).hexdigest()[:24]


class Job(NamedTuple):
    """One source with one model and one set of options."""

    id: str
    identity: str  # Equal for jobs that give the same rows, so that one can resume the other.
    name: str
    model: str  # The digest of the model file.
    options: Options
    live: bool = False
    private: bool = False  # Collected by the `track` that made it, not by the service.

    def pack(self) -> bytes:
        return pack(*self)

    @classmethod
    def unpack(cls, data: bytes) -> "Job":
        with unpacking("job", data) as (id, identity, name, model, options, live, private):
            return cls(str(id), str(identity), str(name), model, _options(*options), live, private)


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

    def pack(self) -> bytes:
        return pack(*self)

    @classmethod
    def unpack(cls, data: bytes) -> "Run":
        with unpacking("run", data) as (model, options, first, times, size, shape, *rest):
            (width, height), (rows, columns) = size, shape
            run = cls(model, _options(*options), first, times, size, shape, *rest)
            counts = (first, width, height, rows, columns, run.lead, run.skipped, *times)
            if not times or any(type(count) is not int or count < 0 for count in counts):
                raise ValueError("its counts are not whole numbers from 0 up")
            if run.pixel_bytes > MAX_RUN_BYTES:
                raise ValueError(f"{run.pixel_bytes} bytes of pixels is over {MAX_RUN_BYTES}")
            return run


class Result(NamedTuple):
    """What became of a run: a sighting for each frame, an error, or neither if it was dropped."""

    run: Run
    sightings: Sequence[Sighting] = ()
    error: str = ""

    @classmethod
    def unpack(cls, head: bytes, outcome: bytes) -> "Result":
        run = Run.unpack(head)
        if not outcome:
            return cls(run)
        with unpacking("result", outcome) as (names, sightings, error):
            if not error and len(sightings) != len(run.times):
                raise ValueError(f"{len(sightings)} sightings for {len(run.times)} frames")
            build = FACE.builder(tuple(str(names).split()))
            found = [Sighting([*map(build, faces)], bool(cut)) for faces, cut in sightings]
            return cls(run, found, str(error))


def pack_outcome(sightings: Sequence[Sighting] = (), error: str = "") -> bytes:
    """A worker's part of a result. Redis joins it to the run's message."""
    flat = [([*map(FACE.values, faces)], cut) for faces, cut in sightings]
    return pack(_FACE_NAMES, flat, error)


class End(NamedTuple):
    """The end of a job: how many frames it had, and what was wrong with its source."""

    frames: int
    problem: str = ""

    def pack(self) -> bytes:
        return pack(*self)

    @classmethod
    def unpack(cls, data: bytes) -> "End":
        with unpacking("end", data) as (frames, problem):
            return cls(int(frames), str(problem))
