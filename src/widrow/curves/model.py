"""A curve's values and Jacobian: exact for a formula, and by finite differences for a function."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from widrow.arrays import Floats
from widrow.curves.data import NumberColumns, columns_of, is_series, table_of
from widrow.errors import InputError, notify, quoted_list
from widrow.formula import Formula
from widrow.formula.evaluate import Program
from widrow.formula.parse import tokens_of
from widrow.io.table import Table


@dataclass(frozen=True)
class Curve:
    """A model's values and slopes. `params` has the `free` ones, in order.

    Nothing here warns: callers set NumPy's error state.
    """

    parameters: tuple[str, ...]
    predictors: tuple[str, ...]
    fixed: dict[str, float] = field(default_factory=dict, kw_only=True)
    precision: ClassVar[float]
    """The relative error of its slopes, with a margin."""
    takes_blocks: ClassVar[bool]
    """Whether a row's value is sure to depend on that row alone."""

    @cached_property
    def free(self) -> list[str]:
        return [name for name in self.parameters if name not in self.fixed]

    def columns(self, x: Any) -> NumberColumns:
        """Return the predictors, from any form of x that a fit takes."""
        table = table_of(x)
        if (is_series(x) or not table.is_named) and table.width == len(self.predictors) == 1:
            table = table.renamed(self.predictors)
        return columns_of(table, self.predictors)

    def values(self, params: Floats, x: NumberColumns) -> Floats:
        return self.batch(params[None], x, ())[0, 0]  # type: ignore[no-any-return]

    def jacobian(self, params: Floats, x: NumberColumns, out: Floats) -> None:
        """Write the slope by each parameter in a row of `out`, and the values in its last."""
        raise NotImplementedError

    def repair_jacobian(self, params: Floats, x: NumberColumns, out: Floats) -> None:
        """Replace those of the `jacobian` that are lost where the curve itself is defined."""
        out[:-1][~np.isfinite(out[:-1])] = 0

    def batch(
        self, points: Floats, x: NumberColumns, by: tuple[int, ...], linear: bool = False
    ) -> Floats:
        """Return, for each row of `points`, rough slopes `by` those parameters and then values.

        `linear` promises that the curve is linear in them.
        """
        raise NotImplementedError

    def is_rowwise(self, points: Floats, x: NumberColumns) -> bool:
        """Whether, at these points, a row's value depends on that row alone."""
        return True

    def strict(self) -> "Curve":
        """Return the curve that lets through what its model raises, as a fit doesn't."""
        return self

    def why_undefined(self) -> str:
        """Say what is known of why the curve was undefined, after a space."""
        return ""


@dataclass(frozen=True)
class FormulaCurve(Curve):
    formula: Formula
    precision = 1e-12
    takes_blocks = True

    @classmethod
    def of(cls, formula: Formula, table: Table) -> "FormulaCurve":
        """Take each name that is a column for data, and the others for parameters."""
        names, columns = formula.variables, list(table.columns)
        predictors = tuple(name for name in names if name in table.columns)
        if not predictors or (not table.is_named and len(predictors) < len(columns)):
            listed = quoted_list(columns)
            how = "Spell one exactly, in backticks if it is more than a word."
            if not table.is_named:
                how = 'Use each, or name them with a dict, as in {"t": t}.'
            raise InputError(f"The formula must use the data, whose columns are {listed}. {how}")
        warn_of_pi(formula, columns)
        if "e" not in columns and re.search(r"\be\s*(\^|\*\*)", str(formula)):
            notify('"e" is a parameter here, and is fitted. For 2.718..., write exp(...).')
        return cls(tuple(name for name in names if name not in predictors), predictors, formula)

    def __str__(self) -> str:
        return str(self.formula)

    def jacobian(self, params: Floats, x: NumberColumns, out: Floats) -> None:
        for row, result in zip(out, self._run(params, x, range(len(params))), strict=True):
            row[:] = result

    def repair_jacobian(self, params: Floats, x: NumberColumns, out: Floats) -> None:
        """Take differences where a slope is 0·∞ or ∞/∞, as that of x^b is at x = 0."""
        rows = np.flatnonzero(~np.isfinite(out[:-1]).all(axis=0))
        few, steps = {k: v[rows] for k, v in x.items()}, 6e-6 * np.where(params == 0, 1, params)
        above, below = (self.batch(params + np.diag(h), few, ())[:, 0] for h in (steps, -steps))
        exact = out[:-1, rows]
        out[:-1, rows] = np.where(np.isfinite(exact), exact, (above - below) / (2 * steps[:, None]))
        super().repair_jacobian(params, x, out)

    def batch(
        self, points: Floats, x: NumberColumns, by: tuple[int, ...], linear: bool = False
    ) -> Floats:
        out = np.empty((len(points), len(by) + 1, len(x[self.predictors[0]])))
        for k, result in enumerate(self._run(points.T[:, :, None], x, by)):
            out[:, k] = result
        return out

    def _run(self, params: Floats, x: NumberColumns, by: Sequence[int]) -> list[Any]:
        free = self.free
        order = (*self.fixed, *free, *self.predictors)
        program = _program(self.formula, tuple(free[k] for k in by), order)
        held = map(np.float64, self.fixed.values())
        return program(*held, *params, *(x[name] for name in self.predictors))


def warn_of_pi(formula: Formula, columns: list[str]) -> None:
    if "pi" in columns and ("name", "pi") in (token[:2] for token in tokens_of(str(formula))):
        notify("pi is taken for 3.14159. For the column of that name, put it in backticks.")


parsed = lru_cache(maxsize=128)(Formula)


