"""Schema inference: giving each new column its terms, by what it holds and what the user says."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from widrow.arrays import Integers
from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.features.columns import Columns
from widrow.features.crosses import Cross
from widrow.features.dates import DateNumbers, DateParts, date_parts
from widrow.features.hashed import SLOTS, Hashed
from widrow.features.kinds import KINDS
from widrow.features.lags import Lags
from widrow.features.missing import MissingFlag, PresentFlag
from widrow.features.numbers import MOST_PRODUCTS, products_with
from widrow.features.one_hot import MISSING, OneHot, holds_text
from widrow.features.options import DECLARATIONS, ROLES, Options
from widrow.features.terms import UNLIMITED, FeatureSpace, Term, Transform
from widrow.io.dates import holds_dates
from widrow.io.table import Coded, Column, Opaque, Table, is_number, no_such_column, position_names

LONG_EMPTY = 100
"""A numeric column that is None for more rows than this is optional: its gaps skip no row."""
_DATES = DateParts, DateNumbers


def first_columns(
    table: Table, options: Options, *, room: int = UNLIMITED, is_raw: bool = False
) -> Columns:
    """Take the columns from the first rows that a model is given."""
    columns = Columns(options, table.is_named, FeatureSpace(0, room, options.max_levels, is_raw))
    roles = {role: key for role in ROLES if (key := getattr(options, role)) is not None}
    if table.matrix is not None and not (options.makes_features or options.categorical or roles):
        columns.widen(table.width)
        return columns
    if table.is_sparse:
        raise InputError(
            "A sparse matrix takes no option that names a column or makes features, such as"
            ' `degree`, `categorical`, `lags` or `missing="indicator"`. Make it dense.'
        )
    if not table.is_named:
        table = table.renamed(position_names(table.width))
    columns.roles = {role: _column_named(key, table) for role, key in roles.items()}
    declared = {_column_named(k, table): use for use in DECLARATIONS for k in getattr(options, use)}
    numeric = _add_inputs(columns, table, declared)
    if options.lags:
        numeric += _add_term(columns, Lags.start(options.lags, columns.roles.get("series")))
    _add_numbers(columns, numeric)
    pairs: dict[frozenset[str], tuple[str, ...]] = {}
    for pair in options.interactions:
        names = tuple(_crossable(key, columns, table) for key in pair)
        pairs.setdefault(frozenset(names), names)
    columns.interactions = list(pairs.values())
    _add_interactions(columns)
    return columns


def admit(columns: Columns, table: Table) -> Table:
    """Add a dict's new keys, and columns that fill late. A frame's other columns are left out.

    Return the table, with any cells blanked that their column's term can't take.
    """
    table = _settle_types(columns, table)
    new = {name: table.columns[name] for name in unknown_names(columns, table.columns)}
    if new and (table.present is not None or table.adds_columns):
        declared = {str(key): use for use in DECLARATIONS for key in getattr(columns.options, use)}
        _add_numbers(
            columns, numeric := _add_inputs(columns, replace(table, columns=new), declared)
        )
        _add_interactions(columns)
        for name in numeric if table.adds_columns else ():
            make_optional(columns, name, PresentFlag)
    elif new:
        columns.left_out += new
        notify(f"Left out {quoted_list(new)}: the model began with other columns.")
    return table


def unknown_names(columns: Columns, names: Iterable[str]) -> list[str]:
    """Return those of some columns' names that the model has never met."""
    names = names if columns.is_named else ()
    return [name for name in names if name not in columns.inputs and name not in columns.left_out]


def turns_numeric(columns: Columns, table: Table) -> list[str]:
    """Return the columns that have held nothing but None, and here hold numbers."""
    untyped = [term.name for term in columns.of_kind(OneHot) if term.is_untyped]
    given = columns.match(table).columns if untyped else {}
    return [name for name in untyped if name in given and _has_numbers(given[name])]


def make_optional(columns: Columns, name: str, flag: type[MissingFlag]) -> None:
    """Have a numeric column's gaps count as 0, with a flag to tell them from its values."""
    if not columns.keeps_gaps and name not in columns.optional_numbers():
        columns.terms.append(flag((name,), feature=columns.space.allocate(), is_optional=True))


