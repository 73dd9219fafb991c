"""`minimize`, and its methods, each of which pairs a search direction with a step length."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError, quoted, quoted_list
from widrow.optimize.descent import LocalSearch
from widrow.optimize.differential_evolution import DifferentialEvolution
from widrow.optimize.directions import BFGS, Direction, LimitedBFGS, NewtonDirection, Steepest
from widrow.optimize.line_search import FixedStep, LineSearch, StepControl
from widrow.optimize.objective import (
    Differentiable,
    FiniteDifferences,
    Objective,
    as_formula,
    function_or_none,
)
from widrow.optimize.result import History, Result, Stop, Unbounded
from widrow.schedules import Schedule, VariableStep, as_schedule, number_or_schedule
from widrow.settings import number, optional, switch, validate, whole

if TYPE_CHECKING:
    from widrow.formula import Formula

_OPEN = (None, None)


def minimize(
    f: "Callable[[Floats], Any] | Formula | str",
    start: Any = None,
    *,
    method: str = "bfgs",
    gradient: Callable[[Floats], Any] | None = None,
    hessian: Callable[[Floats], Any] | None = None,
    bounds: Any = None,
    step_size: float | Schedule | None = None,
    guarded: bool = True,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    seed: int = 0,
) -> Result:
    """Find a minimum of `f`: a function of a 1-d array, or a formula.

    `method` is "gradient", "newton", "bfgs", "lbfgs", or "genetic", which looks for the lowest
    of many minima. Each searches its line unless given a `step_size`, and `guarded=False` is the
    plain textbook iteration. Derivatives are exact for a formula, and otherwise numerical unless
    given. `bounds` has a (low, high) pair for each variable, with None for an open side. For a
    formula, `start` and `bounds` may be dicts, and `x` is in the sorted order of its variables.

    >>> result = minimize("(1 - x)^2 + 100*(y - x^2)^2", {"x": -1.2, "y": 1})
    >>> result.x.round(8), result.converged
    (array([1., 1.]), True)
    """
    search = Method(method, step_size, guarded, tolerance, max_iterations, seed)
    gradient, hessian = function_or_none("gradient", gradient), function_or_none("hessian", hessian)
    names = None
    if formula := as_formula("f", f):
        names, f = formula.variables, formula._value
        gradient, hessian = gradient or formula._gradient, hessian or formula._hessian
    assert callable(f)
    first = None if start is None else _point(_in_order("start", start, names), names)
    low, high = _box(_in_order("bounds", bounds, names, _OPEN), first, names)
    objective: Objective = (
        Differentiable(f, gradient, low, high, hessian)
        if gradient
        else FiniteDifferences(f, low, high, hessian)
    )
    return search.run(objective, first)


def _in_order(option: str, given: Any, names: tuple[str, ...] | None, absent: Any = None) -> Any:
    """Turn a dict by variable into a list."""
    if not isinstance(given, Mapping):
        return given
    if names is None:
        raise InputError(f"`{option}` can be a dict only for a formula. Give a sequence.")
    listed = quoted_list(names)
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"`{option}` has {quoted(unknown[0])}, but the variables are {listed}.")
    if absent is None and (missing := [name for name in names if name not in given]):
        raise InputError(f"`{option}` has no {quoted(missing[0])}. It needs {listed}.")
    return [given.get(name, absent) for name in names]


def _point(start: Any, names: tuple[str, ...] | None) -> Floats:
    try:
        x = np.atleast_1d(start).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        x = np.empty(0)
    if x.ndim > 1 or not x.size or not np.isfinite(x).all():
        raise InputError(f"`start` must be a finite number for each variable, not {quoted(start)}.")
    if names and len(x) != len(names):
        listed = quoted_list(names)
        raise InputError(f"`start` needs a number for each of {listed}, but has {len(x)}.")
    return x


def _box(bounds: Any, start: Floats | None, names: tuple[str, ...] | None) -> tuple[Floats, Floats]:
    """Return the lower and the upper bounds. A lone pair holds for every variable."""
    size = len(names) if names else None if start is None else len(start)
    try:
        pairs = list(_OPEN if bounds is None else bounds)
        is_lone = len(pairs) == 2 and not any(map(np.iterable, pairs))
        sides = [
            (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for low, high in ([pairs] if is_lone else (_OPEN if p is None else p for p in pairs))
        ]
    except (TypeError, ValueError):
        sides = []
    if not sides or not (is_lone or size in (None, len(sides))):
        count = f"each of the {size} variables" if size else "each variable"
        raise InputError(f"`bounds` must be a (low, high) pair for {count}, not {quoted(bounds)}.")
    low, high = np.broadcast_to(sides, (size or len(sides), 2)).T.copy()

    def refuse(is_wrong: Any, problem: str) -> None:
        if is_wrong.any():
            i = int(is_wrong.argmax())
            name = quoted(names[i]) if names else f"x[{i}]"
            raise InputError(f"The `bounds` of {name} are ({low[i]:g}, {high[i]:g}){problem}")

    refuse(~(low <= high), ". Put the lower one first.")
    if start is not None:
        refuse((start < low) | (start > high), ", and `start` is outside them. Move it inside.")
    elif bounds is None:
        raise InputError("Give a `start`, or `bounds` to search within.")
    else:
        refuse(~np.isfinite(high - low), ". Give a `start`, or make them finite.")
    return low, high


MOST_VARIABLES = {
    "gradient": math.inf,
    "newton": 2_500,
    "bfgs": 2_500,
    "lbfgs": math.inf,
    "genetic": 200,
}
"""For each method."""

relative_tolerance = number("above 0 and below 1", lambda tolerance: 0 < tolerance < 1)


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
            tolerance=optional(relative_tolerance),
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
        history = History(keeps_path=keeps_path)
        with np.errstate(all="ignore"):
            search = self._evolve if self.method == "genetic" else self._descend
            stop = search(objective, start, history)
        return history.result(stop, objective.evaluations)

    def _descend(self, objective: Objective, start: Floats | None, history: History) -> Stop:
        start = objective.low / 2 + objective.high / 2 if start is None else start
        if (value := objective.value(start)) == math.inf:
            raise InputError(f"f has no finite value at {start}. Give another `start`.")
        history.add(start, value)
        step: StepControl = LineSearch(objective)
        usual = max(10_000 if self.method == "gradient" else 2_000, 20 * min(len(start), 1_000))
        if self._is_fixed:
            objective.use_central_differences()  # so that the path is the textbook's
            step = FixedStep(objective, as_schedule(self.step_size or 1.0), guarded=self.guarded)
            usual *= 5
        descent = LocalSearch(
            objective, self._direction(objective), step, history, self._tolerance(objective)
        )
        return descent.run(self.max_iterations or usual)

    def _tolerance(self, objective: Objective) -> float:
        return self.tolerance or (1e-8 if objective.is_exact else 1e-7)

    def _direction(self, objective: Objective) -> Direction:
        match self.method:
            case "gradient":
                return Steepest(rescales=not self._is_fixed)
            case "newton":
                objective.use_central_differences()
                return NewtonDirection(objective, guarded=self.guarded)
        return BFGS(objective) if self.method == "bfgs" else LimitedBFGS()

    def _evolve(self, objective: Objective, start: Floats | None, history: History) -> Stop:
        low, high = objective.low, objective.high
        if start is not None:  # an open side is searched to ten times the start's size
            radius = 10 * np.maximum(np.abs(start), 1.0)
            low = np.where(np.isfinite(low), low, start - radius)
            high = np.where(np.isfinite(high), high, start + radius)
        population = DifferentialEvolution(objective, low, high, start, self.seed)
        history.add(*(population.best() if start is None else population.first()))
        stop = population.evolve(history, self.max_iterations or 1_000 + 100 * len(low))
        if history.values[-1] == math.inf:
            return Stop("f had no finite value anywhere that was tried. Check the `bounds`.")
        polish = LocalSearch(
            objective, BFGS(objective), LineSearch(objective), history, self._tolerance(objective)
        )
        ending = polish.run(1_000)
        return ending if isinstance(ending, Unbounded) else stop
