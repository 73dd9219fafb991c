"""A curve that is a Python function f(x, a, b, ...), with a Jacobian from finite differences."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

import numpy as np

from widrow.arrays import Floats
from widrow.curves.data import NumberColumns, columns_of, is_series, table_of
from widrow.curves.model import Curve
from widrow.errors import InputError
from widrow.optimize.levenberg_marquardt import EPSILON

_ROW = "row"
"""Where the function gets x as it was given, this column picks rows from all that it returns."""
_MISFITS = AttributeError, LookupError, TypeError, ValueError
"""What a function raises for an argument of the wrong kind."""


@dataclass(frozen=True)
class FunctionCurve(Curve):
    function: Callable[..., Any]
    positional: tuple[str, ...]
    """The arguments after x that are passed by position. The others are passed by name."""
    constants: dict[str, Any]
    """The arguments that are passed as they are, and not as floats."""
    form: str = "as given"
    """How it gets x: as an "array", a "dict", a matrix of "columns" or "rows", or "as given"."""
    given: Any = None
    axes: Floats | None = None
    """Directions in which the fit's errors are independent, along which differences are exact."""
    _forgiven: tuple[type[Exception], ...] = (ArithmeticError, ValueError)
    _raised: list[str] = field(default_factory=list)
    _broadcasts: dict[int, bool] = field(default_factory=dict)
    """For x of one or two axes, whether a column of values for each parameter is known to work."""
    precision = 1e-10
    takes_blocks = False

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", "f").replace("<lambda>", "f")
        return f"{name}(x, {', '.join(self.parameters)})"

    def at(self, x: Any, params: Floats) -> tuple[Curve, NumberColumns, tuple[int, ...]]:
        curve = replace(self, _forgiven=(), given=x)
        if self.form != "as given":
            return Curve.at(curve, np.transpose(x) if self.form == "rows" else x, params)
        shape = np.shape(curve.call({}, params))
        return curve, {_ROW: np.arange(math.prod(shape), dtype=np.float64)}, shape

    def call(self, x: NumberColumns, params: Floats) -> Any:
        """Return whatever the function does."""
        if self._takes_params_alone:  # a fast path
            return self.function(self._x(x), *params)
        values = {name: np.float64(value) for name, value in self.fixed.items()} | self.constants
        values.update(zip(self.free, params, strict=True))
        return self.function(self._x(x), *map(values.pop, self.positional), **values)

    @cached_property
    def _takes_params_alone(self) -> bool:
        return not (self.fixed or self.constants) and self.positional == self.parameters

    def values(self, params: Floats, x: NumberColumns) -> Floats:
        count = len(next(iter(x.values())))
        try:
            values = np.asarray(self.call(x, params))
        except self._forgiven as error:
            self._raised[:] = [repr(error)]
            return np.full(count, np.nan)
        if self.form == "as given" and values.size > 1:
            values = values.ravel()[x[_ROW].astype(np.intp)]
        if values.shape == (count,) and values.dtype == np.float64:
            return values.copy()  # the function may write to the same array next time
        _check(values, count)
        return np.full(count, values.ravel(), np.float64)

    def jacobian(self, params: Floats, x: NumberColumns, out: Floats) -> None:
        out[:] = self.values(params, x)
        if not (rows := np.isfinite(out[-1])).any():
            return
        size = float(np.abs(out[-1, rows]).max())
        centre = _Centre(params, out[-1], slice(None) if rows.all() else rows, size)

        def along(steps: Floats, noise: float) -> Floats:
            pairs = [_difference(self, x, centre, step, noise) for step in steps]
            changes, taken = map(np.array, zip(*pairs, strict=True))
            if np.count_nonzero(taken) == len(taken):
                return np.asarray(changes / taken.sum(axis=1)[:, None])
            units = np.abs(taken).max(axis=0)
            return np.asarray(np.linalg.inv(taken / units) @ changes / units[:, None])

        first_steps = np.diag(6e-6 * np.where(params == 0, 1, np.abs(params)))
        out[:-1] = along(first_steps, EPSILON)
        # In sin(w*x + p) at a large x, rounding swamps what tells w's slope from p's. Differences
        # along the Jacobian's singular vectors measure that part directly.
        noise = EPSILON * (np.abs(params) @ np.abs(out[:-1, centre.rows])).max() / size
        if not 1e3 * EPSILON < noise < 1e-3:
            return
        out[:-1] = along(first_steps, noise)
        for _ in range(2 if len(params) > 1 else 0):
            slopes, axes = out[:-1, rows], self.axes
            norms = np.linalg.norm(slopes, axis=1)
            if (
                axes is None
                and rows.sum() >= len(params)
                and 0 < norms.min() <= norms.max() < 1e150
            ):
                axes = np.linalg.svd(slopes / norms[:, None], full_matrices=False)[0].T / norms
            if axes is not None and (rises := np.abs(axes @ slopes).max(axis=1)).all():
                out[:-1] = along(axes * (np.cbrt(noise) * size / rises)[:, None], noise)

    def batch(
        self, points: Floats, x: NumberColumns, by: tuple[int, ...], linear: bool = False
    ) -> Floats:
        out = np.empty((len(points), len(by) + 1, next(iter(x.values())).shape[-1]))
        out[:, -1] = values = self._values_at(points, x)
        for row, k in enumerate(by):
            moved = points.copy()
            moved[:, k] += 1 if linear else 1.5e-8 * np.where(points[:, k] == 0, 1, points[:, k])
            rises = self._values_at(moved, x) - values
            excess = np.linalg.norm(rises, axis=1) / (1e-4 * np.linalg.norm(values, axis=1))
            if not linear and (is_long := excess > 1).any():  # as for a time stamp
                moved[is_long, k] = (points[:, k] * (1 + 1.5e-8 / np.fmin(30 * excess, 1e6)))[
                    is_long
                ]
                rises = self._values_at(moved, x) - values
            out[:, row] = rises / (moved - points)[:, k, None]
        return out

    def _values_at(self, points: Floats, x: NumberColumns) -> Floats:
        """Return the values at each point. One call for all is a fast path, once checked."""
        shape, at_once = next(iter(x.values())).shape, None
        is_known = len(shape) in self._broadcasts
        if self.form in ("array", "dict") and self._broadcasts.get(len(shape), len(points) > 8):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                at_once = np.asarray(self.call(x, points.T[:, :, None].copy()), np.float64)
        if at_once is not None and at_once.shape == (len(points), shape[-1]) and is_known:
            return at_once
        values = np.empty((len(points), shape[-1]))
        for i, point in enumerate(points):
            values[i] = self.values(
                point, x if len(shape) == 1 else {k: v[i] for k, v in x.items()}
            )
        if not is_known and len({row.tobytes() for row in values if np.isfinite(row).all()}) > 8:
            fits = at_once is not None and at_once.shape == values.shape
            self._broadcasts[len(shape)] = fits and np.allclose(
                cast(Floats, at_once), values, 1e-11, 0, equal_nan=True
            )
        return values

    def is_rowwise(self, points: Floats, x: NumberColumns) -> bool:
        if self.form == "as given":
            return False
        rows = slice(1, None, 2)
        try:
            part = self.batch(points, {name: column[rows] for name, column in x.items()}, ())
        except (InputError, IndexError):  # it has arrays of its own, with a value for each row
            return False
        whole = self.batch(points, x, ())[:, :, rows]
        return bool(np.isfinite(part).any() and np.allclose(part, whole, 1e-9, 0, equal_nan=True))

    def jumps(self, params: Floats, x: NumberColumns) -> list[int]:
        """Those that have no slope here, or that make the curve jump as they pass a value of x."""
        middle, found = self.values(params, x), []
        for k, value in enumerate(params):

            def change(low: float, high: float, k: int = k) -> float:
                ends = np.array([params, params])
                ends[:, k] = low, high
                return float(np.abs(self.values(ends[1], x) - self.values(ends[0], x)).max())

            nudge = 1e-7 * abs(value) or 1e-7
            has_jump = change(value - nudge, value + nudge) == 0
            for column in (x[name] for name in self.predictors):
                if not has_jump and column.min() <= value <= column.max():
                    near = column[np.abs(column - value).argmin()]
                    nudge = max(1e-11 * np.ptp(column), 2 * np.spacing(abs(near)))
                    has_jump = change(near - nudge, near + nudge) > 1e-4 * float(np.ptp(middle))
            found += [k] * bool(has_jump)
        return found

    def defaults(self) -> Floats:
        known = inspect.signature(self.function).parameters
        values: list[Any] = [known[name].default if name in known else None for name in self.free]
        is_whole = all(_is_number(value) and math.isfinite(value) for value in values)
        return np.array([values] * is_whole, np.float64).reshape(-1, len(values))

    def why_undefined(self) -> str:
        return "".join(f" The function raised {error}." for error in self._raised)

    def _x(self, x: NumberColumns) -> Any:
        if self.form == "as given":
            return self.given.copy() if isinstance(self.given, np.ndarray) else self.given
        if self.form == "array":
            return _read_only(x[self.predictors[0]])
        columns = {name: _read_only(x[name]) for name in self.predictors}
        if self.form in ("rows", "columns"):
            return np.stack([*columns.values()], axis=int(self.form == "columns"))
        return columns


