"""Bagging IPD as published, with temporal reuse of the region of interest between detections."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from eyestream.shared.faces import Eye
from eyestream.workers.face_crop import CROP, CropModel, Eyes
from eyestream.workers.illumination import normalise
from eyestream.workers.ipd import Ensemble, Floats, Roi
from eyestream.workers.models import Luma, Model

# Crop pixels searched around the last eye: a brisk head movement, but short of the eyebrow.
FOLLOW_RADIUS = 7.0
# Backgrounds seldom reach this mean confidence over both eyes; open eyes seldom fall to it.
LOST_BELOW = 0.4
# The most that a block without a majority is trusted.
UNELECTED_CONFIDENCE = 0.1


class EyeDetector(NamedTuple):
    """All that is learned about one eye."""

    ensemble: Ensemble
    roi: Roi
    typical_response: float  # The median at the training faces' peaks, which is confidence 1.

    def find(self, face: Floats, roi: Roi) -> Eye:
        peak = self.ensemble.search(face, roi)
        if peak is None:
            return Eye(roi.x, roi.y, 0.0)
        most = 1.0 if peak.elected else UNELECTED_CONFIDENCE
        return Eye(peak.x, peak.y, min(max(peak.response / self.typical_response, 0.0), most))

    def pack(self) -> dict[str, Any]:
        return {**self.ensemble.pack(), "roi": list(self.roi), "typical": self.typical_response}

    @classmethod
    def unpack(cls, parts: Mapping[str, Any]) -> "EyeDetector":
        roi, typical = Roi(*map(float, parts["roi"])), float(parts["typical"])
        if not (
            roi.xx > 0 and roi.xx * roi.yy > roi.xy**2 and 0 < roi.reach < CROP and typical > 0
        ):
            raise ValueError(f"{roi} with the typical response {typical}")
        return cls(Ensemble.unpack(parts), roi, typical)


class IpdLocator(NamedTuple):
    left: EyeDetector
    right: EyeDetector

    def locate(self, crop: Luma) -> Eyes:
        face = normalise(crop)
        return self.left.find(face, self.left.roi), self.right.find(face, self.right.roi)

    def relocate(self, crop: Luma, last: Eyes) -> Eyes | None:
        left, right = self.search_near(normalise(crop), last)
        confidence = ((left.confidence or 0) + (right.confidence or 0)) / 2
        return (left, right) if confidence >= LOST_BELOW else None

    def search_near(self, face: Floats, last: Eyes) -> Eyes:
        """The best blocks of a normalised face around the last eyes."""
        left, right = (Roi.circle(eye.x, eye.y, FOLLOW_RADIUS) for eye in last)
        return self.left.find(face, left), self.right.find(face, right)

    def pack(self) -> dict[str, Any]:
        return {"left": self.left.pack(), "right": self.right.pack()}


def load(parts: Mapping[str, Any]) -> Model:
    return CropModel(IpdLocator(*(EyeDetector.unpack(parts[eye]) for eye in ("left", "right"))))
