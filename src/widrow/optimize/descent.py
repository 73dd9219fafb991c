"""The descent loop that every local method shares: x ← x + t·d, and its tests of convergence.

A `Direction` gives d, and a `StepControl` gives t. Bounds are kept by projection: a variable that
the gradient presses against its bound is active, and the others are free.
"""

import math
from collections import deque

import numpy as np

from widrow.arrays import Floats, Mask
from widrow.optimize.directions import Direction, NewtonDirection
from widrow.optimize.line_search import LineSearch, StepControl
from widrow.optimize.objective import EPSILON, Objective, Point
from widrow.optimize.result import History, Stop, Unbounded


class LocalSearch:
    """A search for the minimum nearest the last point of a history.

    A direction that has misjudged the curvature proposes short steps far from any minimum.
    So before the search ends it measures the Hessian's diagonal, and restarts if that disagrees.
    The tests of convergence are heuristics, which aim not to depend on the units of x or f.
    """

    _RESTART_EVERY = 100
    _MOST_AXES = 30  # along each of which the end of a search is checked
    _MOST_HIDDEN = 20  # steps in a row whose decrease is lost in the rounding of f

    def __init__(
        self,
        objective: Objective,
        direction: Direction,
        step: StepControl,
        history: History,
        tolerance: float,
    ) -> None:
        self._objective, self._direction, self._step = objective, direction, step
        self._history, self._tolerance = history, tolerance
        self._start, self._first_value = history.path[-1], history.values[-1]
        self._point = Point(self._start, self._first_value, np.zeros(0))
        self._travel = np.zeros(len(self._start))
        """How far each variable has been from its start."""
        self._steepest = np.zeros(len(self._start))
        self._measured_at: Floats | None = None
        self._recent = deque([self._start], maxlen=4)
        self._has_turned = np.zeros(len(self._start), np.bool_)
        """For each variable, whether its slope has changed sign."""
        self._moves = self._hidden = 0

    def run(self, max_iterations: int) -> Stop:
        try:
            self._measure_curvature()
            self._restart()
            while self._moves < max_iterations:
                self._advance()
        except Stop as stop:
            return stop
        if self._point.value > self._first_value:
            return Stop("The search diverged: f ended above its start. Lower `step_size`.")
        return Stop(f"Stopped after {max_iterations:,} iterations. Raise `max_iterations`.")

    def _advance(self) -> None:
        point, free = self._point, self._free()
        direction = np.zeros(len(free))
        direction[free] = self._direction.propose(point, free)
        remaining = self._direction.longest * direction
        is_near = self._is_near(remaining, self._tolerance)
        if not is_near and (new := self._step.take(point, direction, self._direction.length)):
            self._direction.learn(new.x - point.x, new.gradient - point.gradient)
            self._move(new)
        elif self._objective.use_central_differences():
            self._measure_curvature(always=True)
        elif is_near and not self._objective.knows_hessian and self._is_plainly_level(free):
            self._finish(remaining)
        else:
            self._stop_or_restart(remaining if is_near else None)

    def _move(self, new: Point) -> None:
        is_hidden = abs(new.value - self._point.value) <= 8 * EPSILON * abs(new.value)
        self._hidden = self._hidden + 1 if is_hidden else 0
        self._steepest = np.maximum(self._steepest, np.abs(self._point.gradient))
        self._has_turned |= new.gradient * self._point.gradient < 0
        self._point, self._moves = new, self._moves + 1
        self._history.add(new.x, new.value)
        self._recent.append(new.x)
        self._travel = np.maximum(self._travel, np.abs(new.x - self._start))
        is_far = (self._travel > 1e50 * np.maximum(np.abs(self._start), 1)).any()
        if is_far or abs(new.value) > max(1e200, abs(self._first_value)):
            falls = new.value < self._first_value
            why = "f falls without end. Give `bounds`" if falls else "the steps overshoot"
            raise Unbounded(f"The search diverged: {why}.")
        if self._moves > 100 and abs(new.value) < 1e-100 * min(abs(self._first_value), 1.0):
            raise Unbounded("f fades toward 0, and has no minimum this way. Give `bounds`.")
        if self._moves % self._RESTART_EVERY == 0:
            if self._direction.needs_restarts:
                self._measure_curvature()
                self._restart()
            elif not self._objective.is_exact:
                self._measure_curvature()

    def _stop_or_restart(self, remaining: Floats | None) -> None:
        """End a search that has stopped moving, or give it a fresh start."""
        self._measure_curvature()
        point, free = self._point, self._free()
        along_axes = -point.gradient * free / self._hessian_diagonal()
        is_level = remaining is not None and self._is_near(along_axes, 100 * self._tolerance)
        if not is_level and self._restarted_at - point.value > 100 * EPSILON * abs(point.value):
            self._restart()
            return
        noise = 1e-10 * abs(point.value) + 1e-15 * abs(self._first_value - point.value)
        if way_down := self._escape_saddle(free):
            self._resume(way_down)
            return
        if not (is_level or -point.gradient @ along_axes <= noise):
            raise Stop(self._step.stalled)
        if free.any() and not (point.gradient.any() or self._objective.curvatures.any()):
            raise Stop("f is flat here, so this may be a plateau. Try another `start`.")
        if remaining is None:
            if self._is_minimum():
                raise Stop("f is as low as its rounding can show.", converged=True)
        else:
            self._finish(remaining)

    def _is_plainly_level(self, free: Mask) -> bool:
        """Whether every variable has come down a slope that is now all but gone."""
        if self._moves < 10 or not isinstance(self._step, LineSearch):
            return False
        x, value, gradient = self._point
        gains = np.abs(gradient) * np.maximum(np.abs(x), self._travel)
        drop = min(self._history.values[-10] - value, 1.0)
        is_gone = (gains < 1e-3 * drop) & (np.abs(gradient) < 1e-4 * self._steepest)
        return bool(gradient.any() and is_gone[free].all())

    def _is_near(self, remaining: Floats, tolerance: float) -> bool:
        """Whether a step is small beside x and the way travelled, or gains nothing that shows.

        A minimum of 0, or at 0, has no scale. There the start gives one, or 1 if that is less.
        """
        x, value, gradient = self._point
        sizes = np.minimum(self._travel, np.maximum(np.abs(x), 1.0))
        steps = np.abs(remaining) - 2 * EPSILON * np.abs(x)
        gain, drop = abs(gradient @ remaining), min(abs(self._first_value - value), 1.0)
        is_blind = not self._objective.is_exact or self._hidden >= self._MOST_HIDDEN
        return bool(
            (is_blind and gain <= EPSILON * abs(value) * tolerance / self._tolerance)
            or (steps <= tolerance * np.minimum(self._travel, np.abs(x))).all()
            or (gain <= tolerance**2 * drop and (steps <= math.sqrt(tolerance) * sizes).all())
        )

    def _finish(self, remaining: Floats) -> None:
        """Take the last, small step: it costs one evaluation, and gains digits."""
        if not self._is_minimum():
            return
        point = self._point
        is_felt = (np.abs(remaining) > 1e-13 * np.maximum(self._travel, np.abs(point.x))).any()
        if is_felt and isinstance(self._step, LineSearch):
            x = self._objective.clip(point.x + remaining)
            if (value := self._objective.value(x)) <= point.value:
                self._history.add(x, value)
        raise Stop("The next step is within the tolerance.", converged=True)

    def _is_minimum(self) -> bool:
        """Check that f rises further on, as it doesn't past an inflection or along an asymptote.

        If it falls, go on from there. The ways tried are that of the last steps, and each axis
        along which the slope has never changed sign.
        """
        x, travel = self._point.x, self._point.x - self._start
        is_small = isinstance(self._step, LineSearch) and len(x) <= self._MOST_AXES
        if is_small and not isinstance(self._direction, NewtonDirection) and self._is_in_valley():
            # In a narrow valley only the whole Hessian can tell how far the floor goes on falling.
            self._direction = NewtonDirection(self._objective, guarded=True)
            self._objective.use_central_differences()
            self._measure_curvature(always=True)
            self._restart()
            return False
        sizes = np.where(self._travel > 1e-6 * np.abs(x), self._travel, np.maximum(np.abs(x), 1.0))
        ways = [last / np.abs(last / sizes).max()] if (last := x - self._recent[0]).any() else []
        for k, axis in enumerate(np.diag(sizes) if len(x) <= self._MOST_AXES else ()):
            if not self._has_turned[k]:
                ways += [axis, -axis] if travel[k] == 0 else [np.sign(travel[k]) * axis]
        for way in ways:
            if lower := self._lower_along(way):
                if not isinstance(self._step, LineSearch):
                    raise Stop("The slope is all but 0 here, but f goes on falling further on.")
                self._resume(lower)
                return False
        return True

    def _is_in_valley(self) -> bool:
        """Whether some direction has far less curvature than the axes have, unless f is 0."""
        is_zero = abs(self._point.value) < 1e-15 * min(abs(self._first_value), 1.0)
        if is_zero or (free := self._free()).sum() < 2:
            return False
        self._measure_curvature()
        hessian, units = self._objective.rough_hessian(), np.sqrt(self._hessian_diagonal())
        assert hessian is not None
        scaled = np.nan_to_num(hessian / units / units[:, None])[np.ix_(free, free)]
        return bool(np.linalg.eigvalsh(scaled)[0] < 1e-4)

    def _lower_along(self, way: Floats) -> Point | None:
        """Step ever further, until f changes by more than its rounding."""
        objective, (x, value, gradient) = self._objective, self._point
        for size in 1e-3, 0.1, 10:
            place = objective.clip(x + size * way)
            change = objective.value(place) - value if (place != x).any() else math.inf
            if change < -1e-13 * abs(value):
                return objective.point(place, value + change)
            if change > 1e-13 * abs(value) or (place != x + size * way).any():
                return None
        fall = self._history.values[max(-3, -len(self._history.values))] - value
        is_fading = not objective.is_exact and 0 < fall < 1e-6 * abs(value)
        if way @ (x - self._start) > 0 and (gradient @ way < 0 or is_fading):
            raise Unbounded("f levels off, and has no minimum this way. Give `bounds`.")
        return None

    def _resume(self, lower: Point) -> None:
        self._move(lower)
        self._measure_curvature()
        self._restart()

    def _escape_saddle(self, free: Mask) -> Point | None:
        """Return a lower point, if the slope is 0 only because this is a maximum or a saddle."""
        if not free.any():
            return None
        objective, point = self._objective, self._point
        units, way = np.sqrt(self._hessian_diagonal())[free], np.zeros(len(free))
        if len(free) <= 10 or isinstance(self._direction, NewtonDirection):
            hessian = objective.hessian(point)[np.ix_(free, free)] / units / units[:, None]
            curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian))
            least, way[free] = curvatures[0], axes[:, 0] / units
        else:
            curvatures = np.where(free, objective.curvatures, math.inf)
            least, way[curvatures.argmin()] = curvatures.min(), 1.0
        if least >= 0:
            return None
        way /= np.abs(way / objective.probe_steps).max()
        for size in 1e4, -1e4, 1e2, -1e2, 1, -1, 1e6, -1e6:
            x = objective.clip(point.x + size * way)
            value = objective.value(x)
            is_lower = value < point.value - 1e-12 * abs(point.value)
            if is_lower and (new := objective.point(x, value)):
                if not isinstance(self._step, LineSearch):
                    raise Stop("The slope is 0 here, but at a maximum or a saddle point.")
                return new
        return None

    def _measure_curvature(self, *, always: bool = False) -> None:
        x, last = self._point.x, self._measured_at
        if always or last is None or (np.abs(x - last) > 10 * self._objective.probe_steps).any():
            gradient = self._objective.measure_curvature(x, self._point.value)
            if not np.isfinite(gradient).all():
                raise Stop("f has no finite slope here. Try another `start`.")
            self._point, self._measured_at = self._point._replace(gradient=gradient), x

    def _restart(self) -> None:
        self._direction.restart(self._hessian_diagonal())
        self._restarted_at = self._point.value

    def _hessian_diagonal(self) -> Floats:
        """Return the size of each entry, with a guess where none could be measured."""
        x, _, gradient = self._point
        curvatures, sizes = np.abs(self._objective.curvatures), np.where(x == 0, 1.0, np.abs(x))
        is_seen = curvatures > 1e-300
        gains = np.where(is_seen, gradient**2 / curvatures, np.abs(gradient) * sizes)
        guess = np.clip((gains.max() or 1.0) / sizes**2, 1e-300, 1e300)
        return np.where(is_seen, curvatures, guess)

    def _free(self) -> Mask:
        return ~self._objective.blocks(self._point.x, -self._point.gradient)
