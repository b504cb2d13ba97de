"""Folders of images with labelled pupils: `labels.csv`, BioID's `.eye` or iBUG's `.pts` files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import dist, isfinite
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eyestream.producers.decode.stills import list_images, read_image
from eyestream.shared.errors import InputError
from eyestream.tracks.spreadsheets import read_records

Point = tuple[float, float]

TABLE = "labels.csv"
COORDINATES = ("left_x", "left_y", "right_x", "right_y")
ASPECTS = ("left_aspect", "right_aspect")
COLUMNS = ("image", *COORDINATES)
# Closer pupils are fractions of the image's size, not pixels.
MIN_EYE_DISTANCE = 2.0
IBUG_POINTS = 68
IBUG_RIGHT_EYE, IBUG_LEFT_EYE = slice(36, 42), slice(42, 48)
# iBUG puts the first pixel's centre at (1, 1), and eyestream at (0.5, 0.5).
IBUG_OFFSET = 0.5


@dataclass(frozen=True, slots=True)
class Sample:
    """One labelled face. `left` is the person's left pupil, which is on the image's right."""

    path: Path
    left: Point
    right: Point
    subject: str | None = None
    left_aspect: float | None = None  # Lid gap over eye width.
    right_aspect: float | None = None

    @property
    def interocular_distance(self) -> float:
        return dist(self.left, self.right)

    def image(self) -> NDArray[np.uint8]:
        """The grey image, checked to hold the labels."""
        image = read_image(self.path)
        height, width = image.shape
        for x, y in (self.left, self.right):
            if not (0 <= x <= width and 0 <= y <= height):
                raise InputError(
                    f"{self.path}: the eye labelled at ({x:g}, {y:g}) is outside the "
                    f"{width}x{height} image; was the image resized after labelling?"
                )
        return image


def load_dataset(folder: str | PathLike[str]) -> list[Sample]:
    """The samples of a folder, from its `labels.csv` or else from a label file for each image."""
    root = Path(folder)
    if root.is_file() and root.suffix.lower() == ".csv":
        samples = list(_table(root))
    elif not root.is_dir():
        raise InputError(f"{root}: no such folder; a dataset is a folder of labelled images")
    elif (root / TABLE).exists():
        samples = list(_table(root / TABLE))
    else:
        samples = list(_label_files(root))
    if not samples:
        raise InputError(f"{root}: no labelled images; add rows to {TABLE}, or .eye or .pts files")
    return samples


def _checked(sample: Sample, where: str) -> Sample:
    if not sample.path.is_file():
        raise InputError(f"{where}: the image {sample.path} is missing")
    if sample.interocular_distance < MIN_EYE_DISTANCE:
        raise InputError(
            f"{where}: the eyes of {sample.path.name} are {sample.interocular_distance:.2g} "
            "pixels apart; give their positions in pixels"
        )
    if sample.left[0] < sample.right[0]:
        raise InputError(
            f"{where}: the eyes of {sample.path.name} are swapped; "
            "left is the person's left, which has the larger x"
        )
    return sample


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text; save it as UTF-8 ('CSV UTF-8')") from None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None


def _number(text: str, where: str) -> float:
    try:
        value = float(text.replace(",", "."))  # No pixel position has a thousands separator.
    except ValueError:
        value = float("nan")
    if not isfinite(value):
        raise InputError(f"{where}: {text!r} is not a number")
    return value


def _table(file: Path) -> Iterator[Sample]:
    for line, cells in read_records(file, COLUMNS):
        where, row = f"{file}, line {line}", {name: cell.strip() for name, cell in cells.items()}
        if empty := [name for name in COLUMNS if not row.get(name)]:
            raise InputError(f"{where}: {empty[0]} is empty; fill it in or delete the row")
        lx, ly, rx, ry = (_number(row[name], f"{where}, {name}") for name in COORDINATES)
        aspects = (
            _number(row[name], f"{where}, {name}") if row.get(name) else None for name in ASPECTS
        )
        path = file.parent / row["image"].replace("\\", "/")
        sample = Sample(path, (lx, ly), (rx, ry), row.get("subject") or None, *aspects)
        yield _checked(sample, where)


def _eye_file(file: Path) -> tuple[Point, Point]:
    values = [_number(word, str(file)) for word in re.sub("#.*", "", _text(file)).split()]
    if len(values) != len(COORDINATES):
        raise InputError(f"{file}: expected the four numbers LX LY RX RY, found {len(values)}")
    return (values[0], values[1]), (values[2], values[3])


def _pts_file(file: Path) -> tuple[Point, Point]:
    words = _text(file).partition("{")[2].partition("}")[0].split()
    if len(words) != 2 * IBUG_POINTS:
        raise InputError(f"{file}: expected iBUG's {IBUG_POINTS} points, found {len(words) // 2}")
    points = np.reshape([_number(word, str(file)) for word in words], (-1, 2)) - IBUG_OFFSET
    left, right = (points[eye].mean(0).tolist() for eye in (IBUG_LEFT_EYE, IBUG_RIGHT_EYE))
    return (left[0], left[1]), (right[0], right[1])


def _label_files(root: Path) -> Iterator[Sample]:
    images = {image.with_suffix(""): image for image in list_images(root)}
    for suffix, read in ((".eye", _eye_file), (".pts", _pts_file)):
        files = sorted(file for file in root.rglob("[!.]*") if file.suffix.lower() == suffix)
        for file in files:
            if (image := images.get(file.with_suffix(""))) is None:
                raise InputError(f"{file}: its image is missing; none is named {file.stem}")
            yield _checked(Sample(image, *read(file)), str(file))
        if files:
            return
