"""Both papers' methods from end to end: trained on the sample clip, whose true pupils are known."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from eyestream.cli import app
from eyestream.shared.errors import EyestreamError, InputError, UsageError
from eyestream.shared.options import Options
from eyestream.tracks.schema import Box, Eye, Face
from eyestream.training.datasets import Sample, load_dataset
from eyestream.training.evaluation import Outcome, summarise
from eyestream.training.papers.bayes import fit_bayes, split_people
from eyestream.training.papers.face_crops import FaceCrops, crop_faces, labelled_box
from eyestream.training.papers.ipd import fit_locator
from eyestream.training.pictures import worst_cases
from eyestream.vision.model_file import ModelFile
from eyestream.vision.models import load_model
from eyestream.vision.papers import viola_jones
from eyestream.vision.papers.face_crop import CROP, crop_face, to_crop, to_image
from eyestream.vision.tracking import track_run

EXAMPLES = Path(__file__).parents[2] / "examples"
pupils = runpy.run_path(str(EXAMPLES / "make_sample.py"))["pupils"]
OPEN_EYED = [frame for frame in range(120) if not (37 < frame < 44 or 87 < frame < 94)]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_dataset(folder, images, labels):
    lines = ["image,left_x,left_y,right_x,right_y"]
    for index, (image, eyes) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(folder / f"{index}.pgm")
        lines.append(",".join(map(str, [f"{index}.pgm", *np.ravel(eyes)])))
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def worse_error(face, frame):
    return max(Outcome(Sample(Path(), *pupils(frame)), face).errors)


@pytest.fixture(scope="module")
def frames():
    with av.open(EXAMPLES / "sample.mp4") as video:
        return np.array([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])


@pytest.fixture(scope="module")
def dataset(frames, tmp_path_factory):
    chosen = OPEN_EYED[::4]
    return write_dataset(tmp_path_factory.mktemp("dataset"), frames[chosen], map(pupils, chosen))


@pytest.fixture(scope="module", params=["ipd", "bayes"])
def model_file(request, dataset):
    path = dataset / f"{request.param}.model"
    result = run("train", dataset, "--method", request.param, "-o", path)
    assert "Finding faces" in result.stderr and not result.stdout
    return path


@pytest.fixture(scope="module")
def model(model_file):
    return load_model(model_file.read_bytes())


def test_the_cascade_finds_what_opencv_finds(frames):
    image = np.hstack([frames[0][:, 150:470], cv2.resize(frames[30], (512, 360))[:, 100:400]])
    theirs = cv2.CascadeClassifier(str(viola_jones.CASCADE)).detectMultiScale(
        image, minSize=(60, 60)
    )
    ours = viola_jones.find_faces(image, 60, overhang=0)
    assert len(ours) == 2
    np.testing.assert_allclose(sorted(ours), sorted(theirs.tolist()), atol=3)


def test_faces_are_found_without_opencvs_cascade_class(frames, monkeypatch):
    """That is `cv2` after opencv-python is installed over the contrib build."""
    monkeypatch.delattr(cv2, "CascadeClassifier")
    viola_jones._cascade.cache_clear()
    assert len(viola_jones.find_faces(frames[0], 100)) == 1
    monkeypatch.setattr(viola_jones, "CASCADE", Path("gone.xml"))
    viola_jones._cascade.cache_clear()
    with pytest.raises(EyestreamError, match=r"gone\.xml is missing.*pip install"):
        viola_jones.find_faces(frames[0], 100)


@given(st.floats(-30, 60), st.floats(-30, 60), st.floats(120, 500))
def test_a_point_is_where_the_crop_says(x, y, size):
    rows, columns = np.indices((300, 300)) + 0.5
    spot = 255 * np.exp(-((columns - 75.3) ** 2 + (rows - 72.9) ** 2) / 50)
    box = Box(x, y, size, size)
    crop = crop_face(np.rint(spot).astype(np.uint8), box) / 1.0
    centre = [crop.sum(axis) @ (np.arange(CROP) + 0.5) / crop.sum() for axis in (0, 1)]
    assert centre == pytest.approx(to_crop(box, 75.3, 72.9), abs=0.1)
    assert to_image(box, Eye(*centre))[:2] == pytest.approx((75.3, 72.9), abs=0.3)


def test_the_seed_decides_the_model(dataset, model_file, tmp_path):
    command = ("train", dataset, "--method", model_file.stem, "-o", tmp_path / "again")
    run(*command)
    assert (tmp_path / "again").read_bytes() == model_file.read_bytes()
    with pytest.raises(UsageError, match="--overwrite"):
        run(*command)
    run(*command, "--seed", 1, "--overwrite")
    assert (tmp_path / "again").read_bytes() != model_file.read_bytes()


def test_the_model_does_not_depend_on_the_number_of_threads(dataset, tmp_path):
    for threads in "12":
        command = ["train", dataset, "--method", "ipd", "-o", tmp_path / threads]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": threads}
        subprocess.run([sys.executable, "-m", "eyestream", *command], env=environment, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_a_clip_is_mostly_tracked_and_accurate(model, frames):
    faces = [seen.faces for seen in track_run(model, frames, 0, Options(min_eye_distance=0.1))]
    assert all(len(found) == 1 for found in faces)
    assert np.mean([face.status == "tracked" for [face] in faces]) > 0.8
    assert np.mean([worse_error(faces[frame][0], frame) <= 0.1 for frame in OPEN_EYED]) > 0.95


def test_a_face_that_has_gone_is_lost(model, frames):
    faces = model.detect(frames[0], 40)
    noise = np.random.default_rng(0).integers(0, 256, frames[0].shape, np.uint8)
    assert worse_error(model.follow(frames[1], faces)[0], 1) < 0.1
    for image in (np.roll(frames[0], 200, axis=1), noise, np.zeros_like(noise)):
        assert model.follow(image, faces) == [None]


def test_small_faces_and_tiny_images_give_nothing(model, frames):
    assert model.detect(frames[0], 120) == []
    for shape in ((1, 1), (15, 300), (300, 15)):
        assert model.detect(np.zeros(shape, np.uint8), 0.05) == []


def test_a_damaged_model_is_refused(model_file):
    file = ModelFile.unpack(model_file.read_bytes())
    part, array = ("left", "filters") if file.method == "ipd" else ("eye", "axes")
    file.parts[part][array] = file.parts[part][array][:-8]
    with pytest.raises(InputError, match="damaged"):
        load_model(file.pack())


def test_evaluate_counts_a_miss_both_ways_and_draws(model_file, frames, tmp_path):
    images = [frames[1], frames[50], frames[70], np.zeros_like(frames[0])]
    labels = [pupils(1), pupils(50), pupils(70) + np.array([[0, 16], [0, 0]]), pupils(0)]
    command = ("evaluate", write_dataset(tmp_path, images, labels), "--model", model_file)
    report = json.loads(run(*command, "--json").stdout)
    assert (report["faces"], report["found"]) == (4, 3)
    everything, found = report["accuracy"]["all"], report["accuracy"]["found"]
    assert [everything[eye]["0.1"] for eye in ("left", "right", "worse")] == [50, 75, 50]
    assert (found["worse"]["0.1"], found["worse"]["0.25"]) == pytest.approx((200 / 3, 100))
    pictures = tmp_path / "plot.png", tmp_path / "worst.jpg"
    table = run(*command, "--plot", pictures[0], "--worst", pictures[1]).stdout
    assert "Found 3 of 4" in table and "66.7" in table
    assert all(np.std(Image.open(picture)) > 10 for picture in pictures)
    with pytest.raises(UsageError, match="--overwrite"):
        run(*command, "--plot", pictures[0])


def test_the_sheet_has_the_worst_first_and_then_misses():
    sample = Sample(Path(), (60, 30), (20, 30))
    good, bad = (
        Outcome(sample, Face(Eye(60, y), Eye(20, 30), Box(0, 0, 80, 80))) for y in (31, 40)
    )
    missed = Outcome(sample, None)
    assert worst_cases([missed, good, bad]) == [bad, good, missed]
    assert summarise([missed])["accuracy"]["found"]["worse"]["0.25"] is None


def test_only_a_box_around_the_labels_is_the_labelled_face():
    neighbour, crowd, own = Box(50, 0, 90, 90), Box(0, 0, 400, 400), Box(0, 0, 80, 80)
    sample = Sample(Path(), (60, 30), (20, 30))
    assert labelled_box([crowd, neighbour, own], sample) == 2
    assert labelled_box([crowd, neighbour], sample) is None


@pytest.mark.parametrize(("count", "cause"), [(3, "only 3 labelled"), (25, "in only 0 of 25")])
def test_too_few_faces_are_refused(tmp_path, count, cause):
    write_dataset(tmp_path, np.zeros((count, 80, 80), np.uint8), [(60, 30, 20, 30)] * count)
    with pytest.raises(InputError, match=f"{tmp_path.name}: .*{cause}"):
        run("train", tmp_path, "--method", "ipd", "-o", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_an_output_that_cannot_be_a_file_is_refused(dataset, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("pipe", "pipe or device"), (".", "a folder"), ("no/model", "no folder")):
        with pytest.raises(EyestreamError, match=cause):
            run("train", dataset, "--method", "ipd", "-o", tmp_path / name, "--overwrite")


def test_held_out_people_are_not_fitted_on_and_outliers_are_dropped():
    eyes = np.tile([[68.0, 39], [32, 39]], (50, 1, 1))
    eyes[7, 0] += 20
    faces = FaceCrops(np.zeros((50, CROP, CROP), np.uint8), eyes, (np.arange(50) % 10).astype(str))
    fitting, held_out = split_people(faces, np.random.default_rng(0))
    assert (len(fitting), len(held_out)) == (40, 10)
    assert not set(fitting.people) & set(held_out.people)
    assert len(faces.without_outliers()) == 49


def test_accuracy_on_bioid_keeps_to_its_baseline(data):
    """A sixth of BioID and a small training set; benchmarks/papers.py has the full experiments."""
    samples = load_dataset(data / "bioid")
    test = crop_faces(samples[1::6])
    assert len(test) >= 0.95 * len(samples[1::6])
    others = load_dataset(data / "muct")[::16] + load_dataset(data / "fairface")[::16]
    ipd = fit_locator(crop_faces(samples[::10]).without_outliers(), np.random.default_rng(0))
    bayes = fit_bayes(crop_faces(others).without_outliers())
    for locator, limit, baseline in ((ipd, 0.05, 0.86), (bayes, 0.14, 0.92)):
        assert np.mean(test.errors(locator).max(1) <= limit) >= baseline
