"""Training the search and the face network, which turn a rough pose into two eyes or a refusal."""

from collections.abc import Sequence
from itertools import islice

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from eyestream.training.default.networks import Layer, Stack, fit
from eyestream.training.default.nuisances import Rng, Sensor, pick, scatter
from eyestream.training.default.portraits import HEAD_FACTOR, HEAD_POSE, HEAD_SIDE, Portraits
from eyestream.training.default.poses import Advance, Array
from eyestream.training.papers.ipd import BAGS, fit_ensemble, fit_roi
from eyestream.vision.default.detector import CELL, FIRST_LEVEL, Pose, propose
from eyestream.vision.default.network import Network
from eyestream.vision.default.patches import normalise_local_contrast, sample
from eyestream.vision.default.views import (
    FACE,
    FACE_EYE_DISTANCE,
    MIDPOINT,
    REACH,
    UNIT,
    WINDOW,
    face_window,
)
from eyestream.vision.ipd import Ensemble, Roi
from eyestream.vision.jit import read_only

LAYERS = (Layer(16, 4, 2), Layer(32, 3, 2), Layer(48, 3), Layer(48, 3), Layer(96), Layer(9))
FACES, FALSE_FACES, MISPLACED = 176, 88, 24  # In each step.
# The errors of the detector and the search: in eye distances, the scale's log, and radians.
SHIFT, ZOOM_AND_ROLL = 0.085, 0.115
# False faces are the detector's best few proposals in each view of the scenery.
VIEW, PROPOSALS_PER_VIEW, PROPOSAL_LOGIT = 352, 3, -1.5
# How often a false face that is rightly refused is drawn, against one that is in doubt.
EASY_WEIGHT = 0.01
# IPD's block holds both eyes, the brows and the nose.
BLOCK = 19
# The RoI is fitted to this share of the detector's misses; the rest are on other things.
ROI_SHARE = 0.95


def train_face(
    pool: Portraits, false_faces: Array, steps: int, rng: Rng, advance: Advance
) -> bytes:
    stack, sensor = Stack(LAYERS, (FACE, FACE), int(rng.integers(1 << 32))), Sensor(rng)
    doubt = np.full(len(false_faces), 0.3)

    def loss() -> Tensor:
        faces = rng.integers(len(pool.heads), size=FACES + MISPLACED)
        offered = rng.integers(len(false_faces), size=64 * FALSE_FACES)
        weights = doubt[offered] + EASY_WEIGHT
        false = rng.choice(offered, FALSE_FACES, p=weights / weights.sum())
        count = len(faces) + FALSE_FACES
        shifts, turns = scatter(rng, SHIFT, count), np.exp(scatter(rng, ZOOM_AND_ROLL, count))
        shifts[FACES : len(faces)], turns[FACES : len(faces)] = _misplace(rng)
        heads = [*(pool.heads[face] for face in faces), *(false_faces[other] for other in false)]
        windows = _windows(heads, shifts, turns, sensor)
        answers = stack(np.ascontiguousarray(windows[:, REACH:-REACH, REACH:-REACH]))
        # Doubt falls again for a sure "face": the scenery does hold a few real ones.
        belief = answers[len(faces) :, 0].detach().sigmoid().numpy()
        doubt[false] = 4 * belief * (1 - belief)
        faces, found = faces[:FACES], answers[:FACES]
        eyes = (pool.eyes[faces] / HEAD_FACTOR - HEAD_POSE.centre) / HEAD_POSE.axis
        eyes = ((eyes - shifts[:FACES, None]) / turns[:FACES, None] - (0.5, -0.5)) / UNIT
        misses = torch.complex(found[:, 1:5:2], found[:, 2:5:2]) - torch.from_numpy(
            eyes.astype("F")
        )
        errors, log_scale = misses.abs(), found[:, 5:7]
        hidden = torch.from_numpy(pool.hidden[faces])
        total: Tensor = (
            (softplus(-found[:, 0]).sum() + 2 * softplus(answers[FACES:, 0]).sum()) / FACES
            + (0.5 * errors * (-0.5 * log_scale.detach()).exp().clamp(max=3)).mean()
            + 0.05 * (errors.detach() * (-log_scale).exp() + 2 * log_scale).mean()
            + 0.7 * binary_cross_entropy_with_logits(found[:, 7:9], hidden)
        )
        return total

    return fit(stack, loss, steps, advance)


