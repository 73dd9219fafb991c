"""A sparse online Gaussian process (Csató and Opper, 2002), on a bounded dictionary of rows.

The function is f(x) = w·φ(x), where φ are orthonormal coordinates for the span of the stored rows'
kernels. The prior is w ~ N(0, I), and all outputs share one posterior covariance.

    textbook                            here
    K = LLᵀ, of the stored rows         `Basis.cholesky`
    φ = L⁻¹k(x)                         `_phi`
    novelty γ = k(x, x) − ‖φ‖²          `novelty`: the test of approximate linear dependence
    w ~ N(m, P)                         `means`, `covariance`
    α = L⁻ᵀm, so that f = Σ α·k         `_alphas`
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, elements, inline, noinline
from widrow.jit.math import copy
from widrow.persist.schema import Index, saved
from widrow.rules.core.rows import DenseRow, inner
from widrow.rules.kernel_methods.functions import (
    ScaledKernel,
    empty_blocks,
    first_rows,
    get_row,
    in_whole_blocks,
    put_row,
)

_NUGGET = 1e-11
"""This share of k(x, x) is added to the diagonal of K, so that rounding leaves it positive."""


def _stored(owner: Any) -> Index:
    """Return the places in use, of a `Basis` or a `SparseGP`, along an array's last axis."""
    return np.s_[..., : getattr(owner, "basis", owner).size[0]]


def _stored_square(owner: Any) -> Index:
    return (slice(getattr(owner, "basis", owner).size[0]),) * 2


@dataclass
class Basis(Record):
    """The dictionary: the stored rows, and the Cholesky factor of their Gram matrix."""

    kernel: ScaledKernel = field(metadata=saved("kernel"))
    bias: float
    """A constant added to the kernel: the prior variance of the bias."""
    size: Integers = field(metadata=saved("size"))
    blocks: Floats = field(metadata=saved("rows", part=lambda b: first_rows(b.blocks, b.size[0])))
    cholesky: Floats = field(metadata=saved("cholesky", part=_stored_square))
    inverse_diagonal: Floats = field(metadata=saved("inverse_diagonal", part=_stored))
    """Of K⁻¹: one over the novelty that each row has among the others."""
    _x: Floats
    _column: Floats
    _rotations: Floats
    """The cosines and the sines of the Givens rotations of the last `remove`."""

    @classmethod
    def start(cls, kernel: ScaledKernel, bias: float, capacity: int) -> "Basis":
        features, size = len(kernel.centre), np.zeros(1, np.int64)
        blocks, cholesky = empty_blocks(capacity, features), np.zeros((capacity, capacity))
        scratch = np.zeros(features), np.zeros(in_whole_blocks(capacity)), np.zeros((2, capacity))
        return cls(kernel, bias, size, blocks, cholesky, np.zeros(capacity), *scratch)

    @inline
    def evaluate(self, x: Floats, k: Floats) -> None:
        """Write the kernel of x with each stored row."""
        self.kernel.evaluate(x, self.blocks, self.size[0], k)
        for i in range(self.size[0]):
            k[i] += self.bias

    @noinline
    def forward_substitute(self, v: Floats) -> None:
        """v ← L⁻¹·v."""
        for i in range(self.size[0]):
            v[i] = (v[i] - inner(self.cholesky[i, :i], v)) / self.cholesky[i, i]

    @noinline
    def back_substitute(self, v: Floats) -> None:
        """v ← L⁻ᵀ·v, which turns weights on the coordinates into weights on the rows."""
        for i in range(self.size[0] - 1, -1, -1):
            v[i] /= self.cholesky[i, i]
            DenseRow(self.cholesky[i, :i]).add_to(v, -v[i])

    @inline
    def append(self, x: Floats, phi: Floats, novelty: float, prior: float) -> float:
        """Store a row, given its coordinates and k(x, x). Return its coordinate on the new axis."""
        n, pivot = self.size[0], novelty + _NUGGET * prior
        copy(phi[:n], self._column)
        self.back_substitute(self._column)
        for i in range(n):
            self.inverse_diagonal[i] += self._column[i] ** 2 / pivot
        copy(phi[:n], self.cholesky[n])
        self.cholesky[n, n], self.inverse_diagonal[n] = math.sqrt(pivot), 1 / pivot
        put_row(self.blocks, n, x)
        self.size[0] += 1
        return float(novelty / self.cholesky[n, n])

    @inline
    def remove(self, place: int) -> int:
        """Drop a row, and return the new place of the one that is most like it.

        Givens rotations make L triangular again, and leave as the last axis what only that row
        spanned. Coordinates must then be passed through `rotate`.
        """
        column, n, nearest = self._column, self.size[0] - 1, 0
        column[:] = 0.0
        column[place] = 1.0
        self.forward_substitute(column)
        self.back_substitute(column)
        pivot = column[place]
        for i in range(n):
            source = i + (i >= place)
            column[i] = column[source]
            nearest = i if column[i] < column[nearest] else nearest
            inverse = self.inverse_diagonal[source] - column[i] ** 2 / pivot
            if i >= place:
                self.move_up(i, place)
            self.inverse_diagonal[i] = max(inverse, self.cholesky[i, i] ** -2)
        self.size[0] = n
        return nearest

    @inline
    def move_up(self, i: int, place: int) -> None:
        """Put row i + 1 in place i, with a rotation that keeps L triangular."""
        get_row(self.blocks, i + 1, self._x)
        put_row(self.blocks, i, self._x)
        row = self.cholesky[i]
        copy(self.cholesky[i + 1, : i + 2], row)
        self.rotate(row, place, i)
        length = math.hypot(row[i], row[i + 1])
        self._rotations[0, i], self._rotations[1, i] = row[i] / length, row[i + 1] / length
        row[i], row[i + 1] = length, 0.0

    @noinline
    def rotate(self, v: Floats, start: int, stop: int) -> None:
        """Apply these rotations of the last `remove` to a vector of coordinates."""
        carried = v[start]
        for i in range(start, stop):
            cos, sin, following = self._rotations[0, i], self._rotations[1, i], v[i + 1]
            v[i], carried = cos * carried + sin * following, cos * following - sin * carried
        v[stop] = carried

    @inline
    def rotate_rows(self, matrix: Floats, start: int, stop: int) -> None:
        """Apply the rotations to each column of a matrix."""
        for i in range(start, stop):
            cos, sin, a, b = self._rotations[0, i], self._rotations[1, i], matrix[i], matrix[i + 1]
            for j in range(stop + 1):
                a[j], b[j] = cos * a[j] + sin * b[j], cos * b[j] - sin * a[j]


