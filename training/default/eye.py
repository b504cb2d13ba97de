"""Training the eye network: the pupil's centre, its likely error, the lids' gap, and cover."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from eyestream.training.default.networks import Layer, Stack, fit
from eyestream.training.default.nuisances import Rng, Sensor, film, scatter, texture
from eyestream.training.default.portraits import BAND_ORIGIN, Portraits
from eyestream.training.default.poses import PORTRAIT, Advance, Array
from eyestream.vision.default.patches import standardise
from eyestream.vision.default.views import EYE_SHAPE, UNIT, eye_patch
from eyestream.vision.jit import read_only

LAYERS = (
    Layer(16, 4, 2),
    Layer(16, 3),
    Layer(32, 3, 2),
    Layer(48, 3),
    Layer(64, 3),
    Layer(96),
    Layer(6),
)
# Each eye is shown twice, moved and with other noise. The two answers must agree, whatever the
# label's own error: that is what keeps a still eye's track still.
EYES_PER_STEP = 192
AGREEMENT_WEIGHT = 1.0
# Scenery that it learns to tell from eyes, as a second witness against false faces.
DECOYS_PER_STEP = 32
# The face network's errors: in eye distances, in the log of the scale, and in radians.
SHIFT, ZOOM, ROLL = 0.04, 0.09, 0.08
# Lid gap over eye width, beyond which a label says no more than "wide open".
MAX_ASPECT = 0.45


def train_eye(
    pool: Portraits, scenery: Sequence[Array], steps: int, rng: Rng, advance: Advance
) -> bytes:
    stack, sensor = Stack(LAYERS, EYE_SHAPE, int(rng.integers(1 << 32))), Sensor(rng)
    decoys = np.concatenate([_decoys(scenery, rng) for _ in range(steps // 4 + 1)])

    def loss() -> Tensor:
        chosen = rng.integers((len(pool.eyes), 2), size=(EYES_PER_STEP, 2))
        portraits, sides = np.tile(chosen, (2, 1)).T
        patches, offsets, turns = _patches(pool, portraits, sides, rng)
        others = decoys[rng.integers(len(decoys), size=DECOYS_PER_STEP)].astype(np.float32)
        patches = np.concatenate([patches, others])
        sensor.expose(patches)
        for patch in patches:
            standardise(patch)
        answers, refusals = stack(patches).split([len(portraits), DECOYS_PER_STEP])
        aspects = torch.from_numpy(pool.aspects[portraits, sides].clip(0, MAX_ASPECT) / UNIT)
        hidden = torch.from_numpy(pool.hidden[portraits, sides])
        # Misses are turned back into the portrait's frame, where the two views can be compared.
        misses = (torch.complex(answers[:, 0], answers[:, 1]) - offsets) * turns
        errors, log_scale, seen = misses.abs(), answers[:, 2], 1 - hidden
        disagreement = (misses - misses.roll(EYES_PER_STEP)).abs()
        # An eye that is hard to see, or badly labelled, counts for less.
        trust = (seen + 0.05) * (-0.5 * log_scale.detach()).exp().clamp(max=4)
        each: Tensor = (
            trust * (errors + AGREEMENT_WEIGHT * disagreement)
            + 0.1 * (errors.detach() * (-log_scale).exp() + 2 * log_scale)
            + 0.3 * seen * (answers[:, 3] - aspects).abs()
            + 0.7 * binary_cross_entropy_with_logits(answers[:, 4], hidden, reduction="none")
            + 0.1 * seen * softplus(-answers[:, 5])
        )
        return each.mean() + 0.05 * softplus(refusals[:, 5]).mean()

    return fit(stack, loss, steps, advance)


def _patches(
    pool: Portraits, portraits: Array, sides: Array, rng: Rng
) -> tuple[Array, Tensor, Tensor]:
    """Patches, the pupil's offset in each, and the factor from that frame to the portrait's."""
    count, signs = len(portraits), 1 - 2 * sides
    turns = np.exp(rng.normal(0, ZOOM, count) + 1j * rng.normal(0, ROLL, count))
    offsets = scatter(rng, SHIFT, count)
    axes = turns * PORTRAIT.eye_distance
    centres = pool.eyes[portraits, sides] - BAND_ORIGIN - offsets * axes
    patches = np.empty((count, *EYE_SHAPE), np.float32)
    views = zip(portraits, centres.tolist(), axes.tolist(), signs.tolist(), patches, strict=True)
    for portrait, centre, axis, sign, patch in views:
        eye_patch(pool.bands[portrait], centre, axis, sign, patch)
    offsets = np.where(sides, -offsets.conj(), offsets) / UNIT
    turns = np.where(sides, turns.conj(), turns)
    return patches, torch.from_numpy(offsets.astype("F")), torch.from_numpy(turns.astype("F"))


def _decoys(scenery: Sequence[Array], rng: Rng) -> Array:
    """Patches around the darkest spots in a piece of scenery, as a false face's eyes would be."""
    image = read_only(film(texture(scenery, rng).astype(np.uint8), rng))
    spots = cv2.blur(image, (11, 7)).astype(np.int16) - cv2.blur(image, (31, 31))
    patches = np.empty((3, 3, *EYE_SHAPE), np.float32)
    for row, column in np.ndindex(3, 3):
        top, left = 30 + 50 * row, 30 + 50 * column
        y, x = divmod(int(spots[top : top + 50, left : left + 50].argmin()), 50)
        axis = PORTRAIT.eye_distance * np.exp(complex(*rng.normal(0, (0.2, 0.8))))
        eye_patch(image, complex(left + x, top + y), axis, 1, patches[row, column])
    return patches.reshape(-1, *EYE_SHAPE).astype(np.uint8)
