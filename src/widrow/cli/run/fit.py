"""`widrow fit`: parse its equation and flags, read the observations, and format the result."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widrow.cli.flags import listed
from widrow.cli.messages import say, within
from widrow.curves.data import NumberColumns, columns_of
from widrow.curves.model import warn_of_pi
from widrow.curves.result import CurveFit
from widrow.display import known
from widrow.errors import InputError, quoted
from widrow.formula import Formula
from widrow.io.block import Block, Dialect, concatenate, located, normalize_name
from widrow.io.reader import Reader, RowFilter
from widrow.io.table import Table, no_such_column

_CALLS = {"huber": "Huber", "correntropy": "Correntropy", "quantile": "Quantile"}


class Equation(NamedTuple):
    left: Formula
    right: Formula

    @classmethod
    def parse(cls, text: str) -> "Equation":
        sides = re.fullmatch(r"((?:`[^`]*`|[^`~=])*)[~=](.*)", text, re.DOTALL)
        if not sides or not sides[1].strip():
            raise InputError('The formula needs two sides, as in "y ~ a*x + b".')
        for side in sides[1], " " * sides.start(2) + sides[2]:  # an error counts from the left end
            Formula(side)
        left, right = (Formula(side.strip()) for side in sides.groups())
        if not left.variables:
            raise InputError('The left side must name a column, as in "y ~ a*x + b".')
        return cls(left, right)


@dataclass(frozen=True)
class Observations:
    x: Table
    y: Table
    sigma: Table | None
    block: Block

    @classmethod
    def read(
        cls,
        paths: list[str],
        equation: Equation,
        sigma: str | None,
        dialect: Dialect,
        skips_bad_rows: bool,
    ) -> "Observations":
        """Read the columns that are named, and say which names are left for parameters."""
        left, right = equation
        with Reader(paths, left.variables[0], dialect, "Fix the cell, or leave it empty.") as file:
            names = list(file.kinds)
            spread = None if sigma is None else _spread(sigma, file)
            predictors = [name for name in right.variables if name in names]
            wanted = [*left.variables, *predictors, *(spread.variables if spread else ())]
            for name in wanted:
                if name not in names:
                    raise located(no_such_column(name, names), file.name)
                if file.kinds[name] == "date":
                    raise InputError("It holds dates. Give them as numbers.", column=name)
            _say_roles(equation, names)
            block = concatenate(
                file.blocks(dict.fromkeys(wanted, "number"), RowFilter(skips_bad_rows))
            )
        with within(block):
            columns = columns_of(block.table, wanted)
            y = _computed(left, columns)
            deviations = None if spread is None else _computed(spread, columns)
        return cls(Table(y.length, {k: columns[k] for k in predictors}), y, deviations, block)


def _spread(text: str, file: Reader) -> Formula:
    """Return --sigma as a formula. A column's name needs no backticks here."""
    if normalize_name(text) not in map(normalize_name, file.kinds):
        with suppress(InputError):
            return Formula(text)
    return Formula(f"`{file.find(text)}`")


def _say_roles(equation: Equation, columns: list[str]) -> None:
    names = equation.right.variables
    data, parameters = [n for n in names if n in columns], [n for n in names if n not in columns]
    if not data:
        raise InputError(
            f"The right side names no column. The columns are {', '.join(map(quoted, columns))}."
            " Spell one exactly, in backticks if it is more than a word."
        )
    say(f"Parameters: {', '.join(parameters) or 'none'}. Columns: {', '.join(data)}.")
    unused = {normalize_name(c): c for c in columns if c not in (*data, *equation.left.variables)}
    for name in parameters:
        if twin := unused.get(normalize_name(name)):
            say(f"Note: {quoted(name)} is a parameter, since the column is spelled {quoted(twin)}.")
    warn_of_pi(equation.right, columns)


def _computed(formula: Formula, columns: NumberColumns) -> Table:
    """Work out a formula of columns. It may be missing only where one of them is."""
    inputs = [columns[name] for name in formula.variables]
    length, name = len(next(iter(columns.values()))), str(formula).replace("`", "")
    values = np.broadcast_to(formula(inputs), length)
    if (is_wrong := ~np.isfinite(values) & np.isfinite(inputs).all(axis=0)).any():
        row = int(is_wrong.argmax())
        given = ", ".join(f"{k} = {columns[k][row]:g}" for k in formula.variables)
        raise InputError(f"{name} is undefined for {given}. Fix the row, or empty it.", row=row)
    return Table(length, {name: values})


def parse_values(option: str, given: list[str] | None) -> dict[str, float]:
    return {name: _number(option, text) for name, text in _pairs(option, given, "a=1.5,b=2")}


def parse_bounds(given: list[str] | None) -> dict[str, tuple[float | None, ...]]:
    found = {}
    for name, text in _pairs("bounds", given, "a=0:1,b=0:"):
        if len(ends := text.split(":")) != 2:
            raise InputError(f"`bounds` takes LOW:HIGH, as in a=0:1 or a=0:, not {quoted(text)}.")
        found[name] = tuple(_number("bounds", end) if end.strip() else None for end in ends)
    return found


def parse_loss(text: str | None) -> Any:
    """Return a loss for its call, such as huber(0.5). A bare name is fit_curve's to check."""
    if text is None:
        return None
    import widrow

    name = text.strip().lower()
    if name in ("absolute", "absolute()"):
        return widrow.Absolute()
    call = re.fullmatch(r"(\w+)\s*\((?:\s*(?:delta|sigma|q)\s*=)?(.+)\)", name)
    if call and call[1] in _CALLS:
        return getattr(widrow, _CALLS[call[1]])(_number("loss", call[2]))
    return name


def _pairs(option: str, given: list[str] | None, example: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for item in listed(given):
        name, _, text = item.rpartition("=")
        if not (name := name.strip().strip("`")):
            raise InputError(f"`{option}` takes pairs, as in {example}, not {quoted(item)}.")
        if name in seen:
            raise InputError(f"`{option}` names {quoted(name)} twice. Keep one.")
        seen.add(name)
        yield name, text


def _number(option: str, text: str) -> float:
    """Read a number, or arithmetic on numbers, such as pi/2."""
    try:
        return float(text)
    except ValueError:
        try:
            return float(Formula(text)([]))
        except InputError:
            raise InputError(f"In `{option}`, {quoted(text)} is not a number.") from None


def fit_as_json(fit: CurveFit) -> str:
    """What is not known is null."""
    report = {
        "params": fit.params,
        "std_errors": {name: known(error) for name, error in fit.std_errors.items()},
        "correlations": [list(map(known, row)) for row in fit.correlations.tolist()],
        "rss": known(fit.rss),
        "rows": len(fit._problem.data),
        "converged": fit.converged,
        "message": fit.message,
    }
    return json.dumps(report, indent=2)