def absorb(columns: Columns, other: Columns) -> Integers:
    """Add another model's columns and levels. Return the place of each of its features."""
    if columns.matrix_width or other.matrix_width or not (columns.is_named and other.is_named):
        mine, theirs = (len(c.inputs) or c.matrix_width for c in (columns, other))
        if columns.is_named != other.is_named or mine != theirs:
            raise InputError("The models have different columns. Give both the same, alike named.")
        if columns.matrix_width or other.matrix_width:
            if not (columns.is_plain and other.is_plain):
                raise InputError("Only one of the models has categories. Give both `categorical`.")
            return np.arange(mine)
    for name in sorted(columns.inputs.keys() | other.inputs.keys()):
        uses = {each.inputs.get(name) for each in (columns, other)}
        if uses == {"numeric", "categorical"}:
            problem = "It holds numbers in one model and categories in the other."
            raise InputError(f"{problem} Use `categorical`.", column=name)
        if "date" in uses and len(uses) > 1:
            raise InputError("Only one of the models has dates here. Give both.", column=name)
    for name in sorted({*columns.optional_numbers()} ^ {*other.optional_numbers()}):
        raise InputError(
            "It began empty in only one of the models. Fill it, or drop it.", column=name
        )
    if columns.interactions != other.interactions:
        raise InputError("The models cross different columns. Name those in `interactions`.")
    if unshared := sorted(columns.inputs.keys() ^ other.inputs.keys()):
        listed = quoted_list(unshared, 5)
        notify(f"Only one of the models has {listed}, which is taken as 0 in the other's rows.")
    blank: dict[str, Column] = {
        name: Coded(np.empty(0, int), [], use == "categorical")
        for name, use in other.inputs.items()
    }
    columns.left_out = [name for name in columns.left_out if name not in blank]
    admit(columns, Table(0, blank, present={}))

    places, position = np.empty(other.features, int), {k: j for j, k in enumerate(columns.numeric)}
    positions, monomials = [position[name] for name in other.numeric], columns.monomials()
    for monomial, feature in other.monomials().items():
        places[feature] = monomials[tuple(sorted(positions[j] for j in monomial))]
    ours = {(term.kind, term.columns): term for term in columns.terms}
    for term in sorted(other.terms, key=lambda term: len(term.columns)):
        if (term.kind, term.columns) not in ours:
            raise InputError("The models make different features of it.", column=term.name)
        ours[term.kind, term.columns].absorb(term, places, columns.space)
    return places


def _add_inputs(columns: Columns, table: Table, declared: dict[str, str]) -> list[str]:
    """Give each column its term. Return the numeric ones, which have no features yet."""
    numeric, roles = [], {name: role for role, name in columns.roles.items()}
    for name, given in table.columns.items():
        column = given if name in declared else _retyped_if_empty(given, columns, table)
        claims = (kind.claim(name, column, declared.get(name, ""), columns.space) for kind in KINDS)
        if name in roles and name not in declared:
            columns.inputs[name] = roles[name]
        elif term := next(filter(None, claims), None):
            columns.inputs[name] = term.use
            numeric += _add_term(columns, term)
        elif isinstance(column, Opaque) or holds_dates(column):
            columns.left_out.append(name)
            _notice_left_out(name, column)
        else:
            columns.inputs[name] = "numeric"
            numeric.append(name)
            columns.new_numbers.append(name)
    columns.inputs |= {name: role for name, role in roles.items() if name not in columns.inputs}
    _check_names(columns)
    return numeric


def _retyped_if_empty(column: Column, columns: Columns, table: Table) -> Column:
    """Return a column with no value as numbers if its gaps are errors, and else with no type.

    A frame's NaN is among numbers. In a dict it may as well be a gap in text.
    """
    if columns.options.missing == "error":
        if isinstance(column, Coded) and column.values == [None] and not column.is_categorical:
            return np.full(len(column), np.nan)
        return column
    may_be_text = table.present is not None and not columns.space.is_raw
    if may_be_text and isinstance(column, np.ndarray) and not _has_numbers(column):
        return _blank(len(column))
    return column


def _blank(length: int) -> Coded:
    return Coded(np.zeros(length, np.int64), [None])


def _add_term(columns: Columns, term: Term) -> list[str]:
    """Add it, with a term for each categorical column that it makes. Return the numeric ones."""
    made = term.makes() if isinstance(term, Transform) else {}
    columns.terms += [term, *(OneHot((name,)) for name in made if made[name] == "categorical")]
    if made:
        _check_names(columns)
    return [name for name in made if made[name] == "numeric"]


def _check_names(columns: Columns) -> None:
    for name in (name for name in columns.made() if name in columns.inputs):
        problem = "The model makes a column of this name, from `lags` or a date. Rename yours."
        raise InputError(problem, column=name)


def _notice_left_out(name: str, column: Column) -> None:
    holds, hint = column.holds if isinstance(column, Opaque) else "dates", ""
    if holds == "dates":
        hint = " To learn from its hour and weekday, name it in `categorical`."
    elif isinstance(column, Opaque) and column.lists:
        hint = " If they are tokens, name it in `text`."
    notify(f"Column {quoted(name)} holds {holds}, so it is left out.{hint}")


