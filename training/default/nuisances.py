"""What comes between a face and a clean picture of it: things in front, light, and the camera.

Each function takes a float PORTRAIT canvas in grey levels. The ranges are drawn wide on purpose:
the networks are too small to learn a fake's flaws, and a narrow range is what they would overfit.
"""

from cmath import rect
from collections.abc import Sequence

import cv2
import numpy as np

from eyestream.training.default.poses import PORTRAIT, Array

Rng = np.random.Generator
SIDE, EYES = PORTRAIT.side, PORTRAIT.eye_distance


def _pixel(point: complex) -> tuple[int, int]:
    return round(point.real), round(point.imag)


def _scatter(rng: Rng, spread: float) -> complex:
    return complex(*rng.normal(0, spread * EYES, 2))


def _blank() -> Array:
    return np.zeros((SIDE, SIDE), np.float32)


def _soft(mask: Array, width: float) -> Array:
    size = (int(width) | 1,) * 2
    return cv2.blur(cv2.blur(mask, size), size)


def _oval(mask: Array, centre: complex, radii: Array, angle: float = 0, line: int = -1) -> Array:
    axes = round(radii[0] * EYES), round(radii[1] * EYES)
    return cv2.ellipse(mask, _pixel(centre), axes, angle, 0, 360, 1.0, line)


