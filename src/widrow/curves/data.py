"""The rows that a curve is fitted to, from what users hold."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError, notify, quoted
from widrow.formula import Formula
from widrow.io.objects import as_column, as_table
from widrow.io.table import Column, Table, as_coded, as_numbers, is_number, no_such_column

NumberColumns = dict[str, Floats]


@dataclass(frozen=True)
class Data:
    """Finite numbers, with a row's `weights` being 1/sigma. A stack has a row for each group."""

    x: NumberColumns
    y: Floats
    weights: Floats | None = None
    y_name: str = "y"

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Data":
        weights = None if self.weights is None else self.weights[rows]
        return Data({k: v[rows] for k, v in self.x.items()}, self.y[rows], weights, self.y_name)

    def joined(self, others: list["Data"]) -> "Data":
        parts = [self, *others]
        x = {name: np.concatenate([part.x[name] for part in parts]) for name in self.x}
        weights = [part.weights for part in parts if part.weights is not None]
        y = np.concatenate([part.y for part in parts])
        return Data(x, y, np.concatenate(weights) if weights else None, self.y_name)

    def weighted(self, values: Floats) -> Floats:
        if self.weights is None:
            return values
        return values * (
            self.weights[:, None] if values.ndim > self.weights.ndim == 2 else self.weights
        )


def stacked(groups: list[Data]) -> Data:
    """Return groups of one length as a stack."""
    x = {name: np.array([group.x[name] for group in groups]) for name in groups[0].x}
    weights = None if groups[0].weights is None else np.array([group.weights for group in groups])
    return Data(x, np.array([group.y for group in groups]), weights)


class Equation(NamedTuple):
    """A formula, with the left side that it may have."""

    left: Formula | None
    right: Formula

    def target(self, table: Table, y: Any) -> Any:
        """Return the left side's values, from `y` or else from the table's columns."""
        if y is None and self.left is None:
            raise InputError('Give `y`, or a formula with two sides, as in "y ~ a*x + b".')
        if self.left is None:
            return y
        names = self.left.variables
        if y is not None:
            own = next((name for name in names if name not in table.columns), names[0])
            table = Table(table.length, table.columns | {own: as_column(y, "y")[1]})
        return computed(self.left, columns_of(table, names))


@lru_cache(maxsize=128)
def equation_of(text: str) -> Equation:
    sides = re.fullmatch(r"((?:`[^`]*`|[^`~=<>!])*)(?:~|=(?!=))(.*)", text, re.DOTALL)
    if not sides:
        return Equation(None, Formula(text))
    if not (sides[1].strip() and Formula(sides[1]).variables):
        raise InputError('The left side must name a column, as in "y ~ a*x + b".')
    Formula(" " * sides.start(2) + sides[2])  # so that an error counts from the left end
    return Equation(Formula(sides[1].strip()), Formula(sides[2].strip()))


def computed(formula: Formula, columns: NumberColumns) -> Table:
    """Work out a formula of columns. It may be missing only where one of them is."""
    inputs = [columns[name] for name in formula.variables]
    length, name = len(next(iter(columns.values()))), str(formula).replace("`", "")
    if len(lengths := {len(column) for column in inputs}) > 1:
        raise InputError(f"The columns of {name} differ in length: {sorted(lengths)}.")
    values = np.broadcast_to(formula(inputs), length)
    if (is_wrong := ~np.isfinite(values) & np.isfinite(inputs).all(axis=0)).any():
        row = int(is_wrong.argmax())
        given = ", ".join(f"{k} = {columns[k][row]:g}" for k in formula.variables)
        raise InputError(f"{name} is undefined for {given}. Fix the row, or empty it.", row=row)
    return Table(length, {name: values})


def table_of(x: Any) -> Table:
    """Return x as columns. A lone array is named x, and those of a matrix x0, x1, ..."""
    if type(x) is np.ndarray and x.ndim == 1 and x.dtype.kind == "f":  # a fast path
        return Table(len(x), {"x": x}, is_named=False)
    if hasattr(x, "keys") and not hasattr(x, "ndim"):
        count = max((len(x[name]) for name in x if hasattr(x[name], "__len__")), default=1)
        x = {name: [x[name]] * count if np.isscalar(x[name]) else x[name] for name in x}
    table = as_table([x] if np.isscalar(x) or getattr(x, "shape", None) == () else x)
    if table.is_sparse or any(len(rows) < table.length for rows in (table.present or {}).values()):
        raise InputError("x must have a value in each column of each row. Mark a gap with NaN.")
    if table.is_named:
        return table
    names = ["x"] if table.width == 1 else [f"x{j}" for j in range(table.width)]
    return Table(table.length, table.renamed(names).columns, is_named=False)


def is_series(x: Any) -> bool:
    """Whether x is one bare column, whose name, if it has one, need not be the formula's."""
    return len(getattr(x, "shape", ())) == 1


