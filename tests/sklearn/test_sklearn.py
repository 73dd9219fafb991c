"""The estimators keep scikit-learn's conventions, and are their models."""

import importlib
import inspect
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.base import clone
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import widrow as wd
from tests.samples import assert_same, assert_same_model, every_task, matrix, model_for, table
from widrow.sklearn import WidrowClassifier, WidrowRegressor


def estimator_for(task, rule=None, **options):
    return (WidrowRegressor if task == "number" else WidrowClassifier)(rule, **options)


@pytest.mark.filterwarnings("ignore::widrow.Notice", "ignore:Skipping check check_array_api")
@pytest.mark.parametrize(
    ("estimator", "ordered"),
    [
        (WidrowRegressor(), []),
        (WidrowClassifier(), []),
        (WidrowRegressor(wd.RLS(), missing="error"), []),
        (WidrowClassifier(wd.Newton()), []),
        (WidrowRegressor(wd.ImplicitSGD(), epochs=20), ["dense", "sparse"]),
    ],
    ids=repr,
)
def test_only_a_rule_that_depends_on_row_order_fails_a_check(estimator, ordered):
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 50
    assert [*failed] == [f"check_sample_weight_equivalence_on_{k}_data" for k in ordered], failed
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("task", ["number", "two classes"])
def test_the_arguments_are_the_models_and_its_fits(task):
    def defaults(function):
        return {name: p.default for name, p in inspect.signature(function).parameters.items()}

    model = model_for(task)
    of_fit = {name: defaults(model.fit)[name] for name in ("method", "epochs", "shuffle", "seed")}
    assert estimator_for(task).get_params() == defaults(type(model)) | of_fit


def test_the_coefficients_are_scikit_learns():
    X, y = matrix("number")
    is_high = y + np.random.default_rng(1).logistic(size=len(y)) > 0
    for ours, theirs, target in [
        (WidrowRegressor(), LinearRegression(), y),
        (
            WidrowClassifier(),
            LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12),
            is_high,
        ),
    ]:
        ours.fit(X, target), theirs.fit(X, target)
        for name in "coef_", "intercept_":
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
            assert_same(getattr(ours, name), getattr(theirs, name), 1e-7)
    assert_same(ours.decision_function(X), theirs.decision_function(X), 1e-7)


@every_task
def test_partial_fit_on_a_frame_with_text_is_learn(task):
    X, y = table(task)
    X, y = X[y == y], y[y == y].tolist()
    estimator, model = estimator_for(task, degree=2), model_for(task, degree=2)
    for start in range(0, len(y), 70):  # a level and a class come late
        estimator.partial_fit(X[start : start + 70], y[start : start + 70])
    model.learn(X, y)
    assert_same_model(estimator.model_, model)
    assert_same(estimator.predict(X), model.predict(X))
    assert estimator.feature_names_in_.tolist() == ["a", "shop", "b"]


def test_scores_are_in_the_order_of_the_classes():
    X, y = matrix("many classes")
    estimator = WidrowClassifier().partial_fit(X, y)
    chances = special.softmax(estimator.decision_function(X), axis=1)
    assert estimator.classes_.tolist() == ["maybe", "no", "yes"]
    assert_same(estimator.predict_proba(X), chances)


def test_classes_given_to_partial_fit_are_kept_to():
    estimator = WidrowClassifier().partial_fit([[1.0]], ["b"], classes=["c", "b", "a"])
    assert estimator.predict_proba([[1.0]]).shape == (1, 3)
    with pytest.raises(ValueError, match="not in `classes`"):
        estimator.partial_fit([[2.0]], ["d"])
    with pytest.raises(ValueError, match="not the same as before"):
        estimator.partial_fit([[2.0]], ["a"], classes=["a", "b"])


def test_only_a_rule_that_gives_probabilities_offers_them():
    assert hasattr(WidrowClassifier("delta(0.1)"), "predict_proba")
    assert not hasattr(WidrowClassifier(wd.Perceptron()), "predict_proba")


def test_a_rule_with_no_weights_has_no_coefficients():
    estimator = WidrowClassifier(wd.MLP(hidden=(8, 5))).partial_fit(*matrix("two classes"))
    assert not hasattr(estimator, "coef_")
    assert not hasattr(estimator, "intercept_")


