"""The Kalman filter in the textbook's covariance form, at O(features²) a row. It is a fast path.

    k = Pz,   s = 1/weight + z·k,   w ← w + k·(y − w·z)/s,   P ← P − k·kᵀ/s + Q

This form can't start from no information, and its subtraction may cancel. So it takes over from
the information form of `kalman.py` only for rows in the span of those learned, and only while it
keeps its digits. Where the rows leave weights undetermined, P starts as a generalised inverse and
w as any solution. Neither choice affects a row in the span.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, noinline
from widrow.jit.simd import LANES, load, store
from widrow.linalg.udu import UDU, copy_row, padded_rows
from widrow.linalg.vectors import axpy, dot
from widrow.persist.schema import Index, saved


def _unpadded(form: Any) -> Index:
    return np.s_[:, : len(form.covariance)]


@dataclass(init=False)
class CovarianceForm(Record):
    """P and Q, for the shifted rows z. All the outputs share them, and each has its own w."""

    covariance: Floats = field(metadata=saved("matrix", part=_unpadded))
    span: Floats = field(metadata=saved("span", part=_unpadded))
    """The rows of U when this form took over. They span the rows that it may learn."""
    _variances: Floats
    _centres: Floats
    _gain: Floats

    def __init__(self, width: int) -> None:
        self.covariance, self.span = padded_rows(width, width), padded_rows(width, width)
        self._variances, self._centres = np.zeros((2, width))
        self._gain = padded_rows(1, width)[0]

    @inline
    def set_step(self, j: int, variance: float, centre: float) -> None:
        """Give Q its part for w[j], whose step also moves the bias by −centre times as much."""
        self._variances[j], self._centres[j] = variance, centre

    @noinline
    def cancellation(self, z: Floats, weight: float) -> float:
        """Return the size of the terms in zᵀPz, over the least that a row can leave of it."""
        size, least = 0.0, 1 / weight
        for j in range(len(self.covariance)):
            size += z[j] ** 2 * self.covariance[j, j]
            least += (z[j] - z[0] * self._centres[j]) ** 2 * self._variances[j]
        return size / least

    @inline
    def advance(self, z: Floats, weight: float) -> float:
        """Take P through a row's measurement and time updates. Return 1/√s."""
        covariance, gain, width = self.covariance, self._gain, len(self.covariance)
        for j in range(width):
            gain[j] = dot(z, covariance[j])
        root = 1 / math.sqrt(1 / weight + dot(z, gain))
        self.add_outer(root, -1.0)
        of_bias = self._variances[0]
        for j in range(1, width):
            shared = self._centres[j] * self._variances[j]
            covariance[j, j] += self._variances[j]
            covariance[0, j] = covariance[j, 0] = covariance[j, 0] - shared
            of_bias += self._centres[j] * shared
        covariance[0, 0] += of_bias
        return root

    @inline
    def correct(self, w: Floats, z: Floats, target: float, root: float) -> float:
        """Update an output's w after `advance`. Return what the row adds to its RSS."""
        innovation = root * (target - dot(w, z))
        axpy(innovation, self._gain[: len(w)], w)
        return float(innovation**2)

    @noinline
    def add_outer(self, scale: float, sign: float) -> None:
        """Scale `_gain` to g, then P ← P ± g·gᵀ. That keeps P symmetric to the last bit."""
        gain = self._gain
        for j in range(0, len(gain), LANES):
            store(gain, j, scale * load(gain, j))
        for i in range(len(self.covariance)):
            row, entry = self.covariance[i], sign * gain[i]
            for j in range(0, len(gain), LANES):
                store(row, j, load(row, j) + entry * load(gain, j))

    @noinline
    def invert(self, factor: UDU, unit: Floats) -> None:
        """P ← U⁻¹D⁻¹U⁻ᵀ, without the empty pivots. `unit` is scratch."""
        upper, pivots, _ = factor
        self.covariance[:], self._gain[:] = 0.0, 0.0
        for k in range(len(pivots)):
            if pivots[k] > 0:
                copy_row(upper[k], self.span[k])
                self.span[k, :k], self.span[k, k] = 0.0, 1.0
                unit[:] = 0.0
                unit[k] = 1.0
                UDU(upper, pivots, unit).back_substitute(self._gain[: len(pivots)])
                self.add_outer(1 / math.sqrt(pivots[k]), 1.0)

    @noinline
    def write_factor(self, w: Floats, factor: UDU, products: Floats) -> None:
        """Bring an output's factor up to date. `products` is scratch, as large as U.

        UPUᵀ is to be the diagonal D⁻¹. Gram-Schmidt on `span`, in the inner product of P, makes it
        so. Taken from the last row up, it keeps U unit triangular.
        """
        upper, pivots, theta = factor
        for i in range(len(pivots) - 1, -1, -1):
            if pivots[i] > 0:
                row = upper[i]
                copy_row(self.span[i], row)
                for j in range(len(pivots) - 1, i, -1):
                    if pivots[j] > 0:
                        axpy(-pivots[j] * dot(row, products[j]), upper[j], row)
                for j in range(len(pivots)):
                    products[i, j] = dot(row, self.covariance[j])
                pivots[i], theta[i] = 1 / dot(row, products[i]), dot(w, row)
