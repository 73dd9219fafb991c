"""Online Newton: a Gaussian posterior on the weights, as in the extended Kalman filter.

    w ← w + H⁻¹·z·g,   and then   H ← H + ρ·z·zᵀ

The step uses H from before the row, since g is the slope after it.

    textbook    here
    z           the constant, and then the row less the scaler's shift
    H           the posterior's precision, held as the factor UᵀDU of `linalg/udu.py`
    w           the posterior's mean, which solves Uw = θ
    m, v        the mean w·z and the variance zᵀH⁻¹z of the row's score
    g, ρ        the loss's -L′ and L″, at the score after the update, which is m + v·g

That is recursive least squares on a row of weight ρ, whose target is IRLS's working response.
Each output has its own factor. `logistic.py` gives g and ρ for logistic regression.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Element, elements, inline, kernel, noinline
from widrow.jit.math import copy
from widrow.linalg.udu import UDUStack, copy_row, padded_rows
from widrow.losses import Huber, LogLoss, Loss, Poisson, Squared, implicit_step
from widrow.persist.schema import saved
from widrow.rules.base import Progress
from widrow.rules.core.learner import LinearLearner, Problem
from widrow.rules.core.objective import WIDE_PRIOR, Cost
from widrow.rules.core.rows import Batch, Row, is_usable
from widrow.rules.core.scalers import Scaler, scaler_for, unscale_all
from widrow.rules.core.shards import Shards, Whole, one_blas_thread
from widrow.rules.newton import irls
from widrow.rules.rls.base import check_size
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import StatsStack, insert_rows

_EARLY_ROWS = 1_000


@dataclass(init=False)
class OnlineNewton(LinearLearner):
    """The update for any smooth loss. It moves to the mode of the posterior."""

    scaler: Scaler = field(metadata=saved("scaler"))
    prior: float
    """The prior precision of a standardised weight."""
    factors: UDUStack = field(metadata=saved("precision"))
    prior_variances: Floats = field(metadata=saved("prior_variances"))
    """The variance of each feature for which its prior was set. A prior only ever tightens."""
    fit_hessian: StatsStack = field(metadata=saved("fit_hessian"))
    """The Hessian that a fit ended with, free of the prior."""
    fit_rows: Integers = field(metadata=saved("fitted_at"))
    fitted_at = Element[int]("fit_rows", 0)
    """The row count for as long as the weights are a fit's."""
    errors_at = Element[int]("fit_rows", 1)
    """The same, if that fit has standard errors."""
    weight_unit: Floats = field(metadata=saved("weight_unit", default=1))
    """The largest sample weight so far, up to 1. Weights that are all small are not vague rows."""
    _row: Floats
    _z: Floats
    """A copy of the row, for the factor to overwrite."""
    _u: Floats
    """Each output's forward substitution of the row."""
    _m: Floats
    _v: Floats
    _weights: Floats
    _offset: Floats

    def __init__(self, problem: Problem, loss: Loss) -> None:
        super().__init__(problem, loss)
        features, outputs = problem.features, problem.outputs
        check_size(problem, "Newton")
        self.scaler = scaler_for(features, scale=problem.standardize, centre=problem.intercept)
        self.factors = UDUStack.start(outputs, 1 + features)
        self.factors.diagonals[:, 0] = wide = WIDE_PRIOR / problem.spread**2
        # Under a wide prior an early Poisson step can overshoot a millionfold.
        self.prior = 1.0 if loss == Poisson() else wide
        self.prior_variances = np.zeros(features)
        self.fit_hessian = self.empty_hessian(problem)
        self.weight_unit = np.zeros(1)
        self.fit_rows = np.full(2, -1)
        self._row, self._z = padded_rows(2, 1 + features)
        self._u, self._weights = problem.zeros(), problem.zeros()
        self._m, self._v = np.zeros((2, outputs))
        self._offset = np.zeros(1)

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.load_row(x)
        self.score_moments()
        for k in range(len(scores)):
            scores[k] = self.origin[k, 0] + self._m[k]
        if self.is_moderating():
            self.moderate(scores)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        if self.is_prior_loose() or self.rows[0] == 1:
            self.tighten_prior(x)
        self.weight_unit[0] = min(max(self.weight_unit[0], weight), 1.0)
        weight, done = weight / self.weight_unit[0], 0.0
        while done < weight:  # a heavy row goes in as parts of 1, 1, 2, 4, ...
            if done > 0:
                self.score_moments()
            reached = min(weight, max(1.0, 2 * done))
            self.update_posterior(targets, reached - done)
            done = reached
        self.after_row(targets, weight)

    @inline
    def update_posterior(self, targets: Floats, weight: float) -> None:
        """Learn the loaded row, whose `score_moments` are up to date."""
        for k in range(len(targets)):
            m, v, y = self._m[k], self._v[k], targets[k] - self.origin[k, 0]
            g = implicit_step(self.loss, m, v, y)
            self.newton_step(k, g, self.loss.curvature(m + v * g, y), weight)

    @inline
    def newton_step(self, k: int, g: float, rho: float, weight: float) -> None:
        """H ← H + ρ·z·zᵀ, and move the score from m to m + v·g."""
        rho = max(rho, 1e-12 * abs(g))
        if rho > 1e-100 and weight > 1e-200:
            # The loss is linearised at the new score, m + v·g.
            working_response = self._m[k] - self._offset[0] + self._v[k] * g + g / rho
            copy_row(self._row, self._z)
            self.factors.of(k).update(self._z, self._u[k], working_response, weight * rho)

    @inline
    def after_row(self, targets: Floats, weight: float) -> None:
        """Do whatever else a subclass does once for each row."""

    @inline
    def load_row(self, x: Row) -> None:
        self._row[0] = self.constant
        copy(self.scaler.shifted(x).values, self._row[1:])

    @inline
    def score_moments(self) -> None:
        """Work out each output's m and v for the loaded row."""
        for k in range(len(self._m)):
            copy_row(self._row, self._z)
            self._m[k], self._v[k] = self.factors.of(k).forward_substitute(self._z, self._u[k])
            self._m[k] += self._offset[0]

    @property
    def takes_offsets(self) -> bool:
        return True

    @inline
    def set_offset(self, offset: float) -> None:
        self._offset[0] = offset

    @inline
    def is_moderating(self) -> bool:
        """Whether predictions allow for the posterior's variance."""
        return False

    @inline
    def moderate(self, scores: Floats) -> None:
        """Make that allowance."""

    @inline
    def predict_all(self, batch: Batch) -> None:
        is_linear = not self.is_moderating()  # one solve then serves all rows, at O(features) each
        for k in range(len(self.origin) if is_linear else 0):
            self.factors.of(k).back_substitute(self._weights[k])
        for i in range(len(batch.scores)):
            x, scores = batch.rows.row(i), batch.scores[i]
            self.set_offset(batch.offset(i))
            if not is_usable(x):
                scores[:] = math.nan
            elif is_linear:
                z = self.scaler.shifted(x)
                for k in range(len(scores)):
                    w = self._weights[k]
                    scores[k] = self.origin[k, 0] + self._offset[0] + w[0] + z.dot(w[1:])
            else:
                self.predict(x, scores)

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        self.factors.of(k).back_substitute(w)
        self.scaler.unshift(w)

    # The prior is on standardised weights, so it follows each feature's scale as that settles.

    @inline
    def has_outgrown_prior(self, j: int) -> bool:
        """The ratio is e, with which whole-number data can't tie."""
        is_used = (self.prior_variances[j] != 0) | (self._row[1 + j] != 0)
        return bool((self.scaler.variance(j) > math.e * self.prior_variances[j]) & is_used)

    @inline
    def is_prior_loose(self) -> bool:
        count = 0
        for j in range(len(self.prior_variances)):
            count += self.has_outgrown_prior(j)
        return count > 0

    @noinline
    def tighten_prior(self, x: Row) -> None:
        self.load_row(x)  # the first row has just become the shift
        for j in range(len(self.prior_variances)):
            if self.has_outgrown_prior(j):
                if self.prior_variances[j] == 0:
                    self.on_first_use(j)
                self.add_prior(j)
        self.score_moments()

    @inline
    def on_first_use(self, j: int) -> None:
        """Note that the loaded row is the first in which feature j varies."""

    @inline
    def add_prior(self, j: int) -> None:
        """Give weight j the precision that it still lacks."""
        growth = self.scaler.variance(j) - self.prior_variances[j]
        self.add_ridge(j, growth * self.prior)
        self.after_prior(j, growth)
        self.prior_variances[j] = self.scaler.variance(j)

    @noinline
    def add_ridge(self, j: int, precision: float) -> None:
        """Add the row that says "weight j is 0", with this precision."""
        z = self._z
        for k in range(len(self.origin)):
            z[:] = 0.0
            z[1 + j] = 1.0
            self.factors.of(k).update(z, z, 0.0, precision)

    @inline
    def after_prior(self, j: int, growth: float) -> None:
        """Note that feature j's `prior_variances` is about to grow by this much."""

    # Fits. While no row is in the factors, U is the identity, and θ is the weights.

    def fit(self, rows: Shards) -> Iterator[Progress]:
        """Take a fresh learner to the maximum-likelihood weights, yielding after each step."""
        with one_blas_thread():
            rows = rows.measured(self.scaler, self.dense_width)
            if self.anchored:
                self.origin[:, 0] = irls.median_target(rows)
            fit = self.new_fit(rows, min(self.prior, WIDE_PRIOR))
            for cost in fit.steps():
                self.factors.thetas[:] = fit.weights()
                yield Progress(cost)
            self.take_fit(fit)
        yield fit.ending()

    def new_fit(self, rows: Shards, prior: float) -> irls.Fit:
        return irls.Fit(self, self.scaler, rows, prior)

    def take_fit(self, fit: irls.Fit) -> None:
        """Give the posterior the prior and the rows' curvature, and leave its mean where it is."""
        weights, self.rows[0] = self.factors.thetas.copy(), fit.counts[1]
        self.weight_unit[0] = min(fit.counts[0] / fit.counts[1], 1.0)
        _add_rows(self, fit.block_roots() / math.sqrt(self.weight_unit[0]))
        for k, w in enumerate(weights):
            self.factors.thetas[k] = self.factors.of(k).unit_upper() @ w
        self.fitted_at, self.errors_at = self.rows[0], self.rows[0] if fit.has_errors else -1
        for k, hessian in enumerate(fit.hessians()):
            stats = self.fit_hessian.of(k)
            stats.totals[-3:], stats.energies[:] = fit.counts, hessian.energies
            stats.shift[:] = 0.0 if self.joint else fit.shift  # see `SoftmaxCovariance`
            insert_rows(self.fit_hessian, k, hessian.root, np.zeros(len(hessian.root)))
            stats.rss = 2 * hessian.cost

    def empty_hessian(self, problem: Problem) -> StatsStack:
        return StatsStack.start(problem.outputs, 1 + problem.features)

    @property
    def penalties(self) -> tuple[float, float]:
        return 0.0, 0.0

    def get_weights(self) -> Floats:
        return self.factors.thetas

    def set_weights(self, weights: Floats) -> None:
        self.factors.thetas[:] = weights - self.joint * weights[0]
        unscale_all(self.scaler, self.factors.thetas)

    def resume(self, batch: Batch, cost: Cost, point: Floats, is_optimum: bool) -> None:
        rows = Whole(batch, self.dense_width).measured(Scaler(), self.dense_width)
        fit = self.new_fit(rows, 0.0)
        fit.adopt(self.factors.thetas, is_optimum)
        self.take_fit(fit)

    def covariance(self) -> Covariance | None:
        if self.errors_at != self.rows[0]:
            return None
        return Covariance.of(self.fit_hessian, has_noise=isinstance(self.loss, Squared))

    def r_squared(self) -> float:
        return math.nan

    def no_std_errors_reason(self) -> str:
        if not isinstance(self.loss, Squared | LogLoss | Poisson):
            return "This loss is not a likelihood, so its curvature gives no error bars."
        if self.errors_at != self.rows[0]:
            return "Newton has error bars only straight after a fit that found an optimum."
        return ""

    def negate_output(self, k: int) -> None:
        self.origin[k] *= -1
        self.factors.thetas[k] *= -1

    def add_class(self, k: int) -> None:
        self.factors.diagonals[k, 1:] = self.prior_variances * self.prior

    def reference_row(self) -> Floats | None:
        return self.scaler.reference_row()

    @property
    def dense_width(self) -> int:
        return len(self.prior_variances)