def _misplace(rng: Rng) -> tuple[Array, Array]:
    """Shifts and turns that no longer frame the face: far off, on one feature, or turned over."""
    kind, spin = rng.integers(3, size=MISPLACED), np.exp(2j * np.pi * rng.random(MISPLACED))
    far, near = rng.uniform(0.8, 1.3, MISPLACED), rng.uniform(0, 0.8, MISPLACED)
    shifts = np.where(kind == 0, far * spin, near * spin + 0.4j)
    zoom = np.where(kind == 1, rng.uniform(0.3, 0.45, MISPLACED), 1)
    roll = np.where(kind == 2, rng.uniform(1.4, 4.9, MISPLACED), rng.normal(0, 0.4, MISPLACED))
    return shifts, zoom * np.exp(1j * roll)


def _windows(heads: Sequence[Array], shifts: Array, turns: Array, sensor: Sensor) -> Array:
    """Each head's normalised window, at a pose that is off by its shift and turn."""
    windows = np.empty((len(heads), WINDOW, WINDOW), np.float32)
    centres, axes = HEAD_POSE.centre + shifts * HEAD_POSE.axis, turns * HEAD_POSE.axis
    for head, centre, axis, window in zip(
        heads, centres.tolist(), axes.tolist(), windows, strict=True
    ):
        face_window(head, Pose(centre, axis), window)
    sensor.expose(windows)
    for window in windows:
        normalise_local_contrast(window)
    return windows


def mine_false_faces(detector: Network, scenery: Sequence[Array], views: int, rng: Rng) -> Array:
    """What the detector takes for faces in the scenery, framed as the pool's heads are."""
    heads, patch = [], np.empty((HEAD_SIDE, HEAD_SIDE), np.float32)
    to_centre = HEAD_SIDE * (0.5 + 0.5j) - HEAD_POSE.centre
    for _ in range(views):
        image = _random_view(pick(scenery, rng), rng)
        proposals = propose(detector, image, FIRST_LEVEL * rng.uniform(2, 3.5), -np.inf)
        for rank, (logit, pose) in enumerate(islice(proposals, PROPOSALS_PER_VIEW)):
            if rank == 0 or logit > PROPOSAL_LOGIT:
                step = pose.axis / HEAD_POSE.axis
                sample(image, pose.centre + to_centre * step, step, step * 1j, patch)
                heads.append(patch.astype(np.uint8))
    return read_only(np.array(heads))


def _random_view(image: Array, rng: Rng) -> Array:
    """The image turned, stretched, mirrored or negated: each makes new false faces of it."""
    angle = rng.choice((0, 0, 90, 180, 270)) + rng.normal(0, 12)
    warp = cv2.getRotationMatrix2D((0, 0), angle, rng.uniform(0.8, 1.6))
    warp[0] *= rng.choice((1, -1)) * np.exp(rng.normal(0, 0.15))
    warp[:, 2] = VIEW / 2 - warp[:, :2] @ (image.shape[::-1] * rng.uniform(0.3, 0.7, 2))
    view = cv2.warpAffine(image, warp, (VIEW, VIEW), borderMode=cv2.BORDER_REFLECT_101)
    if rng.random() < 0.25:
        view = cv2.GaussianBlur(view, (0, 0), rng.uniform(1, 3))
    return read_only(view if rng.random() < 0.8 else cv2.bitwise_not(view))


def train_search(pool: Portraits, count: int, rng: Rng, bags: int = BAGS) -> Ensemble:
    """Bagging IPD for the point between the eyes, fitted to `count` faces."""
    heads = [pool.heads[face] for face in rng.integers(len(pool.heads), size=count)]
    turns = np.exp(scatter(rng, ZOOM_AND_ROLL / 2, count))
    windows = _windows(heads, np.zeros(count), turns, Sensor(rng))
    points = np.tile((MIDPOINT.real, MIDPOINT.imag), (count, 1))
    roi = Roi.circle(MIDPOINT.real, MIDPOINT.imag, REACH)
    return fit_ensemble(windows, points, roi, rng, block=BLOCK, bags=bags)


def learn_roi(detector: Network, pool: Portraits, count: int, rng: Rng) -> Roi:
    """Where the labelled midpoint lies in the window of the detector's best proposal."""
    misses = []
    for face in rng.integers(len(pool.heads), size=count):
        top, left = rng.integers(CELL, size=2)
        head = read_only(pool.heads[face, top:, left:].copy())
        _, pose = next(propose(detector, head, FIRST_LEVEL * rng.uniform(2, 4), -np.inf))
        misses.append((HEAD_POSE.centre - complex(left, top) - pose.centre) / pose.axis)
    points = MIDPOINT + FACE_EYE_DISTANCE * np.array(sorted(misses, key=abs))
    points = points[: int(ROI_SHARE * count)]
    return fit_roi(np.stack([points.real, points.imag], 1))
