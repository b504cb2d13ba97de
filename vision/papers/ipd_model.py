"""Bagging IPD as published, with temporal reuse of the region of interest between detections."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from eyestream.tracks.schema import Eye
from eyestream.vision.ipd import Ensemble, Floats, Roi
from eyestream.vision.models import Luma, Model
from eyestream.vision.papers.face_crop import CROP, CropModel, Eyes
from eyestream.vision.papers.illumination import normalise

# Crop pixels searched around the last eye: enough for a quick movement, too few to reach the brow.
FOLLOW_RADIUS = 5.0
# Below this confidence the whole RoI is searched, or an eye lost in a blink would stay lost.
MIN_FOLLOW_CONFIDENCE = 0.7
# The highest confidence of a block that most detectors rejected.
NO_MAJORITY_CONFIDENCE = 0.1


class EyeDetector(NamedTuple):
    """All that is learned about one eye."""

    ensemble: Ensemble
    roi: Roi
    typical_response: float  # At the median training face's peak; it gives confidence 1.

    def find(self, face: Floats, roi: Roi) -> Eye:
        peak = self.ensemble.search(face, roi)
        if peak is None:
            return Eye(roi.x, roi.y, 0.0)
        most = 1.0 if peak.elected else NO_MAJORITY_CONFIDENCE
        return Eye(peak.x, peak.y, min(max(peak.response / self.typical_response, 0.0), most))

    def follow(self, face: Floats, last: Eye) -> Eye:
        eye = self.find(face, Roi.circle(last.x, last.y, FOLLOW_RADIUS))
        # The detectors learned no negatives outside the RoI, so a peak there proves nothing.
        if (eye.confidence or 0) >= MIN_FOLLOW_CONFIDENCE and self.roi.contains(eye.x, eye.y):
            return eye
        return self.find(face, self.roi)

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
    """A detector for each eye, run on the crop once its lighting is normalised."""

    left: EyeDetector
    right: EyeDetector

    def locate(self, crop: Luma) -> Eyes:
        face = normalise(crop)
        return self.left.find(face, self.left.roi), self.right.find(face, self.right.roi)

    def relocate(self, crop: Luma, last: Eyes) -> Eyes:
        face = normalise(crop)
        return self.left.follow(face, last[0]), self.right.follow(face, last[1])

    def pack(self) -> dict[str, Any]:
        return {"left": self.left.pack(), "right": self.right.pack()}


def load(parts: Mapping[str, Any]) -> Model:
    """The model in an `ipd` file's parts, with its kernels compiled."""
    return CropModel(IpdLocator(*(EyeDetector.unpack(parts[eye]) for eye in ("left", "right"))))
