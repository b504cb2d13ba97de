"""The options that decide a job's rows."""

from dataclasses import dataclass
from typing import Literal

from eyestream.shared.errors import UsageError

# Each face costs time in every frame; a frame with more is refused unless `max_faces` picks some.
FACE_LIMIT = 64
# 8K is the largest video in use; beyond it one frame takes hundreds of megabytes to decode.
MAX_SIDE = 8192
# Detection costs the square of how small a face may be.
SMALLEST_EYE_DISTANCE = 0.005
# Frames a second: from a time-lapse to a high-speed camera.
SLOWEST_RATE, FASTEST_RATE = 0.0001, 100_000


@dataclass(frozen=True, slots=True)
class Options:
    """How a source is analysed."""

    max_faces: int | None = None  # Keep only this many faces, the largest when first seen.
    min_eye_distance: float = 0.05  # Of the frame's short side.
    mirrored: bool = False
    smooth: bool = False
    reuse: bool = True  # Search around the last frame's eyes between detections.
    start: float = 0.0  # Seconds.
    end: float | None = None
    rate: float | None = None  # Frames a second, for video that has no timing of its own.
    decoder: Literal["cpu", "cuda"] = "cpu"

    def __post_init__(self) -> None:
        if self.max_faces is not None and not 1 <= self.max_faces <= FACE_LIMIT:
            raise UsageError(f"max faces is {self.max_faces}: give 1 to {FACE_LIMIT}")
        if not SMALLEST_EYE_DISTANCE <= self.min_eye_distance <= 0.5:
            raise UsageError(
                f"min eye distance is {self.min_eye_distance}: give a fraction of the frame's "
                f"short side from {SMALLEST_EYE_DISTANCE} to 0.5"
            )
        if not 0 <= self.start < float("inf"):
            raise UsageError(f"start is {self.start}: give seconds from 0 up")
        if self.end is not None and not self.start < self.end < float("inf"):
            raise UsageError(f"end is {self.end}: give seconds after the start, {self.start}")
        if self.rate is not None and not SLOWEST_RATE <= self.rate <= FASTEST_RATE:
            raise UsageError(
                f"rate is {self.rate}: give frames a second from {SLOWEST_RATE} to {FASTEST_RATE}"
            )
        if self.decoder not in ("cpu", "cuda"):
            raise UsageError(f"decoder is {self.decoder!r}: give cpu or cuda")

    def smallest_face(self, short_side: float) -> float:
        """The least eye distance to look for, in pixels of a frame with this short side."""
        return self.min_eye_distance * short_side
