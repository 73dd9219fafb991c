"""The learner behind `Newton`."""

import math
from collections.abc import Callable, Iterator
from copy import copy as shallow_copy
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import inline, noinline
from widrow.jit.math import copy
from widrow.linalg.udu import UDUStack, copy_row, padded_rows
from widrow.losses import LogLoss, Loss, Poisson, Squared, implicit_step, smooth_loss
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.learner import LinearLearner, Problem
from widrow.rules.core.objective import WIDE_PRIOR, Cost
from widrow.rules.core.rows import Batch, Row, is_usable
from widrow.rules.core.scalers import Scaler, scaler_for, unscale_all
from widrow.rules.core.shards import Shards, Whole
from widrow.rules.rls.base import check_size
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import StatsStack
from widrow.settings import optional, validate


@dataclass(init=False)
class OnlineNewton(LinearLearner):
    """A Gaussian over each output's weights. Every row is one weighted least-squares row."""

    scaler: Scaler = field(metadata=saved("scaler"))
    prior: float
    matches_moments: bool
    factors: UDUStack = field(metadata=saved("precision"))
    optimum: StatsStack = field(metadata=saved("fit_hessian"))
    """The curvature that a fit ended with, free of the prior."""
    fitted_at: Integers = field(metadata=saved("fitted_at"))
    """The row count for as long as the weights are that fit's; the same if it found an optimum."""
    applied: Floats = field(metadata=saved("prior_variances"))
    """The variance that each feature's prior stands for. The prior only ever tightens."""
    _row: Floats
    _z: Floats
    """A copy of the row, for the factor to overwrite."""
    _u: Floats
    """Each output's forward substitution of the row."""
    _moments: Floats
    """The mean and the variance of each output's score for the row."""
    _weights: Floats

    def __init__(self, problem: Problem, loss: Loss) -> None:
        super().__init__(problem, loss)
        features, outputs = problem.features, problem.outputs
        check_size(problem, "Newton")
        self.factors = UDUStack.start(outputs, 1 + features)
        self.factors.diagonals[:, 0] = wide = WIDE_PRIOR / problem.spread**2
        self.scaler = scaler_for(features, scale=problem.standardize, centre=problem.intercept)
        # Under a wide prior an early Poisson step can overshoot a millionfold.
        self.prior = 1.0 if loss == Poisson() else wide
        self.matches_moments = problem.classifies and loss == LogLoss()
        self.optimum = StatsStack.start(outputs, 1 + features)
        self.fitted_at = np.full(2, -1)
        self.applied = np.zeros(features)
        self._row, self._z = padded_rows(2, 1 + features)
        self._u, self._moments = problem.zeros(), problem.zeros(2)
        self._weights = problem.zeros()

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.stage(x)
        for k in range(len(scores)):
            m, v = self.score_moments(k)
            caution = math.sqrt(1 + math.pi * v / 8) if self.is_moderating() else 1.0
            scores[k] = self.origin[k, 0] + m / caution

    @inline
    def score_moments(self, k: int) -> tuple[float, float]:
        """Return the mean and the variance of output k's score for the staged row."""
        copy_row(self._row, self._z)
        m, v = self.factors.of(k).forward_substitute(self._z, self._u[k])
        self._moments[k, 0], self._moments[k, 1] = m, v
        return m, v

    @inline
    def is_moderating(self) -> bool:
        return bool(self.matches_moments and self.fitted_at[0] != self.rows[0])

    @inline
    def predict_all(self, batch: Batch) -> None:
        is_linear = not self.is_moderating()  # one solve then serves all rows, at O(features) each
        for k in range(len(self.origin) if is_linear else 0):
            self.factors.of(k).back_substitute(self._weights[k])
        for i in range(len(batch.scores)):
            x, scores = batch.rows.row(i), batch.scores[i]
            if not is_usable(x):
                scores[:] = math.nan
            elif is_linear:
                z = self.scaler.shifted(x)
                for k in range(len(scores)):
                    scores[k] = (
                        self.origin[k, 0] + self._weights[k, 0] + z.dot(self._weights[k, 1:])
                    )
            else:
                self.predict(x, scores)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        is_stale = self.is_prior_loose() or self.rows[0] == 1
        if is_stale:
            self.tighten_prior(x)
        for k in range(len(scores)):
            factor, y, done = self.factors.of(k), targets[k] - self.origin[k, 0], 0.0
            while done < weight:  # a heavy row goes in as parts of 1, 1, 2, 4, ...
                if is_stale or done > 0:
                    self.score_moments(k)
                m, v = self._moments[k, 0], self._moments[k, 1]
                reached = min(weight, max(1.0, 2 * done))
                part, done = reached - done, reached
                g, rho = self.news(m, v, y)
                rho = max(rho, 1e-12 * abs(g))
                if rho > 1e-100 and part > 1e-200:
                    copy_row(self._row, self._z)
                    factor.update(self._z, self._u[k], m + v * g + g / rho, part * rho)

    @inline
    def news(self, m: float, v: float, y: float) -> tuple[float, float]:
        """Return the slope and curvature that a target adds to a score N(m, v)."""
        if self.matches_moments:
            return matched_moments(m, v, y)
        g = implicit_step(self.loss, m, v, y)
        return g, self.loss.curvature(m + v * g, y)

    @inline
    def is_due(self, j: int) -> bool:
        """Whether feature j has outgrown its prior. Whole-number data can't tie with e."""
        is_used = (self.applied[j] != 0) | (self._row[1 + j] != 0)
        return bool((self.scaler.variance(j) > math.e * self.applied[j]) & is_used)

    @inline
    def is_prior_loose(self) -> bool:
        count = 0
        for j in range(len(self.applied)):
            count += self.is_due(j)
        return count > 0

    @noinline
    def tighten_prior(self, x: Row) -> None:
        """Keep the prior in step with each feature's scale."""
        self.stage(x)  # the first row has just become the shift
        for j in range(len(self.applied)):
            if self.is_due(j):
                self.add_prior(j)

    @inline
    def add_prior(self, j: int) -> None:
        variance, z = self.scaler.variance(j), self._z
        for k in range(len(self.origin)):
            z[:] = 0.0
            z[1 + j] = 1.0
            self.factors.of(k).update(z, z, 0.0, (variance - self.applied[j]) * self.prior)
        self.applied[j] = variance

    @inline
    def stage(self, x: Row) -> None:
        """Put the constant, and then x less the shift, in `_row`."""
        self._row[0] = self.constant
        copy(self.scaler.shifted(x).values, self._row[1:])

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        self.factors.of(k).back_substitute(w)
        self.scaler.unshift(w)

    def reference_row(self) -> Floats | None:
        return self.scaler.reference_row()

    @property
    def penalties(self) -> tuple[float, float]:
        return 0.0, 0.0

    def get_weights(self) -> Floats:
        return self.factors.thetas

    def resume(self, batch: Batch, cost: Cost, point: Floats, is_optimum: bool) -> None:
        from widrow.rules.newton.irls import adopt  # LAPACK is slow to import

        adopt(self, batch, batch.row_weights, is_optimum)

    def unmoderated(self) -> "OnlineNewton":
        view = shallow_copy(self)
        view.matches_moments = False
        return view

    def variance_roots(self, shift: Floats, features: list[int]) -> Floats:
        from scipy.linalg import solve_triangular  # LAPACK is slow to import

        reference = self.reference_row()
        to_own = np.eye(1 + len(shift))[:, [0, *(1 + feature for feature in features)]]
        to_own[:, 0] = self.constant, *(shift if reference is None else shift - reference)
        triangles = []
        for upper, pivots in zip(self.factors.uppers, self.factors.diagonals, strict=True):
            rows = solve_triangular(upper[:, : len(upper)], to_own, trans="T", unit_diagonal=True)
            scales = np.divide(1, np.sqrt(pivots), out=np.zeros(len(pivots)), where=pivots > 0)
            triangles.append(np.linalg.qr(rows * scales[:, None], mode="r"))
        return np.array(triangles)

    def set_weights(self, weights: Floats) -> None:
        """Stand at weights on the standardised features, before any row is in the factor."""
        self.factors.thetas[:] = weights
        unscale_all(self.scaler, self.factors.thetas)

    def negate_output(self, k: int) -> None:
        self.origin[k] *= -1
        self.factors.thetas[k] *= -1

    def add_class(self, k: int) -> None:
        self.factors.diagonals[k, 1:] = self.applied * self.prior

    @property
    def dense_width(self) -> int:
        return len(self.applied)

    def covariance(self) -> Covariance | None:
        if self.fitted_at[1] != self.rows[0]:
            return None
        return Covariance.of(self.optimum, has_noise=isinstance(self.loss, Squared))

    def r_squared(self) -> float:
        return math.nan

    def no_std_errors_reason(self) -> str:
        if not isinstance(self.loss, Squared | LogLoss | Poisson):
            return "This loss is not a likelihood, so its curvature gives no error bars."
        if self.fitted_at[1] != self.rows[0]:
            return "Newton has error bars only straight after a fit that found an optimum."
        return ""


