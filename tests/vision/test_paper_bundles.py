"""The bundled `ipd` and `bayes` models, as users call them."""

import json
import subprocess
import sys

import make_sample
import numpy as np
import pytest
from PIL import Image
from rig.clips import SAMPLE, sample_frames
from rig.processes import run

import eyestream
from eyestream.tracks.reading import read_frames
from eyestream.training.datasets import load_dataset
from eyestream.training.papers.face_crops import crop_faces
from eyestream.vision.model_file import read_model
from eyestream.vision.models import load_model

pytestmark = pytest.mark.parametrize("name", ["ipd", "bayes"])

# The percentage of found BioID faces whose worse eye must be within each error.
FLOORS = {"ipd": {0.05: 75, 0.10: 85, 0.25: 97}, "bayes": {0.05: 78, 0.14: 96, 0.25: 98}}
# Prints how many kernels' variants there are once the model is loaded, and after some faces.
COUNT_COMPILED = """
import sys, av, numba
from eyestream.vision.model_file import read_model
from eyestream.vision.models import load_model

def compiled():
    modules = [m for name, m in sys.modules.items() if name.startswith("eyestream.vision")]
    values = {id(value): value for module in modules for value in vars(module).values()}.values()
    return sum(len(v.signatures) for v in values if isinstance(v, numba.core.dispatcher.Dispatcher))

model = load_model(read_model(sys.argv[1]))
print(compiled())
image = next(av.open(sys.argv[2]).decode(video=0)).to_ndarray(format="gray").copy()
for writable in (True, False):
    image.setflags(write=writable)
    [face] = model.follow(image, model.detect(image, 40))
    assert face
print(compiled())
"""


def test_loading_compiles_every_kernel_that_a_face_needs(name):
    command = [sys.executable, "-c", COUNT_COMPILED, name, SAMPLE]
    loaded, used = map(int, subprocess.check_output(command).split())
    assert 0 < loaded == used


def assert_on_the_pupils(faces, frame):
    """One face, from a paper's model: those give no eye state."""
    [face] = faces
    found = [(eye.x, eye.y) for eye in (face.left, face.right)]
    misses = np.linalg.norm(found - make_sample.pupils(frame), axis=1)
    assert misses.max() <= 0.1 * face.interocular_distance and face.left.state is None


def test_python_takes_the_name(name):
    tracker, images = eyestream.Tracker(model=name), sample_frames()[:30]
    assert_on_the_pupils(eyestream.locate(images[0], model=name), 0)
    for index, image in enumerate(images):
        assert_on_the_pupils(tracker.update(image), index)
    frames = list(eyestream.track(SAMPLE, model=name, end=0.5))
    assert_on_the_pupils(frames[14].faces, 14)


def test_locate_and_evaluate_take_the_name(name, tmp_path):
    Image.fromarray(sample_frames()[0]).save(tmp_path / "0.png")
    run("locate", tmp_path / "0.png", "--model", name, "-o", tmp_path / "found.csv")
    assert_on_the_pupils(next(iter(read_frames(tmp_path / "found.csv"))).faces, 0)
    pupils = ",".join(map(str, make_sample.pupils(0).ravel()))
    (tmp_path / "labels.csv").write_text(f"image,left_x,left_y,right_x,right_y\n0.png,{pupils}")
    report = json.loads(run("evaluate", tmp_path, "--model", name, "--json").stdout)
    assert (report["model"], report["accuracy"]["all"]["worse"]["0.1"]) == (name, 100)


def test_track_and_produce_take_the_name_and_agree(name, service):
    service.start("work")
    service.collect()
    options = (SAMPLE, "--model", name, "--end", 1.2)
    assert service.run("produce", *options).returncode == 0
    track = service.folder / "sample.csv"
    assert track.read_text() == run("track", *options).stdout
    assert_on_the_pupils(list(read_frames(track))[35].faces, 35)


@pytest.fixture(scope="module")
def bioid(data):
    return crop_faces(load_dataset(data / "bioid")[::3])


def test_accuracy_on_bioid_keeps_to_its_floors(name, bioid):
    errors = bioid.errors(load_model(read_model(name)).locator).max(1)
    assert len(errors) >= 495
    for limit, floor in FLOORS[name].items():
        assert 100 * np.mean(errors <= limit) >= floor
