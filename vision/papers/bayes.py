"""The Bayesian eye classifier: 2D Haar features, and Mahalanobis distances to two classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyestream.vision.jit import kernel

Floats = NDArray[np.float32]

# The paper gives no window size. With eyes 22.5 pixels apart this one includes the eyebrow: on
# held-out people, smaller windows mistook the eyebrow for the eye.
HEIGHT, WIDTH = 16, 20
FEATURES = HEIGHT * WIDTH
# Grey levels squared. A band with less variance is noise, which must not be scaled up to signal.
NOISE_VARIANCE = 1.0


class Gaussian(NamedTuple):
    """A class, as its principal components and one variance for all the directions left."""

    mean: Floats  # (FEATURES,)
    axes: Floats  # (components, FEATURES), orthonormal.
    variances: Floats  # (components,)
    residual: float

    def distances(self, features: Floats) -> Floats:
        """Equation 1 for each of (n, FEATURES) vectors."""
        if features.ndim != 2 or features.shape[1] != len(self.mean):
            raise ValueError(f"expected (n, {len(self.mean)}) features, got {features.shape}")
        return _mahalanobis(features, *self)

    def pack(self) -> dict[str, Any]:
        names = ("mean", "axes", "variances")
        arrays = {name: getattr(self, name).astype("<f4").tobytes() for name in names}
        return {**arrays, "residual": self.residual}

    @classmethod
    def unpack(cls, parts: Mapping[str, Any]) -> "Gaussian":
        mean, axes, variances = (
            np.frombuffer(parts[name], "<f4").astype(np.float32)
            for name in ("mean", "axes", "variances")
        )
        residual = float(parts["residual"])
        if not ((variances > 0).all() and residual > 0 and np.isfinite([*mean, *axes]).all()):
            raise ValueError("a class is not a Gaussian")
        return cls(
            mean.reshape(FEATURES), axes.reshape(len(variances), FEATURES), variances, residual
        )


def haar_features(image: NDArray[Any], corners: NDArray[Any], out: Floats | None = None) -> Floats:
    """The (n, FEATURES) vectors of the windows whose top-left pixels are at (n, 2) rows, columns.

    A vector is the four bands of the window's 2D Haar transform, each with zero mean and unit
    variance, which is what makes it indifferent to brightness and contrast.
    """
    ends = np.add(corners, (HEIGHT, WIDTH))
    if (corners < 0).any() or (ends > image.shape).any():
        raise ValueError(f"a window is outside the {image.shape} image")
    features = np.empty((len(corners), FEATURES), np.float32) if out is None else out
    if features.shape != (len(corners), FEATURES):
        raise ValueError(f"{len(corners)} windows do not fill {features.shape} features")
    _haar_features(np.array(image, np.float32), np.ascontiguousarray(corners, np.int64), features)
    return features


@kernel
def _haar_features(image: Floats, corners: NDArray[np.int64], features: Floats) -> None:
    height, width = image.shape
    rows, columns, size = HEIGHT // 2, WIDTH // 2, FEATURES // 4
    # Every 2x2 cell is transformed once, with odd and even columns apart so that a window's row
    # of cells is contiguous.
    bands = np.empty((2, 4, height, width // 2), np.float32)
    half = np.float32(0.5)
    for y in range(height - 1):
        for x in range(width - 1):
            a, b, c, d = image[y, x], image[y, x + 1], image[y + 1, x], image[y + 1, x + 1]
            bands[x % 2, 0, y, x // 2] = half * (a + b + c + d)
            bands[x % 2, 1, y, x // 2] = half * (a + b - c - d)
            bands[x % 2, 2, y, x // 2] = half * (a - b + c - d)
            bands[x % 2, 3, y, x // 2] = half * (a - b - c + d)
    for n in range(len(corners)):
        top, left = corners[n, 0], corners[n, 1]
        parity, first = np.uintp(left % 2), np.uintp(left // 2)
        for band in range(4):
            for y in range(rows):
                row, at = np.uintp(top + 2 * y), np.uintp(band * size + y * columns)
                for x in range(np.uintp(columns)):
                    features[n, at + x] = bands[parity, band, row, first + x]
    flat = features.reshape(-1)
    for start in range(0, flat.size, size):
        values = flat[start : start + size]
        mean = variance = np.float32(0)
        for i in range(size):
            mean += values[i]
        mean /= np.float32(size)
        for i in range(size):
            variance += (values[i] - mean) * (values[i] - mean)
        gain = np.float32(1) / np.sqrt(variance / np.float32(size) + np.float32(NOISE_VARIANCE))
        for i in range(size):
            values[i] = (values[i] - mean) * gain


@kernel
def _mahalanobis(
    features: Floats, mean: Floats, axes: Floats, variances: Floats, residual: float
) -> Floats:
    """The root of: sum of u^2 / variance over the axes, plus what they leave over `residual`."""
    distances = np.empty(len(features), np.float32)
    gains = (1 / variances - 1 / residual).astype(np.float32)
    centred = np.empty_like(mean)
    whole = len(axes) - len(axes) % 4
    for n in range(len(features)):
        vector, energy = features[n], np.float32(0)
        for i in range(mean.size):
            centred[i] = vector[i] - mean[i]
            energy += centred[i] * centred[i]
        total = energy / np.float32(residual)
        for k in range(0, whole, 4):  # Four axes a pass, to load `centred` less often.
            a = b = c = d = np.float32(0)
            for i in range(mean.size):
                a += axes[k, i] * centred[i]
                b += axes[k + 1, i] * centred[i]
                c += axes[k + 2, i] * centred[i]
                d += axes[k + 3, i] * centred[i]
            total += gains[k] * a * a + gains[k + 1] * b * b
            total += gains[k + 2] * c * c + gains[k + 3] * d * d
        for k in range(whole, len(axes)):
            a = np.float32(0)
            for i in range(mean.size):
                a += axes[k, i] * centred[i]
            total += gains[k] * a * a
        distances[n] = np.sqrt(max(total, np.float32(0)))
    return distances
