"""Tan and Triggs' illumination normalisation: gamma, a band-pass, then contrast equalisation."""

import numpy as np
from numpy.typing import NDArray

from eyestream.vision.jit import kernel, read_only

Floats = NDArray[np.float32]

# The method's usual parameters. Its fifth, the exponent 0.1, is built into `_tenth_root`.
GAMMA = 0.2
INNER_SIGMA, OUTER_SIGMA = 1.0, 2.0
TAU = 10.0
# Below this the band-pass holds only rounding, which equalisation must not blow up.
MIN_MAGNITUDE = 1e-5
# Where the rational approximation of tanh reaches 1.
TANH_END = 4.97


def _gaussian(sigma: float) -> Floats:
    radius = round(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


_CURVE = np.arange(256, dtype=np.float32) ** np.float32(GAMMA)
_INNER, _OUTER = _gaussian(INNER_SIGMA), _gaussian(OUTER_SIGMA)


def normalise(image: NDArray[np.uint8]) -> Floats:
    """A (height, width) grey image with its lighting evened out, in -TAU to TAU."""
    if image.ndim != 2 or image.dtype != np.uint8 or not image.size:
        raise ValueError(f"expected a grey uint8 image, got {image.dtype} {image.shape}")
    result: Floats = _band_pass(read_only(np.ascontiguousarray(image)), _CURVE, _INNER, _OUTER)
    _equalise(result.reshape(-1))
    return result


@kernel
def _add_taps(out: Floats, source: Floats, taps: Floats, step: int) -> None:
    """out[i] += sum over t of taps[t] * source[i + t * step], as long flat loops."""
    for t in range(taps.size):
        tap, shifted = taps[t], source[t * step :]
        for i in range(out.size):
            out[i] += tap * shifted[i]


@kernel
def _band_pass(image: NDArray[np.uint8], curve: Floats, inner: Floats, outer: Floats) -> Floats:
    """The difference of two Gaussian blurs of curve[image], with the edge pixels repeated."""
    height, width = image.shape
    margin = outer.size // 2
    stride = width + 2 * margin
    padded = np.empty((height + 2 * margin, stride), np.float32)
    level = curve[image[0, 0]]  # Taken off, so that a flat image gives exactly zero.
    for y in range(padded.shape[0]):
        source, row = image[min(max(y - margin, 0), height - 1)], padded[y]
        middle = row[margin:]
        for x in range(width):
            middle[x] = curve[source[x]] - level
        for x in range(margin):
            row[x] = middle[0]
            middle[width + x] = middle[width - 1]
    flat = padded.reshape(-1)
    difference = np.zeros(height * stride, np.float32)
    for taps, sign in ((inner, np.float32(1)), (outer, np.float32(-1))):
        skip = margin - taps.size // 2
        columns = np.zeros(height * stride, np.float32)
        _add_taps(columns, flat[skip * stride :], taps, stride)
        _add_taps(difference[: difference.size - 2 * margin], columns[skip:], sign * taps, 1)
    result = np.empty((height, width), np.float32)
    for y in range(height):
        kept, row = difference[y * stride :], result[y]
        for x in range(width):
            row[x] = kept[x]
    return result


@kernel
def _tenth_root(x: np.float32) -> np.float32:
    """x ** 0.1 without the call to pow, which would keep a loop from vectorising."""
    # A float's bits are nearly its logarithm, which gives a start within 6% for Halley's method.
    bits = np.float32(np.float32(x).view(np.int32))
    root = np.int32(bits * np.float32(0.1) + np.float32(0.9 * (127 << 23))).view(np.float32)
    for _ in range(2):
        fifth = root * root * root * root * root
        tenth = fifth * fifth
        nine, eleven = np.float32(9), np.float32(11)
        root *= (nine * tenth + eleven * x) / (eleven * tenth + nine * x)
    return root


@kernel
def _equalise(values: Floats) -> None:
    """In place: I /= mean(|I|^0.1)^10; I /= mean(min(TAU, |I|)^0.1)^10; I = TAU tanh(I / TAU)."""
    roots = np.empty_like(values)
    total = np.float32(0)
    for i in range(values.size):
        roots[i] = _tenth_root(max(abs(values[i]), np.float32(MIN_MAGNITUDE)))
        total += roots[i]
    # The two divisions reduce to one, by the mean of the same roots with a cap that stands for TAU.
    cap = np.float32(TAU**0.1 * total / values.size)
    total = np.float32(0)
    for i in range(values.size):
        total += min(roots[i], cap)
    gain = np.float32((values.size / total) ** 10 / TAU)
    for i in range(values.size):
        x = min(max(values[i] * gain, np.float32(-TANH_END)), np.float32(TANH_END))
        s = x * x  # Lambert's continued fraction for tanh, good to 1e-4.
        above = np.float32(135135) + s * (np.float32(17325) + s * (np.float32(378) + s))
        below = np.float32(135135) + s * (
            np.float32(62370) + s * (np.float32(3150) + s * np.float32(28))
        )
        values[i] = np.float32(TAU) * x * above / below
