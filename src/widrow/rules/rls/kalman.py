"""The Kalman filter for weights that follow a random walk, in square-root information form.

    y = w·x + noise, of variance σ²;   then w ← w + step, of covariance σ²·Q

The measurement update is that of RLS. In the textbook the time update is P ← P + Q. Here the
filter keeps P⁻¹ = UᵀDU, which can start from no information at all: the exact diffuse prior.
Q is `drift` times the identity, on the standardised weights.

That time update costs O(features³). So wherever it is accurate, the textbook's form in
`kalman_fast.py` takes over, and the factor is brought up to date only when it is asked for.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import elements, inline, noinline
from widrow.linalg.udu import UDUStack, padded_rows
from widrow.linalg.vectors import dot
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import one_pass
from widrow.rules.core.learner import Problem, write_coefficients
from widrow.rules.core.rows import Batch, Row
from widrow.rules.core.scalers import Scaler, scaler_for
from widrow.rules.rls.base import GrowingWindow
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.kalman_fast import CovarianceForm
from widrow.rules.rls.statistics import SufficientStats
from widrow.settings import not_negative, validate

_TAKES_OVER, _GIVES_UP = 1e4, 1e6
"""The covariance form's limits on `cancellation`, for a typical row and for any row."""


@dataclass(frozen=True)
class Kalman(Rule):
    """Least squares for weights that wander: the best guess of their present values.

        y = w·x + noise;   then w ← w + a random step

    `drift` is the variance of a standardised weight's step, over that of the noise. The filter
    remembers about 1/√drift rows, and 0 is `RLS()`. Costs O(features²) a row.

    >>> model = wd.Regressor(Kalman(0.5))
    >>> model.learn(np.empty((3, 0)), [0, 10, 10]).prediction
    array([0., 0., 6.])
    """

    drift: float

    def __post_init__(self) -> None:
        validate(self, drift=not_negative)

    def start(self, problem: Problem) -> "KalmanLearner":
        return KalmanLearner(problem, self.drift)

    def fit(self, learner: "KalmanLearner", batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        yield one_pass(self, learner, batch)


class _Filter(NamedTuple):
    """One output's state, in the information form and in the covariance form."""

    stats: SufficientStats
    w: Floats


@dataclass(init=False)
class KalmanLearner(GrowingWindow):
    drift: float
    scaler: Scaler = field(metadata=saved("scaler"))
    fast: CovarianceForm = field(metadata=saved("covariance", default=0))
    means: Floats = field(metadata=saved("means", default=0))
    unseen_means: Floats = field(metadata=saved("unseen_class_means", default=0))
    """The covariance form's w for each output, and for `unseen_class`."""
    flags: Integers = field(metadata=saved("form_flags", default=0))
    _joint: UDUStack
    """The information about the standardised step, and then about the weights after it."""
    _z: Floats
    _products: Floats
    _row: Floats
    _row_flags: Integers

    # Whether the covariance form has taken over, and whether it has left the factors behind.
    is_fast, is_stale = elements("flags", 2)
    # Whether it has scored the latest row, which is then in `_row`.
    (is_scored_fast,) = elements("_row_flags", 1)

    def __init__(self, problem: Problem, drift: float) -> None:
        super().__init__(problem, "Kalman")
        features, width = problem.features, 1 + problem.features
        self.drift = drift
        self.scaler = scaler_for(features, scale=problem.standardize, centre=problem.intercept)
        self.fast, self.means = CovarianceForm(width), problem.zeros()
        self.unseen_means = np.zeros((self.unseen_class.size(), width))
        self.flags, self._row_flags = np.zeros(2, np.int64), np.zeros(1, np.int64)
        self._joint, self._z = UDUStack.start(1, 2 * width), padded_rows(1, 2 * width)[0]
        self._products, self._row = padded_rows(width, width), padded_rows(1, width)[0]

    @inline
    def filters(self) -> int:
        """Return how many there are: one for each output, and then one for any `unseen_class`."""
        return len(self.means) + len(self.unseen_means)

    @inline
    def filter(self, k: int) -> _Filter:
        if k < len(self.means):
            return _Filter(self.stats.of(k), self.means[k])
        return _Filter(self.unseen_class.of(0), self.unseen_means[0])

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        stats = self.stats.of(0)
        self.is_scored_fast = self.is_fast and (
            stats.factor.rank() == len(stats.shift) or stats.predict(x, self.constant)[2]
        )
        if self.is_scored_fast:
            stats.write_row(x, self.constant, self._row)
            for k in range(len(scores)):
                scores[k] = self.stats.of(k).target_shift + dot(self.means[k], self._row)
        else:
            self.refresh()
            for k in range(len(scores)):
                scores[k] = self.score_by_factor(x, k)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        self.measure_steps()
        if self.is_scored_fast and self.fast.cancellation(self._row, weight) < _GIVES_UP:
            self.update_fast(targets, weight)
            return
        self.refresh()
        self.is_fast, rank = False, self.stats.of(0).factor.rank()
        self.add_row(x, targets, weight, 1.0)
        if self.drift > 1e-300:
            for k in range(self.filters()):
                self.time_update(self.filter(k).stats)
            if self.stats.of(0).factor.rank() == rank:  # the span may have stopped growing
                self.try_fast()

    @inline
    def centre(self, j: int) -> float:
        """Return the value of z[j] at which a step of w[j] leaves the score as it is."""
        return self.scaler.mean_of(j - 1) if self.standardize else -self.stats.of(0).shift[j]

    @noinline
    def time_update(self, stats: SufficientStats) -> None:
        """Rewrite Uw = θ as U(w′ − step) = θ. Add the step's prior, and marginalise the step."""
        (upper, pivots, theta), joint, z = stats.factor, self._joint.of(0), self._z
        width = len(pivots)
        joint.upper[:], joint.theta[:], joint.diagonal[width:] = 0.0, 0.0, 0.0
        joint.diagonal[:width] = 1 / self.drift
        for k in range(width - 1, -1, -1):  # last first, so that each row fills its own pivot
            if pivots[k] > 0:
                for j in range(width):
                    z[width + j] = upper[k, j] if j > k else 1.0 * (j == k)
                z[0] = -z[width]
                for j in range(1, width):
                    scale = self.scaler.inverse_scale(j - 1)
                    z[j] = (z[width] * self.centre(j) - z[width + j]) * scale
                joint.update(z, z, theta[k], pivots[k])
        for k in range(width):
            pivots[k], theta[k] = joint.diagonal[width + k], joint.theta[width + k]
            for j in range(k + 1, width):
                upper[k, j] = joint.upper[width + k, width + j]

    def covariance(self) -> Covariance:
        write_coefficients(self, np.empty_like(self.solutions))  # which calls `refresh`
        return replace(super().covariance(), has_likelihood=False)

    def r_squared(self) -> float:
        return math.nan

    def negate_output(self, k: int) -> None:
        super().negate_output(k)
        self.means[k] *= -1

    def add_class(self, k: int) -> None:
        super().add_class(k)
        self.means[k] = 0.0 if self.constant else self.unseen_means[0]

    # The fast path.

    @inline
    def measure_steps(self) -> None:
        """Give the covariance form its Q."""
        self.fast.set_step(0, self.drift, 0.0)
        for j in range(self.means.shape[1] - 1):
            variance = self.scaler.variance(j)
            self.fast.set_step(
                1 + j, self.drift / variance if variance else 0.0, self.centre(1 + j)
            )

    @inline
    def update_fast(self, targets: Floats, weight: float) -> None:
        z = self._row
        root = self.fast.advance(z, weight)
        for k in range(self.filters()):
            (stats, w), target = self.filter(k), targets[k] if k < len(targets) else -1.0
            stats.tally(z, weight, 1.0)
            stats.rss += self.fast.correct(w, z, target - stats.target_shift, root)
        self.is_stale = True

    @noinline
    def try_fast(self) -> None:
        """Hand over to the covariance form, if a row of typical size would keep its digits."""
        stats, typical = self.stats.of(0), self._row
        self.fast.invert(stats.factor, self._z)
        for j in range(len(stats.energies)):
            typical[j] = math.sqrt(stats.energies[j] / stats.weight_sum)
        for k in range(self.filters()):
            self.filter(k).stats.factor.back_substitute(self.filter(k).w)
        mean_weight = stats.weight_sum / stats.row_count
        self.is_fast = self.fast.cancellation(typical, mean_weight) < _TAKES_OVER

    @noinline
    def refresh(self) -> None:
        for k in range(self.filters() if self.is_stale else 0):
            self.fast.write_factor(self.filter(k).w, self.filter(k).stats.factor, self._products)
        self.is_stale = False
