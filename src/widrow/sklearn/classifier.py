"""`Classifier`, for scikit-learn."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.models.classifier import Classifier
from widrow.sklearn.estimator import Estimator


class WidrowClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Takes `Classifier`'s arguments, and its fit's `method`, `epochs`, `shuffle` and `seed`.

    Once fitted, `model_` is the `Classifier`, with its summary and model file.

    >>> estimator = WidrowClassifier().partial_fit([[1], [9], [2], [8]], ["low", "high"] * 2)
    >>> estimator.predict([[0], [10]]).tolist()
    ['low', 'high']
    """

    _model_type = Classifier

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn these rows in order. Without `classes`, each is added as it appears."""
        if classes is None:
            return self._learn(X, y, sample_weight)
        if self.__sklearn_is_fitted__() and set(classes) != set(self.classes_):
            raise InputError(
                f"`classes` is not the same as before, when it was {self.classes_.tolist()}."
                " List them all in the first call, or in none."
            )
        return self._learn(X, y, sample_weight, classes=classes)

    def decision_function(self, X: Any) -> Floats:
        """Return the score of the second class or, with more than two, of each."""
        scores: Floats = self._fitted()._scores(self._rows(X, reset=False))
        return scores

    def _has_probabilities(self) -> bool:
        model = self.model_ if self.__sklearn_is_fitted__() else self._model_type(self.rule)
        return bool(model._loss.log_odds)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return rows × `classes_`. Only a rule with log loss or a sigmoid has this method."""
        probabilities: Floats = self._fitted().predict_proba(self._rows(X, reset=False))
        return probabilities

    @property
    def classes_(self) -> NDArray[Any]:
        classes: NDArray[Any] = self._fitted().classes
        return classes

    @property
    def coef_(self) -> Floats:
        """A row for the second class or, with more than two, for each; if the rule has weights."""
        return np.atleast_2d(self._column_weights())

    @property
    def intercept_(self) -> Floats:
        return np.atleast_1d(self._coefficients("bias"))

    def _targets(self, y: Any) -> Any:
        y = super()._targets(y)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        return y
