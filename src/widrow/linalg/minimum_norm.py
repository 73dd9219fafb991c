"""Minimum-norm solutions of a real UᵀDU factor that has empty pivots, by Gram-Schmidt.

Column 0 is the constant, so row 0 of U holds the means and the other rows are centred. The norm
leaves the bias free, and is Σ (w[j]/scales[j])² over the other columns.

`minimum_norm` finds the weights. To predict one row it is cheaper to project the row on the span
of those learned: every solution then gives it the prediction of the minimum-norm one.
"""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, elements, noinline
from widrow.linalg.udu import UDU, padded_rows
from widrow.linalg.vectors import axpy, dot


@noinline
def column_scales(factor: UDU, standardize: bool, scales: Floats) -> None:
    """Write each column's 1/‖z − mean‖, or 1 if not `standardize`. A constant column gets 0."""
    scales[:] = 0.0
    for k in range(1, len(scales)):  # row 0 of U holds the means, so the others are centred
        d, row, sums = factor.diagonal[k], factor.upper[k, k + 1 :], scales[k + 1 :]
        scales[k] += d
        for j in range(len(sums) if d else 0):
            sums[j] += d * row[j] ** 2
        if scales[k] > 0:
            scales[k] = 1 / math.sqrt(scales[k]) if standardize else 1.0


@noinline
def minimum_norm(factor: UDU, standardize: bool, w: Floats, scratch: Floats) -> None:
    """Write the solution of Uw = θ that has the least norm. `scratch` is as large as U.

    It costs O(rank²·width), or O(width²) if the columns that vary are independent.
    """
    (upper, diagonal, theta), scales = factor, scratch[0, : len(w)]
    column_scales(factor, standardize, scales)
    is_unique, width = True, 1
    for j in range(1, len(w)):
        if scales[j] > 0:
            is_unique, width = is_unique and diagonal[j] > 0, j + 1
    if is_unique:
        factor.back_substitute(w)
        return

    # Gram-Schmidt on the equations, last first, which keeps them upper triangular.
    # Column 0 carries the right-hand side.
    w[:] = 0.0
    for k in range(width - 1, 0, -1):
        if diagonal[k] == 0:
            continue
        row = scratch[k, :width]
        row[0], row[k] = theta[k], scales[k]
        for j in range(k + 1, width):
            row[j] = upper[k, j] * scales[j]
        length = dot(row[k:], row[k:])
        for _ in range(2):  # a second pass removes the rounding of a first that cancelled much
            before = length
            for i in range(k + 1, width):
                if diagonal[i] > 0:
                    overlap = dot(row[i:], scratch[i, i:])
                    row[0] -= overlap * scratch[i, 0]
                    axpy(-overlap, scratch[i, i:width], row[i:])
            length = dot(row[k:], row[k:])
            if length > 0.01 * before:
                break
        inverse_length = 1 / math.sqrt(length)
        row[0] *= inverse_length
        for j in range(k, width):
            row[j] *= inverse_length
            w[j] += row[0] * row[j] * scales[j]
    w[0] = theta[0] - dot(w[1:], upper[0, 1:])


@dataclass
class Projector(Record):
    """Projects rows on a factor's span. It keeps an orthonormal basis from one row to the next."""

    basis: Floats
    pivots: Integers
    """Which pivots have given a vector to a basis of the row space."""
    scales: Floats
    counts: Integers

    # The vectors in the basis; and the factor's version for which `scales` and a null basis hold.
    size, version = elements("counts", 2)

    @classmethod
    def start(cls, width: int) -> "Projector":
        flags, counts = np.zeros(width, np.int64), np.array([0, -1])
        return cls(padded_rows(width, width), flags, np.zeros(width), counts)

    @noinline
    def by_row_space(self, factor: UDU, z: Floats) -> None:
        """Project under the plain norm. The basis gains a vector for each pivot, in O(width²)."""
        upper, width = factor.upper, len(self.scales)
        for k in range(1, width):
            if factor.diagonal[k] > 0 and not self.pivots[k]:
                vector, self.pivots[k] = self.basis[self.size], 1
                for j in range(width):
                    vector[j] = upper[k, j] if j > k else 1.0 * (j == k)
                self.orthonormalize_last()
        centred = self.scales
        for j in range(1, width):
            centred[j], z[j] = z[j] - z[0] * upper[0, j], z[0] * upper[0, j]
        for i in range(self.size):
            axpy(dot(centred, self.basis[i]), self.basis[i], z)

    @noinline
    def by_null_space(self, factor: UDU, z: Floats) -> None:
        """Project under the standardised norm, after `find_null_space`."""
        means, scales, centred = factor.upper[0], self.scales, z[1 : len(self.scales)]
        for j in range(1, len(scales)):
            z[j] = (z[j] - z[0] * means[j]) * scales[j]
        for i in range(self.size):
            vector = self.basis[i, 1 : len(scales)]
            axpy(-dot(vector, centred), vector, centred)
        for j in range(1, len(scales)):
            z[j] = z[0] * means[j] + (z[j] / scales[j] if scales[j] else 0.0)

    @noinline
    def find_null_space(self, factor: UDU, version: int, most: float) -> bool:
        """Find a basis of the solutions of Uv = 0, unless there are over `most`.

        The scales change with each row, so each `version` of the factor needs its own basis, at
        O(nullity·width²). Each column that varies and has an empty pivot gives one vector.
        """
        (upper, diagonal, _), scales, nullity = factor, self.scales, 0
        if self.version == version:
            return True
        column_scales(factor, True, scales)
        for k in range(1, len(scales)):
            nullity += diagonal[k] == 0 and scales[k] > 0
        self.size, self.version = 0, version if nullity <= most else -1
        for k in range(1, len(scales) if nullity <= most else 0):
            if diagonal[k] == 0 and scales[k] > 0:
                v = self.basis[self.size]
                v[:], v[k] = 0.0, 1.0
                for j in range(k - 1, 0, -1):
                    v[j] = -dot(v[j + 1 : k + 1], upper[j, j + 1 :]) if diagonal[j] else 0.0
                for j in range(1, k + 1):
                    v[j] = v[j] / scales[j] if scales[j] else 0.0
                self.orthonormalize_last()
        return nullity <= most

    @noinline
    def orthonormalize_last(self) -> None:
        """Take `basis[size]` into the basis. A second pass removes the rounding of the first."""
        vector = self.basis[self.size]
        for _ in range(2):
            for i in range(self.size):
                axpy(-dot(vector, self.basis[i]), self.basis[i], vector)
        inverse_length = 1 / math.sqrt(dot(vector, vector))
        for j in range(len(vector)):
            vector[j] *= inverse_length
        self.size += 1