def test_an_svms_scores_are_its_weights_own():
    X, y = matrix("two classes")
    estimator = WidrowClassifier(wd.SVM()).partial_fit(X, y)
    assert_same(estimator.decision_function(X), X @ estimator.coef_[0] + estimator.intercept_)


def test_lists_that_mix_numbers_and_text_keep_their_numbers():
    estimator = WidrowRegressor().fit([[1, "a"], [2, "b"], [3, "a"], [4, "b"]], [2, 9, 6, 13])
    assert_same(estimator.coef_, [2.0, 5.0])


def test_sparse_rows_go_through_a_pipeline():
    X, y = matrix("two classes")
    pipeline = make_pipeline(StandardScaler(with_mean=False), WidrowClassifier())
    assert cross_val_score(pipeline, sparse.csc_array(X), y, cv=2, scoring="roc_auc").min() > 0.9


def test_a_grid_search_finds_the_step_size():
    pipeline = make_pipeline(StandardScaler(), WidrowRegressor(wd.LMS(0.1), epochs=1))
    grid = {"widrowregressor__rule__step_size": [1e-6, 0.03, 1e-4]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(*matrix("number"))
    assert search.best_estimator_[-1].model_.rule == wd.LMS(0.03)
    assert pipeline[-1].rule == wd.LMS(0.1)


def test_settings_are_reached_at_any_depth_and_survive_cloning():
    estimator = WidrowRegressor(wd.SGD(wd.InverseTime(1), wd.Huber(1)))
    twin = clone(estimator.set_params(rule__loss__delta=2, rule__step_size__c=3, degree=2))
    assert (twin.rule, twin.degree) == (wd.SGD(wd.InverseTime(3), wd.Huber(2)), 2)
    assert twin.get_params()["rule__loss__delta"] == 2
    assert WidrowRegressor().set_params(**twin.get_params()).get_params() == twin.get_params()


@pytest.mark.parametrize(
    ("rule", "changes", "expected"),
    [
        (None, {"rule__l2": 2}, wd.RLS(l2=2)),
        ("lms(0.1)", {"rule__step_size": 0.2}, wd.LMS(0.2)),
        (None, {"rule__step_size": 0.2, "rule": wd.NLMS()}, wd.NLMS(0.2)),
        (wd.RLS(window=9), {"rule__half_life": 5, "rule__window": None}, wd.RLS(half_life=5)),
        (wd.Newton(), {"rule__loss__delta": 2, "rule__loss": wd.Huber(1)}, wd.Newton(wd.Huber(2))),
    ],
)
def test_changes_are_made_together(rule, changes, expected):
    assert WidrowRegressor(rule).set_params(**changes).rule == expected


def test_a_setting_that_the_rule_lacks_is_named():
    with pytest.raises(ValueError, match=r"`rule` is RLS\(\). Its settings are forgetting"):
        WidrowRegressor().set_params(rule__step_size=0.1)
    with pytest.raises(ValueError, match="`rule__loss` is None"):
        WidrowRegressor(wd.Newton()).set_params(rule__loss__delta=1)


@pytest.mark.parametrize("extra", ["sklearn", "dask"])
def test_an_absent_extra_is_named(extra, monkeypatch):
    for name in [*sys.modules]:
        if name.startswith((f"widrow.{extra}", f"{extra}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=rf'pip install "widrow\[{extra}\]"'):
        importlib.import_module(f"widrow.{extra}")


def test_feature_selection_sees_one_weight_for_each_column():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"noise": random.normal(size=30), "sky": list("abc") * 10})
    X["x"] = random.normal(size=30)
    y = 5 * X.x + X.sky.map({"a": 0, "b": -1, "c": 2})
    np.testing.assert_allclose(WidrowRegressor(degree=2).fit(X, y).coef_, [0, 3, 5], atol=1e-9)
    picker = SelectFromModel(WidrowRegressor(), max_features=1).fit(X, y)
    assert picker.get_feature_names_out().tolist() == ["x"]
    assert RFE(WidrowRegressor(), n_features_to_select=1).fit(X[["noise", "x"]], y).support_[1]


def test_rows_are_paired_by_position_whatever_their_index():
    X = pd.DataFrame({"x": [1.0, 2.0, 4.0]})
    assert WidrowRegressor().fit(X, pd.Series([2, 4, 8], [2, 0, 1])).coef_ == pytest.approx([2])