def function_curve(
    function: Callable[..., Any], x: Any, rows: int, start: Any, fixed: Any
) -> tuple[FunctionCurve, NumberColumns]:
    """Return the curve and its columns, having found by trial calls what the function takes."""
    start, fixed = (dict(given) if isinstance(given, Mapping) else {} for given in (start, fixed))
    curve, wholes = _from_signature(function, start, fixed)
    curve = replace(curve, given=x)

    def trial(curve: FunctionCurve, columns: NumberColumns) -> Any:
        """Return the function's values, or the error that says it can't take such arguments."""
        values = [(start | fixed).get(name, wholes.get(name)) for name in curve.free]
        try:
            return curve.call(
                columns, np.array([v if _is_number(v) else 1.0 for v in values], float)
            )
        except _MISFITS as error:
            return error
        except ArithmeticError:
            return None

    def fails(curve: FunctionCurve, columns: NumberColumns, *names: str) -> bool:
        return isinstance(trial(_with_integers(curve, wholes, names), columns), Exception)

    try:
        form, columns = _as_columns(x, rows)
        plain, complaint = replace(curve, form=form, predictors=tuple(columns)), None
    except InputError as error:
        plain, columns, complaint = curve, {}, error
    if not fails(plain, columns, *wholes) or fails(curve, {}, *wholes):
        curve = plain
    if wholes and fails(curve, columns) and not fails(curve, columns, *wholes):
        needed = [name for name in wholes if fails(curve, columns, *(wholes.keys() - {name}))]
        curve = _with_integers(curve, wholes, needed, fixed)
    values = trial(curve, columns)
    if isinstance(values, Exception) and complaint:
        raise complaint from values
    if curve.form == "as given":
        if not (values is None or isinstance(values, Exception)):
            _check(np.asarray(values), rows)
        columns = _hints(x, rows, values)
        curve, columns[_ROW] = (
            replace(curve, predictors=(*columns,) or (_ROW,)),
            np.arange(rows, dtype=np.float64),
        )
    elif curve.form == "dict" and isinstance(values, np.ndarray):
        for name in curve.predictors:  # a gap in a column that it doesn't use shouldn't cost a row
            rest = replace(curve, predictors=tuple(k for k in curve.predictors if k != name))
            other = trial(rest, columns) if rest.predictors else None
            if isinstance(other, np.ndarray) and np.array_equal(other, values, equal_nan=True):
                curve, _ = rest, columns.pop(name)
    return curve, columns