_NOVEL = 1e-9
"""A row is stored only if its novelty is above this share of k(x, x)."""
_NEGATIVE = -1e-3
"""A novelty below this share is beyond rounding, so the kernel fails Mercer's condition."""


@dataclass
class SparseGP(Record):
    """The posterior. `project` a row first: `mean`, `variance` and `update` are about that row."""

    basis: Basis = field(metadata=saved("basis"))
    means: Floats = field(metadata=saved("means", part=_stored))
    """Outputs × coordinates."""
    covariance: Floats = field(metadata=saved("covariance", part=_stored_square))
    row_precisions: Floats = field(metadata=saved("row_precisions", part=_stored))
    """For each stored row, the precision of all the learned rows that it was the nearest to."""
    eviction_threshold: Floats = field(metadata=saved("eviction_threshold"))
    """The score that a row must beat to enter a full dictionary: twice that of the last evicted."""
    _phi: Floats
    _gain: Floats
    _alphas: Floats
    _row: Floats
    prior_variance, novelty, nearest = elements("_row", 3)
    """Of the projected row: k(x, x), γ, and the place of the most similar stored row."""

    @classmethod
    def start(cls, kernel: ScaledKernel, bias: float, budget: int, outputs: int) -> "SparseGP":
        capacity = budget + 1  # a new row is stored before the least useful one is evicted
        means, alphas = np.zeros((outputs, capacity)), np.zeros((outputs, capacity))
        posterior = means, np.zeros((capacity, capacity)), np.zeros(capacity), np.zeros(1)
        scratch = *np.zeros((2, in_whole_blocks(capacity))), alphas, np.zeros(3)
        return cls(Basis.start(kernel, bias, capacity), *posterior, *scratch)

    @noinline
    def project(self, x: Floats) -> None:
        """Find the row's coordinates φ and its novelty."""
        basis, phi, nearest = self.basis, self._phi[: self.basis.size[0]], 0
        basis.evaluate(x, self._phi)
        for i in range(len(phi)):
            nearest = i if phi[i] > phi[nearest] else nearest
        basis.forward_substitute(phi)
        prior = basis.kernel.evaluate_diagonal(x) + basis.bias
        self.prior_variance, self.novelty, self.nearest = prior, prior - inner(phi, phi), nearest

    @inline
    def meets_mercer(self) -> bool:
        """Whether the kernel is finite and meets Mercer's condition, on the row and the basis."""
        return bool(_NEGATIVE * abs(self.prior_variance) <= self.novelty < math.inf)

    @inline
    def mean(self, k: int) -> float:
        return inner(self._phi[: self.basis.size[0]], self.means[k])

    @noinline
    def variance(self) -> float:
        """Return the predictive variance φᵀPφ + γ, and keep Pφ for `update`."""
        phi = self._phi[: self.basis.size[0]]
        for i in range(len(phi)):
            self._gain[i] = inner(phi, self.covariance[i])
        return float(max(inner(phi, self._gain), 0.0) + max(self.novelty, 0.0))

    @noinline
    def update(self, x: Floats, g: Floats, precision: float, variance: float) -> None:
        """The Kalman update, given each output's step g and the row's precision τ.

        m ← m + g·Pφ;   P ← P − Pφ·φᵀP·τ/(1 + τ·variance)
        """
        if self.should_store(inner(g, g) * self.novelty):
            self.extend(x)
        n = self.basis.size[0]
        gain, shrink = DenseRow(self._gain[:n]), precision / (1 + precision * variance)
        for k in range(len(g)):
            gain.add_to(self.means[k], g[k])
        for i in range(n):
            gain.add_to(self.covariance[i], -shrink * self._gain[i])
        self.row_precisions[int(self.nearest)] += precision
        if n == len(self.row_precisions):
            self.evict()

    @inline
    def should_store(self, score: float) -> bool:
        """A row's score is the squared norm that the function would lose without it."""
        if not self.novelty > _NOVEL * self.prior_variance:
            return False
        self.eviction_threshold[0] *= 0.99  # a heuristic, so that a stale threshold is renewed
        return bool(
            self.basis.size[0] + 1 < len(self.row_precisions) or score > self.eviction_threshold[0]
        )

    @inline
    def extend(self, x: Floats) -> None:
        n = self.basis.size[0]
        self._gain[n] = self.basis.append(x, self._phi, self.novelty, self.prior_variance)
        self.means[:, n], self.covariance[n, :], self.covariance[:, n] = 0.0, 0.0, 0.0
        self.covariance[n, n], self.row_precisions[n], self.nearest = 1.0, 0.0, n

    @noinline
    def evict(self) -> None:
        """Project the function on all stored rows but the one of least score, α²/(K⁻¹)ᵢᵢ."""
        self.solve_alphas()
        n, place, least = self.basis.size[0] - 1, 0, math.inf
        for i in range(n + 1):
            score = 0.0
            for k in range(len(self.means)):
                score += self._alphas[k, i] ** 2 / self.basis.inverse_diagonal[i]
            place, least = (i, score) if score < least else (place, least)
        self.eviction_threshold[0], mass = 2 * least, self.row_precisions[place]
        nearest = self.basis.remove(place)
        copy(self.row_precisions[place + 1 :], self.row_precisions[place:])
        self.row_precisions[nearest] += mass
        for k in range(len(self.means)):
            self.basis.rotate(self.means[k], place, n)
        self.basis.rotate_rows(self.covariance, place, n)
        for i in range(n):
            self.basis.rotate(self.covariance[i], place, n)

    @noinline
    def solve_alphas(self) -> None:
        """Write each output's weights on the stored rows to `_alphas`."""
        for k in range(len(self.means)):
            copy(self.means[k], self._alphas[k])
            self.basis.back_substitute(self._alphas[k])

    @noinline
    def observe(self, x: Floats, values: Floats, precision: float) -> None:
        """Condition on Gaussian observations of the outputs at x. `values` is overwritten."""
        self.project(x)
        variance = self.variance()
        for k in range(len(values)):
            values[k] = (values[k] - self.mean(k)) * precision / (1 + precision * variance)
        self.update(x, values, precision, variance)