def _clouds(rng: Rng, cells: int) -> Array:
    noise = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(noise, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def pick(images: Sequence[Array], rng: Rng) -> Array:
    return images[int(rng.integers(len(images)))]


def texture(scenery: Sequence[Array], rng: Rng) -> Array:
    """A random square of scenery, the size of a portrait."""
    image = pick(scenery, rng)
    side = int(min(image.shape) * rng.uniform(0.2, 1)) + 1
    top, left = (rng.integers(max(size - side, 1)) for size in image.shape)
    return cv2.resize(image[top : top + side, left : left + side], (SIDE, SIDE)).astype(np.float32)


def head_mask(rng: Rng) -> Array:
    """1 on a head and perhaps its surroundings, 0 beyond."""
    radii = rng.uniform((1.2, 1.55), (1.8, 1.9))
    mask = _oval(_blank(), PORTRAIT.midpoint + 0.4j * EYES + _scatter(rng, 0.05), radii)
    return _soft(mask, rng.uniform(3, 15))


def add_glasses(portrait: Array, eyes: Array, rng: Rng, *, dark: bool) -> Array:
    """Draw rims, or dark lenses; return how much of each pixel is hidden."""
    radii, offset = rng.uniform((0.34, 0.18), (0.46, 0.36)), _scatter(rng, 0.05) + 0.05j * EYES
    mask, line = _blank(), int(rng.integers(1, 5))
    for eye in eyes:
        _oval(mask, eye + offset, radii + 0.04 * dark, 0, -1 if dark else line)
    ends = (eyes + offset - 0.08j * EYES) + np.array([-1, 1]) * radii[0] * EYES
    mask = _soft(cv2.line(mask, _pixel(ends[0]), _pixel(ends[1]), 1.0, line), 1 + 2 * dark)
    if dark:
        portrait += mask * (rng.uniform(0, 50) + rng.uniform(0, 14) * _clouds(rng, 12) - portrait)
    else:
        portrait += mask * rng.uniform(0.4, 1) * (255 * rng.random() ** 3 - portrait)
    return mask * dark


def add_glare(portrait: Array, eyes: Array, rng: Rng) -> None:
    """Reflections on lenses, alike in both."""
    mask = _blank()
    for _ in range(rng.integers(1, 4)):
        offset, radii = _scatter(rng, 0.13), np.exp(rng.uniform(-4.2, -1.9, 2))
        for eye in eyes:
            _oval(mask, eye + offset + _scatter(rng, 0.04), radii, rng.uniform(-30, 30))
    portrait += _soft(mask, rng.uniform(1, 6)) * rng.uniform(0.2, 1) * (255 - portrait)


def add_hair(portrait: Array, rng: Rng) -> None:
    """Strands, or a fringe, falling from the forehead."""
    mask, fall = _blank(), rect(EYES, rng.normal(np.pi / 2, 0.4))
    root = PORTRAIT.midpoint - 1.2j * EYES + rng.normal(0, 0.5 * EYES)
    for _ in range(rng.integers(3, 40)):
        start = root + rng.normal(0, 0.4 * EYES)
        end = start + fall * rng.uniform(0.7, 1.35) + _scatter(rng, 0.08)
        cv2.line(mask, _pixel(start), _pixel(end), rng.uniform(0.4, 1), int(rng.integers(1, 4)))
    portrait += cv2.blur(mask, (2, 2)) * (200 * rng.random() ** 3 - portrait)


def add_obstacle(portrait: Array, eyes: Array, scenery: Sequence[Array], rng: Rng) -> Array:
    """Put fingers or an object before the face; return how much of each pixel is hidden."""
    if rng.random() < 0.6:
        target = eyes[rng.integers(2)] + _scatter(rng, 0.1)
    else:
        target = PORTRAIT.midpoint + 0.9j * EYES + _scatter(rng, 0.5)
    grain, mask = texture(scenery, rng), _blank()
    if rng.random() < 0.35:
        _oval(mask, target, rng.uniform(0.25, (1.1, 0.7)), rng.uniform(0, 180))
        mask = _soft(mask, rng.uniform(1, 5))
        flat = rng.uniform(0, 255)
        portrait += mask * (flat + rng.random() * (grain - flat) - portrait)
        return mask
    row, column = int(PORTRAIT.midpoint.imag), int(PORTRAIT.midpoint.real)
    cheeks = portrait[row + 12 : row + 36, column - 36 : column + 36]
    tone = float(cheeks.mean()) * rng.uniform(0.65, 1.4)
    skin = tone * (1 + (grain - grain.mean()) * rng.uniform(0, 0.004) + 0.06 * _clouds(rng, 14))
    along, width = rect(1, rng.normal(np.pi / 2, 0.9)), rng.uniform(0.27, 0.6) * EYES
    tip, count = target - along * rng.uniform(0, 0.7) * EYES, int(rng.choice((1, 1, 2, 3, 4)))
    for finger in range(count):
        start = tip + 1j * along * width * 0.9 * (finger - count // 2) + _scatter(rng, 0.04)
        cv2.line(mask, _pixel(start), _pixel(start + along * 3 * EYES), 1.0, int(width))
        if finger:
            edge = start - 0.45j * along * width
            cv2.line(skin, _pixel(edge), _pixel(edge + along * 2 * EYES), tone * rng.random(), 2)
    if rng.random() < 0.6:  # The rest of the hand.
        _oval(mask, tip + along * rng.uniform(1.3, 2) * EYES, rng.uniform(0.6, 0.9, 2))
    rounded = _soft(mask, width / 2)
    lit = np.roll(rounded, tuple(rng.integers(-5, 6, 2)), (0, 1))
    portrait *= 1 - rng.uniform(0, 0.6) * np.roll(rounded, tuple(rng.integers(-7, 8, 2)), (0, 1))
    skin = _soft(skin, 3) * (1 - rng.uniform(0.1, 0.9) * (1 - lit))
    mask = _soft(mask, rng.uniform(1, 6))
    portrait += mask * (skin - portrait)
    return mask


def relight(portrait: Array, rng: Rng) -> Array:
    """Uneven light and another exposure, as bytes."""
    light = rng.uniform(0, 0.35) * _clouds(rng, int(rng.integers(2, 6)))
    if rng.random() < 0.12:  # A shadow with an edge.
        light += rng.uniform(0.2, 0.8) * np.clip(6 * _clouds(rng, 4), -1, 0)
    row, column = int(PORTRAIT.midpoint.imag), int(PORTRAIT.midpoint.real)
    level = max(float(portrait[row - 20 : row + 50, column - 40 : column + 40].mean()), 10.0)
    portrait = portrait * np.exp(light) * (rng.triangular(50, 110, 205) / level)
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.3))
    levels: Array = cv2.LUT(cv2.convertScaleAbs(np.maximum(portrait, 0)), curve.astype(np.uint8))
    return levels


