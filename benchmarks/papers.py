"""Both papers' tables beside eyestream's, as Markdown. docs/papers.md explains them.

    python benchmarks/papers.py DATA [bundled] [speed] [video] [training] [folds]

DATA holds the datasets bioid and lfpw; for `video`, the folders videos and reference; and for
`training`, the datasets muct, fairface, congress and pexels. Times are one thread's CPU time.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Read when NumPy loads.

import argparse
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from footage import load_clip
from measures import within
from rig.measure import table

from eyestream import Tracker, locate
from eyestream.shared.errors import EyestreamError
from eyestream.training.datasets import load_dataset
from eyestream.training.evaluation import LIMITS, accuracy, by_eye
from eyestream.training.papers.face_crops import crop_faces
from eyestream.training.papers.ipd import BAGS, fit_locator
from eyestream.vision.ipd import Ensemble
from eyestream.vision.model_file import read_model
from eyestream.vision.models import load_model
from eyestream.vision.papers.face_crop import find_boxes
from eyestream.vision.papers.ipd_model import IpdLocator

FOLDS = 10
SETS = ("bioid", "lfpw")
METHODS = ("ipd", "bayes")
TRAINED_ON = ("muct", "fairface", "congress", "pexels")
CLIPS = ("webcam_smile", "dms_blinks", "dms_head_turns", "presenter_1080p_hevc")
# Eye distances, as fractions of the short side: 1/20, and 18 pixels at 1080p.
SMALLEST, SMALLER = 0.05, 18 / 1080
OPEN = 0.25  # The reference's lid gap over eye width, above which an eye is open.

# The Bagging IPD paper's Tables I and II: BioID right and left, then LFPW right and left.
TABLE_1 = {
    "Balanced": ("94.76 ± 1.43", "95.51 ± 1.54", "66.04 ± 4.51", "72.03 ± 7.41"),
    "Unbalanced": ("98.02 ± 1.04", "94.48 ± 2.49", "81.61 ± 5.40", "85.22 ± 4.31"),
}
TABLE_2 = {
    1: ("97.96 ± 0.96", "94.41 ± 2.83", "81.61 ± 5.40", "84.45 ± 5.41"),
    5: ("98.02 ± 0.99", "94.41 ± 2.64", "80.66 ± 5.43", "84.60 ± 4.53"),
    10: ("97.96 ± 1.11", "94.35 ± 2.66", "80.19 ± 5.28", "84.60 ± 4.59"),
    25: ("97.96 ± 1.11", "94.28 ± 2.61", "80.03 ± 5.62", "84.28 ± 4.48"),
    50: ("97.89 ± 1.18", "94.21 ± 2.53", "79.87 ± 5.56", "83.97 ± 4.64"),
    60: ("97.89 ± 1.18", "94.21 ± 2.53", "79.56 ± 5.61", "83.97 ± 4.64"),
}


@cache
def faces(folder):
    """The crops of the faces that are found, and how many are labelled."""
    samples = load_dataset(folder)
    return crop_faces(samples, min_eye_distance=SMALLEST), len(samples)


def first(locator, bags):
    """The locator with only its first detectors, which are an ensemble of that size."""
    smaller = (Ensemble(e.ensemble.filters[:bags], e.ensemble.biases[:bags]) for e in locator)
    return IpdLocator(*(eye._replace(ensemble=e) for eye, e in zip(locator, smaller, strict=True)))


def cross_validate(crops):
    """Each fold's errors by ensemble size, training on one tenth and testing on the other nine."""
    seeded = np.random.default_rng
    fold_of = seeded(0).permutation(len(crops)) % FOLDS
    results = {key: [] for key in ("Balanced", "Reversed", *TABLE_2)}
    for fold in range(FOLDS):
        print(f"fold {fold + 1} of {FOLDS}", file=sys.stderr)
        training, test = crops[fold_of == fold].without_outliers(), crops[fold_of != fold]
        largest = fit_locator(training, seeded(fold), bags=max(TABLE_2))
        for bags in TABLE_2:
            results[bags].append(test.errors(first(largest, bags)))
        results["Balanced"].append(test.errors(fit_locator(training, seeded(fold), balanced=True)))
        reverse = fit_locator(test.without_outliers(), seeded(fold), balanced=True)
        results["Reversed"].append(crops[fold_of == fold].errors(reverse))
    return results | {"Unbalanced": results[BAGS]}


def spread(folds, eye, limit, share=1.0):
    values = [share * accuracy(by_eye(fold)[eye], limit) for fold in folds]
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"


def worse_eye(values, limits, share=1.0):
    return [f"{share * accuracy(values.max(1), limit):.2f}" for limit in limits]


def folds(data):
    """The Bagging IPD paper's own experiments, with no augmentation."""
    found = {name: faces(data / name) for name in SETS}
    shares = {name: len(crops) / total for name, (crops, total) in found.items()}
    rows = [(n, total, len(crops), f"{100 * shares[n]:.1f}") for n, (crops, total) in found.items()]
    table("Faces found", ("Dataset", "Images", "Found", "%"), rows)
    results = {name: cross_validate(crops) for name, (crops, _) in found.items()}
    header = ("", "BioID right", "BioID left", "LFPW right", "LFPW left")

    def ours(key):
        return [spread(results[n][key], eye, 0.1) for n in SETS for eye in ("right", "left")]

    for title, name, paper in (("I", "Classes", TABLE_1), ("II", "Classifiers", TABLE_2)):
        rows = []
        for key, cells in paper.items():
            rows += [(key, "paper", *cells), ("", "eyestream", *ours(key))]
            if key == "Balanced":
                rows.append(("", "trained on nine tenths", *ours("Reversed")))
        table(f"Table {title}: e <= 0.10", (name, *header), rows)
    limits = (0.05, 0.1, 0.25)
    rows = [("BioID, paper", 87.9, 93.3, 98.6)]
    for name in SETS:
        for label, share in (("faces found only", 1), ("missed faces counted", shares[name])):
            cells = (spread(results[name][BAGS], "worse", limit, share) for limit in limits)
            rows.append((f"{name}, {label}", *cells))
    table("Table IV: the worse eye", ("", *(f"e <= {limit}" for limit in limits)), rows)