# What one label says about a Gaussian score: assumed-density filtering for log loss.

# The sigmoid as a mixture of normal CDFs (Monahan and Stefanski): the share and slope of each.
_MIXTURE = ((0.25220, 0.90793), (0.58522, 0.57778), (0.16258, 0.36403))


@inline
def matched_moments(m: float, v: float, y: float) -> tuple[float, float]:
    """Return g and ρ: after `y`, a score N(m, v) has mean m + v·g and precision 1/v + ρ."""
    sign = 2 * y - 1
    in_tail = sign * m < -v / 2  # there σ(u) = exp(u)·σ(-u) keeps the mixture accurate
    g, nu = _log_evidence(-sign * m - v if in_tail else sign * m, v)
    return sign * (1 - g if in_tail else g), nu / (1 - nu * v)


@inline
def _log_evidence(m: float, v: float) -> tuple[float, float]:
    """Return the slope in m of log E[σ(u)] for u ~ N(m, v), and minus its curvature."""
    evidence = first = second = 0.0
    for share, slope in _MIXTURE:
        k = slope / math.sqrt(1 + slope * slope * v)
        r = max(k * m, -30.0)
        density = share * k * math.exp(-r * r / 2) / math.sqrt(2 * math.pi)
        evidence += share * math.erfc(-r / math.sqrt(2.0)) / 2
        first += density
        second += density * k * r
    g = first / evidence
    return g, g * g + second / evidence


