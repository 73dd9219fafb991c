"""Least squares on all rows at once: QR, then iterative refinement.

QR leaves an error that grows with the square of the condition number when the residuals are
large. Refinement removes it: w ← w + (ZᵀWZ)⁻¹·ZᵀWr, where the residuals r and the sum are in
double-double precision, and the factor from QR does the solving.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Bound, kernel
from widrow.jit.simd import LANES, add_product, aligned_zeros, load, store, total, zeros_like
from widrow.linalg.minimum_norm import minimum_norm
from widrow.linalg.qr import cholesky_r_factor, joined_r_factor, r_factor
from widrow.linalg.udu import UDU
from widrow.rules.base import Progress
from widrow.rules.core.learner import write_coefficients
from widrow.rules.core.rows import Batch, as_dense, dense_parts, is_usable
from widrow.rules.core.shards import Shards, earlier, one_blas_thread, tally
from widrow.rules.rls.base import GrowingWindow
from widrow.rules.rls.statistics import insert_rows

_BLOCK_ROWS = 1544  # not a power of two, or a block's columns would share cache sets
_MANY_ROWS = 10_000
"""With fewer, Cholesky QR would save too little time to be worth any digits."""
_MOST_REFINEMENTS = 6
_CONVERGED = 1e-11
"""After a correction of this relative size, the next would be about its square."""

Pair = tuple[Floats, Floats]


def least_squares(learner: GrowingWindow, rows: Shards) -> Progress:
    """Bring a fresh learner to where these rows would."""
    with one_blas_thread():
        _factorize(learner, rows)
        cost = _refine(learner, rows) / 2 / float(learner.stats.of(0).weight_sum)
    return Progress(cost, converged=True, message="Solved by QR.")


def _factorize(learner: GrowingWindow, rows: Shards) -> None:
    width, stacks = learner.solutions.shape[1], (learner.stats, learner.unseen_class)
    outputs = [(stack, k) for stack in stacks for k in range(stack.size())]
    shift, target_shifts = np.zeros(width), np.zeros(len(outputs))
    if learner.constant:
        shift[1:], target_shifts[:] = rows.fold(partial(first_row, width - 1), earlier)
    upper, counts = rows.fold(partial(_qr, learner.constant, shift, target_shifts), _join_qr)
    for column, (stack, k) in enumerate(outputs):
        stack.of(k).shift[:], stack.totals[k] = shift, (target_shifts[column], 0.0, *counts)
        insert_rows(stack, k, upper[:, :width].copy(), upper[:, width + column].copy())
    learner.rows[0] = counts[1]
    write_coefficients(learner, np.empty_like(learner.solutions))


def first_row(features: int, batch: Batch) -> tuple[Floats, ...]:
    """Return the features and targets of the first row to be learned, if there is one."""
    for size in 8, len(batch.scores):  # it is nearly always among the first few
        if len(places := batch.part(0, size).learnable()[0]):
            first = as_dense(batch.part(places[0], places[0] + 1), features)
            return first.matrix[0].copy(), first.targets[0].copy()
    return ()


def column_blocks(
    batch: Batch, constant: float, shift: Floats, target_shifts: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield blocks of columns × rows, and the rows' weights. The next block overwrites them.

    The columns are the constant, x less `shift[1:]`, and the shifted targets, of which any past
    the batch's own is -1. A row that isn't learned, or is past the end, is all zeros.
    """
    columns, weights = (
        aligned_zeros(len(shift) + len(target_shifts), _BLOCK_ROWS),
        aligned_zeros(1, _BLOCK_ROWS)[0],
    )
    for _, part in dense_parts(batch, len(shift) - 1, _BLOCK_ROWS):
        transpose = _transpose.bind(
            part, constant, shift, target_shifts, columns, weights, then=(0,)
        )
        for start in range(0, len(part.scores), _BLOCK_ROWS):
            transpose(start)
            yield columns, weights


