"""The Kalman filter for weights that follow a random walk."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import inline, noinline
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import one_pass
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row
from widrow.rules.core.scalers import Scaler, scaler_for
from widrow.rules.rls.rls import GrowingWindow
from widrow.rules.rls.statistics import SufficientStats
from widrow.rules.rls.udu import Factors, RankTolerance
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
    _joint: Factors
    """Over the step, and then the weights after it."""
    _z: Floats

    def __init__(self, problem: Problem, drift: float) -> None:
        super().__init__(problem, "Kalman")
        features, twice = problem.features, 2 * (1 + problem.features)
        self.drift = drift
        self.scaler = scaler_for(features, scale=problem.standardize, centre=problem.intercept)
        self._joint = Factors(
            np.zeros((1, twice, twice)), np.zeros((1, twice)), np.zeros((1, twice))
        )
        self._z = np.zeros(twice)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        self.add_to_all(x, targets, weight, 1.0)
        for k in range(len(targets) + len(self.unseen.totals) if self.drift > 1e-300 else 0):
            self.diffuse(self.pile.of(k) if k < len(targets) else self.unseen.of(0))

    @noinline
    def diffuse(self, squares: SufficientStats) -> None:
        """Rewrite each equation Uw = θ in the new weights and the step, then drop the step."""
        (upper, pivots, theta), joint, z = squares.factor, self._joint.of(0), self._z
        width = len(pivots)
        joint.upper[:], joint.theta[:], joint.diagonal[width:] = 0.0, 0.0, 0.0
        joint.diagonal[:width] = 1 / self.drift
        for k in range(width - 1, -1, -1):  # last first, so that each row opens its own pivot
            if pivots[k] > 0:
                for j in range(width):
                    z[width + j] = upper[k, j] if j > k else 1.0 * (j == k)
                z[0] = -z[width]
                for j in range(1, width):
                    centre = self.scaler.mean_of(j - 1) if self.standardize else -squares.shift[j]
                    z[j] = (z[width] * centre - z[width + j]) * self.scaler.inverse_scale(j - 1)
                joint.insert(z, theta[k], pivots[k], 0.0, RankTolerance(0.0))
        for k in range(width):
            pivots[k], theta[k] = joint.diagonal[width + k], joint.theta[width + k]
            for j in range(k + 1, width):
                upper[k, j] = joint.upper[width + k, width + j]

    def r_squared(self) -> float:
        return math.nan