def bundled(data):
    """The bundled models, on people and cameras that they never saw."""
    ipd, bayes = (load_model(read_model(method)).locator for method in METHODS)
    print(f"\ntheta {bayes.theta:.2f}, tau {bayes.tau:.2f}, sigma {bayes.sigma}")
    rows = []
    for name in SETS:
        crops, total = faces(data / name)
        errors = {"ipd": crops.errors(ipd), "bayes": crops.errors(bayes)}
        for method, values in errors.items():
            rows += [
                (f"{name}, {method}, faces found only", *worse_eye(values, LIMITS)),
                ("... missed faces counted", *worse_eye(values, LIMITS, len(crops) / total)),
            ]
        guessed = [[not eye.confidence for eye in bayes.locate(crop)] for crop in crops.images]
        strict = np.where(guessed, np.inf, errors["bayes"])
        plain = crops.errors(bayes._replace(arbitration=False))
        rows += [
            ("... faces found only, guesses as failures", *worse_eye(strict, LIMITS)),
            ("... faces found only, without arbitration", *worse_eye(plain, LIMITS)),
        ]
        print(f"{name}: arbitration moved {(errors['bayes'] != plain).sum()} of {plain.size} eyes")
    table("The bundled models: the worse eye", ("", *(f"e <= {e}" for e in LIMITS)), rows)


def seconds(function, cases):
    """The mean CPU time of a call, once compiled."""
    function(*cases[0])
    start = time.process_time()
    for case in cases:
        function(*case)
    return (time.process_time() - start) / len(cases)


def speed(data):
    images = [sample.image() for sample in load_dataset(data / "bioid")[::3]]
    searches = [(image, SMALLEST * min(image.shape)) for image in images]
    boxes = [(image, box) for image, smallest in searches for box in find_boxes(image, smallest)]
    times = {method: seconds(load_model(read_model(method)).locate, boxes) for method in METHODS}
    times["Viola-Jones, a whole image"] = seconds(find_boxes, searches)
    rows = [(name, f"{1000 * time:.3f}", f"{1 / time:.0f}") for name, time in times.items()]
    table("Table V: a BioID face after detection", ("", "ms", "Per second"), rows)


def training(data):
    """Run the commands that made the bundled models, and compare the bytes."""
    rows = []
    for method in METHODS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            datasets = [str(data / name) for name in TRAINED_ON]
            command = ["train", *datasets, "--method", method, "--seed", "0", "-o", str(path)]
            python = sys.executable
            child = os.posix_spawn(python, [python, "-m", "eyestream", *command], os.environ)
            _, status, usage = os.wait4(child, 0)
            if status:
                sys.exit(f"training the {method} model failed")
            same = path.read_bytes() == read_model(method)
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        rows.append((method, f"{usage.ru_utime + usage.ru_stime:.0f}", f"{megabytes:.0f}", same))
    table("eyestream train", ("Method", "CPU seconds", "Peak MB", "The bundled bytes"), rows)


def video(data):
    """`Tracker` on decoded frames: its CPU time, and its agreement with the reference."""
    rows = []
    for name in CLIPS:
        clip = load_clip(data, name)
        open_eyes = np.where(clip.aspects.min(1, keepdims=True) > OPEN, clip.eyes, np.nan)
        frames = [(frame,) for frame in clip.frames]
        height, width = clip.frames.shape[1:]
        for method in METHODS:
            tracker = Tracker(model=method, min_eye_distance=SMALLEST)
            tracked = [tracker.update(frame) for frame in clip.frames]
            afresh = [locate(f, model=method, min_eye_distance=SMALLEST) for f in clip.frames]
            scores = (f"{within(found, open_eyes):.1f}" for found in (tracked, afresh))
            sizes = (SMALLEST, SMALLER) if min(height, width) == 1080 else (SMALLEST,)
            trackers = (Tracker(model=method, min_eye_distance=size) for size in sizes)
            times = ", ".join(f"{1000 * seconds(each.update, frames):.1f}" for each in trackers)
            rows.append((f"{name}, {width}x{height}", method, times, *scores))
    header = ("Clip", "Model", "ms a frame", "% with reuse", "% detecting every frame")
    table("Open-eyed frames with e <= 0.10; at 1080p, also timed for 18 pixels", header, rows)
    tracker, empty = Tracker(model="ipd"), load_clip(data, "neg_bottles").frames
    false = sum(bool(tracker.update(frame)) for frame in empty)
    print(f"\nneg_bottles, which shows no face: {false} of {len(empty)} frames have one")


def main():
    parts = {part.__name__: part for part in (bundled, speed, video, training, folds)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part named {unknown.pop()}")
    cv2.setNumThreads(1)
    try:
        for name in arguments.parts or parts:
            parts[name](arguments.data)
    except EyestreamError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
