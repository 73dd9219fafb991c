"""`Regressor`, for scikit-learn."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from widrow.arrays import Floats
from widrow.models.regressor import Regressor
from widrow.sklearn.estimator import Estimator


class WidrowRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Takes `Regressor`'s arguments, and its fit's `method`, `epochs`, `shuffle` and `seed`.

    Once fitted, `model_` is the `Regressor`, with its summary, intervals and model file.

    >>> estimator = WidrowRegressor(wd.LMS(0.1)).set_params(rule__step_size=0.01)
    >>> estimator.rule
    LMS(step_size=0.01)
    """

    _model_type = Regressor

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows in order, going on from the present state."""
        return self._learn(X, y, sample_weight)

    @property
    def coef_(self) -> Floats:
        """A weight for each input column, if the rule has weights. `model_.weights` has all."""
        return self._column_weights()

    @property
    def intercept_(self) -> float:
        return float(self._coefficients("bias"))
