"""`Regressor`, for scikit-learn."""

from collections.abc import Iterable
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from widrow.arrays import Floats
from widrow.models.regressor import Regressor
from widrow.rules.base import Rule
from widrow.sklearn.estimator import Estimator


class WidrowRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Takes `Regressor`'s arguments, and its fit's `method`, `epochs`, `shuffle` and `seed`.

    Once fitted, `model_` is the `Regressor`, with its summary, intervals and model file.

    >>> estimator = WidrowRegressor(wd.LMS(0.1)).set_params(rule__step_size=0.01)
    >>> estimator.rule
    LMS(step_size=0.01)
    """

    _model_type = Regressor

    def __init__(
        self,
        rule: Rule | str | None = None,
        *,
        degree: int = 1,
        categorical: Iterable[str | int] = (),
        interactions: Iterable[Iterable[str | int]] = (),
        hashed: Iterable[str | int] = (),
        max_levels: int = 100,
        lags: Iterable[int] = (),
        intercept: bool = True,
        standardize: bool = True,
        missing: str = "skip",
        start: ArrayLike | None = None,
        frequency_weights: bool = False,
        method: str | None = None,
        epochs: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        self.rule = rule
        self.degree = degree
        self.categorical = categorical
        self.interactions = interactions
        self.hashed = hashed
        self.max_levels = max_levels
        self.lags = lags
        self.intercept = intercept
        self.standardize = standardize
        self.missing = missing
        self.start = start
        self.frequency_weights = frequency_weights
        self.method = method
        self.epochs = epochs
        self.shuffle = shuffle
        self.seed = seed

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows in order, going on from the present state."""
        return self._learn(X, y, sample_weight)

    @property
    def coef_(self) -> Floats:
        """A weight for each of `model_.feature_names`, if the rule has weights."""
        return self._coefficients("weights")

    @property
    def intercept_(self) -> float:
        return float(self._coefficients("bias"))