@lru_cache(maxsize=512)
def _program(formula: Formula, by: tuple[str, ...], order: tuple[str, ...]) -> Program:
    return formula._program([*map(formula._derivative, by), formula._expression], order)


@dataclass(frozen=True)
class FunctionCurve(Curve):
    function: Callable[..., Any]
    form: str
    """How the function gets x: as "array", "dict", or a matrix of "columns" or of "rows"."""
    _forgiven: tuple[type[Exception], ...] = (ArithmeticError, ValueError)
    _raised: list[str] = field(default_factory=list)
    precision = 1e-10
    takes_blocks = False

    @classmethod
    def of(
        cls, function: Callable[..., Any], table: Table, form: str, named: Iterable[str]
    ) -> "FunctionCurve":
        """Read the parameters from the signature. Those behind a * are the `named` ones."""
        arguments = inspect.signature(function).parameters.values()
        _, *names = [a.name for a in arguments if a.kind <= a.POSITIONAL_OR_KEYWORD] or [""]
        if any(a.kind == a.VAR_POSITIONAL for a in arguments):
            names += [name for name in named if name not in names]
        if not names:
            raise InputError(
                "The function must be f(x, a, b, ...). If it is f(x, *p), name each in `start`."
            )
        return cls(tuple(names), tuple(table.columns), function, form)

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", "f").replace("<lambda>", "f")
        return f"{name}(x, {', '.join(self.parameters)})"

    def columns(self, x: Any) -> NumberColumns:
        return super().columns(np.transpose(x) if self.form == "rows" else x)

    def jacobian(self, params: Floats, x: NumberColumns, out: Floats) -> None:
        f = self._caller(x)
        out[:] = f(params)
        if np.isfinite(out[-1]).any():
            for k in range(len(params)):
                out[k] = _slope(f, params, k, out[-1])

    def batch(
        self, points: Floats, x: NumberColumns, by: tuple[int, ...], linear: bool = False
    ) -> Floats:
        f = self._caller(x)
        out = np.empty((len(points), len(by) + 1, len(x[self.predictors[0]])))
        out[:, -1] = [f(point) for point in points]
        for row, k in enumerate(by):
            moved = points.copy()
            moved[:, k] += 1 if linear else 1.5e-8 * np.where(moved[:, k] == 0, 1, moved[:, k])
            out[:, row] = [f(point) for point in moved]
            out[:, row] = (out[:, row] - out[:, -1]) / (moved - points)[:, k, None]
        return out

    def is_rowwise(self, points: Floats, x: NumberColumns) -> bool:
        rows = slice(1, None, 2)
        try:
            part = self.batch(points, {name: column[rows] for name, column in x.items()}, ())
        except (InputError, IndexError):  # it has arrays of its own, with a value for each row
            return False
        whole = self.batch(points, x, ())[:, :, rows]
        return bool(np.isfinite(part).any() and np.allclose(part, whole, 1e-9, 0, equal_nan=True))

    def strict(self) -> Curve:
        return replace(self, _forgiven=())

    def why_undefined(self) -> str:
        return "".join(f" The function raised {error}." for error in self._raised)

    def _caller(self, x: NumberColumns) -> Callable[[Floats], Floats]:
        """Return the function of the free parameters. It is NaN where arithmetic fails."""
        first, *_ = columns = [_read_only(column) for column in x.values()]
        given: Any = dict(zip(x, columns, strict=True)) if self.form == "dict" else first
        if self.form in ("rows", "columns"):
            given = _read_only(np.stack(columns, axis=int(self.form == "columns")))
        arguments = np.array([self.fixed.get(name, 0.0) for name in self.parameters])
        places = [self.parameters.index(name) for name in self.free]

        def call(params: Floats) -> Floats:
            arguments[places] = params
            try:
                values = np.asarray(self.function(given, *arguments))
            except self._forgiven as error:
                self._raised[:] = [repr(error)]
                return np.full(len(first), np.nan)
            if values.dtype.kind not in "biuf" or values.size not in (1, len(first)):
                raise InputError(
                    f"The function must return a real number for each of {len(first):,} rows,"
                    f" not {values.dtype} of shape {values.shape}."
                )
            if values.dtype.kind == "f" and values.itemsize < 8:
                raise InputError("The function must compute in float64, for its slopes to show.")
            return np.full(len(first), values.ravel(), np.float64)

        return call


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


def _slope(f: Callable[[Floats], Floats], params: Floats, k: int, middle: Floats) -> Floats:
    """Take a central difference, wide enough to clear rounding and narrow enough to be straight.

    A parameter's size is only a first guess: it may be near 0, or a time stamp.
    """
    width, may_widen, rows = 6e-6 * (abs(params[k]) or 1), True, np.isfinite(middle)
    size = np.abs(middle[rows]).max()
    for _ in range(6):
        right, left = params.copy(), params.copy()
        right[k], left[k] = params[k] + width, params[k] - width
        above, below = f(right) - middle, middle - f(left)
        slope = (above + below) / (right[k] - left[k])
        rise, bend = np.abs(above + below)[rows].max(), np.abs(above - below)[rows].max()
        if not math.isfinite(rise):  # at the edge of the function's domain
            return np.where(np.isfinite(above), above, below) / width
        if bend > 1e-4 * rise + 1e-14 * size and width > 1e-14 * abs(params[k]):
            width, may_widen = width / 30, False
        elif rise < 1e-7 * size and may_widen:
            width *= min(1e-5 * size / rise, 1e4) if rise else 1e4
        else:
            break
    return slope  # type: ignore[no-any-return]
