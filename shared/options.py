"""The options that decide a job's rows."""

from dataclasses import dataclass

from eyestream.shared.errors import UsageError

# Each face costs time in every frame; a frame with more is refused unless `max_faces` picks some.
FACE_LIMIT = 64
# 8K is the largest video in use; beyond it one frame takes hundreds of megabytes to decode.
MAX_SIDE = 8192
# Detection costs the square of how small a face may be.
SMALLEST_EYE_DISTANCE = 0.005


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