def film(portrait: Array, rng: Rng) -> Array:
    """The bytes after motion, a small sensor, noise and compression."""
    if rng.random() < 0.12:
        streak = np.zeros((21, 21), np.float32)
        half = rect(rng.triangular(1, 1, 10), rng.uniform(0, np.pi))
        cv2.line(streak, _pixel(10 + 10j + half), _pixel(10 + 10j - half), 1.0)
        streak = np.maximum(streak, streak[::-1, ::-1])
        portrait = cv2.filter2D(portrait, -1, streak / streak.sum())
    side = int(SIDE * rng.uniform(0.27, 0.95)) if rng.random() < 0.42 else SIDE
    if side < SIDE:
        portrait = cv2.GaussianBlur(portrait, (0, 0), rng.uniform(0.25, 0.55) * SIDE / side)
        portrait = cv2.resize(portrait, (side, side))
    if rng.random() < 0.2:
        portrait = cv2.addWeighted(portrait, 2, cv2.GaussianBlur(portrait, (0, 0), 1.2), -1, 0)
    if rng.random() < 0.3:
        noise = rng.integers(0, 256, (side, side), np.uint8)
        strength = rng.uniform(0.01, 0.07)
        portrait = cv2.addWeighted(portrait, 1, noise, strength, -128 * strength)
    if rng.random() < 0.35:
        quality = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 85)))
        packed = cv2.imencode(".jpg", portrait, quality)[1]
        portrait = np.asarray(cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE))
    return cv2.resize(portrait, (SIDE, SIDE))


def cut_off(portrait: Array, rng: Rng) -> Array:
    """End the frame across the face, repeating its last pixels; return what is then hidden."""
    mask, side = _blank(), int(rng.integers(4))
    x, y = PORTRAIT.midpoint.real, PORTRAIT.midpoint.imag
    nearest, furthest = ((0.2, 1.4), (0.25, 1.4), (0.6, 1.8), (0.25, 1.4))[side]
    edge = int((y, SIDE - x, SIDE - y, x)[side] - rng.uniform(nearest, furthest) * EYES)
    turned = np.rot90(portrait, side)
    turned[:edge] = turned[edge]
    np.rot90(mask, side)[:edge] = 1
    return mask


def scatter(rng: Rng, spread: float, count: int) -> Array:
    """Random complex offsets. One in six is wider, as an earlier stage's misses are."""
    spreads = spread * np.where(rng.random(count) < 1 / 6, 2.2, 1)
    return np.asarray(spreads * (rng.standard_normal((count, 2)).clip(-2.5, 2.5) @ (1, 1j)))


class Sensor:
    """Gives each patch of a batch its own tone curve and noise, cheaply."""

    def __init__(self, rng: Rng) -> None:
        self._rng = rng
        self._noise = rng.standard_normal(1 << 22, np.float32)

    def expose(self, patches: Array) -> None:
        """In place, on (n, rows, columns) grey levels."""
        if patches.size >= self._noise.size:
            for half in np.array_split(patches, 2):
                self.expose(half)
            return
        rng, each = self._rng, (len(patches), 1, 1)
        bend = rng.uniform(-0.8, 0.8, each) / 255
        gain = np.exp(rng.uniform(-1.3, 0.1, each))
        start = rng.integers(self._noise.size - patches.size)
        noise = self._noise[start : start + patches.size].reshape(patches.shape)
        patches *= (gain * (1 - 255 * bend)).astype("f") + (gain * bend).astype("f") * patches
        patches += noise * (gain * rng.exponential(1.8, each)).astype("f")
