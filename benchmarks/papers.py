"""Both papers' tables beside eyestream's, as Markdown. docs/papers.md explains them.

    python benchmarks/papers.py DATA [ipd] [bayes] [speed] [tracking]

DATA holds the datasets bioid, lfpw, muct and fairface, and for `tracking` the folders videos and
reference. Times are one thread's CPU time.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Read when NumPy loads.

import argparse
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from eyestream.shared.errors import EyestreamError
from eyestream.shared.options import Options
from eyestream.tracks.schema import Eye
from eyestream.training.datasets import Sample, load_dataset
from eyestream.training.evaluation import LIMITS, Outcome, accuracy, by_eye
from eyestream.training.papers.face_crops import crop_faces
from eyestream.training.papers.ipd import BAGS, fit_ipd
from eyestream.vision.ipd import Ensemble
from eyestream.vision.model_file import read_model
from eyestream.vision.models import load_model
from eyestream.vision.papers.face_crop import crop_face, find_boxes, to_crop
from eyestream.vision.papers.illumination import normalise
from eyestream.vision.papers.ipd_model import IpdLocator
from eyestream.vision.tracking import track_run

FOLDS = 10
SETS = ("bioid", "lfpw")
TRAINED_ON = {"ipd": ("muct",), "bayes": ("muct", "fairface")}
CLIPS = ("webcam_smile", "grid_bbaf2n", "dms_blinks")
RUN_FRAMES = 32  # As the producer cuts clips of this size.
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


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")
    sys.stdout.flush()


@cache
def faces(folder):
    """The crops of the faces that are found, and how many are labelled."""
    samples = load_dataset(folder)
    return crop_faces(samples, blind=True), len(samples)


@cache
def trained(data, method):
    """Run `eyestream train`: the model, and the process's use of resources."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        datasets = [str(data / name) for name in TRAINED_ON[method]]
        command = ["-m", "eyestream", "train", *datasets, "--method", method, "-o", str(path)]
        child = os.posix_spawn(sys.executable, [sys.executable, *command], os.environ)
        _, status, usage = os.wait4(child, 0)
        if status:
            sys.exit(f"training the {method} model failed")
        return load_model(read_model(path)), usage


def errors(locator, crops):
    """(n, 2) errors in eye distances. Boxes are square, so those in the crop are the image's."""
    points = np.array([[eye[:2] for eye in locator.locate(crop)] for crop in crops.images])
    distances = np.linalg.norm(crops.eyes[:, 0] - crops.eyes[:, 1], axis=1, keepdims=True)
    return np.linalg.norm(points - crops.eyes, axis=2) / distances


def first(locator, bags):
    """The locator with only its first detectors, which are an ensemble of that size."""
    smaller = (Ensemble(e.ensemble.filters[:bags], e.ensemble.biases[:bags]) for e in locator)
    return IpdLocator(*(eye._replace(ensemble=e) for eye, e in zip(locator, smaller, strict=True)))


def cross_validate(crops):
    """Each fold's errors by ensemble size, training on one tenth and testing on the other nine."""
    fold_of = np.random.default_rng(0).permutation(len(crops)) % FOLDS
    results = {key: [] for key in ("Balanced", "Reversed", *TABLE_2)}
    for fold in range(FOLDS):
        print(f"fold {fold + 1} of {FOLDS}", file=sys.stderr)
        training, test = crops[fold_of == fold].without_strays(), crops[fold_of != fold]
        largest = fit_ipd(training, fold, bags=max(TABLE_2))
        for bags in TABLE_2:
            results[bags].append(errors(first(largest, bags), test))
        results["Balanced"].append(errors(fit_ipd(training, fold, balanced=True), test))
        reverse = fit_ipd(test.without_strays(), fold, balanced=True)
        results["Reversed"].append(errors(reverse, crops[fold_of == fold]))
    return results | {"Unbalanced": results[BAGS]}


def spread(folds, eye, limit, share=1.0):
    values = [share * accuracy(by_eye(fold)[eye], limit) for fold in folds]
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"


def worse_eye(values, limits, share=1.0):
    return [f"{share * accuracy(values.max(1), limit):.2f}" for limit in limits]


def ipd(data):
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
    unseen = errors(trained(data, "ipd")[0].locator, found["bioid"][0])
    rows.append(("bioid, faces found only, trained on muct", *worse_eye(unseen, limits)))
    table("Table IV: the worse eye", ("", *(f"e <= {limit}" for limit in limits)), rows)


