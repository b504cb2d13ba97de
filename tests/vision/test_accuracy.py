"""The bundled model does not fall below its baseline, by the measures of benchmarks/accuracy.py.

Each floor lies a little under the model card's figure, to allow for another CPU's rounding.
"""

import footage
import measures
import numpy as np
import pytest

from eyestream import locate
from eyestream.shared.options import Options
from eyestream.training.datasets import load_dataset
from eyestream.vision.model_file import read_model
from eyestream.vision.models import load_model


@pytest.fixture(scope="module")
def model():
    return load_model(read_model())


@pytest.fixture(scope="module", params=[measures.in_runs, measures.in_steps])
def track(request, model):
    return request.param(model)


@pytest.fixture(scope="module")
def stills(data):
    return load_dataset(data / "bioid")[::400]


@pytest.mark.parametrize(
    ("name", "floors"),
    [("bioid", {0.025: 78.5, 0.05: 96.6, 0.10: 99.6}), ("lfpw", {0.10: 95.5, 0.25: 99.3})],
)
def test_stills(data, name, floors):
    samples = load_dataset(data / name)
    found, labels = [locate(sample.image()) for sample in samples], measures.still_labels(samples)
    for limit, floor in floors.items():
        assert measures.within(found, labels, limit) >= floor


@pytest.mark.parametrize(
    ("name", "floor"),
    [
        ("webcam_smile", 99),
        ("dms_blinks", 99),
        ("presenter_1080p_hevc", 99),
        ("dms_head_turns", 72),
    ],
)
def test_clips(data, track, name, floor):
    clip = footage.load_clip(data, name)
    assert measures.within(track(clip.frames), clip.eyes) >= floor


def test_reuse_tracks_most_frames_at_no_cost_in_accuracy(data, model):
    clip = footage.load_clip(data, "dms_blinks")
    found = measures.in_runs(model)(clip.frames)
    afresh = measures.in_runs(model, Options(reuse=False))(clip.frames)
    assert np.mean([face.status == "tracked" for faces in found for face in faces]) > 0.8
    assert measures.within(found, clip.eyes) >= measures.within(afresh, clip.eyes)


def test_shut_and_covered_eyes(data, track):
    blinks, covered = (footage.load_clip(data, n) for n in ("dms_blinks", "eye_occlusion_720p"))
    closed, wide = measures.blink_states(track(blinks.frames), blinks)
    assert closed >= 90 and wide >= 98
    assert measures.covered_right_eye(track(covered.frames), covered) >= 90


@pytest.mark.parametrize("name", ["neg_bottles", "face_then_noface_vfr"])
def test_false_faces(data, track, name):
    clip = footage.load_clip(data, name)
    faces, frames = measures.false_faces(track(clip.frames), clip)
    assert faces <= frames / 1000


def test_fast_motion_and_jitter(stills, track):
    rng = np.random.default_rng(0)
    moving, noisy = (
        [make(still, rng) for still in stills] for make in (footage.moving, footage.noisy)
    )
    assert np.mean([measures.within(track(clip.frames), clip.eyes) for clip in moving]) >= 99
    assert np.mean([measures.jitter(track(clip.frames), clip.eyes) for clip in noisy]) < 0.0045


def test_people_who_come_and_go_keep_their_ids(data, model):
    frames, shown = footage.mosaic(data)
    for tracker in (measures.in_runs, measures.in_steps):
        swaps, extra_ids, wait = measures.mosaic_ids(tracker(model)(frames), shown)
        assert (swaps, extra_ids) == (0, 0) and wait <= 0.5
