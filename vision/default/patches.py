"""The pixels that the default model's stages look at: aligned, reduced and evenly lit.

A point is the complex number x + yi, so turning and scaling are one multiplication. Beyond the
image, its edge pixels repeat. Indices are cast to unsigned, which spares Numba's test for negative
ones and lets loops vectorise.
"""

from math import floor, sqrt

import numpy as np
from numpy.typing import NDArray

from eyestream.vision.jit import kernel
from eyestream.vision.models import Luma

Floats = NDArray[np.float32]

# Local contrast is measured in boxes of 7x7 pixels, about an eye's width at the networks' scale.
RADIUS = 3
# Grey levels squared: contrast below this is noise, and is not stretched.
NOISE = 2.0
# A normalised pixel counts as bright from here, so that a flat wall's bits do not flicker.
SIGN_MARGIN = 0.02


@kernel
def reduce(image: Luma, top: int, left: int, factor: int, out: Floats) -> None:
    """out[r, c] = the mean of 4x4 taps in the `factor`-pixel cell (top + r, left + c)."""
    height, width = image.shape
    rows, columns = out.shape
    t0, t1 = factor // 8, 3 * factor // 8
    t2, t3 = factor - 1 - t1, factor - 1 - t0
    span, x0 = columns * factor, left * factor
    first, last = min(max(-x0, 0), span), min(max(width - x0, 0), span)
    sums = np.empty(span, np.uint16)
    for row in range(rows):
        y = (top + row) * factor
        a, b = min(max(y + t0, 0), height - 1), min(max(y + t1, 0), height - 1)
        c, d = min(max(y + t2, 0), height - 1), min(max(y + t3, 0), height - 1)
        for i in range(last - first):
            x = np.uintp(x0 + first + i)
            sums[np.uintp(first + i)] = image[a, x] + image[b, x] + image[c, x] + image[d, x]
        for i in range(first):
            sums[i] = image[a, 0] + image[b, 0] + image[c, 0] + image[d, 0]
        for i in range(last, span):
            sums[i] = image[a, -1] + image[b, -1] + image[c, -1] + image[d, -1]
        for column in range(columns):
            i = column * factor
            total = sums[np.uintp(i + t0)] + sums[np.uintp(i + t1)]
            total += sums[np.uintp(i + t2)] + sums[np.uintp(i + t3)]
            out[row, column] = np.float32(np.int32(total)) * np.float32(1 / 16)


@kernel
def sample(image: Luma, centre: complex, across: complex, down: complex, out: Floats) -> None:
    """Fill `out` with the patch around `centre` whose pixels are `across` and `down` apart.

    The image is first reduced to about the patch's scale, so that noise averages out.
    """
    rows, columns = out.shape
    factor = max(1, int(abs(across) + 0.5))
    centre, across, down = centre / factor - (0.5 + 0.5j), across / factor, down / factor
    reach_x = (abs(across.real) * columns + abs(down.real) * rows) / 2
    reach_y = (abs(across.imag) * columns + abs(down.imag) * rows) / 2
    left, top = floor(centre.real - reach_x), floor(centre.imag - reach_y)
    width = int(2 * reach_x) + 3
    reduced = np.empty((int(2 * reach_y) + 3, width), np.float32)
    reduce(image, top, left, factor, reduced)
    flat = reduced.reshape(-1)
    start = centre - complex(left, top) - across * (columns - 1) / 2 - down * (rows - 1) / 2
    step_x, step_y = np.float32(across.real), np.float32(across.imag)
    for row in range(rows):
        x0, y0 = np.float32(start.real + row * down.real), np.float32(start.imag + row * down.imag)
        for column in range(columns):
            x, y = x0 + np.float32(column) * step_x, y0 + np.float32(column) * step_y
            whole_x, whole_y = np.int32(x), np.int32(y)
            x, y = x - np.float32(whole_x), y - np.float32(whole_y)
            i = whole_y * width + whole_x
            a, b = flat[np.uintp(i)], flat[np.uintp(i + 1)]
            c, d = flat[np.uintp(i + width)], flat[np.uintp(i + width + 1)]
            upper, lower = a + x * (b - a), c + x * (d - c)
            out[row, column] = upper + y * (lower - upper)