# Newton's method on a stream: curvature accumulates, row by row.


@dataclass(frozen=True)
class Newton(Rule):
    """Second-order learning for any smooth loss: the default for a `Classifier`.

        H ← H + ρ·x·xᵀ;   w ← w + H⁻¹·x·g

    g and ρ are the loss's slope and curvature for the row. H is the precision of a Gaussian
    belief about the weights, so probabilities lean toward ½ where that is vague. `fit` goes
    to the maximum-likelihood weights and their probabilities. Costs O(features²) a row, for
    each class.

    >>> model = wd.Classifier(Newton())
    >>> _ = model.learn([1, 9, 2, 8], ["low", "high", "low", "high"])
    >>> model.predict([0, 10]).tolist()
    ['low', 'high']
    """

    loss: Loss | None = None

    def __post_init__(self) -> None:
        validate(self, loss=optional(smooth_loss))

    def start(self, problem: Problem) -> OnlineNewton:
        return OnlineNewton(problem, problem.loss(self.loss))

    def fit(self, learner: OnlineNewton, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        return self.shard_solver()(learner, Whole(batch, learner.dense_width))

    def shard_solver(self) -> Callable[[OnlineNewton, Shards], Iterator[Progress]]:
        from widrow.rules.newton.irls import fit  # LAPACK is slow to import

        return fit
