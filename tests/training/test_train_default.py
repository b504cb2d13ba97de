"""Training the default model, in miniature, on labels with no aspects, backgrounds or clips."""

import shutil

import cv2
import make_sample
import numpy as np
import pytest
from rig.clips import SAMPLE, sample_frames
from rig.processes import run

from eyestream import InputError
from eyestream.training.datasets import load_dataset
from eyestream.training.default import eyelids, material
from eyestream.training.default.portraits import upright
from eyestream.training.default.poses import PORTRAIT, SOURCE, random_turn
from eyestream.training.default.recipe import train_default
from eyestream.vision.default.model import load
from eyestream.vision.default.network import Network
from eyestream.vision.default.refiner import Alignment, compose
from eyestream.vision.jit import read_only
from eyestream.vision.model_file import ModelFile

EFFORT = 0.004


def label_rows(frames, name):
    return [",".join(map(str, (name(index), *make_sample.pupils(index).flat))) for index in frames]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("faces", numbered=False), range(0, 120, 12)
    for index in frames:
        cv2.imwrite(folder / f"{index}.png", sample_frames()[index][..., ::-1])
    rows = ["image,left_x,left_y,right_x,right_y", *label_rows(frames, "{}.png".format)]
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs the 'train' extra")


def test_the_command_learns_from_its_labels_and_resumes(torch, folder, tmp_path):
    saved, output = tmp_path / "stages", tmp_path / "own.model"
    options = ("--effort", EFFORT, "--checkpoints", saved, "-o", output)
    done = run("train", folder, "--method", "default", *options)
    assert done.returncode == 0, done.stderr
    file = ModelFile.unpack(output.read_bytes())
    model, eyes = load(file.parts), make_sample.pupils(5) @ (1, 1j)
    image = read_only(cv2.cvtColor(sample_frames()[5], cv2.COLOR_RGB2GRAY))
    start = Alignment(0, *(eyes + 5 - 4j).tolist())
    face = compose(image, start, model.read(image, start), "detected")
    found = np.array([complex(*face.left[:2]), complex(*face.right[:2])])
    assert np.abs(found - eyes).max() < abs(5 - 4j) / 2

    # One stage is fitted again and the rest are read back: the seed must give the same bytes.
    next(saved.glob("face-*")).unlink()
    steps = []
    again = train_default(
        load_dataset(folder),
        effort=EFFORT,
        checkpoints=saved,
        progress=lambda step, total: steps.append(step) or (lambda: None),
    )
    assert steps == ["Altering portraits", "Fitting the face network"]
    assert again.pack() == output.read_bytes()


def test_an_exported_network_equals_the_trained_one(torch):
    from eyestream.training.default.networks import Layer, Stack

    stack = Stack((Layer(16, 4, 2), Layer(16, 3, 2, 1), Layer(24), Layer(3)), (12, 20), seed=0)
    patches = np.random.default_rng(0).standard_normal((4, 12, 20), np.float32)
    expected = stack(patches).detach().numpy()
    answers = Network(stack.export())(patches[:, None])
    assert np.abs(answers - expected).max() < 0.03 * np.abs(expected).max()


def spot(image, eye):
    """The centre of brightness near an eye."""
    rows, columns = np.indices(image.shape) + 0.5
    weights = image * (np.abs(columns + 1j * rows - eye) < 14)
    return ((columns + 1j * rows) * weights).sum() / weights.sum()


def test_labels_follow_the_pixels_through_every_warp():
    rng, labels = np.random.default_rng(0), (260.3 + 180.6j, 170.8 + 150.1j)
    points = np.arange(400) + 0.5 + 1j * (np.arange(400)[:, None] + 0.5)
    image = sum(np.exp(-(np.abs(points - label) ** 2) / 8) for label in labels).astype("f")
    source = upright(image, *labels)
    eyes = np.array([eyelids.glance(source, eye, 0.06) for eye in SOURCE.eyes()])
    errors = [
        abs(spot(turn.apply(source), usual) - eye)
        for turn in (random_turn(rng, still=False) for _ in range(20))
        for eye, usual in zip(turn.carry(eyes), PORTRAIT.eyes(), strict=True)
    ]
    # The few others are far eyes that have gone behind the nose.
    assert np.percentile(errors, 90) < 0.004 * PORTRAIT.eye_distance


def test_a_clip_needs_labels_and_gives_its_labelled_frames(tmp_path):
    clip = tmp_path / "videos" / "talk.mp4"
    clip.parent.mkdir()
    shutil.copy(SAMPLE, clip)
    with pytest.raises(InputError, match="no labels"):
        list(material.read_clip(clip))
    clip.with_suffix(".csv").write_text("frame,x\n0,1\n")
    with pytest.raises(InputError, match="left_x"):
        list(material.read_clip(clip))
    rows = ["frame,left_x,left_y,right_x,right_y", "1,,,,", *label_rows((0, 30), str)]
    clip.with_suffix(".csv").write_text("\n".join(rows))
    first, second = (source.pixels[80:180, 90:180].ravel() for source in material.read_clip(clip))
    assert np.corrcoef(first, second)[0, 1] > 0.98


def test_options_of_the_default_method_are_refused_for_others(folder, tmp_path):
    done = run("train", folder, "--method", "ipd", "--effort", "1", "-o", tmp_path / "model")
    assert done.returncode == 2
    assert "--effort is for --method default" in done.stderr
