"""The dual problem of a support vector machine, in one form for classes and for numbers.

    maximise Σ y·β − ε·Σ|β| − ½·βᵀKβ,  with low ≤ β ≤ high and, if there is a bias, Σβ = 0

For classes, y is ±1, ε is 0, and β is y·α. With residuals r = y − Kβ, the objective's slope in
βᵢ is rᵢ ∓ ε. In the terms of LIBSVM (Fan, Chen and Lin, 2005):

    textbook                            here
    −yᵢ∇f(α)ᵢ for i in I_up             `residuals + up`, which is −∞ outside I_up
    −yᵢ∇f(α)ᵢ for i in I_low            `residuals + down`, which is +∞ outside I_low
    m(α), the greatest of the first     `m_up`
    M(α), the least of the second       `m_low`

The KKT conditions are m(α) ≤ M(α), and the bias then lies between the two.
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
    """Added to a residual, this gives the slope as β increases. It is -∞ at the upper bound."""
    down: Floats
    """The same as β decreases. It is +∞ at the lower bound."""

    @classmethod
    def start(cls, y: Floats, low: Floats, high: Floats, epsilon: float, has_bias: bool) -> "Dual":
        dual = cls(y, low, high, epsilon, has_bias, *np.empty((4, len(y))))
        dual.set_point(np.zeros(len(y)), y)
        return dual

    def set_point(self, beta: Floats, residuals: Floats) -> None:
        self.beta[:], self.residuals[:], epsilon = beta, residuals, self.epsilon
        self.up[:] = np.where(beta < self.high, np.where(beta < 0, epsilon, -epsilon), -math.inf)
        self.down[:] = np.where(beta > self.low, np.where(beta > 0, -epsilon, epsilon), math.inf)

    @inline
    def limit(self, i: int, direction: float) -> float:
        """Return the value at which β[i] must stop: a bound, or the kink at 0."""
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

    def kkt_bounds(self) -> tuple[float, float]:
        """Return m(α) and M(α). With no bias they are compared with 0, not with each other."""
        m_up, m_low = (self.residuals + self.up).max(), (self.residuals + self.down).min()
        return (m_up, m_low) if self.has_bias else (max(m_up, 0.0), min(m_low, 0.0))

    def kkt_violation(self) -> float:
        """Return m(α) − M(α), which is at most 0 at the optimum."""
        m_up, m_low = self.kkt_bounds()
        return float(m_up - m_low)

    def active_set(self) -> Mask:
        """Return the rows that could be in a violating pair. Shrinking leaves out the rest."""
        m_up, m_low = self.kkt_bounds()
        return (self.residuals + self.up >= m_low) | (self.residuals + self.down <= m_up)

    def working_set(self, count: int) -> Mask:
        """Return the `count` worst violators of the KKT conditions from each of I_up and I_low."""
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
        return float(np.mean([edge for edge in self.kkt_bounds() if math.isfinite(edge)]))

    def objective(self) -> float:
        """Return the dual objective, which rises to ½‖w‖² + C·Σ loss at the optimum."""
        gains = self.beta @ (self.targets + self.residuals) / 2
        return float(gains - self.epsilon * np.abs(self.beta).sum())


class Solver:
    """Takes dual problems on the same rows toward their optimum."""

    def solve(self, dual: Dual, tolerance: float, work: float) -> bool:
        """Go on until within `tolerance`, or after about `work` ns. Return whether it got there."""
        raise NotImplementedError

    def gram(self, places: Integers, others: Integers) -> Floats:
        """Return part of K."""
        raise NotImplementedError

    def work_limit(self) -> float:
        """Return the work, in about nanoseconds, that a problem of this size deserves."""
        raise NotImplementedError
