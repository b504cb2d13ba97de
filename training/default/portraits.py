"""A large pool of altered portraits, made once and shared by every stage of training."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from eyestream.training.default import eyelids, nuisances
from eyestream.training.default.nuisances import Rng
from eyestream.training.default.poses import (
    PORTRAIT,
    SOURCE,
    Advance,
    Array,
    Turn,
    random_turn,
    symmetry,
)
from eyestream.vision.default.detector import Pose

# Lid gap over eye width: of an eye without a label, and below which an eye is taken to be shut.
USUAL_ASPECT, SHUT_ASPECT = 0.3, 0.12
# Real shut eyes are rare, and teach more than painted ones.
SHUT_WEIGHT = 2.5
# A person's many photographs count for less than as many people's.
REPEAT_DISCOUNT = 0.35
PORTRAITS_PER_TURN = 400
# The more frontal half of the photographs is often turned, and the rest seldom.
TURNED_IF_FRONTAL, TURNED_OTHERWISE = 0.65, 0.2
# Only a reduced head and the band around the eyes are kept of each portrait.
HEAD_FACTOR = 3
HEAD_SIDE = PORTRAIT.side // HEAD_FACTOR
HEAD_POSE = Pose(PORTRAIT.midpoint / HEAD_FACTOR, complex(PORTRAIT.eye_distance / HEAD_FACTOR))
BAND = np.s_[48:120, 35:175]
BAND_ORIGIN = complex(BAND[1].start, BAND[0].start)


class Source(NamedTuple):
    """A labelled face, upright on a SOURCE canvas."""

    pixels: Array
    aspects: tuple[float, float]
    person: str


class Portraits(NamedTuple):
    """Labels have a column for the left eye and one for the right."""

    heads: Array  # (n, HEAD_SIDE, HEAD_SIDE) bytes.
    bands: Array  # (n, rows, columns) bytes.
    eyes: Array  # Complex, on the PORTRAIT canvas.
    aspects: Array
    hidden: Array  # 0 to 1.


def upright(image: Array, left: complex, right: complex) -> Array:
    """The face with those pupils on a SOURCE canvas."""
    step = (left - right) / SOURCE.eye_distance
    if abs(step) > 1.3:
        image = cv2.GaussianBlur(image, (0, 0), 0.4 * abs(step))
    origin = (left + right) / 2 + (0.5 + 0.5j - SOURCE.midpoint) * step - (0.5 + 0.5j)
    warp = np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, warp, (SOURCE.side,) * 2, None, flags, cv2.BORDER_REPLICATE)


def make_portraits(
    sources: Sequence[Source],
    scenery: Sequence[Array],
    count: int,
    rng: Rng,
    advance: Advance,
) -> Portraits:
    """`count` random alterations of the sources."""
    poses = count // PORTRAITS_PER_TURN + 1
    turns = [random_turn(rng, still=False) for _ in range(poses)]
    stills = [random_turn(rng, still=True) for _ in range(poses // 3 + 1)]
    symmetries = np.array([symmetry(source.pixels) for source in sources])
    turned = np.where(symmetries >= np.median(symmetries), TURNED_IF_FRONTAL, TURNED_OTHERWISE)
    photographs = Counter(source.person for source in sources)
    weights = np.array([photographs[source.person] ** -REPEAT_DISCOUNT for source in sources])
    weights *= [SHUT_WEIGHT if max(source.aspects) < SHUT_ASPECT else 1 for source in sources]
    pool = Portraits(
        np.empty((count, HEAD_SIDE, HEAD_SIDE), np.uint8),
        np.empty((count, *np.empty((PORTRAIT.side,) * 2)[BAND].shape), np.uint8),
        np.empty((count, 2), complex),
        np.empty((count, 2), np.float32),
        np.empty((count, 2), np.float32),
    )
    for index, chosen in enumerate(rng.choice(len(sources), count, p=weights / weights.sum())):
        bank = turns if rng.random() < turned[chosen] else stills
        turn = bank[rng.integers(len(bank))]
        portrait, *labels = alter(sources[chosen], turn, scenery, rng)
        pool.heads[index] = cv2.resize(portrait, (HEAD_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        pool.bands[index] = portrait[BAND]
        pool.eyes[index], pool.aspects[index], pool.hidden[index] = labels
        advance()
    for pixels in (pool.heads, pool.bands):
        pixels.setflags(write=False)
    return pool


def alter(
    source: Source, turn: Turn, scenery: Sequence[Array], rng: Rng
) -> tuple[Array, Array, Array, Array]:
    """One random portrait of a source, with its pupils, aspects and how hidden each eye is."""
    pixels, aspects = source.pixels.astype(np.float32), np.array(source.aspects)
    if rng.random() < 0.5:
        pixels, aspects = pixels[:, ::-1].copy(), aspects[::-1]
    eyes = turn.carry(_move_eyes(pixels, aspects, rng))
    portrait = turn.apply(pixels)
    if rng.random() < 0.4:
        portrait += (1 - nuisances.head_mask(rng)) * (nuisances.texture(scenery, rng) - portrait)
    covers = []
    if rng.random() < 0.15:
        covers.append(nuisances.add_glasses(portrait, eyes, rng, dark=rng.random() < 0.15))
    if rng.random() < 0.18:
        nuisances.add_glare(portrait, eyes, rng)
    if rng.random() < 0.08:
        nuisances.add_hair(portrait, rng)
    if rng.random() < 0.24:
        blocked = portrait.copy()
        cover = nuisances.add_obstacle(blocked, eyes, scenery, rng)
        if _hidden(cover, eyes).min() == 0:  # With both eyes gone there is no face to track.
            portrait = blocked
            covers.append(cover)
    portrait = nuisances.film(nuisances.relight(portrait, rng), rng)
    if rng.random() < 0.1:
        covers.append(nuisances.cut_off(portrait, rng))
    hidden = np.max([np.zeros(2), *(_hidden(cover, eyes) for cover in covers)], 0)
    return portrait, eyes, aspects, hidden


def _hidden(cover: Array, eyes: Array) -> Array:
    """1 where nearly all of the iris is covered, 0 where most of it shows."""
    irises = [cover[int(eye.imag) - 3 :, int(eye.real) - 5 :][:7, :11].mean() for eye in eyes]
    return np.asarray(np.interp(irises, (0.4, 0.8), (0, 1)))


def _move_eyes(pixels: Array, aspects: Array, rng: Rng) -> Array:
    """Perhaps glance, blink or wink, changing `pixels` and `aspects`; return the pupils."""
    eyes, choice = SOURCE.eyes(), rng.random()
    if aspects.min() < 1.5 * SHUT_ASPECT:
        return eyes
    if choice < 0.25:
        shift = rng.uniform(-0.07, 0.07)
        return np.array([eyelids.glance(pixels, eye, shift) for eye in eyes])
    if choice < 0.32:
        share = rng.uniform(0.2, 0.55)
        for eye, aspect in zip(eyes, aspects, strict=True):
            eyelids.lower_lid(pixels, eye, aspect, share)
        aspects *= 1 - share
    elif choice < 0.47:
        painted, seed = rng.random() < 0.65, rng.integers(1 << 32)
        for side in (0, 1) if rng.random() < 0.7 else (int(rng.integers(2)),):
            if painted:  # The same seed shuts both eyes alike.
                style = np.random.default_rng(seed)
                eyes[side] = eyelids.paint_shut(pixels, eyes[side], aspects[side], style)
            else:
                eyelids.lower_lid(pixels, eyes[side], aspects[side], 1.0)
                eyes[side] += 0.03j * SOURCE.eye_distance
            aspects[side] = 0.04
    return eyes
