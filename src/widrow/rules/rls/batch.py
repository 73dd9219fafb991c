"""Least squares on all rows at once: QR on blocks, then iterative refinement.

QR leaves an error that grows with the square of the condition number when the residuals are
large. Refinement removes it, by correcting for the gradient ZᵀWr, summed in doubled precision.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.jit.simd import LANES, add_product, aligned_zeros, load, store, total, zeros_like
from widrow.rules.base import Progress
from widrow.rules.core.learner import write_coefficients
from widrow.rules.core.rows import Batch, as_dense
from widrow.rules.core.shards import Shards, earlier, one_blas_thread, tally
from widrow.rules.rls.qr import blocks, stacked, triangle
from widrow.rules.rls.rls import LeastSquares
from widrow.rules.rls.statistics import ORIGIN, RSS, insert_rows
from widrow.rules.rls.udu import Factor, least_norm

_MOST_ROUNDS = 6
_SETTLED = 1e-11
"""After a correction of this relative size, the next would be about its square."""

Pair = tuple[Floats, Floats]


def fit(learner: LeastSquares, rows: Shards) -> Iterator[Progress]:
    """Bring a fresh learner to where these rows would."""
    with one_blas_thread():
        cost = _solve(learner, rows)
    yield Progress(cost, converged=True, message="Solved by QR.")


def _solve(learner: LeastSquares, rows: Shards) -> float:
    pile, width = learner.pile, learner.solutions.shape[1]
    outputs = [(each, k) for each in (pile, learner.unseen) for k in range(len(each.totals))]
    shift, origins = np.zeros(width), np.zeros(len(outputs))
    if learner.constant:
        shift[1:], origins[:] = rows.fold(partial(first_row, width - 1), earlier)
    upper, counts = rows.fold(partial(_factor, learner.constant, shift, origins), _join_factors)
    for column, (each, k) in enumerate(outputs):
        each.of(k).shift[:], each.totals[k] = shift, (origins[column], 0.0, *counts)
        insert_rows(each, k, upper[:, :width].copy(), upper[:, width + column].copy())
    learner.rows[0] = counts[1]
    write_coefficients(learner, np.empty_like(learner.solutions))
    return _refine(learner, rows) / 2 / float(counts[0])


def first_row(features: int, batch: Batch) -> tuple[Floats, ...]:
    """Return the features and targets of the first row to be learned, if there is one."""
    for size in 8, len(batch.scores):  # it is nearly always among the first few
        if len(places := batch.part(0, size).learnable()[0]):
            first = as_dense(batch.part(places[0], places[0] + 1), features)
            return first.matrix[0].copy(), first.targets[0].copy()
    return ()


def _factor(constant: float, shift: Floats, origins: Floats, batch: Batch) -> Pair:
    """Return the triangle of a batch's weighted rows and targets, and their `tally`."""
    counts = np.zeros(3)

    def weighted(columns: Floats, weights: Floats) -> Floats:
        counts[:] += tally(weights)
        return (
            np.multiply(columns, np.sqrt(weights), out=columns)
            if len(batch.row_weights)
            else columns
        )

    parts = (weighted(*block) for block in blocks(batch, constant, shift, origins))
    return triangle(parts, len(shift) + len(origins)), counts


def _join_factors(first: Pair, second: Pair) -> Pair:
    return stacked(first[0], second[0]), first[1] + second[1]


def _refine(learner: LeastSquares, rows: Shards) -> float:
    """Correct `solutions` until that gains nothing. Return twice the sum of the costs."""
    pile, (outputs, width) = learner.pile, learner.solutions.shape
    squares, last_size = pile.of(0), math.inf
    lengths, steps = np.sqrt(squares.energies), np.zeros((outputs, width))
    for _ in range(_MOST_ROUNDS):
        at = learner.constant, squares.shift, pile.totals[:, ORIGIN].copy(), learner.solutions
        sums, costs = rows.fold(partial(_gradient, *at), _join_gradients)
        gradients = np.reshape(list(map(math.fsum, sums.tolist())), (outputs, width))
        _solve_steps(learner, gradients, steps, costs)
        size = np.linalg.norm(steps * lengths)
        if not size < last_size / 2:
            break
        learner.solutions += steps
        costs = np.maximum(costs - (steps * gradients).sum(axis=1), 0.0)
        if size <= _SETTLED * np.linalg.norm(learner.solutions * lengths):
            break
        last_size = float(size)
    if not learner.l2:
        pile.totals[:, RSS] = costs
    return float(costs.sum())


def _gradient(constant: float, shift: Floats, origins: Floats, w: Floats, batch: Batch) -> Pair:
    """Return a row of terms for each entry of the gradient, and each output's Σ W·r²."""
    sums, costs = aligned_zeros(w.size, 2 * LANES), np.zeros(len(w))
    for block in blocks(batch, constant, shift, origins):
        _add_gradient(*block, w, sums, costs)
    return sums, costs


def _join_gradients(first: Pair, second: Pair) -> Pair:
    """The batches' gradients all but cancel, so each sum keeps what its rounding left out."""
    _add_lanes(sums := first[0].copy(), second[0].copy())
    return sums, first[1] + second[1]


@kernel
def _add_lanes(sums: Floats, others: Floats) -> None:
    for k in range(len(sums)):
        low = load(sums[k], LANES) + load(others[k], LANES)
        high, low = add_product(load(sums[k], 0), low, load(others[k], 0), 1.0)
        store(sums[k], 0, high)
        store(sums[k], LANES, low)


@kernel
def _add_gradient(columns: Floats, weights: Floats, w: Floats, sums: Floats, costs: Floats) -> None:
    """Add W·r·z to each output's and column's high and low lanes, and W·r² to the costs."""
    outputs, width = w.shape
    zero = zeros_like(weights)
    for k in range(outputs):
        cost = zero
        for i in range(0, len(weights), LANES):
            high, low = load(columns[width + k], i), zero
            for j in range(width):
                high, low = add_product(high, low, load(columns[j], i), -w[k, j])
            weight = load(weights, i)
            cost = cost + weight * (high + low) * (high + low)
            high, low = add_product(zero, weight * low, weight, high)
            for j in range(width):
                z, pair = load(columns[j], i), sums[k * width + j]
                upper, lower = add_product(load(pair, 0), load(pair, LANES) + z * low, z, high)
                store(pair, 0, upper)
                store(pair, LANES, lower)
        costs[k] += total(cost)


@kernel
def _solve_steps(learner: LeastSquares, gradients: Floats, steps: Floats, costs: Floats) -> None:
    """Take the penalty into the gradients and costs. Then write each output's Newton step."""
    for k in range(len(steps)):
        g, w, left = gradients[k], learner.solutions[k], learner.pile.of(k).scratch[0]
        for j in range(len(g)):
            penalty = learner.pile.of(k).penalty(j, learner.l2, learner.standardize) if j else 0.0
            g[j] -= penalty * w[j]
            costs[k] += penalty * w[j] ** 2
            left[j] = g[j]
        upper, pivots, _ = learner.solvable(k).factor
        for j in range(len(g)):
            u, left[j] = left[j], left[j] / pivots[j] if pivots[j] else 0.0
            for i in range(j + 1, len(g)):
                left[i] -= u * upper[j, i]
        least_norm(Factor(upper, pivots, left), learner.standardize, steps[k], learner._basis)
