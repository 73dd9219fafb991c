"""Some stored rows, and orthonormal coordinates for the functions that their kernels span."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, noinline
from widrow.jit.math import copy
from widrow.persist.schema import Index, saved
from widrow.rules.core.rows import DenseRow, inner
from widrow.rules.kernel_methods.functions import (
    Metric,
    empty_blocks,
    first_rows,
    get_row,
    in_whole_blocks,
    put_row,
)

_NUGGET = 1e-11
"""This share of k(x, x) is added to the diagonal of K, so that rounding leaves it positive."""


def _stored(basis: "Basis") -> Index:
    return np.s_[: basis.size[0]]


def _stored_square(basis: "Basis") -> Index:
    return np.s_[: basis.size[0], : basis.size[0]]


def _stored_rows(basis: "Basis") -> Index:
    return first_rows(basis.blocks, basis.size[0])


@dataclass
class Basis(Record):
    """With K = L·Lᵀ among the stored rows, a row's coordinates are φ = L⁻¹·k.

    Their dot product is the kernel, but for the row's *novelty*, k(x, x) - ‖φ‖².
    """

    metric: Metric = field(metadata=saved("kernel"))
    bias: float
    """Is added to the kernel, and stands for the constant feature."""
    size: Integers = field(metadata=saved("size"))
    blocks: Floats = field(metadata=saved("rows", part=_stored_rows))
    lower: Floats = field(metadata=saved("cholesky", part=_stored_square))
    inverse_diagonal: Floats = field(metadata=saved("inverse_diagonal", part=_stored))
    """Of K⁻¹: one over the novelty that each row has among the others."""
    _x: Floats
    _column: Floats
    _turns: Floats
    """The cosines and the sines of the rotations of the last `remove`."""

    @classmethod
    def start(cls, metric: Metric, bias: float, capacity: int) -> "Basis":
        features, size = len(metric.centre), np.zeros(1, np.int64)
        stored = (
            empty_blocks(capacity, features),
            np.zeros((capacity, capacity)),
            np.zeros(capacity),
        )
        scratch = np.zeros(features), np.zeros(in_whole_blocks(capacity)), np.zeros((2, capacity))
        return cls(metric, bias, size, *stored, *scratch)

    @inline
    def compare(self, x: Floats, k: Floats) -> None:
        """Write the kernel of x with each stored row."""
        self.metric.compare(x, self.blocks, self.size[0], k)
        for i in range(self.size[0]):
            k[i] += self.bias

    @noinline
    def forward(self, v: Floats) -> None:
        """v ← L⁻¹·v."""
        for i in range(self.size[0]):
            v[i] = (v[i] - inner(self.lower[i, :i], v)) / self.lower[i, i]

    @noinline
    def backward(self, v: Floats) -> None:
        """v ← L⁻ᵀ·v, which turns weights on the coordinates into weights on the rows."""
        for i in range(self.size[0] - 1, -1, -1):
            v[i] /= self.lower[i, i]
            DenseRow(self.lower[i, :i]).add_to(v, -v[i])

    @inline
    def append(self, x: Floats, phi: Floats, novelty: float, own: float) -> float:
        """Store a row, given its coordinates and k(x, x). Return its coordinate on the new axis."""
        n, pivot = self.size[0], novelty + _NUGGET * own
        copy(phi[:n], self._column)
        self.backward(self._column)
        for i in range(n):
            self.inverse_diagonal[i] += self._column[i] ** 2 / pivot
        copy(phi[:n], self.lower[n])
        self.lower[n, n], self.inverse_diagonal[n] = math.sqrt(pivot), 1 / pivot
        put_row(self.blocks, n, x)
        self.size[0] += 1
        return float(novelty / self.lower[n, n])

    @inline
    def remove(self, place: int) -> int:
        """Drop a row, and return the new place of the one that is most like it.

        The axes turn so that the last is what only that row spanned. Pass coordinates to `turn`.
        """
        column, n, heir = self._column, self.size[0] - 1, 0
        column[:] = 0.0
        column[place] = 1.0
        self.forward(column)
        self.backward(column)
        pivot = column[place]
        for i in range(n):
            source = i + (i >= place)
            column[i] = column[source]
            heir = i if column[i] < column[heir] else heir
            inverse = self.inverse_diagonal[source] - column[i] ** 2 / pivot
            if i >= place:
                self.move_up(i, place)
            self.inverse_diagonal[i] = max(inverse, self.lower[i, i] ** -2)
        self.size[0] = n
        return heir

    @inline
    def move_up(self, i: int, place: int) -> None:
        """Put row i + 1 in place i, with a rotation that keeps L triangular."""
        get_row(self.blocks, i + 1, self._x)
        put_row(self.blocks, i, self._x)
        row = self.lower[i]
        copy(self.lower[i + 1, : i + 2], row)
        self.turn(row, place, i)
        length = math.hypot(row[i], row[i + 1])
        self._turns[0, i], self._turns[1, i] = row[i] / length, row[i + 1] / length
        row[i], row[i + 1] = length, 0.0

    @noinline
    def turn(self, v: Floats, start: int, stop: int) -> None:
        """Take coordinates through these rotations of `remove`."""
        carried = v[start]
        for i in range(start, stop):
            cos, sin, following = self._turns[0, i], self._turns[1, i], v[i + 1]
            v[i], carried = cos * carried + sin * following, cos * following - sin * carried
        v[stop] = carried

    @inline
    def turn_rows(self, matrix: Floats, start: int, stop: int) -> None:
        """Do the same to each column of a matrix."""
        for i in range(start, stop):
            cos, sin, a, b = self._turns[0, i], self._turns[1, i], matrix[i], matrix[i + 1]
            for j in range(stop + 1):
                a[j], b[j] = cos * a[j] + sin * b[j], cos * b[j] - sin * a[j]


# A Gaussian belief about a function, on a basis of at most so many rows.
#
# This is the sparse Gaussian process of Csató and Opper (2002), in orthonormal coordinates. The
# prior of each weight is N(0, 1), and the outputs share one covariance.

_NOVEL = 1e-9
"""A row is stored only if its novelty is above this share of k(x, x)."""
_NEGATIVE = -1e-3
"""A novelty below this share is not rounding."""


def _in_use(dictionary: "Dictionary") -> Index:
    return np.s_[..., : dictionary.basis.size[0]]


def _in_use_square(dictionary: "Dictionary") -> Index:
    return np.s_[: dictionary.basis.size[0], : dictionary.basis.size[0]]


@dataclass
class Dictionary(Record):
    """`look` at a row, ask its `mean` and `variance`, and then `absorb` it."""

    basis: Basis = field(metadata=saved("basis"))
    means: Floats = field(metadata=saved("means", part=_in_use))
    """Outputs × coordinates."""
    covariance: Floats = field(metadata=saved("covariance", part=_in_use_square))
    masses: Floats = field(metadata=saved("row_precisions", part=_in_use))
    """For each stored row, the precision of all the learned rows that it was the nearest to."""
    cheapest: Floats = field(metadata=saved("eviction_threshold"))
    """What the least useful row was worth, when that was last worked out."""
    _phi: Floats
    _pull: Floats
    _alphas: Floats
    _row: Floats
    """The last row's k(x, x), novelty and nearest stored row."""

    @classmethod
    def start(cls, metric: Metric, bias: float, budget: int, outputs: int) -> "Dictionary":
        capacity = budget + 1  # a newcomer is stored before the least useful row goes
        belief = (
            np.zeros((outputs, capacity)),
            np.zeros((capacity, capacity)),
            np.zeros(capacity),
            np.zeros(1),
        )
        scratch = (
            *np.zeros((2, in_whole_blocks(capacity))),
            np.zeros((outputs, capacity)),
            np.zeros(3),
        )
        return cls(Basis.start(metric, bias, capacity), *belief, *scratch)

    @noinline
    def look(self, x: Floats) -> None:
        basis, phi, nearest = self.basis, self._phi[: self.basis.size[0]], 0
        basis.compare(x, self._phi)
        for i in range(len(phi)):
            nearest = i if phi[i] > phi[nearest] else nearest
        basis.forward(phi)
        own = basis.metric.with_itself(x) + basis.bias
        self._row[0], self._row[1], self._row[2] = own, own - inner(phi, phi), nearest

    @inline
    def is_sound(self) -> bool:
        """Whether the kernel is finite and meets Mercer's condition, on the row and the basis."""
        return bool(_NEGATIVE * abs(self._row[0]) <= self._row[1] < math.inf)

    @inline
    def mean(self, k: int) -> float:
        return inner(self._phi[: self.basis.size[0]], self.means[k])

    @noinline
    def variance(self) -> float:
        phi = self._phi[: self.basis.size[0]]
        for i in range(len(phi)):
            self._pull[i] = inner(phi, self.covariance[i])
        return float(max(inner(phi, self._pull), 0.0) + max(self._row[1], 0.0))

    @noinline
    def absorb(self, x: Floats, g: Floats, precision: float, variance: float) -> None:
        """Add g[k]·variance to each output's mean at the row, and `precision` to the belief."""
        if self.deserves_a_place(inner(g, g) * self._row[1]):
            self.extend(x)
        n = self.basis.size[0]
        pull, shrink = DenseRow(self._pull[:n]), precision / (1 + precision * variance)
        for k in range(len(g)):
            pull.add_to(self.means[k], g[k])
        for i in range(n):
            pull.add_to(self.covariance[i], -shrink * self._pull[i])
        self.masses[int(self._row[2])] += precision
        if n == len(self.masses):
            self.evict()

    @inline
    def deserves_a_place(self, worth: float) -> bool:
        """A row's worth is the squared norm that the function would lose with it."""
        if not self._row[1] > _NOVEL * self._row[0]:
            return False
        self.cheapest[0] *= 0.99  # so that a figure that has gone stale is renewed
        return bool(self.basis.size[0] + 1 < len(self.masses) or worth > self.cheapest[0])

    @inline
    def extend(self, x: Floats) -> None:
        n = self.basis.size[0]
        self._pull[n] = self.basis.append(x, self._phi, self._row[1], self._row[0])
        self.means[:, n], self.covariance[n, :], self.covariance[:, n] = 0.0, 0.0, 0.0
        self.covariance[n, n], self.masses[n], self._row[2] = 1.0, 0.0, n

    @noinline
    def evict(self) -> None:
        """Project the function on all rows but the one that it needs least."""
        self.solve()
        n, place, least = self.basis.size[0] - 1, 0, math.inf
        for i in range(n + 1):
            worth = 0.0
            for k in range(len(self.means)):
                worth += self._alphas[k, i] ** 2 / self.basis.inverse_diagonal[i]
            place, least = (i, worth) if worth < least else (place, least)
        self.cheapest[0], mass = 2 * least, self.masses[place]
        heir = self.basis.remove(place)
        copy(self.masses[place + 1 :], self.masses[place:])
        self.masses[heir] += mass
        for k in range(len(self.means)):
            self.basis.turn(self.means[k], place, n)
        self.basis.turn_rows(self.covariance, place, n)
        for i in range(n):
            self.basis.turn(self.covariance[i], place, n)

    @noinline
    def solve(self) -> None:
        """Write each output's weights on the stored rows to `_alphas`."""
        for k in range(len(self.means)):
            copy(self.means[k], self._alphas[k])
            self.basis.backward(self._alphas[k])

    @noinline
    def tell(self, x: Floats, values: Floats, precision: float) -> None:
        """Learn by least squares that the outputs at x have these values, which it overwrites."""
        self.look(x)
        variance = self.variance()
        for k in range(len(values)):
            values[k] = (values[k] - self.mean(k)) * precision / (1 + precision * variance)
        self.absorb(x, values, precision, variance)
