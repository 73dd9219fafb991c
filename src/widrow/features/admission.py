"""Taking in new columns: what each one holds, and what the user has declared it to be."""

import math
from dataclasses import replace
from typing import Any

from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.features.columns import MOST_PRODUCTS, Columns, date_parts
from widrow.features.expansion import products_with
from widrow.features.hashing import SLOTS
from widrow.features.lags import Lags
from widrow.features.levels import Levels, as_float
from widrow.features.options import Options
from widrow.io.dates import holds_dates
from widrow.io.table import (
    Coded,
    Column,
    Opaque,
    Table,
    is_number,
    no_such_column,
    position_names,
)


def first_columns(table: Table, options: Options) -> Columns:
    """Take the columns from the first rows that a model is given."""
    lags = Lags.start(options.lags)
    if table.matrix is not None and not (options.makes_features or options.categorical):
        return Columns(options, False, lags, unlisted=table.width, features=table.width)
    if table.is_sparse:
        raise InputError(
            "A sparse matrix takes no `degree`, `categorical`, `interactions`, `hashed` or `lags`."
            " Make it dense."
        )
    columns = Columns(options, table.is_named, lags)
    if not table.is_named:
        table = table.renamed(position_names(table.width))
    categorical = {_column_named(key, table) for key in options.categorical}
    hashed = {_column_named(key, table) for key in options.hashed}
    numeric = _sort_columns(columns, table, categorical, hashed)
    _add_numbers(columns, numeric + list(lags.steps))
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for first, second in options.interactions:
        names = _crossable(first, columns, table), _crossable(second, columns, table)
        pairs.setdefault(frozenset(names), names)
    columns.interactions = list(pairs.values())
    _add_interactions(columns)
    return columns


def admit(columns: Columns, table: Table) -> None:
    """Add a dict's new keys. A frame's other columns are left out."""
    if not columns.is_named:
        return
    known = {*columns.inputs, *columns.left_out}
    new = {name: column for name, column in table.columns.items() if name not in known}
    if new and table.present is not None:
        options = columns.options
        declared = ({*map(str, keys)} for keys in (options.categorical, options.hashed))
        _add_numbers(columns, _sort_columns(columns, replace(table, columns=new), *declared))
        _add_interactions(columns)
    elif new:
        columns.left_out += new
        notify(f"Left out {quoted_list(new)}: the model began with other columns.")


def _sort_columns(
    columns: Columns, table: Table, categorical: set[str], hashed: set[str]
) -> list[str]:
    """Take in each column by its kind. Return the numeric ones, which have no features yet."""
    numeric = []
    for name, column in table.columns.items():
        is_told = name in categorical or (isinstance(column, Coded) and column.is_categorical)
        if name in hashed:
            columns.hashed.append(name)
        elif name in categorical and holds_dates(column):
            columns.dates[name] = []
            columns.categories |= {part: Levels() for part in date_parts(name)}
        elif name not in categorical and (
            isinstance(column, Opaque) or (not is_told and holds_dates(column))
        ):
            columns.left_out.append(name)
            _notice_left_out(name, column.holds if isinstance(column, Opaque) else "dates")
            continue
        elif is_told or _is_text(column, name):
            columns.categories[name] = Levels()
        else:
            numeric.append(name)
            columns.has_guessed |= isinstance(column, Coded) and {*column.values} <= {None}
        columns.inputs.append(name)
    made = {*columns.lags.steps, *(part for name in columns.dates for part in date_parts(name))}
    for name in made.intersection(columns.inputs):
        problem = "The model makes a column of this name, from `lags` or a date. Rename yours."
        raise InputError(problem, column=name)
    return numeric


def _notice_left_out(name: str, holds: str) -> None:
    hint = " To learn from its hour and weekday, name it in `categorical`." * (holds == "dates")
    notify(f"Column {quoted(name)} holds {holds}, so it is left out.{hint}")


def _add_numbers(columns: Columns, names: list[str]) -> None:
    degree, count = columns.options.degree, len(columns.numeric) + len(names)
    if math.comb(count + degree, degree) - count - 1 > MOST_PRODUCTS:
        raise InputError(
            f"`degree={degree}` of {count:,} columns makes over {MOST_PRODUCTS:,} products."
            " Lower it, or use fewer columns."
        )
    for name in names:
        columns.numeric[name] = columns.next_feature()
        for term in products_with(len(columns.numeric) - 1, degree):
            columns.products[term] = columns.next_feature()


def _add_interactions(columns: Columns) -> None:
    """Add the products and the slots that the columns so far call for."""
    position = {name: j for j, name in enumerate(columns.numeric)}
    for first, second in columns.interactions:
        if first in position and second in position:
            term = tuple(sorted([position[first], position[second]]))
            if term not in columns.products:
                columns.products[term] = columns.next_feature()
        elif first == second and columns.has(first):
            problem = "Categories crossed with themselves say nothing new. Fix `interactions`."
            raise InputError(problem, column=first)
        for name in {first, second} & {*columns.dates, *columns.left_out}:
            hour, weekday = map(quoted, date_parts(name))
            raise InputError(
                "`interactions` cross numbers and categories. For dates, name the column in"
                f" `categorical`, and cross {hour} or {weekday}.",
                column=name,
            )
    crosses = [names for names in columns.crosses() if columns.is_hashed(names)]
    for carrier in [None] * bool(columns.hashed) + list(map(columns.carrier, crosses)):
        if carrier not in columns.slots:
            columns.slots[carrier] = columns.next_feature(SLOTS)


def _column_named(key: str | int, table: Table) -> str:
    """Return the column that an entry of an option stands for. A dict's may come later."""
    if str(key) in table.columns:
        return str(key)
    if isinstance(key, int) and -table.width <= key < table.width:
        return list(table.columns)[key]
    if table.present is None or str(key).casefold() in map(str.casefold, table.columns):
        raise no_such_column(str(key), table.columns)
    return str(key)


def _crossable(key: str | int, columns: Columns, table: Table) -> str:
    """Return the column, given or made, that an entry of `interactions` stands for."""
    if columns.has(str(key)):
        return str(key)
    if dates := [name for name in columns.left_out if key in date_parts(name)]:
        return dates[0]  # to be refused, with the remedy
    if isinstance(key, int):
        return _column_named(key, table)
    known = [*table.columns, *columns.numeric, *columns.categories]
    if table.present is None and key not in known:
        raise no_such_column(key, dict.fromkeys(known))
    if _column_named(key, table) not in known and table.length:
        notify(
            f"`interactions` names {quoted(key)}, which the first rows lack. Is it spelled right?"
        )
    return key


def _is_text(column: Column, name: str) -> bool:
    """Whether an undeclared column holds categories. One that mixes in numbers does not."""
    if not isinstance(column, Coded):
        return False
    values: list[Any] = [value for value in column.values if value is not None]
    if not values or any(map(is_number, values)):
        return False
    if sum(as_float(str(value)) is not None for value in values) > len(values) / 2:
        notify(
            f"Column {quoted(name)} holds numbers as text, so each is a category. Convert it to"
            " numbers, or name it in `categorical` if that is meant."
        )
    return True
