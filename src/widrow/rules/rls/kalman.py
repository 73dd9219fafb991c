"""The Kalman filter for weights that follow a random walk, in square-root information form.

    y = w·x + noise, of variance σ²;   then w ← w + step, of covariance σ²·Q

The measurement update is that of RLS. In the textbook the time update is P ← P + Q. Here the
filter keeps P⁻¹ = UᵀDU, which can start from no information at all: the exact diffuse prior.
Q is `drift` times the identity, on the standardised weights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from widrow.arrays import Floats
from widrow.jit import inline, noinline
from widrow.linalg.udu import UDUStack, padded_rows
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import one_pass
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row
from widrow.rules.core.scalers import Scaler, scaler_for
from widrow.rules.rls.base import GrowingWindow
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import SufficientStats
from widrow.settings import not_negative, validate


@dataclass(frozen=True)
class Kalman(Rule):
    """Least squares for weights that wander: the best guess of their present values.

        y = w·x + noise;   then w ← w + a random step

    `drift` is the variance of a standardised weight's step, over that of the noise. The filter
    remembers about 1/√drift rows, and 0 is `RLS()`. Costs O(features³) a row.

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


@dataclass(init=False)
class KalmanLearner(GrowingWindow):
    drift: float
    scaler: Scaler = field(metadata=saved("scaler"))
    _joint: UDUStack
    """The information about the standardised step, and then about the weights after it."""
    _z: Floats

    def __init__(self, problem: Problem, drift: float) -> None:
        super().__init__(problem, "Kalman")
        features, twice = problem.features, 2 * (1 + problem.features)
        self.drift = drift
        self.scaler = scaler_for(features, scale=problem.standardize, centre=problem.intercept)
        self._joint, self._z = UDUStack.start(1, twice), padded_rows(1, twice)[0]

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        self.add_row(x, targets, weight, 1.0)
        for k in range(len(targets) + self.unseen_class.size() if self.drift > 1e-300 else 0):
            self.time_update(self.stats.of(k) if k < len(targets) else self.unseen_class.of(0))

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
                    centre = self.scaler.mean_of(j - 1) if self.standardize else -stats.shift[j]
                    z[j] = (z[width] * centre - z[width + j]) * self.scaler.inverse_scale(j - 1)
                joint.update(z, z, theta[k], pivots[k])
        for k in range(width):
            pivots[k], theta[k] = joint.diagonal[width + k], joint.theta[width + k]
            for j in range(k + 1, width):
                upper[k, j] = joint.upper[width + k, width + j]

    def covariance(self) -> Covariance:
        return replace(super().covariance(), has_likelihood=False)

    def r_squared(self) -> float:
        return math.nan