@kernel
def _box_mean(source: Floats, width: int, lines: Floats, out: Floats) -> None:
    """out[i] = the mean of the box whose first pixel is source[i], in rows of `width`."""
    a, b, c, d = source, source[width:], source[2 * width :], source[3 * width :]
    e, f, g = source[4 * width :], source[5 * width :], source[6 * width :]
    for i in range(out.size + 6):
        lines[i] = a[i] + b[i] + c[i] + d[i] + e[i] + f[i] + g[i]
    for i in range(out.size):
        total = lines[i] + lines[i + 1] + lines[i + 2] + lines[i + 3]
        out[i] = (total + lines[i + 4] + lines[i + 5] + lines[i + 6]) * np.float32(1 / 49)


@kernel
def normalise_local_contrast(patch: Floats) -> None:
    """In place: d = patch - box(patch); patch = d / sqrt(box(d^2) + NOISE)."""
    rows, columns = patch.shape
    margin = 2 * RADIUS
    width = columns + 2 * margin
    # The padded patch is one flat array, so that each pass is one long loop.
    size, shift = (rows + 2 * margin) * width, RADIUS * width + RADIUS
    padded, lines = np.empty(size, np.float32), np.empty(size, np.float32)
    for row in range(rows + 2 * margin):
        y, start = min(max(row - margin, 0), rows - 1), np.uintp(row * width)
        first, last = patch[y, 0], patch[y, columns - 1]
        for x in range(margin):
            padded[start + np.uintp(x)] = first
            padded[start + np.uintp(margin + columns + x)] = last
        start += np.uintp(margin)
        for x in range(columns):
            padded[start + np.uintp(x)] = patch[y, x]
    detail, box = padded[shift : size - shift], np.empty(size - 2 * shift, np.float32)
    _box_mean(padded, width, lines, box)
    for i in range(box.size):
        difference = detail[i] - box[i]
        detail[i], box[i] = difference, difference * difference
    inner, energy = detail[shift:], box[: size - 4 * shift]
    _box_mean(box, width, lines, energy)
    for i in range(energy.size):
        energy[i] = inner[i] / np.sqrt(energy[i] + np.float32(NOISE))
    for row in range(rows):
        start = np.uintp(row * width)
        for x in range(columns):
            patch[row, x] = energy[start + np.uintp(x)]


@kernel
def standardise(patch: Floats) -> None:
    """In place: patch = (patch - mean) / sqrt(variance + NOISE)."""
    flat = patch.reshape(-1)
    total = squares = np.float32(0)
    for i in range(flat.size):
        total += flat[i]
    mean = np.float32(total / flat.size)
    for i in range(flat.size):
        flat[i] -= mean
        squares += flat[i] * flat[i]
    gain = np.float32(1 / sqrt(squares / flat.size + NOISE))
    for i in range(flat.size):
        flat[i] *= gain


@kernel
def halve(level: Floats, out: Floats) -> None:
    """out[r, c] = the mean of the 2x2 pixels at level[2r, 2c]."""
    for row in range(out.shape[0]):
        upper, lower = level[2 * row], level[2 * row + 1]
        for column in range(out.shape[1]):
            x, next_x = np.uintp(2 * column), np.uintp(2 * column + 1)
            total = upper[x] + upper[next_x] + lower[x] + lower[next_x]
            out[row, column] = total * np.float32(0.25)


@kernel
def describe(image: Luma, centre: complex, across: complex, out: NDArray[np.uint8]) -> None:
    """Two bits for each pixel of a square patch: brighter than its mean, and than those near it."""
    side = int(sqrt(4 * out.size))
    patch = np.empty((side, side), np.float32)
    flat, half = patch.reshape(-1), out.size // 2
    sample(image, centre, across, across * 1j, patch)
    standardise(patch)
    _pack_signs(flat, out[:half])
    normalise_local_contrast(patch)
    _pack_signs(flat, out[half:])


@kernel
def _pack_signs(values: Floats, out: NDArray[np.uint8]) -> None:
    for i in range(out.size):
        byte = 0
        for bit in range(8):
            byte = 2 * byte + int(values[8 * i + bit] > SIGN_MARGIN)
        out[i] = byte
