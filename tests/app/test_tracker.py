"""`Tracker` and `locate` with the bundled model, on the sample clip and pictures made of it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import cv2
import make_sample
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from measures import in_runs, misses, pupils, within
from rig.clips import sample_frames

from eyestream import InputError, Tracker, UsageError, locate
from eyestream.vision.model_file import BUNDLED, ModelFile, read_model
from eyestream.vision.models import load_model


@pytest.fixture(scope="module")
def frames():
    return np.array([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in sample_frames()])


@pytest.fixture(scope="module")
def truth(frames):
    return np.array([make_sample.pupils(index) @ (1, 1j) for index in range(len(frames))])


def tracked(frames, **options):
    tracker = Tracker(**options)
    return [tracker.update(frame) for frame in frames]


def moved(image, eyes, to, factor):
    """The image with its eyes' midpoint at `to`, turned and scaled by a complex factor."""
    shift = to - (eyes.mean() - 0.5 - 0.5j) * factor - (0.5 + 0.5j)
    warp = np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    )
    image = cv2.GaussianBlur(image, (0, 0), 0.4 / abs(factor))
    return cv2.warpAffine(image, warp, (640, 360)), to + (eyes - eyes.mean()) * factor


def test_the_bundled_model_is_under_two_megabytes():
    assert BUNDLED.stat().st_size < 2_000_000


def test_the_sample_is_tracked_with_one_id_and_its_blinks(frames, truth):
    for found in (tracked(sample_frames()), in_runs(load_model(read_model()))(frames)):
        assert within(found, truth) == 100
        assert within(found[:36], truth[:36], 0.025) == 100  # Before the first blink.
        assert {tuple(face.id for face in faces) for faces in found} == {(0,)}
        assert sum(faces[0].status == "tracked" for faces in found) > 0.8 * len(found)
        for index, (face,) in enumerate(found):
            if (lids := make_sample.LIDS.get(index, 0)) in (0, 1):
                assert {face.left.state, face.right.state} == {"closed" if lids else "open"}
                assert (face.left.openness > 0.4) == (not lids)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rgb: rgb,
        lambda rgb: np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]),
        lambda rgb: np.dstack([rgb, np.ones(rgb.shape[:2])]),
        lambda rgb: rgb[..., ::-1],
        lambda rgb: rgb[..., 1:2],
        lambda rgb: np.asfortranarray(rgb[..., 1]),
        lambda rgb: rgb / 255,
        lambda rgb: (rgb / 127.5 - 1).astype(np.float16),
        lambda rgb: rgb.astype(">u2") * 257,
        lambda rgb: rgb[..., 1].astype(np.uint16) * 4,
        lambda rgb: (rgb * 0.86 + 16).astype(np.uint8),
        lambda rgb: rgb // 4,
    ],
)
def test_any_form_of_the_same_picture_gives_the_same_eyes(frames, convert):
    (plain,), (face,) = locate(frames[0]), locate(convert(sample_frames()[0]))
    assert np.abs(pupils(face) - pupils(plain)).max() < 0.015 * plain.interocular_distance


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "NoneType"),
        ("face.jpg", "is str"),
        (np.zeros((9, 9), bool), "array of bool"),
        (np.zeros((3, 90, 90), np.uint8), "shape is"),
        (np.zeros((2, 90, 90, 3), np.uint8), "shape is"),
        (np.zeros((0, 90), np.uint8), "1 to 8192"),
        (np.zeros((2, 8193), np.uint8), "1 to 8192"),
        (np.full((9, 9), np.nan), "NaN"),
    ],
)
def test_what_is_not_an_image_is_refused(image, cause):
    with pytest.raises(UsageError, match=cause):
        locate(image)


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([1, 256]))
def test_flat_or_noisy_images_of_any_shape_have_no_face(rows, columns, levels):
    image = np.random.default_rng(0).integers(0, levels, (rows, columns), np.uint8)
    assert tracked([image, image]) == [[], []]


@pytest.mark.parametrize(
    ("eye_distance", "degrees"), [(18, 0), *product((21, 25, 36, 70, 140, 240), (-45, 0, 45))]
)
def test_faces_are_found_at_any_size_and_roll(frames, truth, eye_distance, degrees):
    axis = eye_distance * np.exp(1j * np.radians(degrees))
    image, eyes = moved(frames[0], truth[0], 320 + 140j, axis / (truth[0, 0] - truth[0, 1]))
    assert within([locate(image)], [eyes]) == 100


@pytest.mark.parametrize("place", [55 + 150j, 585 + 150j, 320 + 30j, 320 + 290j])
def test_a_face_cut_by_the_edge_is_found_with_its_box_inside(frames, truth, place):
    image, eyes = moved(frames[0], truth[0], place, 1 + 0j)
    (face,) = locate(image)
    assert within([[face]], [eyes]) == 100
    assert 0 <= face.box.x < face.box.x + face.box.w <= 640
    assert 0 <= face.box.y < face.box.y + face.box.h <= 360


