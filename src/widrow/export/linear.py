"""A learner's scores as plain arrays, measured from a point among its rows.

In the user's units, the bias and the weight of a column with a large offset would cancel, and
take the digits with them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.export.header import check_size
from widrow.models.state import State
from widrow.rules.base import Rule
from widrow.rules.core.learner import Learner, predict_batch
from widrow.rules.core.rows import Batch, DenseRows
from widrow.rules.core.scalers import Centred
from widrow.rules.newton.newton import OnlineNewton
from widrow.rules.rls.base import RLSBase
from widrow.rules.svm.svm import sharpness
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
        shift, doubt = _shift(learner, state.columns.features).copy(), None
        shift[features[shifted:]] = 0.0
        if isinstance(learner, OnlineNewton) and learner.is_cautious():
            size = coefficients.size * (coefficients.shape[1] + 3) // 2
            check_size(size, "Use fit or `batch`, after which a model needs only its weights.")
            doubt, learner = (
                _doubt(learner, shift, features),
                replace(learner, matches_moments=False),
            )
        scores = np.zeros((1, len(coefficients)))
        predict_batch(learner, Batch(DenseRows(shift[None]), scores, np.empty(0), scores))
        slopes = sharpness(learner) * coefficients[:, 1:][:, features]
        weights = np.column_stack([scores[0], slopes])
        return cls(shift[features[:shifted]], weights, doubt)


def check_linear(learner: Learner, rule: Rule) -> None:
    if not learner.has_weights:
        raise InputError(
            f"{brief(rule)} is not linear in its features, so it can't be exported."
            " Use a linear `rule`; `degree` and `interactions` let it curve."
        )


def _shift(learner: Learner, features: int) -> Floats:
    """Return the row that the learner itself measures from."""
    if isinstance(learner, RLSBase):
        return learner.pile.of(0).shift[1:]
    scaler = getattr(learner, "scaler", None)
    return scaler.shift if isinstance(scaler, Centred) else np.zeros(features)


def _doubt(belief: OnlineNewton, shift: Floats, features: list[int]) -> Floats:
    """Return each R, such that ‖Rz‖² is the score's variance, xᵀ(UᵀDU)⁻¹x, for the belief's x."""
    to_belief = np.eye(1 + len(shift))[:, [0, *(1 + feature for feature in features)]]
    to_belief[:, 0] = belief.constant, *(shift - _shift(belief, len(shift)))
    triangles = []
    for upper, pivots in zip(belief.factors.uppers, belief.factors.diagonals, strict=True):
        rows = solve_triangular(upper[:, : len(upper)], to_belief, trans="T", unit_diagonal=True)
        scales = np.divide(1, np.sqrt(pivots), out=np.zeros(len(pivots)), where=pivots > 0)
        triangles.append(np.linalg.qr(rows * scales[:, None], mode="r"))
    return np.array(triangles)
