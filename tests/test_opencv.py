"""eyestream works once a user has restored the opencv-python that installing it replaced."""

import os
import subprocess
import sys
from pathlib import Path

import av
import make_sample
import numpy as np
import pytest
from rig.clips import SAMPLE

from eyestream.tracks.reading import read_frames


@pytest.fixture(params=["4", "5"])
def python(request):
    """Runs this Python with the `cv2` that restore_opencv.sh left for one version of OpenCV."""
    folder = Path(sys.prefix, f"opencv-{request.param}")
    if not (folder / "restored").exists():
        pytest.skip("needs a restored opencv-python: run tests/restore_opencv.sh")
    env = os.environ | {"PYTHONPATH": str(next(folder.glob("lib/*/site-packages")))}

    def python(*arguments):
        return subprocess.check_output([sys.executable, *map(str, arguments)], env=env, text=True)

    build = python("-c", "import cv2; print(cv2.__version__, cv2.getBuildInformation())").split()
    assert build[0].startswith(request.param) and build[build.index("GUI:") + 1] != "NONE"
    return python


def test_every_bundled_model_tracks_and_a_track_is_rendered(python, tmp_path):
    for model in ("default", "ipd", "bayes"):
        track = tmp_path / f"{model}.csv"
        python("-m", "eyestream", "track", SAMPLE, "--model", model, "--end", 0.2, "-o", track)
        [face] = list(read_frames(track))[5].faces
        found = [(eye.x, eye.y) for eye in (face.left, face.right)]
        np.testing.assert_allclose(
            found, make_sample.pupils(5), atol=0.1 * face.interocular_distance
        )
    python("-m", "eyestream", "render", SAMPLE, track, "-o", tmp_path / "drawn.mp4")
    with av.open(tmp_path / "drawn.mp4") as drawn:
        colour = next(drawn.decode(video=0)).to_ndarray(format="rgb24").astype(int)
    with av.open(SAMPLE) as plain:
        assert np.abs(colour - next(plain.decode(video=0)).to_ndarray(format="rgb24")).max() > 100
