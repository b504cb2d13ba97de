"""Clips to measure on: real ones with their reference tracks, and made ones with exact truth."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import av
import cv2
import numpy as np
from rig.clips import encode

from eyestream.training.datasets import ASPECTS, COORDINATES

# Waits are counted at the slowest common frame rate.
FPS = 25
SHAPE = (360, 640)
# A clip, its tile, and the frames on which it enters and leaves. Twice a tile passes to another
# person: once with no gap, and once after a short one.
MOSAIC = (
    ("webcam_smile", 0, 0, 70),
    ("pexels_expressions", 1, 17, 150),
    ("grid_bbaf2n", 2, 38, 110),
    ("grid_lbax4n_glasses", 3, 53, 125),
    ("dms_blinks", 0, 70, 190),
    ("grid_lbax4n_glasses", 2, 125, 190),
)


class Clip(NamedTuple):
    """Frames as (n, height, width) luma. Labels are NaN where there is no face."""

    frames: np.ndarray
    eyes: np.ndarray  # (n, 2) complex: left, right.
    aspects: np.ndarray | None = None


def decode(source, pixel_format="gray"):
    with av.open(source) as container:
        frames = container.decode(video=0)
        return np.ascontiguousarray(
            [np.rot90(f.to_ndarray(format=pixel_format), f.rotation // 90) for f in frames]
        )


def video_path(data: Path, name: str) -> str:
    return str(next((data / "videos").glob(f"{name}.*")))


def load_clip(data: Path, name: str) -> Clip:
    frames = decode(video_path(data, name))
    labels = np.full((len(frames), 6), np.nan)
    table = data / "reference" / f"{name}.csv"
    if table.exists():
        for row in csv.DictReader(table.read_text().splitlines()):
            labels[int(row["frame"])] = [row[key] or "nan" for key in (*COORDINATES, *ASPECTS)]
    return Clip(frames, labels[:, 0:4:2] + 1j * labels[:, 1:4:2], labels[:, 4:])


def through_h264(frames):
    """The frames after libx264 at its default quality."""
    with TemporaryDirectory() as folder:
        return decode(encode(Path(folder) / "clip.mp4", frames, crf=23, threads=1))


def place(sample, centres, eye_distance=64) -> Clip:
    """A still, scaled, with the midpoint of its eyes at each of `centres` in turn."""
    image, eyes = sample.image(), np.array([complex(*sample.left), complex(*sample.right)])
    scale = eye_distance / sample.interocular_distance
    shifts = np.asarray(centres) - eyes.mean() * scale
    frames = [
        cv2.warpAffine(
            image,
            np.array([[scale, 0, shift.real], [0, scale, shift.imag]]),
            SHAPE[::-1],
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        for shift in shifts + (scale - 1) * (0.5 + 0.5j)  # OpenCV counts from a pixel's centre.
    ]
    return Clip(np.array(frames), eyes * scale + shifts[:, None])


def moving(sample, rng, count=64, speed=0.3) -> Clip:
    """A still swept about the frame, at up to `speed` eye distances a frame, as H.264."""
    rates = rng.uniform(0.35, 0.7, 2) * speed  # Radians a frame: the sweep stays in the frame.
    phases = np.arange(count)[:, None] * rates + rng.uniform(0, 7, 2)
    path = np.sin(phases) @ (1, 0.4j)
    clip = place(sample, 320 + 150j + path * speed * 64 / np.abs(np.diff(path)).max())
    return clip._replace(frames=through_h264(clip.frames))


def noisy(sample, rng, count=80, sigma=3.0) -> Clip:
    """A still that stays put, with fresh sensor noise in each frame."""
    (frame,), eyes, _ = place(sample, [320 + 150j])
    frames = frame + sigma * rng.standard_normal((count, *SHAPE), np.float32)
    return Clip(np.rint(frames).clip(0, 255).astype(np.uint8), eyes.repeat(count, 0))


def mosaic(data: Path):
    """MOSAIC in four tiles, as H.264, and which of its entries each tile shows on each frame."""
    height, width = SHAPE
    count = max(end for *_, end in MOSAIC) + 10
    frames, shown = np.full((count, 2, height, 2, width), 16, np.uint8), np.full((count, 4), -1)
    for entry, (name, tile, start, end) in enumerate(MOSAIC):
        source = decode(video_path(data, name))
        scale = height / source.shape[1]
        for index in range(start, end):
            image = cv2.resize(source[index - start], None, None, scale, scale, cv2.INTER_AREA)
            left = (width - image.shape[1]) // 2
            frames[index, tile // 2, :, tile % 2, left : left + image.shape[1]] = image
        shown[start:end, tile] = entry
    return through_h264(frames.reshape(count, 2 * height, 2 * width)), shown
