"""Each method of `minimize`, put together from a direction and a step."""

import difflib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError, quoted, quoted_list
from widrow.optimize.descent import LocalSearch
from widrow.optimize.directions import BFGS, Direction, LimitedBFGS, NewtonDirection, Steepest
from widrow.optimize.genetic import Population
from widrow.optimize.objective import Objective
from widrow.optimize.result import Result
from widrow.optimize.steps import FixedStep, LineSearch, StepControl
from widrow.optimize.trail import Endless, Stop, Trail
from widrow.schedules import Schedule, VariableStep, as_schedule, number_or_schedule
from widrow.settings import number, optional, switch, validate, whole

MOST_VARIABLES = {
    "gradient": math.inf,
    "newton": 2_500,
    "bfgs": 2_500,
    "lbfgs": math.inf,
    "genetic": 200,
}
"""For each method."""

share = number("above 0 and below 1", lambda tolerance: 0 < tolerance < 1)


def method_name(name: str, value: Any) -> str:
    """Check the name of a method, in any letter case."""
    key = str(value).lower().replace("-", "")
    if isinstance(value, str) and key in MOST_VARIABLES:
        return key
    close = difflib.get_close_matches(key, MOST_VARIABLES, n=1)
    hint = f' Did you mean "{close[0]}"?' if close else ""
    choices = quoted_list(MOST_VARIABLES)
    raise InputError(f"`{name}` must be one of {choices}, not {quoted(value)}.{hint}")


@dataclass(frozen=True)
class Method:
    """A method and its settings, as `minimize` takes them."""

    method: str
    step_size: float | Schedule | None = None
    guarded: bool = True
    tolerance: float | None = None
    max_iterations: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        validate(
            self,
            method=method_name,
            step_size=optional(number_or_schedule),
            guarded=switch,
            tolerance=optional(share),
            max_iterations=optional(whole(1)),
            seed=whole(0),
        )
        if isinstance(self.step_size, VariableStep):
            raise InputError("VariableStep is for a Filter. Use another `step_size`.")
        if self.method == "genetic" and self._is_fixed:
            raise InputError("A genetic search has no `step_size`, and is always `guarded`.")
        if self.method == "gradient" and self._is_fixed and self.step_size is None:
            raise InputError("Plain gradient descent needs a `step_size`.")

    @property
    def _is_fixed(self) -> bool:
        return self.step_size is not None or not self.guarded

    def run(self, objective: Objective, start: Floats | None, *, keeps_path: bool = True) -> Result:
        """Search from `start`. With none, the objective's bounds must be finite."""
        if (size := len(objective.low)) > (most := MOST_VARIABLES[self.method]):
            raise InputError(
                f'`method="{self.method}"` takes up to {most:,} variables, not {size:,}.'
                ' Use `method="lbfgs"`.'
            )
        trail = Trail(keeps_path=keeps_path)
        with np.errstate(all="ignore"):
            search = self._evolve if self.method == "genetic" else self._descend
            stop = search(objective, start, trail)
        return trail.result(stop, objective.evaluations)

    def _descend(self, objective: Objective, start: Floats | None, trail: Trail) -> Stop:
        start = objective.low / 2 + objective.high / 2 if start is None else start
        if (value := objective.value(start)) == math.inf:
            raise InputError(f"f has no finite value at {start}. Give another `start`.")
        trail.add(start, value)
        step: StepControl = LineSearch(objective)
        usual = max(10_000 if self.method == "gradient" else 2_000, 20 * min(len(start), 1_000))
        if self._is_fixed:
            objective.sharpen()  # so that the path is the textbook's
            step = FixedStep(objective, as_schedule(self.step_size or 1.0), guarded=self.guarded)
            usual *= 5
        descent = LocalSearch(
            objective, self._direction(objective), step, trail, self._tolerance(objective)
        )
        return descent.run(self.max_iterations or usual)

    def _tolerance(self, objective: Objective) -> float:
        return self.tolerance or (1e-8 if objective.is_exact else 1e-7)

    def _direction(self, objective: Objective) -> Direction:
        match self.method:
            case "gradient":
                return Steepest(rescales=not self._is_fixed)
            case "newton":
                objective.sharpen()
                return NewtonDirection(objective, guarded=self.guarded)
        return BFGS(objective) if self.method == "bfgs" else LimitedBFGS()

    def _evolve(self, objective: Objective, start: Floats | None, trail: Trail) -> Stop:
        low, high = objective.low, objective.high
        if start is not None:  # an open side is searched to ten times the start's size
            radius = 10 * np.maximum(np.abs(start), 1.0)
            low = np.where(np.isfinite(low), low, start - radius)
            high = np.where(np.isfinite(high), high, start + radius)
        population = Population(objective, low, high, start, self.seed)
        trail.add(*(population.best() if start is None else population.first()))
        stop = population.evolve(trail, self.max_iterations or 1_000 + 100 * len(low))
        if trail.values[-1] == math.inf:
            return Stop("f had no finite value anywhere that was tried. Check the `bounds`.")
        polish = LocalSearch(
            objective, BFGS(objective), LineSearch(objective), trail, self._tolerance(objective)
        )
        ending = polish.run(1_000)
        return ending if isinstance(ending, Endless) else stop