def _settle_types(columns: Columns, table: Table) -> Table:
    """Give its type to each column that has held nothing but None, if here it has values."""
    for term in [t for t in columns.of_kind(OneHot) if t.name in columns.inputs and _is_empty(t)]:
        name, column = term.name, table.columns.get(term.name)
        if column is None or (isinstance(column, Coded) and {*column.values} <= {None}):
            continue
        declared = "" if term.is_untyped else term.use
        claims = (kind.claim(name, column, declared, columns.space) for kind in _DATES)
        if dates := next(filter(None, claims), None):
            _turn_to_dates(columns, term, dates)
        elif not term.is_untyped:
            continue
        elif _has_numbers(column):
            _turn_numeric(columns, term)
        elif holds_text(column, name):
            term.is_untyped = False
        else:
            if name not in columns.left_out and not isinstance(column, np.ndarray):
                columns.left_out.append(name)
                _notice_left_out(name, column)
            table = replace(table, columns=table.columns | {name: _blank(len(column))})
    return table


def _is_empty(term: OneHot) -> bool:
    return term.is_untyped or term.levels.keys() == {MISSING}


def _turn_numeric(columns: Columns, term: OneHot) -> None:
    feature = _retire(columns, term, "numeric")
    flag = MissingFlag(term.columns, feature=feature, is_optional=not columns.keeps_gaps)
    columns.terms.append(flag)
    _add_numbers(columns, [term.name])


def _turn_to_dates(columns: Columns, term: OneHot, dates: DateParts) -> None:
    feature, (hour, _) = _retire(columns, term, dates.use), date_parts(term.name)
    _add_numbers(columns, _add_term(columns, dates))
    if hour in columns.numeric:
        columns.terms.append(MissingFlag((hour,), feature=feature))
    else:
        columns.categories[hour].levels[MISSING] = feature
    _add_interactions(columns)


def _retire(columns: Columns, term: OneHot, use: str) -> int:
    """Drop an empty column's term. Return its one feature, which goes on marking the gaps."""
    if any(term.name in names for names in columns.interactions):
        problem = "It was empty in the first rows, and was crossed as categories."
        raise InputError(f"{problem} Start afresh from a row that has it.", column=term.name)
    columns.terms = [other for other in columns.terms if other is not term]
    columns.inputs[term.name] = use
    return term.levels[MISSING] if term.levels else columns.space.allocate()


def _has_numbers(column: Column) -> bool:
    if isinstance(column, Coded):
        return not column.is_categorical and any(map(is_number, column.values))
    return isinstance(column, np.ndarray) and bool((column == column).any())


def _add_numbers(columns: Columns, names: list[str]) -> None:
    degree, count = columns.options.degree, len(columns.numeric) + len(names)
    if math.comb(count + degree, degree) - count - 1 > MOST_PRODUCTS:
        raise InputError(
            f"`degree={degree}` of {count:,} columns makes over {MOST_PRODUCTS:,} products."
            " Lower it, or use fewer columns."
        )
    numeric = columns.numeric
    for name in names:
        numeric[name] = columns.space.allocate()
        for monomial in products_with(len(numeric) - 1, degree):
            columns.products.add(monomial, columns.space)


def _add_interactions(columns: Columns) -> None:
    """Add the products, crosses and slots that the columns so far call for."""
    uses = columns.inputs | columns.made() if columns.interactions else {}
    crossed = {term.columns for term in columns.terms}
    for names in (names for names in columns.interactions if names not in crossed):
        kinds = {uses.get(name, "date" if name in columns.left_out else None) for name in names}
        for name in names:
            _check_crossable(name, "date" if name in columns.left_out else uses.get(name))
        carrier = next((name for name in names if uses.get(name) == "numeric"), None)
        if kinds == {"numeric"}:
            positions = map(list(columns.numeric).index, names)
            columns.products.add(tuple(sorted(positions)), columns.space)
        elif None not in kinds:
            if names[0] == names[1]:
                problem = "Categories crossed with themselves say nothing new. Fix `interactions`."
                raise InputError(problem, column=names[0])
            columns.terms.append((Hashed if "hashed" in kinds else Cross)(names, carrier))
    slots: dict[str | None, int] = {}
    for term in columns.of_kind(Hashed):
        if term.first_slot < 0 and term.carrier not in slots:
            term.first_slot = columns.space.allocate(SLOTS)
        term.first_slot = slots.setdefault(term.carrier, term.first_slot)


def _check_crossable(name: str, use: str | None) -> None:
    if use in (None, "numeric", "categorical", "hashed"):
        return
    remedy = "Name the column in `categorical` too." if use in ROLES else ""
    if use == "date":
        hour, weekday = map(quoted, date_parts(name))
        remedy = f"For dates, name the column in `categorical`, and cross {hour} or {weekday}."
    raise InputError(f"`interactions` cross numbers and categories. {remedy}".strip(), column=name)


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
    known = [*table.columns, *columns.made()]
    if str(key) in known:
        return str(key)
    if dates := [name for name in columns.left_out if key in date_parts(name)]:
        return dates[0]  # to be refused, with the remedy
    if isinstance(key, int):
        return _column_named(key, table)
    if table.present is None:
        raise no_such_column(key, known)
    if _column_named(key, table) not in known and table.length:
        notify(
            f"`interactions` names {quoted(key)}, which the first rows lack. Is it spelled right?"
        )
    return key
