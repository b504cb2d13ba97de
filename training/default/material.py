"""What the default model learns from: labelled faces from stills and clips, and scenery."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zlib import crc32

import av
import cv2
import numpy as np

from eyestream.producers.decode.stills import list_images, read_image
from eyestream.shared.errors import InputError
from eyestream.tracks.spreadsheets import read_records
from eyestream.training.datasets import ASPECTS, COORDINATES, Sample
from eyestream.training.default.nuisances import Rng
from eyestream.training.default.portraits import USUAL_ASPECT, Source, upright
from eyestream.training.default.poses import Array

# One person and one background in this many are kept out of training, to choose thresholds on.
HOLD_OUT = 16
# Pixels. A smaller face shows no pupil to learn from.
MIN_EYE_DISTANCE = 16.0
# Eye distances below the eyes at which the chin has ended, and clothes and hands begin.
BELOW_CHIN = 2.1
# Pixels. Smaller scenery cannot hold a false face; larger only takes memory.
MIN_SCENERY, MAX_SCENERY = 48, 640
DRAWINGS = 150


def is_held_out(name: str) -> bool:
    return crc32(name.encode()) % HOLD_OUT == 0


def person(sample: Sample) -> str:
    return f"{sample.path.parent.name}/{sample.subject or sample.path.name}"


def split(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """The samples to learn from, and those held out: none, if that would leave nothing."""
    learned = [sample for sample in samples if not is_held_out(person(sample))]
    held_out = [sample for sample in samples if is_held_out(person(sample))]
    return (learned, held_out) if learned else (held_out, [])


def read_stills(samples: Sequence[Sample]) -> tuple[list[Source], list[Array]]:
    """The samples' faces, and the parts of their images below those faces as scenery."""
    sources, scenery = [], []
    for sample in samples:
        if sample.interocular_distance < MIN_EYE_DISTANCE:
            continue
        image, left, right = sample.image(), complex(*sample.left), complex(*sample.right)
        left_aspect, right_aspect = (
            USUAL_ASPECT if aspect is None else aspect
            for aspect in (sample.left_aspect, sample.right_aspect)
        )
        face = upright(image, left, right)
        sources.append(Source(face, (left_aspect, right_aspect), person(sample)))
        below = image[int(max(left.imag, right.imag) + BELOW_CHIN * abs(left - right)) :]
        if min(below.shape) >= MIN_SCENERY:
            scenery.append(_bounded(below))
    return sources, scenery


def read_clip(video: Path) -> Iterator[Source]:
    """A clip's faces, labelled by the CSV of its name beside it or in ../reference."""
    tables = (video.with_suffix(".csv"), video.parent.parent / "reference" / f"{video.stem}.csv")
    table = next((table for table in tables if table.is_file()), None)
    if table is None:
        raise InputError(f"{video}: no labels; put them in {tables[0]}")
    columns = ("frame", *COORDINATES)
    try:
        rows = {
            int(row["frame"]): {name: cell.replace(",", ".") for name, cell in row.items()}
            for _, row in read_records(table, columns)
            if row.get("left_x")
        }
        with av.open(str(video)) as container:
            for index, frame in enumerate(container.decode(video=0)):
                if row := rows.get(index):
                    lx, ly, rx, ry = (float(row[name]) for name in COORDINATES)
                    left, right = (float(row.get(name) or USUAL_ASPECT) for name in ASPECTS)
                    image = np.rot90(frame.to_ndarray(format="gray"), frame.rotation // 90).copy()
                    face = upright(image, complex(lx, ly), complex(rx, ry))
                    yield Source(face, (left, right), video.stem)
    except av.FFmpegError as error:
        raise InputError(f"{video}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{table}: expected numbers in the columns {', '.join(columns)}") from None


def read_backgrounds(folder: Path) -> list[Array]:
    """The images of a folder that shows no faces, without those held out."""
    paths = list_images(folder)
    if not paths:
        raise InputError(f"{folder}: no images; backgrounds are a folder of images without faces")
    images = (read_image(path) for path in paths if not is_held_out(path.name))
    return [_bounded(image) for image in images if min(image.shape) >= MIN_SCENERY]


def draw_scenery(rng: Rng) -> list[Array]:
    """Random shapes and lettering, as in cartoons and titles."""
    drawings = []
    for _ in range(DRAWINGS):
        image = np.full((240, 320), rng.integers(256), np.uint8)
        for _ in range(rng.integers(20, 200)):
            x, y, grey, angle = rng.integers((320, 240, 256, 180)).tolist()
            a, b = np.exp(rng.uniform(0.5, 3.7) + rng.normal(0, 0.4, 2)).astype(int).tolist()
            kind = rng.integers(4)
            if kind == 0:
                text = bytes(rng.integers(48, 123, 7).tolist()).decode()
                cv2.putText(image, text, (x, y), angle % 8, 0.3 + a / 25, grey, 1 + angle % 3)
            elif kind == 1:
                cv2.rectangle(image, (x, y), (x + a, y + b), grey, -1)
            else:
                cv2.ellipse(image, (x, y), (a, b), angle, 0, 360, grey, -1 if kind == 2 else 2)
        drawings.append(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2.5)))
    return drawings


def _bounded(image: Array) -> Array:
    shrink = min(max(MAX_SCENERY / max(image.shape), MIN_SCENERY / min(image.shape)), 1.0)
    return cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
