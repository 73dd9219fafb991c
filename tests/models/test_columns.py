"""What a model makes of users' columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

import widrow as wd
from tests.samples import assert_same, assert_same_model, matrix, table


def empty(width):
    return sparse.csr_array((2, width))


def learned(X, y, **options):
    model = wd.Regressor(**options)
    model.learn(X, y)
    return model


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda X: pl.from_pandas(X).lazy(),
        pa.Table.from_pandas,
        lambda X: X.convert_dtypes(),
        lambda X: X.astype({"shop": "category", "a": object}),
        lambda X: X.to_dict("list"),
        lambda X: iter(X.to_dict("records")),
    ],
)
def test_every_kind_of_frame_gives_the_same_model(convert):
    X, y = table("number")
    assert_same_model(learned(convert(X), y), learned(X, y))


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X.astype(np.float32),
        lambda X: X.astype(">i2"),
        lambda X: X.astype(object),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        np.ndarray.tolist,
        sparse.coo_matrix,
        sparse.csc_array,
    ],
)
def test_every_kind_of_matrix_gives_the_same_model(convert):
    X, y = matrix("number")
    X = (10 * X).round()
    assert_same_model(learned(convert(X), y, rule=wd.RLS()), learned(X, y))


def test_levels_are_reported_against_the_first_in_sorted_order():
    X, y = table("number")
    X["hour"] = np.arange(300) % 3 * 5
    model, rows = learned(X, y, categorical=["hour"]), X.b.notna() & ~np.isnan(y)
    dummies = pd.get_dummies(X[rows], columns=["shop", "hour"], prefix_sep="=", drop_first=True)
    peer = LinearRegression().fit(dummies, y[rows])
    expected = {"shop=annex": 0, "hour=0": 0} | dict(zip(dummies, peer.coef_, strict=True))
    assert dict(zip(model.feature_names, model.weights, strict=True)) == pytest.approx(expected)
    assert model.bias == pytest.approx(peer.intercept_)
    assert model.feature_names[-4:] == ["b", "hour=0", "hour=5", "hour=10"]


def test_a_level_is_the_same_as_an_int_a_float_or_text_and_missing_is_one_too():
    model = wd.Regressor(categorical="k")
    for cells in [1, 2], [1.0, np.nan], ["2", None]:
        model.learn(pd.DataFrame({"k": cells}), [0, 1])
    assert model.feature_names == ["k=1", "k=2", "k=(missing)"]


def test_levels_past_the_limit_share_a_weight():
    with pytest.warns(wd.Notice, match='"k" has over 2 levels'):
        model = learned({"k": list("abcdab")}, [1, 2, 5, 7, 1, 2], max_levels=2)
    assert model.feature_names == ["k=a", "k=b", "k=(other)"]
    assert model.predict_one({"k": "never seen"}) == pytest.approx(6)


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"intercept": False}])
def test_degree_adds_scikit_learns_products_in_its_order(options):
    X, y = matrix("number")
    X, products = X[:, :3] + 2, PolynomialFeatures(3, include_bias=False)
    peer = LinearRegression(fit_intercept=options.get("intercept", True))
    peer.fit(products.fit_transform(X), y)
    model = learned(X, y, degree=3, **options)
    assert model.feature_names == [n.replace(" ", "*") for n in products.get_feature_names_out()]
    assert_same([model.bias, *model.weights], np.append(peer.intercept_, peer.coef_), 1e-7)


def test_named_columns_are_matched_by_name():
    X, y = table("number")
    model = learned(X, y)
    assert_same(model.predict(X[["b", "shop", "a"]].assign(other=1)), model.predict(X))
    with pytest.raises(wd.InputError, match='no column "a"'):
        model.predict(X.drop(columns="a"))
    with pytest.warns(wd.Notice, match='Left out "other"'):
        model.learn(X.assign(other=1), y)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_new_key_adds_a_feature_and_an_absent_key_is_zero(degree):
    X, y = matrix("number")
    X[0, 1:], X[:40, 4] = 0, 0
    X[0, 0], model = 1, wd.Regressor(degree=degree)
    rows = [{f"x{j}": value for j, value in enumerate(row) if value} for row in X]
    assert_same(
        list(map(model.learn_one, rows, y)),
        wd.Regressor(degree=degree).learn(X, y).prediction,
        1e-6,
    )


def test_dates_are_left_out_with_a_notice():
    X = pd.DataFrame({"when": pd.date_range("2024", periods=3), "x": [1, 2, 4]})
    with pytest.warns(wd.Notice, match='"when" holds dates'):
        assert learned(X, [1, 2, 3]).feature_names == ["x"]


def test_numbers_held_as_text_get_a_notice():
    with pytest.warns(wd.Notice, match="numbers as text"):
        learned({"x": ["1.5", "2", "n/a"]}, [1, 2, 3])


def test_a_missing_number_skips_and_counts_its_row():
    X, y = matrix("number", 100)
    X[50, 2] = np.nan
    model = wd.Regressor()
    run = model.learn(X, y)
    assert (run.skipped, run.skipped_by_column, model.rows_seen) == (1, {"x2": 1}, 99)
    assert np.flatnonzero(np.isnan(run.prediction)).tolist() == [50]
    assert_same(model.weights, learned(np.delete(X, 50, 0), np.delete(y, 50)).weights)


def test_skipping_most_rows_warns_and_names_the_column():
    with pytest.warns(wd.Notice, match='2 of 3 rows .* column "b"'):
        learned({"a": [1, 2, 3], "b": [1, None, None]}, [1, 2, 3])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_missing_number_can_take_the_mean_of_those_before_it(layout):
    X, y = matrix("number")
    X[5::9, 1] = np.nan
    filled = np.where(np.isnan(X), pd.DataFrame(X).expanding().mean(), X)
    assert_same_model(learned(layout(X), y, rule=wd.RLS(), missing="mean"), learned(filled, y))
    assert np.isnan(X).any()


def test_a_row_without_a_target_or_a_weight_is_predicted_and_adds_nothing():
    model = learned({"x": [0, 1], "k": ["a", "a"]}, [1, 3], standardize=False)
    run = model.learn({"x": [2, 3], "k": ["b", "c"]}, [None, 99], sample_weight=[1, 0])
    assert_same(run.prediction, [5.0, 7.0])
    assert (model.rows_seen, run.skipped, model.feature_names) == (2, 0, ["x", "k=a"])


def test_start_is_in_the_users_units_when_standardizing():
    X, _ = matrix("number")
    start = [3, 1, 2, 3, 4, 5]
    model = wd.Regressor(wd.LMS(0.01), start=start)
    assert_same(model.learn(1e3 * X, 3 + 1e3 * X @ start[1:]).error, np.zeros(300))
    assert_same([model.bias, *model.weights], np.array(start, float))


def test_history_ends_at_the_models_weights():
    X, y = table("number")
    model = wd.Regressor(degree=2)
    run = model.learn(X, y, history=True)
    assert_same(run.weights[-1], model.weights)
    assert run.bias[249] == pytest.approx(learned(X[:250], y[:250], degree=2).bias)


def test_metrics_are_those_of_the_errors():
    X, y = matrix("number")
    model = wd.Regressor()
    runs = model.learn(X[:99], y[:99]), model.learn(X[99:], y[99:])
    error = np.concatenate([run.error for run in runs])
    assert runs[1].metrics["mae"] == pytest.approx(np.abs(error[99:]).mean())
    assert model.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(error[1:] ** 2)))
    running_mean = pd.Series(y).expanding().mean().shift(fill_value=0)
    assert model.baseline["mae"] == pytest.approx(np.abs(y - running_mean)[1:].mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learned(np.ones((3, 2)), [1, 2]), "X has 3 rows and y has 2"),
        (lambda: learned(np.ones((2, 2, 2)), [1, 2]), "rows × features"),
        (lambda: learned([[1, 2], [3]], [1, 2]), "differ in length"),
        (lambda: learned([1j, 2], [1, 2]), "real numbers"),
        (lambda: learned([1, 2], [1, "a"]), 'row 1: "a" is not a number'),
        (lambda: learned([1, 2], [1, np.inf]), "row 1: The target is inf"),
        (lambda: learned([1, 2], [1, -1], rule="newton(poisson)"), "row 1: The target is -1"),
        (lambda: learned({"a": 1}, [1]), "learn_one"),
        (lambda: learned({"a": [1]}, [1], categorical=["A"]), 'Did you mean "a"'),
        (lambda: learned(pd.DataFrame([[1, 2]], columns=["a", "a"]), [1]), "Two columns"),
        (lambda: learned(np.eye(2), [1, 2]).predict(np.eye(3)), "X has 3 columns"),
        (lambda: learned(np.eye(2), [1, 2]).learn_one(np.ones(3), 1), "X has 3 columns"),
        (lambda: learned(np.eye(2), [1, 2], rule=wd.LMS(1), start=[1]), "must hold 3 numbers"),
        (lambda: learned(np.eye(2, 3000), [1, 2], rule=wd.RLS()), "too many for RLS"),
        (lambda: learned(np.eye(2, 99), [1, 2], degree=9), "over 200,000 products"),
        (lambda: learned(sparse.eye(2), [1, 2], degree=2), "sparse"),
        (lambda: learned(empty(10**10), [1, 2]), "10,000,000,000 features are too many"),
        (lambda: learned(empty(10**10), [1, 2], rule=wd.LMS(1), start=[1]), "are too many"),
        (lambda: wd.Regressor().predict(empty(10**10)), "may have 100,000,000"),
        (lambda: wd.Classifier(classes=range(99)).fit(empty(10**7), [1, 2]), "for 99 classes"),
        (lambda: learned(sparse.eye(2), [1, 2]).predict(empty(10**10)), "but the model has 2"),
        (lambda: wd.Regressor().learn([1], [1], sample_weight=[-1]), "sample weight"),
        (lambda: wd.Regressor().fit([], []), "nothing to fit"),
        (lambda: wd.Regressor(wd.RLS), "not the class RLS"),
        (lambda: wd.Regressor(missing="drop"), '"skip", "mean" or "error"'),
    ],
)
def test_bad_input_is_refused_with_the_reason(call, message):
    with pytest.raises(wd.InputError, match=message):
        call()


def test_rows_that_carry_names_are_matched_by_them():
    X, y = table("number")
    model, turned = learned(X, y), X[["b", "shop", "a"]][:1]
    expected = model.predict(X[:1])
    for row in turned.iloc[0], next(turned.itertuples()):
        assert_same([model.predict_one(row), *model.predict([row])], np.repeat(expected, 2))
    assert_same(model.predict(pa.RecordBatch.from_pandas(turned)), expected)


@pytest.mark.filterwarnings("ignore:Skipped the row")
@pytest.mark.parametrize(("missing", "first"), [("skip", {"x": 1}), ("mean", {"k": None})])
def test_a_key_that_starts_as_none_may_turn_out_to_be_text(missing, first):
    model = wd.Regressor(missing=missing)
    for row in first, {"x": 2, "k": None}, {"x": 3, "k": "a"}:
        model.learn_one(row, 1)
    assert {*model.feature_names} == {"x", "k=a", "k=(missing)"}


def test_other_kinds_of_cell_are_categories_or_are_left_out():
    X = pd.DataFrame({"bin": pd.cut([1, 7], [0, 5, 9]), "tags": [[1], [2]]})
    X["month"] = pd.period_range("2024-01", periods=2, freq="M")
    with pytest.warns(wd.Notice, match="left out") as notices:
        assert learned(X, [1, 2]).feature_names == ["bin=(0, 5]", "bin=(5, 9]"]
    assert len(notices) == 2


def test_no_rows_change_nothing():
    model = learned([[1, 2], [3, 5]], [1, 2])
    assert (len(model.learn([], []).prediction), len(model.predict([])), model.rows_seen) == (
        0,
        0,
        2,
    )


def test_few_keys_out_of_many_equal_a_sparse_matrix_whole_or_a_row_at_a_time():
    random = np.random.default_rng(0)
    X = sparse.random_array((600, 400), density=0.01, rng=random, format="csr")
    y, rows = random.normal(size=600), [dict(zip(x.indices, x.data, strict=True)) for x in X]
    whole, keyed, single = (wd.Regressor(wd.LMS(0.1), standardize=False) for _ in range(3))
    expected = whole.learn(X, y).prediction
    assert_same(keyed.learn(rows, y).prediction, expected)
    assert_same(list(map(single.learn_one, X, y)), expected)
