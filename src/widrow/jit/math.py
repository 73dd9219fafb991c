"""Arithmetic that lets one kernel source serve real and complex numbers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.jit import inline

Samples = NDArray[Any]
"""Real or complex, in single or double precision."""


def largest_sample(dtype: np.dtype[Any]) -> float:
    """Return the limit on a sample's size, under which sums of squares stay finite."""
    return 1e15 if np.finfo(dtype).bits == 32 else 1e100


@inline
def squared(z: Any) -> Any:
    """Return |z|², in double precision."""
    return np.float64(z.real) ** 2 + np.float64(z.imag) ** 2


@inline
def magnitude(z: Any) -> Any:
    """Return |z|. For a complex number `abs` guards against overflow, and is slow."""
    return abs(z.real) if z.imag == 0 else math.sqrt(squared(z))


@inline
def flushed(value: float) -> float:
    """Return 0 for a number that is about to turn denormal, and so slow."""
    return value if abs(value) > 1e-290 else 0.0


@inline
def copy(source: Samples, to: Samples) -> None:
    """Copy to the start of `to`. A slice assignment would allocate."""
    for j in range(len(source)):
        to[j] = source[j]


@inline
def sign(z: Any) -> Any:
    """Return -1, 0 or 1, for each part of a complex number."""
    imaginary = z - z.real  # of z's own type, so that a real z stays real
    return np.sign(z.real) + (imaginary / abs(z.imag) if z.imag != 0 else imaginary)


@inline
def decay(x: float) -> float:
    """Return exp(-x) for x ≥ 0, or 1e-100 if that is more."""
    x = min(x, 230.0)
    halvings = np.floor(x * 1.4426950408889634 + 0.5)
    r = halvings * 0.6931471805599453 - x  # within ±0.35, where 13 terms reach rounding
    series = 1 / 39916800 + r * (1 / 479001600)
    series = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * series))
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * series)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * series)))
    exponent = np.int64(1023) - np.int32(halvings)  # not all processors convert to 64 bits in lanes
    return float(series * np.int64(exponent << 52).view(np.float64))


@inline
def log_one_plus(x: float) -> float:
    """Return log(1 + x) for x from 0 to 1, as 2·atanh(x/(2 + x))."""
    r = x / (2 + x)
    s = r * r  # up to 1/9, where 16 terms reach rounding
    series = 1 / 23 + s * (1 / 25 + s * (1 / 27 + s * (1 / 29 + s * (1 / 31))))
    series = 1 / 13 + s * (1 / 15 + s * (1 / 17 + s * (1 / 19 + s * (1 / 21 + s * series))))
    series = 1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11 + s * series))))
    return 2 * r * (1 + s * series)