def columns_of(table: Table, names: Iterable[str]) -> NumberColumns:
    """Return these columns as numbers, with NaN for a missing one."""
    for name in names:
        if name not in table.columns:
            raise no_such_column(name, table.columns)
    return {name: _numbers(table.columns[name], name) for name in names}


def read(x: NumberColumns, y: Any, sigma: Any) -> tuple[Data, Any]:
    """Return the rows that lack no number, and their places among those given."""
    y_name, column = as_column(y, "y")
    y_name = y_name or "y"
    targets, deviations = _numbers(column, y_name), None
    named = [*x.items(), (y_name, targets)]
    if sigma is not None:
        name, column = as_column([sigma] if np.isscalar(sigma) else sigma, "`sigma`")
        deviations = _numbers(column, name := name or "sigma")
        if (is_wrong := deviations <= 0).any():
            problem = f"A standard deviation must be above 0, not {deviations[is_wrong][0]:g}."
            raise InputError(f"{problem} Fix it.", row=int(is_wrong.argmax()), column=name)
        deviations = np.resize(deviations, len(targets)) if np.isscalar(sigma) else deviations
        named.append((name, deviations))
    for name, values in named:
        if len(values) != len(targets):
            counts = f"{len(values):,} rows, but {quoted(y_name)} has {len(targets):,}"
            raise InputError(f"It has {counts}. Give each the same.", column=name)
    data = Data(x, targets, None if deviations is None else 1 / deviations, y_name)
    gaps = [(name, np.isnan(values)) for name, values in named if not np.isfinite(values).all()]
    if not gaps:
        return data, range(len(data))
    for name, values in named:
        if (is_wrong := np.isinf(values)).any():
            problem = "It is infinite. Fix it, or mark it as missing."
            raise InputError(problem, row=int(is_wrong.argmax()), column=name)
    kept = np.flatnonzero(~np.any([is_missing for _, is_missing in gaps], axis=0))
    where = " or ".join(quoted(name) for name, _ in gaps)
    notify(
        f"Left out {len(data) - len(kept):,} of {len(data):,} rows, missing a number in {where}."
    )
    return data[kept], kept


def groups_of(by: Any, x: Any, rows: int, kept: Any) -> tuple[str, dict[Any, Integers]]:
    """Return the grouping's name, and for each group its places among the `kept` rows.

    `by` is a label for each row, or names one or more of x's columns.
    """
    table = table_of(x) if hasattr(x, "keys") or hasattr(x, "columns") else Table(0)
    names = [by] if isinstance(by, str) else by
    if isinstance(by, str) or (
        isinstance(by, list | tuple)
        and 0 < len(by) < rows
        and all(isinstance(k, str) and k in table.columns for k in by)
    ):
        if absent := [name for name in names if name not in table.columns]:
            if not table.columns:
                raise InputError("x has no named columns, so `by` must be a label for each row.")
            raise no_such_column(absent[0], table.columns)
        columns = [table.columns[name] for name in names]
    else:
        name, column = as_column(by, "`by`")
        names, columns = [name or "group"], [column]
    if len(columns[0]) != rows:
        raise InputError(
            f"`by` has {len(columns[0]):,} rows, but y has {rows:,}. Give each the same."
        )
    coded = [as_coded(column, name) for name, column in zip(names, columns, strict=True)]
    codes, which = np.unique(np.transpose([c.codes for c in coded]), axis=0, return_inverse=True)
    labels = [tuple(c.values[k] for c, k in zip(coded, row, strict=True)) for row in codes.tolist()]
    which = which.ravel()[np.asarray(kept, np.intp)]
    ends = np.bincount(which, minlength=len(labels)).cumsum()
    groups = dict(zip(labels, np.split(np.argsort(which, kind="stable"), ends[:-1]), strict=True))
    if lost := sum(len(groups.pop(label)) for label in labels if None in label):
        notify(
            f"Left out {lost:,} of {rows:,} rows, which have no {' or '.join(map(quoted, names))}."
        )
    if not groups:
        raise InputError("No row is in a group, so there is nothing to fit.")
    return ", ".join(names), {
        k[0] if len(k) == 1 else k: groups[k] for k in sorted(groups, key=_natural)
    }


def _natural(label: tuple[Any, ...]) -> list[Any]:
    """Sort numbers by value, and well A2 before A10."""
    return [
        [(0, part)]
        if is_number(part)
        else [(0, int(p)) if p.isdecimal() else (1, p) for p in re.split(r"(\d{1,18})", str(part))]
        for part in label
    ]


def _numbers(column: Column, name: str) -> Floats:
    """Return a copy, so that a fit's picture doesn't change with the user's array."""
    return np.array(as_numbers(column, name, "Fix it, or mark it as missing."), np.float64)
