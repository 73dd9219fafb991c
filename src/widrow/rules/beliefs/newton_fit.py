"""Taking a fresh `Belief` to the maximum-likelihood weights, so that it can go on from there."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, zip_longest

import numpy as np

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.rules.base import Progress
from widrow.rules.beliefs.belief import WIDE_PRIOR, Belief
from widrow.rules.beliefs.design import Design
from widrow.rules.beliefs.likelihood import Search, searches
from widrow.rules.core.batch import Batch, as_dense
from widrow.rules.core.blas import one_blas_thread
from widrow.rules.core.scalers import Centred, Scaled, Scaler
from widrow.rules.core.shards import Shards, Whole, tally
from widrow.rules.least_squares.factor import Beyond
from widrow.rules.least_squares.squares import MASS, RSS, insert_rows

_MOST_STEPS = 700
_NO_OPTIMUM = (
    "The weights have no finite optimum: the features separate some of the rows perfectly."
    " A weak prior holds them, so predictions work, but their size means little."
)


def fit(learner: Belief, rows: Shards) -> Iterator[Progress]:
    """Step every output until it has converged, yielding after each round."""
    with one_blas_thread():
        yield from _rounds(learner, rows)


def adopt(learner: Belief, batch: Batch, row_weights: Floats, is_optimum: bool) -> None:
    """Build the belief around the weights that it was placed at."""
    features = learner.dense_width
    rows = Whole(replace(as_dense(batch, features), row_weights=row_weights), features)
    design, means, _ = _prepared(learner, rows)
    basis, found = design.basis(0), []
    for k, theta in enumerate(learner.factors.thetas):
        w = basis.from_weights @ np.append(theta[0] + theta @ means, theta[1:])
        found.append(Search(design, k, basis, 0.0, 0.0, w))
        found[-1].point = design.at(k, basis, w, curved=True)
    _settle(learner, found, means, is_optimum)


def _rounds(learner: Belief, rows: Shards) -> Iterator[Progress]:
    rows = rows.measured(learner.scaler, learner.dense_width)
    if learner.anchored:
        learner.origin[:, 0] = np.median(rows.fold(_middle, np.append))
    design, means, varying = _prepared(learner, rows)
    mass = float(learner.optimum.totals[0, MASS])

    found, steps = searches(design, min(learner.prior, WIDE_PRIOR), varying, mass), 0
    for _ in islice(zip_longest(*(search.steps() for search in found)), _MOST_STEPS):
        cost, steps = sum(search.point.cost for search in found) / mass, steps + 1
        for search, theta in zip(found, learner.factors.thetas, strict=True):
            theta[:] = search.weights()  # while U is the identity, θ is the weights
            theta[0] -= theta @ means
        yield Progress(cost)

    is_optimum = steps < _MOST_STEPS and not any(search.is_held for search in found)
    _settle(learner, found, means, is_optimum)
    if is_optimum:
        yield Progress(cost, converged=True, message="Newton's step fell to rounding.")
    else:
        gave_up = f"Newton did not converge in {steps} steps."
        yield Progress(cost, message=_NO_OPTIMUM if steps < _MOST_STEPS else gave_up, notice=True)


def _middle(batch: Batch) -> Floats:
    """Only a regressor is anchored, so there is one target."""
    targets = batch.targets[batch.row_weights > 0, 0]
    return np.median(targets, keepdims=True) if len(targets) else targets


def _tally(batch: Batch) -> Floats:
    return tally(batch.row_weights)


def _prepared(learner: Belief, rows: Shards) -> tuple[Design, Floats, int]:
    """Count the measured rows in. Return their design, the shifted means, and how many vary."""
    shift, means, variances = statistics = np.zeros((3, 1 + learner.dense_width))
    _describe(learner.scaler, statistics)
    mass, count, fractions = counts = rows.fold(_tally, operator.add)
    variances[0], learner.rows[0] = learner.constant, count
    for k in range(len(learner.origin)):
        learner.optimum.of(k).shift[:], learner.optimum.totals[k, MASS:] = shift, counts
    origins, has_units = learner.origin[:, 0].copy(), isinstance(learner.scaler, Scaled)
    design = Design(rows, learner.loss, learner.constant, shift + means, origins, has_units)
    if isinstance(learner.scaler, Centred) and (fractions or mass != count):
        # A scaler counts each row once, but here a weight of 2 must do as a second row would.
        design = replace(design, centre=design.centre + design.deviations()[0] / mass)
    return design, design.centre - shift, int(np.count_nonzero(variances))


def _settle(learner: Belief, found: list[Search], means: Floats, is_optimum: bool) -> None:
    """Give the belief the prior and the rows' curvature, and leave its weights where they are."""
    factors, weights = learner.factors, learner.factors.thetas.copy()
    rows = np.array([search.curvature_rows() for search in found])
    rows += rows[..., :1] * means
    for k, search in enumerate(found):
        insert_rows(learner.optimum, k, rows[k], np.zeros(rows.shape[1]))
        learner.optimum.totals[k, RSS] = 2 * search.point.cost
    _insert(learner, rows)
    uppers = factors.uppers[..., : weights.shape[1]]
    factors.thetas[:] = weights + np.einsum("kij,kj->ki", uppers, weights)
    learner.fitted_at[:] = learner.rows[0], learner.rows[0] if is_optimum else -1


@kernel
def _describe(scaler: Scaler, out: Floats) -> None:
    for j in range(1, out.shape[1]):
        out[0, j], out[1, j] = scaler.shift_of(j - 1), scaler.mean_of(j - 1)
        out[2, j] = scaler.variance(j - 1)


@kernel
def _insert(learner: Belief, rows: Floats) -> None:
    for j in range(len(learner.applied)):
        learner.add_prior(j)
    for k in range(len(rows)):
        for row in rows[k]:
            learner.factors.of(k).insert(row, 0.0, 1.0, 0.0, Beyond(0.0))
