"""The Levenberg-Marquardt method in its trust-region form, within bounds.

Each step s minimises ‖r - J·s‖² subject to ‖D·s‖ ≤ Δ. For J·D⁻¹ = UΣVᵀ, that is

    s = D⁻¹·V·(Σ² + λ)⁻¹·ΣUᵀr,  where the damping λ is 0, or else makes ‖D·s‖ = Δ.

    textbook      here
    J, r          R and Qᵀr, for J = QR: the `triangle`, which is no larger for more rows
    D             `scale`, the recent lengths of J's columns
    Δ             `radius`

The iteration goes on to the limit of rounding. Its pieces allocate nothing, so that a subclass
which replaces the three that call NumPy runs as a kernel.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, lapack

from widrow.arrays import Floats, Mask
from widrow.jit import Record, inline, noinline

EPSILON = float(np.finfo(np.float64).eps)
_TOLERANCE = 1e-8  # of what an undamped step would take from the residuals, over their length
_CONVERGED, _UNDEFINED, _AT_EDGE, _STUCK, _MOVING = range(5)
_MESSAGES = (
    "Converged.",
    "The cost is undefined at the start.",
    "It is at the edge of where the curve is defined.",
    "No step helps, though the slopes say that one should.",
    "The parameters were still moving after {:,} steps.",
)


class Residuals(Protocol):
    """A least-squares problem on a box."""

    @property
    def low(self) -> Floats: ...
    @property
    def high(self) -> Floats: ...
    @property
    def size(self) -> float:
        """The length of what the residuals were taken from, which sets their rounding."""

    @property
    def precision(self) -> float:
        """The relative error of the Jacobian."""

    def linearize(self, x: Floats, triangle: Floats) -> float:
        """Write [R, Qᵀr] in `triangle`. Return the cost, which is infinite where undefined."""


class Minimum(NamedTuple):
    """Where the iteration ended."""

    x: Floats
    cost: float
    triangle: Floats
    """R, for the Jacobian QR."""
    converged: bool
    message: str


@dataclass(init=False)
class _Iterate(Record):
    x: Floats
    triangle: Floats
    _cost: Floats

    def __init__(self, count: int) -> None:
        self.x, self._cost = np.zeros(count), np.zeros(1)
        self.triangle = np.zeros((count, count + 1))

    @inline
    def cost(self) -> Any:
        return self._cost[0]

    @inline
    def evaluate(self, problem: Residuals) -> None:
        self._cost[0] = problem.linearize(self.x, self.triangle)

    @noinline
    def become(self, other: "_Iterate") -> None:
        self._cost[0] = other._cost[0]
        for k in range(len(self.x)):
            self.x[k] = other.x[k]
            for j in range(k, len(self.x) + 1):
                self.triangle[k, j] = other.triangle[k, j]


@dataclass(init=False)
class LevenbergMarquardt(Record):
    """The working space for a number of parameters."""

    here: _Iterate
    trial: _Iterate
    second: _Iterate
    norms: Floats
    """The length of each column of the Jacobian, here."""
    scale: Floats
    on_kink: Mask
    """The parameters that are held where the cost has no slope, as at the corner of abs."""
    units: Floats
    """D⁻¹, with 0 for a parameter that is held."""
    left: Floats
    """The columns of R·D⁻¹ as rows, which `svd` turns into those of UΣ."""
    singular_values: Floats
    right: Floats
    """The columns of V, as rows."""
    gradient: Floats
    """ΣUᵀr, with 0 beyond the rank."""
    step: Floats
    scratch: Floats

    def __init__(self, count: int) -> None:
        self.here, self.trial, self.second = _Iterate(count), _Iterate(count), _Iterate(count)
        self.norms, self.scale, self.units, self.singular_values = np.zeros((4, count))
        self.gradient, self.step, self.scratch = np.zeros((3, count))
        self.left, self.right = np.zeros((2, count, count))
        self.on_kink = np.zeros(count, np.bool_)

    def dot(self, u: Floats, v: Floats) -> Any:
        return u @ v

    def norm(self, v: Floats) -> Any:
        return np.float64(blas.dnrm2(v))

    def svd(self) -> None:
        left, self.singular_values[:], self.right[:], _ = lapack.dgesvd(self.left.T)
        self.left[:] = (left * self.singular_values).T

    def minimum(self, ending: int, most_steps: int) -> Minimum:
        """Return where `descend` ended, from what it returned."""
        here, message = self.here, _MESSAGES[ending].format(most_steps)
        triangle = here.triangle[:, :-1].copy()
        return Minimum(here.x.copy(), float(here.cost()), triangle, ending == _CONVERGED, message)

    @inline
    def descend(self, problem: Residuals, start: Floats, most_steps: int) -> int:
        here, count = self.here, len(start)
        for k in range(count):
            here.x[k], self.scale[k], self.on_kink[k] = start[k], 0.0, False
        here.evaluate(problem)
        if here.cost() == math.inf:
            return _UNDEFINED
        radius = kink_cost = 0.0
        for _ in range(most_steps):
            is_stale, length = False, math.sqrt(here.cost())
            for k in range(count):
                self.norms[k] = self.norm(here.triangle[:, k])
                # If D followed a fading slope at once, that parameter could take a vast step.
                self.scale[k] = max(self.norms[k], 0.9 * self.scale[k])
                is_stale |= self.scale[k] > 100 * self.norms[k]
            rounding = EPSILON * (problem.size + self._length(self.norms, here.x))
            if radius == 0:
                radius = max(self._length(self.scale, here.x) / 10 or length, length / 1e5)
            full_gain = self._plan(problem, here, radius)
            if full_gain > max(_TOLERANCE * length, rounding):
                goes_on, radius = self._try(problem, radius, full_gain, rounding)
                if goes_on:
                    continue
            if is_stale:  # a scale from far away may be hiding a slope
                radius = 0.0
                self.scale.fill(0.0)
            elif full_gain > 100 * math.sqrt(rounding * (length + rounding)):
                ending = self._hold_kinks(problem, rounding)
                if ending != _MOVING:
                    return ending
                radius, kink_cost = 0.0, here.cost()
            elif here.cost() >= kink_cost * (1 - _TOLERANCE):
                return _CONVERGED
            else:  # the other parameters have moved, so those on kinks may now
                kink_cost = 0.0
                self.on_kink.fill(False)
        return _MOVING

    @inline
    def _try(
        self, problem: Residuals, radius: float, full_gain: float, rounding: float
    ) -> tuple[bool, float]:
        """Take the step or shrink the region. Return whether to go on, and the next radius."""
        here, trial, second = self.here, self.trial, self.second
        length = self._length(self.scale, self.step)
        meets_bound = self._advance(problem, here, trial)
        expected, gain = self._expected_gain(), here.cost() - trial.cost()
        noise = 4 * math.sqrt(here.cost()) * rounding
        if expected <= noise and abs(gain) <= noise:  # the cost can't judge so fine a step
            if not meets_bound and self._plan(problem, trial, radius) > 0.99 * full_gain:
                return False, radius
            here.become(trial)
            return True, radius
        if noise < 0.25 * expected < expected - gain < math.inf:
            # A heuristic: a straight step climbs the side of a curved valley, and a short one
            # gets back down.
            self._plan(problem, trial, radius)
            self._damp(length / 10)
            self._advance(problem, trial, second)
            if second.cost() < trial.cost():
                trial.become(second)
                gain = here.cost() - trial.cost()
        if gain < 0.25 * expected:
            radius = length / 4
        elif gain > 0.75 * expected:
            radius = max(radius, 2 * length)
        if gain > max(1e-4 * expected, 0.0):
            here.become(trial)
            return True, radius
        return length > rounding, radius

    @noinline
    def _plan(self, problem: Residuals, at: _Iterate, radius: float) -> float:
        """Set the `step` of the parameters that are not pressed against a bound.

        Return the length of what an undamped step would take from the residuals.
        """
        count, target = len(at.x), at.triangle[:, -1]
        for k in range(count):
            self.units[k] = 0.0 if self.on_kink[k] or self.scale[k] <= 1e-300 else 1 / self.scale[k]
            self.step[k] = self.dot(at.triangle[:, k], target)  # steepest descent
        self._hold_bounds(problem, at.x)
        while True:
            self.left.fill(0.0)
            for k in range(count):
                for j in range(k + 1):
                    self.left[k, j] = at.triangle[j, k] * self.units[k]
            self.svd()
            least = problem.precision * self.norm(self.singular_values)
            for j in range(count):
                is_kept = self.singular_values[j] > least
                self.gradient[j] = self.dot(self.left[j], target) if is_kept else 0.0
                self.singular_values[j] = self.singular_values[j] if is_kept else 1.0
                self.scratch[j] = self.gradient[j] / self.singular_values[j]
            full_gain: float = self.norm(self.scratch)
            self._damp(radius)
            if not self._hold_bounds(problem, at.x):
                return full_gain

    @inline
    def _hold_bounds(self, problem: Residuals, x: Floats) -> bool:
        """Hold each parameter that the step presses against its bound. Return if there is one."""
        is_any = False
        for k in range(len(x)):
            bound = problem.low[k] if self.step[k] < 0 else problem.high[k]
            if x[k] == bound and self.step[k] != 0 and self.units[k] != 0:
                self.units[k], is_any = 0.0, True
        return is_any

    @noinline
    def _damp(self, radius: float) -> None:
        """Set the `step`, by Newton's method on 1/‖D·s‖, which is nearly linear in λ."""
        parts, sigma, damping = self.scratch, self.singular_values, 0.0
        for _ in range(30):
            for j in range(len(parts)):
                parts[j] = self.gradient[j] / (sigma[j] * sigma[j] + damping)
            length, slope = self.norm(parts), 0.0
            if not length > 1.1 * radius:
                break
            for j in range(len(parts)):
                slope += (parts[j] / length) ** 2 / (sigma[j] * sigma[j] + damping)
            damping += (length / radius - 1) / slope
        for k in range(len(parts)):
            self.step[k] = self.dot(self.right[:, k], parts) * self.units[k]

    @noinline
    def _advance(self, problem: Residuals, start: _Iterate, end: _Iterate) -> bool:
        """Take the step as far as the first bound, landing exactly on it. Return if it met one."""
        share, first = 1.0, -1
        for k in range(len(start.x)):
            free = start.x[k] + self.step[k]
            end.x[k] = min(max(free, problem.low[k]), problem.high[k])
            if end.x[k] != free and (end.x[k] - start.x[k]) / self.step[k] <= share:
                share, first = (end.x[k] - start.x[k]) / self.step[k], k
        for k in range(len(start.x)):
            if k != first:
                short = start.x[k] + share * self.step[k]
                end.x[k] = min(max(short, problem.low[k]), problem.high[k])
        end.evaluate(problem)
        return first >= 0

    @inline
    def _expected_gain(self) -> float:
        """Return ‖r‖² - ‖r - J·s‖², for the step s to the trial."""
        here, gain = self.here, 0.0
        for k in range(len(here.x)):
            self.scratch[k] = self.trial.x[k] - here.x[k]
        for k in range(len(here.x)):
            change = self.dot(here.triangle[k, :-1], self.scratch)
            gain += change * (2 * here.triangle[k, -1] - change)
        return gain

    @inline
    def _hold_kinks(self, problem: Residuals, rounding: float) -> int:
        """Hold each parameter that goes uphill though its slope is down.

        If there is none, return why the descent is stuck.
        """
        here, length, ending = self.here, math.sqrt(self.here.cost()), _STUCK
        for k in range(len(here.x)):
            downhill = self.dot(here.triangle[:, k], here.triangle[:, -1])
            if abs(downhill) > 1e-4 * self.norms[k] * length and not self.on_kink[k]:
                nudge = max(1e-7 * length, 1e3 * rounding) / self.norms[k]
                self.step.fill(0.0)
                self.step[k] = math.copysign(nudge, downhill)
                self._advance(problem, here, self.trial)
                if self.trial.cost() == math.inf:
                    return _AT_EDGE
                if self.trial.cost() > here.cost():
                    self.on_kink[k], ending = True, _MOVING
        return ending

    @noinline
    def _length(self, scale: Floats, v: Floats) -> Any:
        for k in range(len(v)):
            self.scratch[k] = scale[k] * v[k]
        return self.norm(self.scratch)


def levenberg_marquardt(problem: Residuals, start: Floats, most_steps: int) -> Minimum:
    """Descend from `start`, in Python."""
    solver = LevenbergMarquardt(len(start))
    return solver.minimum(solver.descend(problem, start, most_steps), most_steps)
