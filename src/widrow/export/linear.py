"""A learner's scores as plain arrays, measured from a point among its rows.

In the user's units, the bias and the weight of a column with a large offset would cancel, and
take the digits with them.
"""

from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.export.header import check_size
from widrow.models.state import State
from widrow.rules.base import Rule
from widrow.rules.core.learner import Learner, LinearLearner, as_linear, predict_batch
from widrow.rules.core.rows import Batch, DenseRows
from widrow.rules.protocols import Moderated, score_scale, unshrunk
from widrow.settings import brief


@dataclass(frozen=True)
class Linear:
    """For z = (1, features - shift), output k scores weights[k]·z / √(1 + π‖doubt[k]·z‖²/8)."""

    shift: Floats
    weights: Floats
    doubt: Floats | None
    """Upper triangles, if the learner's scores lean toward 0 where it is unsure."""

    @classmethod
    def of(cls, state: State, features: list[int]) -> "Linear":
        """Take the `features` in this order. Numbers and products come first, and alone shift."""
        shifted = state.columns.numeric_count + len(state.columns.products)
        learner, coefficients = state.learner, state.coefficients()
        check_size(coefficients.size, "Use fewer columns or classes.")
        reference, doubt = as_linear(learner).reference_row(), None
        shift = np.zeros(state.columns.features) if reference is None else reference.copy()
        shift[features[shifted:]] = 0.0
        if isinstance(learner, Moderated) and learner.is_moderating():
            size = coefficients.size * (coefficients.shape[1] + 3) // 2
            check_size(size, "Use fit or `batch`, after which a model needs only its weights.")
            doubt, learner = learner.variance_roots(shift, features), learner.unmoderated()
        scores = np.zeros((1, len(coefficients)))
        predict_batch(unshrunk(learner), Batch(DenseRows(shift[None]), scores, np.empty(0), scores))
        slopes = score_scale(learner) * coefficients[:, 1:][:, features]
        weights = np.column_stack([scores[0], slopes])
        return cls(shift[features[:shifted]], weights, doubt)


def check_linear(learner: Learner, rule: Rule) -> None:
    if not isinstance(learner, LinearLearner):
        raise InputError(
            f"{brief(rule)} is not linear in its features, so it can't be exported."
            " Use a linear `rule`; `degree` and `interactions` let it curve."
        )
