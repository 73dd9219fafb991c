"""BLAS's dot and axpy for kernels, in SIMD, on real or complex vectors of either precision.

Each runs over the length of its first vector. The other may be longer.
"""

from typing import Any

import numpy as np

from widrow.jit import inline
from widrow.jit.math import Samples
from widrow.jit.simd import conjugate, lanes_of, load, store, total, zeros_like


@inline
def after_lanes(x: Samples, j: int) -> np.uint64:
    """Return the index of the jth number after x's whole SIMD vectors.

    It is unsigned, so compiled code needn't test whether it counts from the end.
    """
    return np.uint64((len(x) & -lanes_of(x)) + j)


@inline
def dot(a: Samples, b: Samples) -> Any:
    """Return Σ a·b, with no conjugate."""
    sums, lanes = zeros_like(a), lanes_of(a)
    for j in range(0, len(a) & -lanes, lanes):
        sums = sums + load(a, j) * load(b, j)
    product = total(sums)
    for j in range(len(a) & (lanes - 1)):
        product += a[after_lanes(a, j)] * b[after_lanes(a, j)]
    return product


@inline
def vdot(a: Samples, b: Samples) -> Any:
    """Return Σ conj(a)·b."""
    sums, lanes = zeros_like(a), lanes_of(a)
    for j in range(0, len(a) & -lanes, lanes):
        sums = sums + load(b, j) * conjugate(load(a, j))
    product = total(sums)
    for j in range(len(a) & (lanes - 1)):
        product += b[after_lanes(a, j)] * a[after_lanes(a, j)].conjugate()
    return product


@inline
def axpy(gain: Any, x: Samples, y: Samples) -> None:
    """y ← y + gain·conj(x), the form of every LMS update. A real x is its own conjugate."""
    lanes = lanes_of(y)
    for j in range(0, len(x) & -lanes, lanes):
        store(y, j, load(y, j) + gain * conjugate(load(x, j)))
    for j in range(len(x) & (lanes - 1)):
        y[after_lanes(x, j)] += gain * x[after_lanes(x, j)].conjugate()
