"""The factor from a fitted machine's scores to log odds.

The training rows' own scores flatter it. Platt's method refits five times to get honest ones.
Here each support vector's score without it comes from its span (Chapelle and Vapnik, 1999).
"""

import numpy as np
from scipy import linalg, special

from widrow.arrays import Floats
from widrow.rules.svm.dual import Dual, Solver
from widrow.rules.svm.online import USUAL_SHARPNESS

_MOST_FREE, _MOST_JUDGED = 1_000, 300


def left_out_scores(solver: Solver, dual: Dual, scores: Floats) -> Floats:
    """Estimate the score that each row would have if the others were fitted without it."""
    random, scores = np.random.default_rng(0), scores.copy()
    support, is_free = np.flatnonzero(dual.beta), dual.free()
    free = random.permutation(np.flatnonzero(is_free))[:_MOST_FREE]
    judged = random.permutation(support)[:_MOST_JUDGED]
    if not len(free):
        return scores
    gram = solver.gram(free, free)
    bias = gram.trace() / len(free) * dual.has_bias
    lower = linalg.cholesky(gram + bias + 1e-9 * (gram.trace() or 1) * np.eye(len(free)), True)
    # A row's span is its distance from the free rows, which take up its pull when it goes.
    is_self = free[:, None] == judged
    columns = np.where(is_self.any(axis=0), is_self, solver.gram(free, judged) + bias)
    lengths = np.square(linalg.solve_triangular(lower, columns, lower=True)).sum(axis=0)
    own = solver.gram(judged, judged).diagonal() + bias
    spans = np.divide(1, lengths, out=own - lengths, where=is_self.any(axis=0))
    # The estimate holds while the other rows keep their roles, so not for a long way.
    losses = np.clip(np.abs(dual.beta[judged]) * spans, 0.0, 2.0)
    for kind in is_free, ~is_free:  # rows that were not judged borrow from those of their kind
        if len(known := losses[kind[judged]]):
            rows = support[kind[support]]
            borrowed = np.resize(known, len(rows))
            borrowed[np.searchsorted(rows, judged[kind[judged]])] = known
            scores[rows] -= np.sign(dual.beta[rows]) * borrowed
    return scores


def sharpness(scores: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """Return the likeliest factor under a weak prior, and the log loss's curvature there."""
    if scores.shape[1] == 1:
        scores, targets = np.hstack([0 * scores, scores]), np.hstack([-targets, targets])
    truths, factor = (scores * (targets > 0)).sum(axis=1), USUAL_SHARPNESS
    for _ in range(30):
        chances = special.softmax(factor * scores, axis=1)
        means = (chances * scores).sum(axis=1)
        curvature = weights @ ((chances * scores**2).sum(axis=1) - means**2) + 1 / factor**2
        step = (weights @ (truths - means) + 1 / factor - 1 / USUAL_SHARPNESS) / curvature
        factor = float(np.clip(factor + step, factor / 2, factor * 2))
        if abs(step) < 1e-9 * factor:
            break
    return factor, min(float(curvature), 1_000.0)
