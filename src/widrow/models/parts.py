"""An SVM's support vectors and margin, and an MLP's layers, in the user's units and order."""

from collections.abc import Callable

import numpy as np

from widrow.arrays import Floats
from widrow.errors import NoSuchPart
from widrow.features.crosses import Cross
from widrow.features.report import named_features, present
from widrow.models.state import State
from widrow.rules.protocols import HasLayers, HasSupportVectors

ByClass = Callable[[State, Floats], Floats]
"""Turns an array with a row for each output into what the user sees."""


def support_vectors(state: State | None) -> Floats:
    """Products and crosses follow from the columns, so they are left out."""
    vectors = _svm(state, "support_vectors").support_vectors()
    assert state
    columns = state.columns
    if not columns.matrix_width:
        vectors[:, list(columns.numeric.values())] += columns.numbers.centres()
    made = {j for term in (columns.products, *columns.of_kind(Cross)) for j in term.features()}
    return vectors[:, [feature for _, feature in named_features(columns) if feature not in made]]


def margin(state: State | None, by_class: ByClass) -> float | Floats:
    margins = _svm(state, "margin").margins()
    assert state
    return float(margins[0]) if len(margins) == 1 else np.abs(by_class(state, margins))


def layers(state: State | None, by_class: ByClass) -> list[tuple[Floats, Floats]]:
    if not (state and isinstance(state.learner, HasLayers)):
        raise NoSuchPart("Only an MLP has `layers`, once it has learned some rows.")
    first, *middle, last = state.learner.raw_layers()
    arranged = present(state.columns, first), *middle, np.atleast_2d(by_class(state, last))
    return [(layer[:, 0], layer[:, 1:]) for layer in arranged]


def _svm(state: State | None, part: str) -> HasSupportVectors:
    if not (state and isinstance(state.learner, HasSupportVectors)):
        raise NoSuchPart(f"Only an SVM has `{part}`, once it has learned some rows.")
    return state.learner
