"""Which rule a model takes when it is given none, and how it passes from one to the other.

`RLS` and `Newton` are exact, but cost features² a row. Past the limits here, which are heuristics,
a model goes on with `ImplicitSGD`, whose cost is that of a row's non-zeros.
"""

import math

import numpy as np

from widrow.arrays import Floats
from widrow.rules.core.learner import Learner, Problem, as_linear, write_coefficients
from widrow.rules.core.newton_cg import has_rare_features
from widrow.rules.core.rows import Batch
from widrow.rules.core.scalers import Centred, Scaled
from widrow.rules.newton.logistic import OnlineLogistic
from widrow.rules.protocols import covariance_of
from widrow.rules.rls.base import MOST_CELLS, MOST_FEATURES
from widrow.rules.rls.statistics import SufficientStats
from widrow.rules.sgd.diagonal_lda import SortedClasses
from widrow.rules.sgd.implicit import ImplicitSGD, Knowledge

MOST_EXACT = 1_000
"""The most features that `learn` keeps an exact rule for."""
_MOST_STREAM_CELLS = 10**7
"""The same, in classes × features²."""
_MOST_FIT_WORK = 2e11
"""Of a direct fit past `MOST_EXACT`, in rows × classes × features²."""
_FEW_FEATURES = 100


def most_exact(outputs: int) -> int:
    """Return `MOST_EXACT`, or a lower limit for very many classes."""
    return min(MOST_EXACT, math.isqrt(_MOST_STREAM_CELLS // outputs))


def fits_directly(problem: Problem, batch: Batch, seed: int, needs_errors: bool) -> bool:
    """Whether a fit should take the exact rule: it can afford to, and needs no ridge."""
    features, rows = problem.features, len(batch.scores)
    cells = problem.outputs * (1 + features) ** 2
    is_affordable = cells <= (1 + MOST_EXACT) ** 2 or rows * cells <= _MOST_FIT_WORK
    if features > MOST_FEATURES or cells > MOST_CELLS or not is_affordable:
        return False
    is_short = problem.classifies and rows < 2 * features and features > 2 * _FEW_FEATURES
    if needs_errors or not (
        is_short or (features > _FEW_FEATURES and has_rare_features(batch, features))
    ):
        return True
    trial = ImplicitSGD().start(problem)
    return trial.prepare_fit(batch, seed)[1] == 0


def knowledge_of(learner: Learner) -> Knowledge:
    """Return what an exact default has learned, with weights that are safe to go on from.

    Its own are not, while it has few rows for each feature: its predictions allow for their
    variance, which `ImplicitSGD` won't know.
    """
    weights = np.empty((len(learner.origin), 1 + learner.dense_width))
    write_coefficients(as_linear(learner), weights)
    if not isinstance(learner, OnlineLogistic):
        covariance = covariance_of(learner)
        assert covariance is not None
        return _by_ridge(covariance.stats.of(0), int(learner.rows[0]), bool(learner.constant))
    scaler, rows = learner.scaler, int(learner.rows[0])
    means, variances = np.zeros((2, learner.dense_width))
    if isinstance(scaler, Scaled):
        variances = scaler.squares / rows
    if isinstance(scaler, Centred):
        means = scaler.shift + scaler.means
    weights = (weights - learner.joint * weights.mean(axis=0)) * learner.recent_moderation
    mean_weight = learner.weight_sum / rows
    return Knowledge(weights, rows, means, variances, 1.0, mean_weight, _sorted_classes(learner))


def _sorted_classes(learner: OnlineLogistic) -> SortedClasses | None:
    """Return the classes' means, if the rows have come in one run for each."""
    counts, weights, positions = learner.discriminant.by_class
    order = np.argsort(positions)[np.count_nonzero(counts == 0) :]
    middles = np.cumsum(counts[order]) - (counts[order] - 1) / 2
    if not (learner.discriminant.is_kept() and np.allclose(positions[order], middles)):
        return None
    means, shift = learner.discriminant.means[1:].T, learner.reference_row()
    means = means if shift is None else means + shift
    return SortedClasses(counts, weights * learner.weight_unit[0], means, int(order[-1]))


def _by_ridge(stats: SufficientStats, rows: int, has_bias: bool) -> Knowledge:
    """Solve least squares under the ridge that generalised cross-validation chooses."""
    (_, pivots, theta), upper = stats.factor, stats.factor.unit_upper()
    roots = np.sqrt(pivots[1:] / stats.weight_sum)
    kept = np.flatnonzero(roots)
    R, b = (upper[1:, 1:] * roots[:, None])[kept], (theta[1:] * roots)[kept]
    means, variances = has_bias * (stats.shift + upper[0])[1:], np.square(R).sum(axis=0)
    known = Knowledge(np.empty(0), rows, means, variances, 0.0, stats.weight_sum / rows)
    scales = np.sqrt(variances * rows / known.counts().clip(1))
    inverses = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)
    left, singular, right = np.linalg.svd(R * inverses, full_matrices=False)
    along, ridges = b @ left, np.geomspace(1e-6, 1e4, 41)[:, None] / rows
    shrunk = ridges / (singular**2 + ridges)
    errors = stats.rss / stats.weight_sum + np.square(shrunk * along).sum(axis=1)
    # Each weight counts 1.2 times, or a ridge that nearly interpolates would win too often.
    freedom = 1 - (has_bias + 1.2 * (1 - shrunk).sum(axis=1)) / rows
    scores: Floats = errors / freedom.clip(1e-9) ** 2
    best = len(scores) - 1 - int(scores[::-1].argmin())
    w = (along * singular / (singular**2 + ridges[best])) @ right * inverses
    bias = has_bias * (stats.target_shift + theta[0] - w @ means)
    noise = min(float(scores[best]), float(errors[-1]))
    return known._replace(weights=np.append(bias, w)[None], noise=noise)
