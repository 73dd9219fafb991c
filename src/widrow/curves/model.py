"""What a fit needs of a curve, its values and its Jacobian; and how a formula gives them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from widrow.arrays import Floats
from widrow.curves.data import NumberColumns, columns_of, is_series, table_of
from widrow.errors import InputError, notify, quoted_list
from widrow.formula import Formula, functions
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

    def at(self, x: Any, params: Floats) -> tuple["Curve", NumberColumns, tuple[int, ...]]:
        """Return the curve for a new x, which lets through what its model raises, as a fit doesn't.

        With it go x's columns, and the shape of the curve's values there.
        """
        table = table_of(x)
        if (is_series(x) or not table.is_named) and table.width == len(self.predictors) == 1:
            table = table.renamed(self.predictors)
        return self, columns_of(table, self.predictors), () if np.isscalar(x) else (table.length,)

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

        `linear` promises that the curve is linear in them. x may have a row for each point.
        """
        raise NotImplementedError

    def is_rowwise(self, points: Floats, x: NumberColumns) -> bool:
        """Whether, at these points, a row's value depends on that row alone."""
        return True

    def jumps(self, params: Floats, x: NumberColumns) -> list[int]:
        """Return the parameters in which the curve is discontinuous, such as a step's edge."""
        raise NotImplementedError

    def defaults(self) -> Floats:
        """Return the start that the model itself suggests as a row, or no rows."""
        return np.empty((0, len(self.free)))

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
        if "e" in names and "e" not in columns and re.search(r"\be\s*(\^|\*\*)", str(formula)):
            notify('"e" is a parameter here, and is fitted. For 2.718..., write exp(...).')
        return cls(tuple(name for name in names if name not in predictors), predictors, formula)

    def __hash__(self) -> int:
        return hash(self.formula)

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
        out = np.empty((len(points), len(by) + 1, x[self.predictors[0]].shape[-1]))
        for k, result in enumerate(self._run(points.T[:, :, None], x, by)):
            out[:, k] = result
        return out

    def jumps(self, params: Floats, x: NumberColumns) -> list[int]:
        names = _in_comparisons(self.formula)
        return [k for k, name in enumerate(self.free) if name in names] if names else []

    @property
    def program(self) -> Program:
        """Gives the value and then each slope, from the fixed parameters, the free, and x."""
        return self._program(range(len(self.free)))

    def _program(self, by: Sequence[int]) -> Program:
        order = (*self.fixed, *self.free, *self.predictors)
        return _program(self.formula, tuple([self.free[k] for k in by]), order)

    def _run(self, params: Floats, x: NumberColumns, by: Sequence[int]) -> list[Any]:
        held = map(np.float64, self.fixed.values())
        value, *slopes = self._program(by)(*held, *params, *(x[name] for name in self.predictors))
        return [*slopes, value]


def warn_of_pi(formula: Formula, columns: list[str]) -> None:
    if "pi" in columns and ("name", "pi") in (token[:2] for token in tokens_of(str(formula))):
        notify("pi is taken for 3.14159. For the column of that name, put it in backticks.")


@lru_cache(maxsize=512)
def _program(formula: Formula, by: tuple[str, ...], order: tuple[str, ...]) -> Program:
    return formula._program([formula._expression, *map(formula._derivative, by)], order)


@lru_cache(maxsize=128)
def _in_comparisons(formula: Formula) -> set[str]:
    steps = formula._expression.atoms(functions.heaviside, functions.sign)
    return {name for name, symbol in formula._symbols.items() if any(s.has(symbol) for s in steps)}
