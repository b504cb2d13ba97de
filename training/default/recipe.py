"""Training the default model, stage by stage, from one seed."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from zlib import crc32

import cv2
import msgpack
import numpy as np

from eyestream.shared.durable import replace_file, writing
from eyestream.shared.errors import InputError, require_extra
from eyestream.shared.options import Options
from eyestream.shared.progress import Progress, silent
from eyestream.training.datasets import Sample
from eyestream.training.default import material
from eyestream.training.default.nuisances import Rng
from eyestream.training.default.portraits import Portraits, make_portraits
from eyestream.training.evaluation import evaluate, summarise
from eyestream.training.papers.ipd import BAGS
from eyestream.vision.default.model import load
from eyestream.vision.default.network import Network
from eyestream.vision.model_file import ModelFile

# The size of each part of the work at an effort of 1, which made the bundled model.
PORTRAITS = 160_000
DETECTOR_STEPS, FACE_STEPS, EYE_STEPS = 30_000, 36_000, 45_000
MINED_VIEWS, SEARCH_FACES = 80_000, 4_000
# However small the effort, IPD needs more blocks than a block has pixels.
LEAST_WORK = 20


def train_default(
    samples: Sequence[Sample],
    *,
    seed: int = 0,
    backgrounds: Path | None = None,
    clips: Sequence[Path] = (),
    progress: Progress = silent,
    effort: float = 1.0,
    bags: int = BAGS,
    checkpoints: Path | None = None,
) -> ModelFile:
    """Fit every stage. `effort` scales the work; `backgrounds` holds images without faces.

    Finished stages are kept in the folder `checkpoints`, where the same command finds them again.
    """
    for module in ("torch", "onnx"):
        require_extra("train", module, "training the default model")
    import torch

    from eyestream.training.default import detector as default_detector
    from eyestream.training.default import eye as default_eye
    from eyestream.training.default import face as default_face

    # More threads would change the order of sums, and with it the model.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    def amount(full: int) -> int:
        return max(round(full * effort), LEAST_WORK)

    def stream(name: str) -> Rng:
        return np.random.default_rng([seed, crc32(name.encode())])

    sources, scenery = material.read_stills(material.split(samples)[0])
    if not sources:
        raise InputError(
            f"no face to learn from: the eyes must be {material.MIN_EYE_DISTANCE:g} pixels apart"
        )
    sources += [source for clip in clips for source in material.read_clip(clip)]
    # Backgrounds are larger and more varied than the other scenery, so they count twice.
    scenery += 2 * material.read_backgrounds(backgrounds) if backgrounds else []
    scenery += material.draw_scenery(stream("drawings"))
    inputs = crc32(repr((seed, effort, bags, [source.aspects for source in sources])).encode())
    for pixels in (*(source.pixels for source in sources), *scenery):
        inputs = crc32(pixels.tobytes(), inputs)

    @cache
    def pool() -> Portraits:
        count = amount(PORTRAITS)
        advance = progress("Altering portraits", count)
        return make_portraits(sources, scenery, count, stream("portraits"), advance)

    def stage(name: str, fit: Callable[[Rng], Any]) -> Any:
        file = checkpoints / f"{name}-{inputs:08x}.msgpack" if checkpoints else None
        return _remembered(file, lambda: fit(stream(name)))

    def network(name: str, train: Callable[..., bytes], full: int, against: Any) -> Any:
        def fit(rng: Rng) -> bytes:
            steps, faces, others = amount(full), pool(), against(rng)
            return train(faces, others, steps, rng, progress(f"Fitting the {name} network", steps))

        return stage(name, fit)

    def false_faces(rng: Rng) -> Any:
        return default_face.mine_false_faces(detector, scenery, amount(MINED_VIEWS), rng)

    graph = network("detector", default_detector.train_detector, DETECTOR_STEPS, lambda _: scenery)
    detector, count = Network(graph), amount(SEARCH_FACES)
    parts = {
        "detector": graph,
        "roi": stage("roi", lambda rng: list(default_face.learn_roi(detector, pool(), count, rng))),
        "search": stage(
            "search", lambda rng: default_face.train_search(pool(), count, rng, bags).pack()
        ),
        "face": network("face", default_face.train_face, FACE_STEPS, false_faces),
        "eye": network("eye", default_eye.train_eye, EYE_STEPS, lambda _: scenery),
    }
    return ModelFile("default", parts)


def describe(model: ModelFile, samples: Sequence[Sample]) -> str:
    """One line on how a model does on the people that its training held out."""
    learned, held_out = material.split(samples)
    summary = f"learned from {len(learned)} of {len(samples)} labelled faces"
    if not held_out:
        return summary
    worse = summarise(evaluate(load(model.parts), held_out, Options()))["accuracy"]["all"]["worse"]
    return f"{summary}; on the rest, {worse['0.1']:.1f}% have both eyes within 0.1 eye distances"


def _remembered(file: Path | None, make: Callable[[], Any]) -> Any:
    """What `make` gives, from the file if an earlier run left it there."""
    if file is None:
        return make()
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            replace_file(file, msgpack.packb(make()))
        return msgpack.unpackb(file.read_bytes())
