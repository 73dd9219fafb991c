"""`widrow fit`: parse its equation and flags, read the observations, and format the result."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from widrow.cli.flags import listed
from widrow.cli.messages import say, within
from widrow.curves.data import Equation, columns_of, computed, equation_of
from widrow.curves.group_result import CurveFits
from widrow.curves.model import warn_of_pi
from widrow.curves.result import CurveFit, Intervals
from widrow.display import as_text, known, to_error
from widrow.errors import InputError, quoted
from widrow.formula import Formula
from widrow.io.block import Block, Dialect, concatenate, located, normalize_name
from widrow.io.reader import Reader, RowFilter
from widrow.io.table import Table, no_such_column
from widrow.io.values import Kind

_CALLS = {"huber": "Huber", "correntropy": "Correntropy", "quantile": "Quantile"}


def parse_equation(text: str) -> Equation:
    if (equation := equation_of(text)).left is None:
        raise InputError('The formula needs two sides, as in "y ~ a*x + b".')
    return equation


@dataclass(frozen=True)
class Observations:
    x: Table
    y: Table
    sigma: Table | None
    by: list[str]
    """The columns of x that group the rows."""
    block: Block

    @classmethod
    def read(
        cls,
        paths: list[str],
        equation: Equation,
        sigma: str | None,
        by: list[str],
        dialect: Dialect,
        skips_bad_rows: bool,
    ) -> "Observations":
        """Read the columns that are named, and say which names are left for parameters."""
        left, right = equation
        assert left is not None
        with Reader(paths, left.variables[0], dialect, "Fix the cell, or leave it empty.") as file:
            names = list(file.kinds)
            spread = None if sigma is None else _spread(sigma, file)
            predictors = [name for name in right.variables if name in names]
            wanted = [*left.variables, *predictors, *(spread.variables if spread else ())]
            for name in wanted:
                if name not in names:
                    raise located(no_such_column(name, names), file.name)
                if file.kinds[name] == "date" and not file.types[name].is_numeric:
                    raise InputError("It holds dates. Give them as numbers.", column=name)
            by = list(map(file.find, by))
            _say_roles(right, [*left.variables, *by], names)
            kinds: dict[str, Kind] = {
                name: "number" if name in wanted else "text" for name in (*by, *wanted)
            }
            block = concatenate(file.blocks(kinds, RowFilter(skips_bad_rows)))
        with within(block):
            columns = columns_of(block.table, wanted)
            y = computed(left, columns)
            deviations = None if spread is None else computed(spread, columns)
        return cls(block.table.select([*predictors, *by]), y, deviations, by, block)


def _spread(text: str, file: Reader) -> Formula:
    """Return --sigma as a formula. A column's name needs no backticks here."""
    if normalize_name(text) not in map(normalize_name, file.kinds):
        with suppress(InputError):
            return Formula(text)
    return Formula(f"`{file.find(text)}`")


def _say_roles(right: Formula, used: list[str], columns: list[str]) -> None:
    names = right.variables
    data, parameters = [n for n in names if n in columns], [n for n in names if n not in columns]
    if not data:
        raise InputError(
            f"The right side names no column. The columns are {', '.join(map(quoted, columns))}."
            " Spell one exactly, in backticks if it is more than a word."
        )
    say(f"Parameters: {', '.join(parameters) or 'none'}. Columns: {', '.join(data)}.")
    unused = {normalize_name(c): c for c in columns if c not in (*data, *used)}
    for name in parameters:
        if twin := unused.get(normalize_name(name)):
            say(f"Note: {quoted(name)} is a parameter, since the column is spelled {quoted(twin)}.")
    warn_of_pi(right, columns)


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


def profile_table(result: CurveFit | CurveFits) -> str:
    """A shared parameter has one line, with no group."""
    lines = [["profile interval", "2.5%", "97.5%"]]

    def add(prefix: str, fit: CurveFit, intervals: Intervals) -> None:
        for name, ends in intervals.items():
            lines.append([prefix + name, *(to_error(end, fit.std_errors[name]) for end in ends)])

    if isinstance(result, CurveFit):
        add("", result, result.profile_intervals())
    else:
        shared, own = result._profile_intervals()
        add("", result._first, shared)
        for group, fit in result.items():
            add(f"{group}: ", fit, own[group])
    return as_text(lines)


def fit_as_json(result: CurveFit | CurveFits, profile: bool) -> str:
    """What is not known is null, and so is the open end of an interval."""
    if isinstance(result, CurveFit):
        return json.dumps(_report(result, result.profile_intervals() if profile else {}), indent=2)
    shared, own = result._profile_intervals() if profile else ({}, {})
    groups = [{"group": k, **_report(fit, shared | own.get(k, {}))} for k, fit in result.items()]
    return json.dumps({"groups": groups, "aic": known(result.aic)}, indent=2, default=str)


def _report(fit: CurveFit, intervals: Intervals) -> dict[str, Any]:
    report: dict[str, Any] = {
        "params": {name: known(value) for name, value in fit.params.items()},
        "std_errors": {name: known(error) for name, error in fit.std_errors.items()},
        "correlations": [list(map(known, row)) for row in fit.correlations.tolist()],
        "rss": known(fit.rss),
        "aic": known(fit.aic),
        "rows": len(fit._problem.data),
        "converged": fit.converged,
        "message": fit.message,
    }
    if intervals:
        report["profile_intervals"] = {k: list(map(known, ends)) for k, ends in intervals.items()}
    return report
