"""Some stored rows, and orthonormal coordinates for the functions that their kernels span."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, noinline
from widrow.jit.math import copy
from widrow.persist.schema import Index, saved
from widrow.rules.core.row import DenseRow, inner
from widrow.rules.mercer.metric import (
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
    def start(cls, metric: Metric, bias: float, room: int) -> "Basis":
        features, size = len(metric.centre), np.zeros(1, np.int64)
        stored = empty_blocks(room, features), np.zeros((room, room)), np.zeros(room)
        scratch = np.zeros(features), np.zeros(in_whole_blocks(room)), np.zeros((2, room))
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