def _from_signature(
    function: Callable[..., Any], start: dict[str, Any], fixed: dict[str, Any]
) -> tuple[FunctionCurve, dict[str, Any]]:
    """Return the curve, and the arguments whose values are integers, which may have to stay so."""
    arguments = list(inspect.signature(function).parameters.values())[1:]
    kinds, named = {a.kind for a in arguments}, start | fixed
    arguments = [a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
    positional = [a.name for a in arguments if a.kind != a.KEYWORD_ONLY]
    values = {
        a.name: 0.0 if a.default is a.empty or a.name in start else a.default
        for a in arguments
        if a.kind != a.KEYWORD_ONLY or a.default is a.empty or a.name in named
    }
    if kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
        extra = [name for name in named if name not in values]
        positional += extra * (inspect.Parameter.VAR_POSITIONAL in kinds)
        values |= dict.fromkeys(extra, 0.0)
    values |= {name: value for name, value in fixed.items() if name in values}
    constants = {name: value for name, value in values.items() if not _is_number(value)}
    if not (parameters := tuple(name for name in values if name not in constants)):
        raise InputError(
            "The function must be f(x, a, b, ...). If it is f(x, *p), name each in `start`."
        )
    wholes = {name: values[name] for name in parameters if isinstance(values[name], Integral)}
    return FunctionCurve(parameters, (), function, tuple(positional), constants), wholes


def _with_integers(
    curve: FunctionCurve, wholes: dict[str, Any], names: Any, fixed: Any = ()
) -> FunctionCurve:
    """Return the curve with these arguments passed as integers, such as one that counts terms."""
    parameters = tuple(name for name in curve.parameters if name not in names or name in fixed)
    constants = curve.constants | {name: wholes[name] for name in names}
    held = {name: float(wholes[name]) for name in names if name in fixed}
    return replace(curve, parameters=parameters, constants=constants, fixed=held)


def _as_columns(x: Any, rows: int) -> tuple[str, NumberColumns]:
    """Return x as columns of numbers, a value for each row, and the form that they came in."""
    if isinstance(x, Mapping) and any(np.isscalar(value) for value in x.values()):
        return "as given", {}
    table = table_of(x)
    form = "dict" if table.is_named and not is_series(x) else "array"
    if form == "array" and np.ndim(x) == 2:
        form, table = (
            ("rows", table_of(np.transpose(x))) if table.width == rows else ("columns", table)
        )
    numeric = [name for name, column in table.columns.items() if isinstance(column, np.ndarray)]
    columns = columns_of(table, numeric if form == "dict" and numeric else table.columns)
    return (form, columns) if table.length == rows else ("as given", {})


def _hints(x: Any, rows: int, values: Any) -> NumberColumns:
    """Return the arrays of numbers within x, from which the search takes its scales."""

    def arrays(part: Any, depth: int) -> Iterator[Floats]:
        if isinstance(part, np.ndarray) and (part.size == rows or part.ndim < 2):
            if part.dtype.kind in "iuf" and part.size > 1:
                yield part.astype(np.float64).ravel()
        elif hasattr(part, "columns") or isinstance(part, Mapping):
            names = getattr(part, "columns", part)
            yield from (found for name in names for found in arrays(part[name], depth - 1))
        elif hasattr(part, "__array__") and not isinstance(part, np.ndarray):
            yield from arrays(np.asarray(part), depth)
        elif depth and isinstance(part, list | tuple | np.ndarray) and len(part) <= 20:
            yield from (found for item in part for found in arrays(item, depth - 1))
        elif depth and hasattr(part, "__dict__"):
            yield from arrays(vars(part), depth)

    found = list(arrays(x, 3))
    found = [array for array in found if len(array) == rows] or [np.resize(a, rows) for a in found]
    is_defined = np.isfinite(np.ravel(values)) if isinstance(values, np.ndarray) else True
    found = [array for array in found if not (~np.isfinite(array) & is_defined).any()]
    return {f"x{j}" if len(found) > 1 else "x": array for j, array in enumerate(found)}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _check(values: Any, count: int) -> None:
    if values.dtype.kind not in "biuf" or values.size not in (1, count):
        raise InputError(
            f"The function must return a real number for each of {count:,} rows,"
            f" not {values.dtype} of shape {values.shape}."
        )
    if values.dtype.kind == "f" and values.itemsize < 8:
        raise InputError("The function must compute in float64, for its slopes to show.")


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.setflags(write=False)
    return view


class _Centre(NamedTuple):
    """Where differences are taken."""

    params: Floats
    values: Floats
    rows: Any
    """Picks the values that are finite."""
    size: float
    """The largest of those."""


def _difference(
    curve: Curve, x: NumberColumns, centre: _Centre, step: Floats, noise: float
) -> tuple[Floats, Floats]:
    """Return a central difference, and its step: long enough to clear the rounding, whose relative
    size is `noise`, and short enough to be straight. The `step` given is only a first guess.
    """
    (params, middle, rows, size), may_widen, ideal = centre, True, math.cbrt(noise)
    for _ in range(8):
        taken = (params + step) - params
        above = curve.values(params + taken, x) - middle
        below = middle - curve.values(params - taken, x)
        across = above + below
        rise, bend = float(abs(across[rows]).max()), float(abs((above - below)[rows]).max())
        if not math.isfinite(rise):  # at the edge of the function's domain
            return np.where(np.isfinite(above), above, below), taken
        if bend > 16 * ideal * rise + 45 * noise * size and (abs(step) > 1e-14 * abs(params)).any():
            step, may_widen = step / 30, False
        elif rise < ideal / 60 * size and may_widen:
            step = step * (min(1.6 * ideal * size / rise, 1e4) if rise else 1e4)
        else:
            break
    return across / 2, taken