@kernel
def _transpose(
    batch: Batch,
    constant: float,
    shift: Floats,
    target_shifts: Floats,
    columns: Floats,
    weights: Floats,
    start: int,
) -> None:
    features, targets = columns[1 : len(shift)], columns[len(shift) :]
    for r in range(len(weights)):
        i = start + r
        is_learned = i < len(batch.scores) and is_usable(batch.rows.row(i))
        weights[r] = batch.weight(i) if is_learned else 0.0
        if weights[r] == 0:
            columns[:, r] = 0.0
            continue
        x, y = batch.rows.row(i).values, batch.targets[i]
        columns[0, r] = constant
        for j in range(len(x)):
            features[j, r] = x[j] - shift[1 + j]
        for k in range(len(target_shifts)):
            targets[k, r] = (y[k] if k < len(y) else -1.0) - target_shifts[k]


def _qr(constant: float, shift: Floats, target_shifts: Floats, batch: Batch) -> Pair:
    """Return R for a batch's weighted rows and targets, and their `tally`."""
    counts, width, upper = np.zeros(3), len(shift) + len(target_shifts), None

    def weighted_blocks() -> Iterator[Floats]:
        counts[:] = 0.0
        for columns, weights in column_blocks(batch, constant, shift, target_shifts):
            counts[:] += tally(weights)
            if len(batch.row_weights):
                columns *= np.sqrt(weights)
            yield columns

    if len(batch.scores) >= _MANY_ROWS:
        upper = cholesky_r_factor(weighted_blocks(), width, len(target_shifts))
    return r_factor(weighted_blocks(), width) if upper is None else upper, counts


def _join_qr(first: Pair, second: Pair) -> Pair:
    return joined_r_factor(first[0], second[0]), first[1] + second[1]


def _refine(learner: GrowingWindow, rows: Shards) -> float:
    """Correct `solutions` until that gains nothing. Return twice the sum of the costs."""
    (outputs, width), last_size = learner.solutions.shape, math.inf
    stats = [learner.stats.of(k) for k in range(outputs)]
    target_shifts = np.array([each.target_shift for each in stats])
    lengths, steps = np.sqrt(stats[0].energies), np.zeros((outputs, width))
    for _ in range(_MOST_REFINEMENTS):
        at = learner.constant, stats[0].shift, target_shifts, learner.solutions
        sums, costs = rows.fold(partial(_gradient, *at), _join_gradients)
        gradients = np.reshape(list(map(math.fsum, sums.tolist())), (outputs, width))
        _solve_steps(learner, gradients, steps, costs)
        size = np.linalg.norm(steps * lengths)
        if not size < last_size / 2:
            break
        learner.solutions += steps
        costs = np.maximum(costs - (steps * gradients).sum(axis=1), 0.0)
        if size <= _CONVERGED * np.linalg.norm(learner.solutions * lengths):
            break
        last_size = float(size)
    for each, cost in zip(stats, costs, strict=True):
        each.rss = each.rss if learner.l2 else cost
    return float(costs.sum())


def _gradient(
    constant: float, shift: Floats, target_shifts: Floats, w: Floats, batch: Batch
) -> Pair:
    """Return a row of terms for each entry of the gradient, and each output's Σ W·r²."""
    sums, costs = aligned_zeros(w.size, 2 * LANES), np.zeros(len(w))
    add = None
    for block in column_blocks(batch, constant, shift, target_shifts):
        add = add or Bound(_add_gradient, *block, w, sums, costs)  # the arrays are always the same
        add()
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
def _solve_steps(learner: GrowingWindow, gradients: Floats, steps: Floats, costs: Floats) -> None:
    """Take the penalty into the gradients and costs. Then write each output's Newton step."""
    for k in range(len(steps)):
        stats, g, w = learner.stats.of(k), gradients[k], learner.solutions[k]
        (upper, pivots, _), z, u = learner.penalized(k).factor, stats.scratch[0], stats.scratch[1]
        for j in range(len(g)):
            penalty = stats.penalty(j, learner.l2, learner.standardize) if j else 0.0
            z[j] = g[j] = g[j] - penalty * w[j]
            costs[k] += penalty * w[j] ** 2
        UDU(upper, pivots, g).forward_substitute(z, u)
        for j in range(len(g)):
            u[j] = u[j] / pivots[j] if pivots[j] else 0.0
        minimum_norm(UDU(upper, pivots, u), learner.standardize, steps[k], learner._basis)
