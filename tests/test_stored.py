"""Tracks and models of every format version still open. Files in stored/ are never rewritten."""

from pathlib import Path

import make_sample
import numpy as np
import pytest
from measures import within
from rig.clips import sample_frames

from eyestream import locate
from eyestream.tracks.metadata import read_metadata
from eyestream.tracks.reading import read_frames

STORED = Path(__file__).parent / "stored"
TRUTH = np.array([make_sample.pupils(index) @ (1, 1j) for index in range(3)])


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_a_track_of_version_1(format):
    path = STORED / f"v1.{format}"
    frames = list(read_frames(path))
    assert [frame[:5] for frame in frames] == [
        ("sample", 0, 0.0, None, "detected"),
        ("sample", 1, 0.033333, None, "tracked"),
        ("sample", 2, 0.066667, None, "tracked"),
    ]
    assert within([frame.faces for frame in frames], TRUTH, 0.05) == 100
    assert {(face.id, face.left.state) for frame in frames for face in frame.faces} == {(0, "open")}
    assert read_metadata(path, format)["sources"][0]["frames"] == 3


@pytest.mark.parametrize("method", ["ipd", "bayes"])
def test_a_model_of_version_1(method):
    faces = locate(sample_frames()[0], model=STORED / f"v1-{method}.model")
    assert within([faces], TRUTH[:1]) == 100
