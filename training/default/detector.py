"""Training the face detector on portraits pasted over scenery."""

from cmath import rect
from collections.abc import Sequence
from math import exp, log

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from eyestream.training.default.networks import Layer, Stack, fit
from eyestream.training.default.nuisances import Rng, Sensor, head_mask, pick, texture
from eyestream.training.default.portraits import HEAD_POSE, HEAD_SIDE, Portraits
from eyestream.training.default.poses import Advance, Array
from eyestream.vision.default.detector import ANSWERS, CELL, CELL_CENTRE, LARGEST, SMALLEST, Pose
from eyestream.vision.default.patches import normalise_local_contrast, sample
from eyestream.vision.jit import read_only

LAYERS = (
    Layer(16, 4, 2, 1),
    Layer(16, 3, 2, 1),
    Layer(32, 3, 2, 1),
    Layer(32, 3, 1, 1),
    Layer(32, 3, 1, 1),
    Layer(ANSWERS, 1),
)
SCENE, SCENES_PER_STEP = 96, 32
# Heads go anywhere, edges included, since a network learns any habit of placing them. Some of the
# places hold scenery in a head's outline instead, so that the outline is no clue.
PLACES, DECOY_SHARE = 6, 0.12
# Two heads' eyes are at least this many times the sum of their eye distances apart.
ELBOW_ROOM = 1.35
# The share of scenes cropped around one head, as the pyramid's smaller levels are.
CLOSE_UP_SHARE = 0.2
# Reducing a frame averages most of its noise away.
NOISY_SHARE = 0.25
NOWHERE = Pose(-1e3 + 0j, 1 + 0j)
# The share with a head too large for this level: neither it nor one of its features is a face.
OVERSIZED_SHARE = 0.2
MAX_ROLL = 0.9  # Radians: a little over 45 degrees.
# Pixels from a face's middle within which a cell must find it, and within which it may.
MUST, MAY = 5.7, 9.5
MASKS, DECOYS = 64, 2000
_CENTRES = np.arange(SCENE // CELL) * CELL + CELL_CENTRE
CELLS = _CENTRES + 1j * _CENTRES[:, None]


def train_detector(
    pool: Portraits,
    scenery: Sequence[Array],
    steps: int,
    rng: Rng,
    advance: Advance,
) -> bytes:
    stack = Stack(LAYERS, (SCENE, SCENE), int(rng.integers(1 << 32)))
    scenes = Scenes(pool, scenery, rng)

    def loss() -> Tensor:
        pixels, poses = scenes.draw(SCENES_PER_STEP)
        positive, counted, targets = map(torch.from_numpy, _targets(poses))
        answers = stack(pixels)
        logits = answers[:, 0]
        # The focal loss: the many easy empty cells count for little.
        wrong = (logits.sigmoid() - positive).abs()
        entropy = binary_cross_entropy_with_logits(logits, positive, reduction="none")
        misses = (answers[:, 1:] - targets).abs().sum(1)
        total: Tensor = (counted * wrong * entropy + positive * misses).sum() / (positive.sum() + 1)
        return total

    return fit(stack, loss, steps, advance)


class Scenes:
    """Draws normalised scenes and the poses of the faces in them."""

    def __init__(self, pool: Portraits, scenery: Sequence[Array], rng: Rng) -> None:
        def small(image: Array) -> Array:
            image = cv2.resize(image, (HEAD_SIDE,) * 2, interpolation=cv2.INTER_AREA)
            return read_only(image.astype(np.uint8))

        self._pool, self._scenery, self._rng, self._sensor = pool, scenery, rng, Sensor(rng)
        self._masks = [small(255 * np.pad(head_mask(rng)[3:-3, 3:-3], 3)) for _ in range(MASKS)]
        self._decoys = [small(texture(scenery, rng)) for _ in range(DECOYS)]

    def draw(self, count: int) -> tuple[Array, Array]:
        """(count, SCENE, SCENE) pixels and (count, PLACES, 2) poses, some of them NOWHERE."""
        scenes = np.empty((count, SCENE, SCENE), np.float32)
        poses = np.full((count, PLACES, 2), NOWHERE)
        for scene, places in zip(scenes, poses, strict=True):
            faces = self._compose(scene)
            if faces and self._rng.random() < CLOSE_UP_SHARE:
                faces = self._close_up(scene, faces)
            if faces:
                places[: len(faces)] = faces
        return scenes, poses

    def _normalise(self, pixels: Array) -> None:
        """Heads and scenery are each normalised before they meet, which leaves no seam."""
        if self._rng.random() < NOISY_SHARE:
            self._sensor.expose(pixels[None])
        normalise_local_contrast(pixels)

    def _compose(self, scene: Array) -> list[Pose]:
        rng, faces = self._rng, []
        self._backdrop(scene)
        taken: list[Pose] = []
        for kind, x, y, size, roll, wide in rng.random((PLACES, 6)).tolist():
            size = SMALLEST * exp(size * log(LARGEST / SMALLEST))
            roll = (2 * roll - 1) * MAX_ROLL * (1 if wide < 0.5 else 0.3)
            pose = Pose(complex(2 + x * (SCENE - 4), 2 + y * (SCENE - 6)), rect(size, roll))
            if all(abs(pose.centre - at) > ELBOW_ROOM * (size + abs(axis)) for at, axis in taken):
                heads = self._decoys if kind < DECOY_SHARE else self._pool.heads
                self._paste(scene, heads[rng.integers(len(heads))], pose)
                taken.append(pose)
                faces += [] if kind < DECOY_SHARE else [pose]
        return faces

    def _backdrop(self, scene: Array) -> None:
        rng = self._rng
        image = read_only(pick(self._scenery, rng))
        x, y, zoom, roll, mirror = rng.random(5).tolist()
        step = rect(
            min(image.shape) / SCENE * (0.25 + 0.85 * zoom), 6.3 * roll * (roll < 0.4) / 0.4
        )
        centre = complex(image.shape[1] * (0.3 + 0.4 * x), image.shape[0] * (0.3 + 0.4 * y))
        sample(image, centre, step if mirror < 0.5 else -step, step * 1j, scene)
        self._normalise(scene)
        if rng.random() < OVERSIZED_SHARE:
            x, y, size, roll = rng.random(4).tolist()
            axis = rect(LARGEST * 1.35 * 3**size, roll - 0.5)
            head = self._pool.heads[rng.integers(len(self._pool.heads))]
            self._paste(scene, head, Pose(complex(0.1 + 0.8 * x, 0.7 * y) * SCENE, axis))

    def _paste(self, scene: Array, head: Array, pose: Pose) -> None:
        middle, reach = pose.centre + 0.4j * pose.axis, int(2 * abs(pose.axis))
        top, left = max(int(middle.imag) - reach, 0), max(int(middle.real) - reach, 0)
        region = scene[top : int(middle.imag) + reach, left : int(middle.real) + reach]
        step = HEAD_POSE.axis / pose.axis
        centre = complex(left + region.shape[1] / 2, top + region.shape[0] / 2)
        centre = HEAD_POSE.centre + (centre - pose.centre) * step
        pixels, mask = np.empty((2, *region.shape), np.float32)
        sample(head, centre, step, step * 1j, pixels)
        sample(self._masks[self._rng.integers(MASKS)], centre, step, step * 1j, mask)
        self._normalise(pixels)
        region += mask * (pixels - region) * (1 / 255)

    def _close_up(self, scene: Array, faces: list[Pose]) -> list[Pose]:
        """Blank the scene beyond a frame around its first face; return the faces still in it."""
        centre, axis = faces[0]
        margins = np.exp(self._rng.uniform(np.log((0.4, 0.6, 0.55, 0.55)), np.log(7))) * abs(axis)
        top, bottom, left, right = (
            max(round(edge), 0)
            for edge in np.repeat((centre.imag, centre.real), 2) + margins * (-1, 1, -1, 1)
        )
        kept = scene[top:bottom, left:right].copy()
        scene[:] = 0
        scene[top:bottom, left:right] = kept
        return [f for f in faces if top < f.centre.imag < bottom and left < f.centre.real < right]


def _targets(poses: Array) -> tuple[Array, Array, Array]:
    """For each cell: whether it must find a face, whether it is judged, and that face's pose."""
    middles = poses[..., 0] + 0.35j * poses[..., 1]
    distances = np.abs(middles[..., None, None] - CELLS)
    nearest = poses[np.arange(len(poses))[:, None, None], distances.argmin(1)]
    offsets, axes, distance = nearest[..., 0] - CELLS, nearest[..., 1], distances.min(1)
    positive = distance < MUST
    targets = np.stack([offsets.real, offsets.imag, axes.real, axes.imag], 1) / CELL
    return positive.astype("f"), (positive | (distance > MAY)).astype("f"), targets.astype("f")
