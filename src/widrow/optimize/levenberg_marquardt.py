"""Levenberg-Marquardt in a trust region, within bounds, taken to the limit of rounding."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from widrow.arrays import Floats, Mask

EPSILON = float(np.finfo(np.float64).eps)
_TOLERANCE = 1e-8  # of what a full step would take from the residuals, over their length


class Linearization(NamedTuple):
    """Near a point, a step s lowers the `cost` by ‖target‖² - ‖target - triangle·s‖².

    For a Jacobian QR and residuals r, these are ‖r‖², R and Qᵀr: no larger for more rows.
    """

    cost: float
    triangle: Floats
    target: Floats

    @property
    def norms(self) -> Floats:
        """The length of each column of the Jacobian."""
        return np.hypot.reduce(self.triangle, axis=0, initial=0)  # type: ignore[no-any-return]

    @property
    def downhill(self) -> Floats:
        return self.target @ self.triangle

    def gain(self, step: Floats) -> float:
        change = self.triangle @ step
        return float(change @ (2 * self.target - change))


class Minimum(NamedTuple):
    """Where the iteration ended."""

    x: Floats
    local: Linearization
    converged: bool
    message: str


@dataclass
class LevenbergMarquardt:
    """One descent. Where the cost is undefined, `linearise` must give an infinite one."""

    linearise: Callable[[Floats], Linearization]
    low: Floats
    high: Floats
    size: float
    """The length of what the residuals were taken from, which sets their rounding."""
    precision: float
    """The relative error of the Jacobian."""

    def run(self, start: Floats, most_steps: int) -> Minimum:
        self._x, self._here = start, self.linearise(start)
        if self._here.cost == math.inf:
            return self._end(False, "The cost is undefined at the start.")
        self._scale, self._radius = self._here.norms, 0.0
        self._on_kink, kink_cost = np.zeros(len(start), np.bool_), 0.0
        for _ in range(most_steps):
            norms, length = self._here.norms, math.sqrt(self._here.cost)
            self._scale = np.maximum(norms, 0.9 * self._scale)  # lest a fading slope let one bolt
            self._rounding = EPSILON * (self.size + math.hypot(*(norms * self._x)))
            if not self._radius:
                self._radius = max(
                    math.hypot(*(self._scale * self._x)) / 10 or length, length / 1e5
                )
            steps = self._steps(self._x, self._here)
            if steps.full_gain > max(_TOLERANCE * length, self._rounding) and self._try(steps):
                continue
            if (self._scale > 100 * norms).any():  # a scale from far away may be hiding a slope
                self._scale, self._radius = norms, 0.0
                continue
            if steps.full_gain > 100 * math.sqrt(self._rounding * (length + self._rounding)):
                if excuse := self._hold_kinks():
                    return self._end(False, excuse)
                kink_cost = self._here.cost
                continue
            if self._here.cost >= kink_cost * (1 - _TOLERANCE):
                return self._end(True, "Converged.")
            self._on_kink[:], kink_cost = False, 0.0  # the rest have moved, so these may now
        return self._end(False, f"The parameters were still moving after {most_steps:,} steps.")

    def _try(self, steps: "_Steps") -> bool:
        """Take a step or shrink the region. Return whether there is more to try."""
        here, step = self._here, steps.within(self._radius)
        reach = math.hypot(*(self._scale * step))
        trial = self._advance(self._x, step)
        there, expected = self.linearise(trial), here.gain(trial - self._x)
        blur = 4 * math.sqrt(here.cost) * self._rounding
        if max(expected, abs(here.cost - there.cost)) <= blur:  # too fine for the cost to judge
            meets_bound = (trial != self._x + step).any()
            if not meets_bound and self._steps(trial, there).full_gain > 0.99 * steps.full_gain:
                return False
            self._x, self._here = trial, there
            return True
        if blur < 0.25 * expected < expected - (here.cost - there.cost) < math.inf:
            # A straight step climbs the side of a curved valley, and a short one gets back down.
            second = self._advance(trial, self._steps(trial, there).within(reach / 10))
            if (beyond := self.linearise(second)).cost < there.cost:
                trial, there = second, beyond
        gain = here.cost - there.cost
        if gain < 0.25 * expected:
            self._radius = reach / 4
        elif gain > 0.75 * expected:
            self._radius = max(self._radius, 2 * reach)
        if gain > max(1e-4 * expected, 0):
            self._x, self._here = trial, there
            return True
        return reach > self._rounding

    def _hold_kinks(self) -> str:
        """Hold each parameter that goes uphill though its slope is down, as at the corner of abs.

        If there is none, say why the descent is stuck.
        """
        here, length = self._here, math.sqrt(self._here.cost)
        nudges = np.sign(here.downhill) * max(1e-7 * length, 1e3 * self._rounding) / here.norms
        is_steep = np.abs(here.downhill) > 1e-4 * here.norms * length
        held = np.count_nonzero(self._on_kink)
        for k in np.flatnonzero(is_steep & ~self._on_kink):
            nudged = self._x + np.eye(len(nudges))[k] * nudges[k]
            cost = self.linearise(nudged.clip(self.low, self.high)).cost
            if cost == math.inf:
                return "It is at the edge of where the curve is defined."
            self._on_kink[k] = cost > here.cost
        self._radius = 0.0
        is_new = np.count_nonzero(self._on_kink) > held
        return "" if is_new else "No step helps, though the slopes say that one should."

    def _steps(self, x: Floats, local: Linearization) -> "_Steps":
        """Return the steps of the parameters that are not pressed against a bound."""
        is_free, at_low, at_high = ~self._on_kink, x == self.low, x == self.high
        if not (at_low | at_high).any():
            return _Steps(local, self._scale, is_free, self.precision)
        direction = local.downhill
        while True:
            is_free = is_free & ~(at_low & (direction < 0) | at_high & (direction > 0))
            steps = _Steps(local, self._scale, is_free, self.precision)
            direction = steps.within(self._radius)
            if not (at_low & (direction < 0) | at_high & (direction > 0)).any():
                return steps

    def _advance(self, x: Floats, step: Floats) -> Floats:
        """Take the step as far as the first bound, and land exactly on that."""
        ends = np.minimum(np.maximum(x + step, self.low), self.high)
        if not (is_cut := ends != x + step).any():
            return ends
        shares = np.where(is_cut, (ends - x) / step, np.inf)
        short = np.clip(x + shares.min() * step, self.low, self.high)
        return np.where(shares == shares.min(), ends, short)

    def _end(self, converged: bool, message: str) -> Minimum:
        return Minimum(self._x, self._here, converged, message)


class _Steps:
    """The damped steps from one point, from one singular value decomposition."""

    def __init__(
        self, local: Linearization, scale: Floats, is_free: Mask, precision: float
    ) -> None:
        self._units = is_free / np.where(scale > 1e-300, scale, np.inf)
        left, values, right, _ = lapack.dgesvd(local.triangle * self._units)
        rank = np.count_nonzero(values > precision * values[0])
        along = local.target @ left[:, :rank]
        self._squares, self._pull = values[:rank] ** 2, values[:rank] * along
        self._directions = right[:rank]
        self.full_gain = math.hypot(*along)
        """The length of what an undamped step would take from the residuals."""

    def within(self, radius: float) -> Floats:
        """Return the best step of about this scaled length, or less."""
        damping, parts = 0.0, self._pull / self._squares
        for _ in range(30):  # Newton's method on 1/length, which is nearly linear in the damping
            if not (length := math.hypot(*parts)) > 1.1 * radius:
                break
            damping += (length / radius - 1) / (
                (parts / length) ** 2 @ (1 / (self._squares + damping))
            )
            parts = self._pull / (self._squares + damping)
        return parts @ self._directions * self._units  # type: ignore[no-any-return]
