"""A small network, run by onnxruntime on the calling thread."""

import os
from collections.abc import Callable
from functools import partial
from threading import local
from typing import NamedTuple

import numpy as np

from eyestream.vision.default.patches import Floats

# Unless told before it loads, onnxruntime stores a device id and reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

INPUT, OUTPUT = "pixels", "answers"
FATAL_ONLY = 4


class Bound(NamedTuple):
    """Fill `patches`, call `run`, and read `answers`."""

    patches: list[Floats]
    run: Callable[[], None]
    answers: Floats


class Network:
    """Maps (n, 1, height, width) patches to their answers."""

    def __init__(self, graph: bytes) -> None:
        if not isinstance(graph, bytes):  # onnxruntime would open text as a path.
            raise TypeError("a network is not bytes")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = FATAL_ONLY
        try:
            session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base.
            raise ValueError(f"a network cannot be loaded ({type(error).__name__})") from None
        self._session, self._threads = session, local()

    def __call__(self, patches: Floats) -> Floats:
        answers: Floats = self._session.run([OUTPUT], {INPUT: patches})[0]
        return answers

    def bound(self, count: int, shape: tuple[int, int]) -> "Bound":
        """This thread's own arrays for that many patches. They save a sixth of a small call."""
        made = vars(self._threads).setdefault("bound", {})
        if (count, shape) not in made:
            patches = np.zeros((count, 1, *shape), np.float32)
            answers, binding = self(patches), self._session.io_binding()
            binding.bind_ortvalue_input(INPUT, onnxruntime.OrtValue.ortvalue_from_numpy(patches))
            binding.bind_ortvalue_output(OUTPUT, onnxruntime.OrtValue.ortvalue_from_numpy(answers))
            run = partial(self._session.run_with_iobinding, binding)
            made[count, shape] = Bound(list(patches[:, 0]), run, answers)
        bound: Bound = made[count, shape]
        return bound

    def expect(self, shape: tuple[int, int], count: int) -> "Network":
        """Itself, once seen to give `count` finite answers for a patch of that shape."""
        try:
            answers = self(np.ones((1, 1, *shape), np.float32))
        except Exception:  # As above.
            raise ValueError(f"a network cannot take patches of {shape}") from None
        if answers.shape[1:2] != (count,) or not np.isfinite(answers).all():
            raise ValueError(f"a network does not give {count} finite answers")
        return self
