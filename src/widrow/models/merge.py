"""Joining two states into the one that all their rows would have made."""

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError, notify, quoted
from widrow.features.columns import Columns
from widrow.features.inference import absorb
from widrow.features.options import Options
from widrow.features.report import uncentred
from widrow.models.state import State
from widrow.rules.base import Rule
from widrow.rules.protocols import Mergeable
from widrow.settings import brief


def check_settings(rule: Rule, options: Options) -> None:
    if options.lags or options.hashes:
        shared = "`hashed` rules out RLS" if options.hashed else "`text` has words share weights"
        why = "`lags` tie each row to those before it" if options.lags else shared
        raise InputError(f"{why}, so the models can't merge exactly. Let one learn all the rows.")
    if options.delay:
        raise InputError("With a `delay`, each model has rows yet to learn, so they can't merge.")
    if not rule.can_merge():
        raise InputError(
            f"{brief(rule)} depends on the order of the rows, so it can't merge exactly."
            " Use RLS with no forgetting or window, or let one model learn all the rows."
        )
    if options.imputes:
        name = f'`missing="{options.missing}"`'
        raise InputError(f"{name} fills by the rows before, so it can't merge exactly.")


def merged(first: State, second: State) -> State:
    """Both have learned rows, under the same settings."""
    if first.target and second.target and first.target != second.target:
        notify(
            f"One model's target is {quoted(first.target)} and the other's {quoted(second.target)}."
        )
    state, theirs = first.copy(), second.learner
    places = absorb(state.columns, second.columns)
    state.resize()
    ours, outputs = state.learner, _matching_outputs(state, second)
    assert isinstance(ours, Mergeable)
    assert isinstance(theirs, Mergeable)
    ours.merge(theirs, outputs, _translation(state.columns, second.columns, places))
    state.rows_fitted += second.rows_fitted
    state.head.add_counts(second.head, outputs if len(outputs) > 1 else slice(None))
    state.head.add_sums(second.head, is_latest=True)
    return state


def _translation(columns: Columns, other: Columns, places: Integers) -> Floats:
    """Return T, such that a row of the other's constant and features, times T, is one of ours."""
    translation = np.eye(1 + columns.features)
    if columns.numbers.centre or other.numbers.centre:
        theirs = dict(zip(other.numeric, other.numbers.centres(), strict=True))
        moves = columns.numbers.centres() - [theirs.get(name, 0.0) for name in columns.numeric]
        translation = uncentred(columns, translation, moves).T
    return translation.take(np.append(0, 1 + places), axis=0)


def _matching_outputs(state: State, other: State) -> list[int]:
    if not (state.labels and other.labels):
        return [0]
    ours, theirs = state.labels, other.labels
    if ours.seen().keys() != theirs.seen().keys():
        raise InputError("The models have met different classes. List them all in `classes`.")
    return [theirs.places.index(label) for label in ours.places] if ours.outputs > 1 else [0]
