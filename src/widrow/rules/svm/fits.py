"""Taking a fresh machine to the optimum over all rows."""

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.rules.base import Progress
from widrow.rules.core.rows import Batch, as_dense
from widrow.rules.core.scalers import Centred, measure_all, standardized_rows
from widrow.rules.svm.dual_cd import Coordinates
from widrow.rules.svm.online import KernelSVM, LinearSVM
from widrow.rules.svm.smo import SMO
from widrow.rules.svm.solution import Solution, solve

MOST_ROWS = 1_000_000
"""For a kernel, whose fit takes time as the square of the rows."""


def fit_plane(learner: LinearSVM, batch: Batch, tolerance: float | None, seed: int) -> Progress:
    features, has_bias = learner.weights.shape[1] - 1, bool(learner.constant)
    given = as_dense(batch, features) if learner.is_dense else batch
    places, weights = given.learnable()
    if isinstance(learner.scaler, Centred):
        learner.scaler.settle(given.matrix[places], weights)
    else:
        measure_all(learner.scaler, given)
    design = standardized_rows(learner.scaler, given, places, features)
    means = np.zeros(features)
    if has_bias and isinstance(design, np.ndarray):  # the same optimum, but far sooner
        design -= (means := design.mean(axis=0))
    solver, targets = Coordinates(design, seed), batch.targets[places]
    solution = solve(solver, learner.critic, targets, weights, has_bias, tolerance)
    support = places[solution.betas.any(axis=0)]
    vectors = given.matrix[support] if learner.is_dense else np.empty(0)
    learner.set_weights(design, solution.betas, solution.biases, vectors)
    learner.origin[:, 0] -= learner.weights[:, 1:] @ means
    learner.rows[0] = len(places)
    return _ending(solution, batch, places)


def fit_surface(
    learner: KernelSVM,
    batch: Batch,
    tolerance: float | None,
    rows: Floats,
    weights: Floats,
    places: Integers,
) -> Progress:
    if len(rows) > MOST_ROWS:
        raise InputError(
            f"An SVM with a kernel fits up to {MOST_ROWS:,} rows, not {len(rows):,}."
            " Fit a sample, and learn the rest."
        )
    solver, targets = SMO(learner.metric, rows), batch.targets[places]
    solution = solve(solver, learner.critic, targets, weights, bool(learner.constant), tolerance)
    learner.set_weights(rows, solution.betas, solution.biases)
    return _ending(solution, batch, places)


def _ending(solution: Solution, batch: Batch, places: Integers) -> Progress:
    batch.scores[:] = np.nan
    batch.scores[places] = solution.scores
    return solution.ending
