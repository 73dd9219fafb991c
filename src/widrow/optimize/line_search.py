"""Step lengths: a fixed step size, and a line search for the strong Wolfe conditions."""

import math
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.optimize.objective import EPSILON, Objective, Point
from widrow.optimize.result import Stop
from widrow.schedules import Constant, Schedule


class StepControl:
    """Takes a search from one point to the next."""

    stalled: str
    """What to tell the user if it can't move, short of a minimum."""

    def take(self, point: Point, direction: Floats, length: float) -> Point | None:
        """Return the next point, if any. The minimum is expected at length·direction."""
        raise NotImplementedError


class FixedStep(StepControl):
    """x ← x + step_size·direction. If `guarded`, a step to where f has no value is halved."""

    stalled = "The steps die away or go to and fro, short of a minimum. Change `step_size`."
    _MOST_RISES = 25

    def __init__(self, objective: Objective, schedule: Schedule, *, guarded: bool) -> None:
        self._objective, self._schedule, self._guarded = objective, schedule, guarded
        self._is_constant = isinstance(schedule, Constant)
        self._count = self._rises = 0
        self._first = self._last_rise = 0.0
        self._before: Floats | None = None

    def take(self, point: Point, direction: Floats, length: float) -> Point | None:
        step_size = float(self._schedule.at(float(self._count)))
        self._first = self._first if self._count else point.value
        self._count += 1
        for _ in range(60 if self._guarded else 1):
            x = self._objective.clip(point.x + step_size * direction)
            if (x == point.x).all() or (self._is_constant and (x == self._before).all()):
                return None
            if np.isfinite(x).all() and (new := self._objective.point(x, self._objective.value(x))):
                self._watch(new.value - point.value, new.value)
                self._before = point.x
                return new
            step_size /= 2
        raise Stop("The search diverged: f has no finite value or slope where the step leads.")

    def _watch(self, rise: float, value: float) -> None:
        """Stop if f rises faster and faster. A step size that falls may yet bring it back."""
        self._rises = self._rises + 1 if rise > max(self._last_rise, 0.0) else 0
        self._last_rise = rise
        if self._is_constant and self._rises >= self._MOST_RISES and value > self._first:
            raise Stop("The search diverged: each step overshoots further. Lower `step_size`.")


class _Trial(NamedTuple):
    t: float
    value: float
    slope: float = math.nan
    point: Point | None = None


class LineSearch(StepControl):
    """Finds a step that meets Wolfe's strong conditions, along a line that bends at the bounds.

    f(x + td) ≤ f(x) + c₁·t·∇f(x)·d  and  |∇f(x + td)·d| ≤ c₂·|∇f(x)·d|,  for c₁ = 1e-4, c₂ = 0.9
    """

    stalled = (
        "No step lowers f, though its slope is not 0. It has a kink, noise or the edge of its"
        " domain here, or `gradient` is wrong."
    )

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def take(self, point: Point, direction: Floats, length: float) -> Point | None:
        objective = self._objective
        line = np.where(objective.blocks(point.x, direction), 0.0, length * direction)
        if not -math.inf < (slope := float(point.gradient @ line)) < 0:
            return None
        room = (np.where(line > 0, objective.high, objective.low) - point.x) / line
        corner = float(room.min(where=line != 0, initial=math.inf)) * (1 + 1e-12)
        finest = np.maximum(objective.resolution(point), EPSILON * np.abs(point.x)) / np.abs(line)
        shortest = float(finest.min(where=line != 0, initial=math.inf))
        best, t = _Trial(0.0, point.value, slope, point), 1.0
        beyond: _Trial | None = None
        for attempt in range(80):
            trial = self._try(point, line, t, best, t == corner)
            if not trial.point:
                beyond = trial
            elif abs(trial.slope) <= -0.9 * slope or (t >= corner and trial.slope > 0):
                return trial.point
            else:
                if trial.slope * (trial.t - best.t) > 0:
                    beyond = best
                best, before = trial, best
            if beyond is None:
                t = _extrapolated(before, best)
                continue
            width = abs(beyond.t - best.t)
            is_hidden = width * -slope < EPSILON * abs(point.value) and not objective.is_exact
            if is_hidden or width < max(shortest, 1e-3 * best.t) or (best.t and attempt > 20):
                break
            t = _interpolated(best, beyond)
            t = corner if best.t == 0 and t < corner < beyond.t else t
        return best.point if best.value < point.value or corner <= best.t else None

    def _try(self, start: Point, line: Floats, t: float, best: _Trial, at_corner: bool) -> _Trial:
        """Evaluate a step. The trial has a point only if f fell enough."""
        objective = self._objective
        x = objective.clip(start.x + t * line)
        value = objective.value(x) if np.isfinite(x).all() else math.inf
        promised, rounding = float(start.gradient @ (x - start.x)), 8 * EPSILON * abs(start.value)
        falls = value < best.value and value <= start.value + 1e-4 * promised
        is_hidden = max(abs(promised), value - start.value) <= rounding
        is_trusted = falls or (is_hidden and (objective.is_exact or at_corner))
        if not (is_trusted or objective.is_exact):
            return _Trial(t, value)
        if not (point := objective.point(x, value)):
            return _Trial(t, math.inf)
        slope = float(point.gradient @ np.where(objective.blocks(x, line), 0.0, line))
        return _Trial(t, value, slope, point if is_trusted else None)


def _extrapolated(before: _Trial, last: _Trial) -> float:
    """Return where the secant of the slope reaches 0, but from 2 to 4 times the last step."""
    flattening = last.slope - before.slope
    ahead = -last.slope * (last.t - before.t) / flattening if flattening > 0 else math.inf
    return last.t + min(max(ahead, last.t), 3 * last.t)


def _interpolated(best: _Trial, beyond: _Trial) -> float:
    """Return the minimum of a cubic through both ends, or of a parabola if it has none."""
    width = np.float64(beyond.t - best.t)
    near, far, rise = best.slope * width, beyond.slope * width, beyond.value - best.value
    bend = 3 * rise - 2 * near - far
    share = -near / (bend + np.sqrt(bend * bend - 3 * (near + far - 2 * rise) * near))
    if not 0 < share < 1:
        share = -near / (2 * (rise - near))
    return float(best.t + width * (min(share, 0.9) if share > 0.1 else 0.1))
