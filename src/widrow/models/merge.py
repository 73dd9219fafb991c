"""Joining two states into the one that all their rows would have made."""

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.features.admission import admit
from widrow.features.columns import Columns
from widrow.features.levels import OTHER
from widrow.features.options import Options
from widrow.features.presentation import uncentred
from widrow.io.table import Coded, Column, Table
from widrow.models.state import State
from widrow.rules.base import Rule
from widrow.rules.protocols import Mergeable
from widrow.settings import brief


def check_settings(rule: Rule, options: Options) -> None:
    if options.lags or options.hashed:
        why = "`lags` tie each row to those before it" if options.lags else "`hashed` rules out RLS"
        raise InputError(f"{why}, so the models can't merge exactly. Let one learn all the rows.")
    if not rule.can_merge():
        raise InputError(
            f"{brief(rule)} depends on the order of the rows, so it can't merge exactly."
            " Use RLS with no forgetting or window, or let one model learn all the rows."
        )
    if options.missing == "mean":
        raise InputError('`missing="mean"` fills by the rows before, so it can\'t merge exactly.')


def merged(first: State, second: State) -> State:
    """Both have learned rows, under the same settings."""
    if first.target and second.target and first.target != second.target:
        notify(
            f"One model's target is {quoted(first.target)} and the other's {quoted(second.target)}."
        )
    state, theirs = first.copy(), second.learner
    places = _make_room(state.columns, second.columns)
    state.resize()
    ours, outputs = state.learner, _matching_outputs(state, second)
    assert isinstance(ours, Mergeable)
    assert isinstance(theirs, Mergeable)
    ours.merge(theirs, outputs, _translation(state.columns, second.columns, places))
    state.rows_fitted += second.rows_fitted
    state.head.add_counts(second.head, outputs if len(outputs) > 1 else slice(None))
    state.head.add_sums(second.head, is_latest=True)
    return state


def _make_room(columns: Columns, other: Columns) -> Integers:
    """Add the other's columns and levels. Return the place of each of its features."""
    if columns.unlisted or other.unlisted or not (columns.is_named and other.is_named):
        mine, theirs = (c.inputs or c.numeric_names() for c in (columns, other))
        if columns.is_named != other.is_named or len(mine) != len(theirs):
            raise InputError("The models have different columns. Give both the same, alike named.")
        if columns.unlisted or other.unlisted:
            if not (columns.is_plain and other.is_plain):
                raise InputError("Only one of the models has categories. Give both `categorical`.")
            return np.arange(len(mine))
    for name in {*columns.numeric} & {*other.categories} | {*columns.categories} & {*other.numeric}:
        problem = "It holds numbers in one model and categories in the other. Use `categorical`."
        raise InputError(problem, column=name)
    for name in sorted(columns.dates.keys() ^ other.dates.keys()):
        raise InputError("Only one of the models has dates here. Give both the same.", column=name)
    if columns.interactions != other.interactions:
        raise InputError("The models cross different columns. Name those in `interactions`.")
    for name, orders in other.dates.items():
        columns.dates[name] = columns.dates[name] or orders
    if unshared := sorted({*columns.inputs} ^ {*other.inputs}):
        listed = quoted_list(unshared, 5)
        notify(f"Only one of the models has {listed}, which is taken as 0 in the other's rows.")
    blank: dict[str, Column] = {
        k: Coded(np.empty(0, int), [], k in other.categories) for k in other.inputs
    }
    columns.left_out = [name for name in columns.left_out if name not in blank]
    admit(columns, Table(0, blank, present={}))

    places, position = np.empty(other.features, int), {k: j for j, k in enumerate(columns.numeric)}
    positions, terms = [position[name] for name in other.numeric], columns.terms()
    for term, feature in other.terms().items():
        places[feature] = terms[tuple(sorted(positions[j] for j in term))]
    for name, levels in columns.categories.items():
        known = other.categories[name].features if name in other.categories else {}
        every = {*known, *levels.features}
        if OTHER in every or len(every) > columns.options.max_levels:
            raise InputError(
                "It has more levels than `max_levels`, and which of them share a weight depends on"
                " the order of the rows. Raise that, and learn again.",
                column=name,
            )
        spellings = levels.spellings()
        for level, feature in known.items():
            if level not in levels.features:
                levels.add(name, level, columns.next_feature(), spellings)
            places[feature] = levels.features[level]
    for (first, second), feature in other.crossed.items():
        columns.cross([pair := (int(places[first]), int(places[second]))])
        places[feature] = columns.crossed[pair]
    columns.add_slopes()
    return places


def _translation(columns: Columns, other: Columns, places: Integers) -> Floats:
    """Return T, such that a row of the other's constant and features, times T, is one of ours."""
    translation = np.eye(1 + columns.features)
    if columns.centre or other.centre:
        theirs = dict(zip(other.numeric, other.centres(), strict=True))
        moves = columns.centres() - [theirs.get(name, 0.0) for name in columns.numeric]
        translation = uncentred(columns, translation, moves).T
    return translation.take(np.append(0, 1 + places), axis=0)


def _matching_outputs(state: State, other: State) -> list[int]:
    if not (state.labels and other.labels):
        return [0]
    ours, theirs = state.labels, other.labels
    if ours.seen().keys() != theirs.seen().keys():
        raise InputError("The models have met different classes. List them all in `classes`.")
    return [theirs.places.index(label) for label in ours.places] if ours.outputs > 1 else [0]
