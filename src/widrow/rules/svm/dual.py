"""The dual problem of a support vector machine, in one form for classes and for numbers.

    maximise Σ y·β - ε·Σ|β| - ½·βᵀKβ,  with low ≤ β ≤ high and, if there is a bias, Σβ = 0

For classes, y is ±1, ε is 0, and β is y·α. With residuals r = y - Kβ, the objective's slope is
a row's *rise*, r ∓ ε, as its β goes up, and its *fall* as that comes down. At the optimum the
bias lies between the greatest rise and the least fall.
"""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.jit import Record, inline


@dataclass
class Dual(Record):
    """The problem, and a point that is within its bounds."""

    targets: Floats
    low: Floats
    high: Floats
    epsilon: float
    has_bias: bool
    beta: Floats
    residuals: Floats
    up: Floats
    """What a row's rise adds to its residual: -∞ if β is at its upper bound."""
    down: Floats
    """The same for its fall."""

    @classmethod
    def start(cls, y: Floats, low: Floats, high: Floats, epsilon: float, has_bias: bool) -> "Dual":
        dual = cls(y, low, high, epsilon, has_bias, *np.empty((4, len(y))))
        dual.stand_at(np.zeros(len(y)), y)
        return dual

    def stand_at(self, beta: Floats, residuals: Floats) -> None:
        self.beta[:], self.residuals[:], epsilon = beta, residuals, self.epsilon
        self.up[:] = np.where(beta < self.high, np.where(beta < 0, epsilon, -epsilon), -math.inf)
        self.down[:] = np.where(beta > self.low, np.where(beta > 0, -epsilon, epsilon), math.inf)

    @inline
    def limit(self, i: int, direction: float) -> float:
        """Return how far β[i] may go before a bound, or the kink at 0."""
        if direction > 0:
            return 0.0 if self.beta[i] < 0 else float(self.high[i])
        return 0.0 if self.beta[i] > 0 else float(self.low[i])

    @inline
    def move(self, i: int, step: float) -> float:
        """Add to β[i], landing exactly on a limit that the step reaches. Return the change."""
        before, limit = self.beta[i], self.limit(i, step)
        beta = self.beta[i] = limit if abs(step) >= abs(limit - before) else before + step
        up, down = -self.epsilon if beta >= 0 else self.epsilon, -self.epsilon
        self.up[i] = up if beta < self.high[i] else -math.inf
        self.down[i] = (down if beta > 0 else -down) if beta > self.low[i] else math.inf
        return float(beta - before)

    def part(self, places: Integers) -> "Dual":
        """Return a copy of the problem in these rows alone."""
        return Dual(*(v[places] if isinstance(v, np.ndarray) else v for v in vars(self).values()))  # type: ignore[arg-type]

    def take(self, places: Integers, part: "Dual") -> None:
        """Adopt the point that a `part` has moved to."""
        for name in "beta", "residuals", "up", "down":
            getattr(self, name)[places] = getattr(part, name)

    def extremes(self) -> tuple[float, float]:
        """Return the greatest rise and the least fall. With no bias, 0 counts as both."""
        rise, fall = (self.residuals + self.up).max(), (self.residuals + self.down).min()
        return (rise, fall) if self.has_bias else (max(rise, 0.0), min(fall, 0.0))

    def violation(self) -> float:
        """Return how far the point is from meeting the conditions of the optimum."""
        rise, fall = self.extremes()
        return float(rise - fall)

    def unsettled(self) -> Mask:
        """Return which rows could take part in a step that gains."""
        rise, fall = self.extremes()
        return (self.residuals + self.up >= fall) | (self.residuals + self.down <= rise)

    def foremost(self, count: int) -> Mask:
        """Return the `count` rows with the greatest rises, and as many with the least falls."""
        chosen = np.zeros(len(self.beta), bool)
        for slopes in -(self.residuals + self.up), self.residuals + self.down:
            chosen[np.argpartition(slopes, count)[:count]] = True
        return chosen

    def free(self) -> Mask:
        """Return which rows are support vectors that lie on the margin."""
        is_free: Mask = (self.up == self.down) & (self.beta != 0)
        return is_free

    def bias(self) -> float:
        if not self.has_bias:
            return 0.0
        if (is_free := self.free()).any():
            return float(np.mean((self.residuals + self.up)[is_free]))
        return float(np.mean([edge for edge in self.extremes() if math.isfinite(edge)]))

    def objective(self) -> float:
        """It rises to ½‖w‖² + C·Σ loss at the optimum."""
        gains = self.beta @ (self.targets + self.residuals) / 2
        return float(gains - self.epsilon * np.abs(self.beta).sum())


class Solver:
    """Takes dual problems on the same rows toward their optimum."""

    def improve(self, dual: Dual, tolerance: float, work: float) -> bool:
        """Go on until within `tolerance`, or after about `work` ns. Return whether it got there."""
        raise NotImplementedError

    def gram(self, places: Integers, others: Integers) -> Floats:
        """Return part of K."""
        raise NotImplementedError

    def patience(self) -> float:
        """Return the work, beyond the least, after which a problem is too much for this solver."""
        raise NotImplementedError
