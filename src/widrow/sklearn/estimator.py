"""What the two estimators share: a model, behind scikit-learn's conventions."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.report import feature_order, features_by_input
from widrow.io.objects import as_column
from widrow.io.table import Table, position_names
from widrow.rules.base import Rule
from widrow.rules.registry import parse_rule
from widrow.settings import brief

_OF_FIT = "method", "epochs", "shuffle", "seed"


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A subclass's arguments are its model's, and those of the model's `fit`."""

    _model_type: ClassVar[Any]
    model_: Any

    def __init__(self, rule: Rule | str | None = None, **arguments: Any) -> None:
        """Each estimator's own takes the place of this one, which is for type checkers."""
        self.rule = rule

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "_model_type" in vars(cls):
            cls.__init__ = _constructor(cls._model_type)  # type: ignore[method-assign]
        super().__init_subclass__(**kwargs)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, then go to the optimum over all rows, as the model's `fit` does."""
        if self.__sklearn_is_fitted__():  # a fit that fails must not leave it under new names
            del self.model_
        model, plan = self._new_model(), {name: getattr(self, name) for name in _OF_FIT}
        X, y = self._rows(X, reset=True), _by_position(self._targets(y))
        weights = _as_array(sample_weight)
        if weights is not None and weights.size and not weights.any():
            raise InputError("Every sample weight is zero, so there is nothing to fit.")
        self.model_ = model.fit(X, y, sample_weight=weights, **plan)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return a prediction for each row: NaN or None for one that `missing` skips."""
        predictions: NDArray[Any] = self._fitted().predict(self._rows(X, reset=False))
        return predictions

    def evaluate(self, X: Any, y: Any) -> Any:
        """Score these rows, as the model's `evaluate` does."""
        rows = self._rows(X, reset=False)
        return self._fitted().evaluate(rows, _by_position(self._targets(y)))

    def explain(self, X: Any) -> Any:
        """Return each column's part of each row's score, as the model's `explain` does."""
        return self._fitted().explain(self._rows(X, reset=False))

    def _effects(self) -> Any:
        return self._fitted()._effects()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments and, if `deep`, the rule's settings, as in `rule__step_size`."""
        params: dict[str, Any] = super().get_params(deep=False)
        return params | _flattened(self.rule, "rule") if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set arguments. A change to a setting of the rule, or of the default one, makes a rule."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("rule__")}
        if nested:
            rule = params.get("rule", self.rule) or self._model_type().rule
            params["rule"] = _changed(
                parse_rule(rule) if isinstance(rule, str) else rule, nested, "rule"
            )
        super().set_params(**params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.sparse = self.degree == 1 and self.missing != "indicator"
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _new_model(self, **overrides: Any) -> Any:
        params = self.get_params(deep=False) | overrides
        return self._model_type(**{name: params[name] for name in params if name not in _OF_FIT})

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.model_

    def _learn(self, X: Any, y: Any, sample_weight: Any, **overrides: Any) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        model = self._new_model(**overrides) if is_first else self.model_
        X, y = self._rows(X, reset=is_first), _by_position(self._targets(y))
        model.learn(X, y, sample_weight=_as_array(sample_weight))
        self.model_ = model
        return self

    def _rows(self, X: Any, *, reset: bool) -> Any:
        """Check the width and the names. A frame stays one, and its columns keep their types."""
        if reset:  # scikit-learn keeps the names only if all are text
            self._column_names = list(
                map(str, getattr(X, "column_names", getattr(X, "columns", ())))
            )
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
            X = np.array(X, object)  # or numbers beside text would turn into text
        checks = {
            "accept_sparse": "csr",
            "dtype": None,
            "ensure_all_finite": self.missing == "error",
        }
        return validate_data(self, X, reset=reset, **checks)

    def _targets(self, y: Any) -> Any:
        """Return one column. A series keeps its name, for the model to know."""
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        return y if hasattr(y, "name") else column_or_1d(y, warn=True)

    def _coefficients(self, name: str) -> Floats:
        coefficients: Floats = getattr(self._fitted(), name)
        return coefficients

    def _column_weights(self) -> Floats:
        """Return one weight for each input column, as feature selection needs.

        That is a numeric column's own weight, or the range of the weights of another's features.
        A product or a cross counts for neither of its columns.
        """
        weights, columns = self._coefficients("weights"), self._fitted()._state.columns
        if columns.matrix_width:
            return weights
        names = self._column_names or position_names(self.n_features_in_)
        order, result = feature_order(columns), np.zeros((*weights.shape[:-1], len(names)))
        place, features = np.argsort(order), features_by_input(columns, alone=True)
        for j, name in enumerate(names):
            if name in columns.numeric:
                result[..., j] = weights[..., place[columns.numeric[name]]]
            elif len(features.get(name, ())):
                result[..., j] = np.ptp(weights[..., place[features[name]]], axis=-1)
        return result


def _by_position(y: Any) -> Any:
    """Drop a series' index: scikit-learn pairs rows by position, and may shuffle y alone."""
    name, column = as_column(y, "y")
    return column if name is None else Table(len(column), {name: column})


def _as_array(sample_weight: Any) -> NDArray[Any] | None:
    return None if sample_weight is None else np.asarray(sample_weight)


def _constructor(model_type: Any) -> Callable[..., None]:
    """Return an `__init__` that only stores its arguments, as scikit-learn asks.

    scikit-learn finds their names in its signature, which is put together from the model's.
    """
    of_fit = inspect.signature(model_type.fit).parameters
    own = inspect.signature(model_type.__init__)
    signature = own.replace(
        parameters=[*own.parameters.values(), *map(of_fit.__getitem__, _OF_FIT)]
    )

    def __init__(self: Estimator, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        for name, value in list(bound.arguments.items())[1:]:
            setattr(self, name, value)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


# Rules are frozen, so to set a nested name such as `rule__loss__delta` is to make a new rule.


def _flattened(settings: Any, path: str) -> dict[str, Any]:
    """Return every setting below `path`, at any depth."""
    found = {}
    for name, value in _fields(settings).items():
        found[f"{path}__{name}"] = value
        found |= _flattened(value, f"{path}__{name}")
    return found


def _changed(settings: Any, changes: dict[str, Any], path: str) -> Any:
    """Return a copy with the changes that lie below `path`, made and checked all at once."""
    below = {key.removeprefix(f"{path}__") for key in changes if key.startswith(f"{path}__")}
    fields, new = _fields(settings), {}
    for name in sorted({key.partition("__")[0] for key in below}):
        inner = f"{path}__{name}"
        if name not in fields:
            offered = f"Its settings are {', '.join(fields)}" if fields else "It has no settings"
            raise InputError(
                f"`{inner}` can't be set, as `{path}` is {brief(settings)}. {offered}."
                f" Give a `{path}` that has `{name}`."
            )
        new[name] = _changed(changes.get(inner, fields[name]), changes, inner)
    return dataclasses.replace(settings, **new) if new else settings


def _fields(settings: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(settings) or isinstance(settings, type):
        return {}
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