@dataclass(init=False)
class OnlineHuber(OnlineNewton):
    """Recovers from an outlier among the first rows, by a heuristic.

    Such a row is fitted exactly, and so gets full weight, after which the good rows look like
    outliers. So while early errors keep dwarfing the changes in the target, the posterior widens.
    """

    watch: Floats = field(metadata=saved("watch", default=0))
    is_watching, last_target, strikes = elements("watch", 3)

    def __init__(self, problem: Problem, loss: Huber) -> None:
        super().__init__(problem, loss)
        self.watch = np.array([float(not problem.classifies), 0.0, 0.0])

    @inline
    def after_row(self, targets: Floats, weight: float) -> None:
        if self.is_watching and self.rows[0] <= _EARLY_ROWS:
            y, score = targets[0] - self.origin[0, 0], self._m[0]
            is_outlier = self.loss.curvature(score, y) < 0.1
            is_lost = is_outlier and abs(y - score) > 10 * abs(y - self.last_target)
            self.last_target, self.strikes = y, min(max(self.strikes + 2 * is_lost - 1, 0), 5)
            pivots = self.factors.diagonals[0]
            for j in range(len(pivots) if is_lost and self.strikes > 3 else 0):
                pivots[j] = max(pivots[j] / 4, 1e-200) if pivots[j] else 0.0


@kernel
def _add_rows(learner: OnlineNewton, rows: Floats) -> None:
    """Add the prior, and then each output's rows, to fresh factors."""
    for j in range(len(learner.prior_variances)):
        learner.add_prior(j)
    for k in range(len(rows)):
        for i in range(rows.shape[1]):
            copy(rows[k, i], learner._z)
            learner.factors.of(k).update(learner._z, learner._z, 0.0, 1.0)
