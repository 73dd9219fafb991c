"""Platt scaling with no offset: P(class) = softmax(A·scores), where A is the Platt scale.

With no offset, the likeliest class is always the predicted one. A must come from scores that have
not seen their rows. A stream gives those for free. After a fit, Platt refits five times to get
them, whereas here they are estimated from the support vectors' spans (Chapelle and Vapnik, 1999).
"""

import math

import numpy as np

from widrow.arrays import Floats
from widrow.jit import noinline
from widrow.rules.svm.dual import Dual, Solver

PRIOR_SCALE = 2.0
_MOST_FREE, _MOST_JUDGED = 1_000, 300


@noinline
def update_platt_scale(state: Floats, scores: Floats, targets: Floats) -> None:
    """Take a damped Newton step on the log loss of one row. `state` is A and its curvature."""
    scale, top, truth = state[0], 0.0, 0.0
    for k in range(len(scores)):
        top = scores[k] if scores[k] > top or (k == 0 and len(scores) > 1) else top
        truth += scores[k] * (targets[k] > 0)
    total, mean, square = math.exp(-scale * top) * (len(scores) == 1), 0.0, 0.0
    for score in scores:  # with two classes, the other one's score is 0
        odds = math.exp(scale * (score - top))
        total, mean, square = total + odds, mean + odds * score, square + odds * score * score
    mean /= total
    state[1] = 0.999 * state[1] + square / total - mean * mean
    step = (truth - mean) / (1 + state[1])
    state[0] = min(max(scale + step, 0.8 * scale, 0.01), 1.25 * scale, 100.0)


def leave_one_out_scores(solver: Solver, dual: Dual, scores: Floats) -> Floats:
    """Estimate the score that each row would have if the others were fitted without it."""
    from scipy import linalg  # LAPACK is slow to import

    random, scores = np.random.default_rng(0), scores.copy()
    support, is_free = np.flatnonzero(dual.beta), dual.free()
    free = random.permutation(np.flatnonzero(is_free))[:_MOST_FREE]
    judged = random.permutation(support)[:_MOST_JUDGED]
    if not len(free):
        return scores
    gram = solver.gram(free, free)
    bias = gram.trace() / len(free) * dual.has_bias
    lower = linalg.cholesky(gram + bias + 1e-9 * (gram.trace() or 1) * np.eye(len(free)), True)
    # A row's span is its distance from the free rows, which make up for its β when it is left out.
    is_self = free[:, None] == judged
    columns = np.where(is_self.any(axis=0), is_self, solver.gram(free, judged) + bias)
    lengths = np.square(linalg.solve_triangular(lower, columns, lower=True)).sum(axis=0)
    own = solver.gram(judged, judged).diagonal() + bias
    spans = np.divide(1, lengths, out=own - lengths, where=is_self.any(axis=0))
    # The estimate assumes that the set of free rows stays the same, so it is capped.
    losses = np.clip(np.abs(dual.beta[judged]) * spans, 0.0, 2.0)
    for kind in is_free, ~is_free:  # rows that were not judged borrow from those of their kind
        if len(known := losses[kind[judged]]):
            rows = support[kind[support]]
            borrowed = np.resize(known, len(rows))
            borrowed[np.searchsorted(rows, judged[kind[judged]])] = known
            scores[rows] -= np.sign(dual.beta[rows]) * borrowed
    return scores


def fit_platt_scale(scores: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """Return the likeliest scale under a weak prior, and the log loss's curvature there."""
    from scipy import special

    if scores.shape[1] == 1:
        scores, targets = np.hstack([0 * scores, scores]), np.hstack([-targets, targets])
    truths, scale = (scores * (targets > 0)).sum(axis=1), PRIOR_SCALE
    for _ in range(30):
        probabilities = special.softmax(scale * scores, axis=1)
        means = (probabilities * scores).sum(axis=1)
        curvature = weights @ ((probabilities * scores**2).sum(axis=1) - means**2) + 1 / scale**2
        step = (weights @ (truths - means) + 1 / scale - 1 / PRIOR_SCALE) / curvature
        scale = float(np.clip(scale + step, scale / 2, scale * 2))
        if abs(step) < 1e-9 * scale:
            break
    return scale, min(float(curvature), 1_000.0)