def bayes(data):
    locator = trained(data, "bayes")[0].locator
    print(f"\ntheta {locator.theta:.2f}, tau {locator.tau:.2f}, sigma {locator.sigma}")
    rows = [("BioID, paper", "", "", "", "95.20", "97.63")]
    for name in SETS:
        crops, total = faces(data / name)
        full, plain = errors(locator, crops), errors(locator._replace(arbitration=False), crops)
        guessed = [[not eye.confidence for eye in locator.locate(crop)] for crop in crops.images]
        rows += [
            (f"{name}, faces found only", *worse_eye(full, LIMITS)),
            ("... without arbitration", *worse_eye(plain, LIMITS)),
            ("... guesses as failures", *worse_eye(np.where(guessed, np.inf, full), LIMITS)),
            (f"{name}, missed faces counted", *worse_eye(full, LIMITS, len(crops) / total)),
        ]
        print(f"{name}: arbitration moved {(full != plain).sum()} of {full.size} eyes")
    table("The Bayesian locator: the worse eye", ("", *(f"e <= {e}" for e in LIMITS)), rows)


def seconds(function, cases):
    """The mean CPU time of a call, once compiled."""
    function(*cases[0])
    start = time.process_time()
    for case in cases:
        function(*case)
    return (time.process_time() - start) / len(cases)


def speed(data):
    images = [sample.image() for sample in load_dataset(data / "bioid")[::3]]
    searches = [(image, Options().smallest_face(min(image.shape))) for image in images]
    boxes = [(image, box) for image, smallest in searches for box in find_boxes(image, smallest)]
    times = {method: seconds(trained(data, method)[0].locate, boxes) for method in TRAINED_ON}
    times["Viola-Jones, a whole image"] = seconds(find_boxes, searches)
    rows = [(name, f"{1000 * time:.3f}", f"{1 / time:.0f}") for name, time in times.items()]
    table("Table V: a BioID face after detection", ("", "ms", "Per second"), rows)
    rows = []
    for method, names in TRAINED_ON.items():
        usage = trained(data, method)[1]
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        cpu = usage.ru_utime + usage.ru_stime
        rows.append((method, ", ".join(names), f"{cpu:.0f}", f"{megabytes:.0f}"))
    table("eyestream train", ("Method", "Datasets", "CPU seconds", "Peak MB"), rows)


def track(model, frames, options):
    """Each frame's faces, found in runs that overlap by a frame, as a worker finds them."""
    starts = range(0, len(frames), RUN_FRAMES)
    runs = ((frames[max(start - 1, 0) : start + RUN_FRAMES], min(start, 1)) for start in starts)
    return [seen.faces for run, lead in runs for seen in track_run(model, run, lead, options)]


def within_iris(found, reference):
    """The percentage of the reference's open-eyed frames with both eyes within 0.10 of it."""
    worst = []
    for frame, lx, ly, rx, ry, *aspects in reference:
        if min(aspects) > OPEN:
            sample = Sample(Path(), (lx, ly), (rx, ry))
            worst.append(max(Outcome(sample, next(iter(found[int(frame)]), None)).errors))
    return f"{accuracy(np.array(worst), 0.1):.1f}"


def tracking(data):
    model = trained(data, "ipd")[0]
    left, right = model.locator
    rows = []
    for name in CLIPS:
        with av.open(next(data.glob(f"videos/{name}.*"))) as video:
            frames = np.array([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])
        reference = np.genfromtxt(data / f"reference/{name}.csv", delimiter=",", skip_header=1)
        found, detected = (track(model, frames, Options(reuse=reuse)) for reuse in (True, False))
        tracked = np.mean([face.status == "tracked" for faces in found for face in faces])
        searches = [
            (
                normalise(crop_face(image, face.box)),
                *(Eye(*to_crop(face.box, *e[:2])) for e in face[:2]),
            )
            for image, faces in zip(frames[1:], found, strict=False)
            for face in faces
        ]
        search = seconds(lambda f, a, b: (left.follow(f, a), right.follow(f, b)), 20 * searches)
        scores = within_iris(found, reference), within_iris(detected, reference)
        rows.append((name, *scores, f"{100 * tracked:.1f}", f"{1e6 * search:.0f}"))
    header = ("Clip", "With reuse", "Detecting every frame", "% tracked", "Search, µs")
    table("IPD in video: % of open-eyed frames with e <= 0.10", header, rows)


def main():
    parts = {part.__name__: part for part in (ipd, bayes, speed, tracking)}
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
