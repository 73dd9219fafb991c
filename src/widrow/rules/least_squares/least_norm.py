"""The least-norm weights of a factor that has empty pivots."""

import math

from widrow.arrays import Floats
from widrow.jit import inline, noinline
from widrow.rules.core.row import DenseRow, inner
from widrow.rules.least_squares.factor import Factor


@noinline
def least_norm(factor: Factor, standardize: bool, w: Floats, scratch: Floats) -> None:
    """Write the solution of Uw = θ whose (standardised) weights have the least norm.

    The bias is free, and a feature that has been constant gets 0. Costs O(rank²·features),
    or O(features²) when the other features are independent. `scratch` is as large as U.
    """
    upper, diagonal, theta = factor
    scales = scratch[0]
    scales[:] = 0.0
    for k in range(1, len(w)):  # row 0 holds the means, so the rest hold the centred spread
        scales[k] += diagonal[k]
        for j in range(k + 1, len(w)):
            scales[j] += diagonal[k] * upper[k, j] ** 2

    is_unique, width = True, 1
    for j in range(1, len(w)):
        if scales[j] > 0:
            is_unique, width = is_unique and diagonal[j] > 0, j + 1
            scales[j] = 1 / math.sqrt(scales[j]) if standardize else 1.0
    if is_unique:
        factor.substitute(w)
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
        length = inner(row[k:], row[k:])
        for _ in range(2):  # a second pass removes the rounding of a first that cancelled much
            before = length
            for i in range(k + 1, width):
                if diagonal[i] > 0:
                    _project_out(row, scratch[i, :width], i)
            length = inner(row[k:], row[k:])
            if length > 0.01 * before:
                break
        inverse_length = 1 / math.sqrt(length)
        row[0] *= inverse_length
        for j in range(k, width):
            row[j] *= inverse_length
            w[j] += row[0] * row[j] * scales[j]
    w[0] = theta[0] - inner(upper[0, 1:], w[1:])


@inline
def _project_out(row: Floats, unit: Floats, start: int) -> None:
    overlap = inner(row[start:], unit[start:])
    row[0] -= overlap * unit[0]
    DenseRow(unit[start:]).add_to(row[start:], -overlap)