def test_a_covered_eye_is_hidden_and_unsure(frames, truth):
    covered, (x, y) = frames[0].copy(), (int(truth[0, 1].real), int(truth[0, 1].imag))
    cv2.line(covered, (x, y - 15), (x - 30, y + 200), 150, 50)
    found = tracked([frames[0], covered, covered, frames[0]])
    (face,) = found[2]
    assert (face.left.state, face.right.state, face.right.openness) == ("open", "hidden", None)
    assert face.right.confidence < 0.2 < 0.8 < face.left.confidence
    assert within(found, [truth[0]] * 4, 0.2) == 100
    assert [(face.id, face.right.state) for face in found[3]] == [(0, "open")]


def test_an_id_outlasts_a_covered_face_but_not_a_cut(frames):
    covered = frames[:8].copy()
    covered[:, 80:280, 230:420] = 128
    assert [[f.id for f in faces] for faces in tracked([frames[0], *covered, *frames[9:16]])][
        ::15
    ] == [[0], [0]]
    assert not any(tracked([frames[0], *covered])[1:])
    elsewhere = np.indices(frames[0].shape, np.uint8)[0]
    assert [face.id for face in tracked([frames[0], elsewhere, frames[1]])[-1]] == [1]


def test_an_id_outlasts_something_passing_over_the_face(frames, truth):
    passing = frames[:36].copy()
    for index, image in enumerate(passing):
        cv2.ellipse(image, (22 * index - 70, 180), (95, 130), 0, 0, 360, 120, -1)
    for found in (tracked(passing), in_runs(load_model(read_model()))(passing)):
        assert not all(found) and found[-1]
        assert {face.id for faces in found for face in faces} == {0}


def test_a_small_face_on_a_larger_head_is_dropped(frames, truth):
    small, eyes = moved(frames[0], truth[0], 315 + 55j, 0.3 + 0j)
    both = frames[0].copy()
    both[25:105, 280:350] = small[25:105, 280:350]
    model = load_model(read_model())
    known = [*locate(small), *locate(frames[0])]
    assert within([model.follow(both, known[:1])], [eyes]) == 100
    assert [bool(face) for face in model.follow(both, known)] == [False, True]
    assert len(locate(both)) == 1


def test_a_reset_tracker_is_like_a_new_one(frames):
    tracker = Tracker()
    for image in (frames[0], np.indices(frames[0].shape, np.uint8)[0], frames[1]):
        tracker.update(image)
    tracker.reset()
    assert tracker.update(frames[2]) == locate(frames[2])


def test_options_pick_faces_and_name_mirrored_eyes(frames, truth):
    small, _ = moved(frames[0], truth[0], 320 + 150j, 0.4 + 0j)
    pair = np.hstack([small, frames[0]])
    large, little = locate(pair)
    assert (large.id, little.id) == (0, 1)
    assert large.interocular_distance > 2 * little.interocular_distance
    assert locate(pair, max_faces=1) == [large]
    assert len(locate(pair, min_eye_distance=0.15)) == 1
    assert locate(pair, mirrored=True) == [large.mirrored(), little.mirrored()]


def test_a_reduced_frame_gives_the_same_eyes(frames):
    full = [
        cv2.resize(frame, (1920, 1080), interpolation=cv2.INTER_CUBIC) for frame in frames[:48:2]
    ]
    reduced = [cv2.resize(frame, (854, 480), interpolation=cv2.INTER_AREA) for frame in full]
    found = [[face.scaled(1920 / 854, 1080 / 480)] for (face,) in tracked(reduced)]
    assert np.abs(misses(found, [pupils(face) for (face,) in tracked(full)])).max() < 0.02


def test_trackers_on_several_threads_do_not_disturb_each_other(frames):
    clips = [frames[start : start + 40] for start in (0, 30, 60)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(tracked, clips)) == [tracked(clip) for clip in clips]


@pytest.mark.parametrize(
    "damage",
    [
        lambda parts: {"eye": b"not a network"},
        lambda parts: {"eye": "network.onnx"},
        lambda parts: {"eye": parts["face"]},
        lambda parts: {"detector": parts["eye"]},
        lambda parts: {"roi": [1, 2]},
    ],
)
def test_a_damaged_model_is_refused_when_it_is_loaded(tmp_path, damage):
    parts = ModelFile.unpack(read_model()).parts
    (tmp_path / "model").write_bytes(ModelFile("default", parts | damage(parts)).pack())
    with pytest.raises(InputError, match="damaged"):
        Tracker(model=tmp_path / "model")


def test_onnxruntimes_telemetry_is_off(tmp_path):
    """With it on, a device id appears in the cache folder and an uploader's thread starts."""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    code = "import eyestream; eyestream.Tracker()"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
