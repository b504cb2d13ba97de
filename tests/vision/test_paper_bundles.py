"""The bundled `ipd` and `bayes` models, as users call them."""

import subprocess
import sys

import pytest
from rig.clips import SAMPLE

pytestmark = pytest.mark.parametrize("name", ["ipd", "bayes"])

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
