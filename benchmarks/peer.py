"""MediaPipe's Face Landmarker, the peer in every benchmark, giving eyestream's kind of faces."""

from pathlib import Path

import mediapipe
import numpy as np
from mediapipe.tasks.python import BaseOptions, vision

from eyestream.tracks.schema import Box, Eye, Face

LEFT_IRIS, RIGHT_IRIS = 473, 468
FRAME_MS = 33


class Peer:
    """Use as a context manager. With `video`, each call goes on from the frame before."""

    def __init__(self, model: Path, *, video: bool = True, max_faces: int = 1):
        options = vision.FaceLandmarkerOptions(
            base_options=BaseOptions(model_asset_path=str(model)),
            running_mode=vision.RunningMode.VIDEO if video else vision.RunningMode.IMAGE,
            num_faces=max_faces,
        )
        self._landmarker = vision.FaceLandmarker.create_from_options(options)
        self._video = video
        self._milliseconds = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._landmarker.close()

    def landmarks(self, rgb):
        """MediaPipe's own call and nothing more, on a contiguous (height, width, 3) array."""
        image = mediapipe.Image(mediapipe.ImageFormat.SRGB, rgb)
        if not self._video:
            return self._landmarker.detect(image).face_landmarks
        self._milliseconds += FRAME_MS
        return self._landmarker.detect_for_video(image, self._milliseconds).face_landmarks

    def update(self, image) -> list[Face]:
        """The iris centres in a grey or RGB array. Boxes are left empty."""
        rgb = np.ascontiguousarray(np.dstack([image] * 3) if image.ndim == 2 else image)
        height, width, _ = rgb.shape
        return [
            Face(
                *(Eye(marks[i].x * width, marks[i].y * height) for i in (LEFT_IRIS, RIGHT_IRIS)),
                Box(0, 0, 0, 0),
            )
            for marks in self.landmarks(rgb)
        ]
