"""Error bars equal statsmodels', and cover as often as they claim."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import widrow as wd
from tests.samples import matrix, table


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-300)


def assert_same_table(summary, peer):
    assert_close(summary.estimates, peer.params)
    assert_close(summary.std_errors, peer.bse)
    np.testing.assert_allclose(summary.p_values, peer.pvalues, rtol=1e-6, atol=1e-30)
    assert_close(np.transpose(summary.intervals(0.9)), peer.conf_int(0.1))


def rows(count=120, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]]
    return X * [1, 100, 0.01] + [5, 0, 1], X @ [0.3, -0.5, 0.1], random


@given(
    cuts=st.none() | st.lists(st.integers(0, 120), max_size=4),
    intercept=st.booleans(),
    is_weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_least_squares_equals_ols_and_wls(cuts, intercept, is_weighted, seed):
    X, score, random = rows(seed=seed)
    y, weights = score + random.normal(size=120), random.uniform(0.2, 9, 120) ** is_weighted
    model, design = wd.Regressor(intercept=intercept), sm.add_constant(X) if intercept else X
    if cuts is None:
        model.fit(X, y, sample_weight=weights)
    for part in [] if cuts is None else np.split(np.arange(120), sorted(cuts)):
        model.learn(X[part], y[part], sample_weight=weights[part])
    peer, summary = sm.WLS(y, design, weights).fit(), model.summary()
    assert_same_table(summary, peer)
    assert_close([summary.r_squared, summary.noise**2], [peer.rsquared, peer.scale])
    expected = peer.get_prediction(3 * design[:9] - 2 * design[9]).conf_int(obs=True, alpha=0.2)
    assert_close(np.transpose(model.predict_interval(3 * X[:9] - 2 * X[9], 0.8)), expected)


def test_frequency_weights_count_as_rows_and_the_summary_says_so():
    X, score, random = rows()
    y, counts = score + random.normal(size=120), random.integers(1, 4, 120)
    summary = wd.Regressor(frequency_weights=True).fit(X, y, sample_weight=counts).summary()
    assert_same_table(summary, sm.OLS(y.repeat(counts), sm.add_constant(X.repeat(counts, 0))).fit())
    assert "counts as that many rows" in str(summary)
    summary = wd.Classifier(frequency_weights=True).fit(X, y > 0, sample_weight=counts).summary()
    peer = sm.Logit(y.repeat(counts) > 0, sm.add_constant(X.repeat(counts, 0)))
    assert_same_table(summary, peer.fit(disp=False, tol=1e-12))


def test_whole_weights_are_precisions_like_any_others():
    X, score, random = rows()
    y, pupils = score + random.normal(size=120), random.integers(100, 5000, 120)
    summary = wd.Regressor().fit(X, y, sample_weight=pupils).summary()
    assert_same_table(summary, sm.WLS(y, sm.add_constant(X), pupils).fit())
    assert "frequency_weights=True" in str(summary)
    summary = wd.Classifier().fit(X, y > 0, sample_weight=pupils).summary()
    peer = sm.GLM(
        y > 0, sm.add_constant(X), sm.families.Binomial(), var_weights=pupils / pupils.mean()
    )
    assert_same_table(summary, peer.fit(tol=1e-13))


@pytest.mark.parametrize("count", [300, 13_000], ids=["few rows", "from a sample"])
@pytest.mark.parametrize("family", ["logit", "poisson", "squared"])
def test_newtons_fit_equals_maximum_likelihood(family, count):
    X, score, random = rows(count)
    model, peer, y = {
        "logit": (wd.Classifier(), sm.Logit, score + random.logistic(size=count) > 0),
        "poisson": (wd.Regressor("newton(poisson)"), sm.Poisson, random.poisson(np.exp(score))),
        "squared": (wd.Regressor("newton"), sm.OLS, score + random.normal(size=count)),
    }[family]
    peer = peer(y, sm.add_constant(X))
    peer = peer.fit() if family == "squared" else peer.fit(disp=False, tol=1e-12)
    assert_same_table(model.fit(X, y).summary(), peer)
    assert_close(
        model.predict_proba(X)[:, 1] if family == "logit" else model.predict(X), peer.predict()
    )
    model.learn_one(X[0], y[0])
    assert np.isnan(model.summary().std_errors).all()
    assert "only straight after a fit" in str(model.summary())


@pytest.mark.parametrize("seed", range(4))
def test_a_level_that_a_sample_would_miss_gets_its_maximum_likelihood_weight(seed):
    random = np.random.default_rng(seed)
    X = np.c_[random.normal(size=(60_000, 3)), np.arange(60_000) < 3]
    y = X[:, 0] + random.logistic(size=60_000) > 0
    y[:3] = True, False, True
    summary = wd.Classifier().fit(X, y).summary()
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=False, tol=1e-12)
    np.testing.assert_allclose(
        [summary.estimates, summary.std_errors], [peer.params, peer.bse], 1e-6
    )
    y[:3] = True
    with pytest.warns(wd.Notice, match="no finite optimum"):
        wd.Classifier().fit(X, y)


@pytest.mark.parametrize("noise", [1e-7, 1e-9])
def test_newtons_errors_on_many_rows_hold_under_faint_noise(noise):
    random = np.random.default_rng(0)
    X = random.normal(size=(60_000, 3))
    y = X @ [1, 2, 3] + noise * random.normal(size=60_000)
    got = wd.Regressor("newton").fit(X, y).summary().std_errors
    np.testing.assert_allclose(got, sm.OLS(y, sm.add_constant(X)).fit().bse, 1e-5)


def test_a_rare_level_and_nearly_dependent_columns_in_a_large_logit():
    X, score, random = rows(20_000)
    X = np.c_[X, np.arange(20_000) < 12, X[:, 0] + 1e-4 * random.normal(size=20_000)]
    y = score + random.logistic(size=20_000) > 0
    summary = wd.Classifier().fit(X, y).summary()
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-13)
    np.testing.assert_allclose(
        [summary.estimates, summary.std_errors], [peer.params, peer.bse], 1e-6
    )


@pytest.mark.parametrize("task", ["number", "many classes"])
def test_levels_and_products_are_reported_as_in_a_formula(task):
    X, y = table(task, 600)
    model = (wd.Regressor if task == "number" else wd.Classifier)(degree=2).fit(X, y)
    summary, fit = model.summary(), smf.ols if task == "number" else smf.mnlogit
    frame = X.assign(y=y if task == "number" else pd.Series(y).rank(method="dense").to_numpy())
    peer = fit("y ~ a + shop + b + I(a**2) + a:b + I(b**2)", frame).fit(disp=False)
    errors = dict(zip(summary.names, np.atleast_2d(summary.std_errors)[-1], strict=True))
    expected = pd.DataFrame(peer.bse).iloc[:, -1]
    theirs = {"(bias)": "Intercept", "shop=south": "shop[T.south]", "a": "a", "a*b": "a:b"}
    assert_close([errors[name] for name in theirs], expected[list(theirs.values())])
    assert np.isnan(errors["shop=annex"])
    assert (summary.rank, summary.dependent) == (np.size(peer.params), [])
    assert "reference" in str(summary)


def test_identical_columns_are_named_and_the_rest_keep_their_errors():
    X, y = matrix("number")
    summary = wd.Regressor().fit(np.c_[X, 1e7 * X[:, 1]], y).summary()
    assert (summary.dependent, summary.rank) == (["x1", "x5"], 6)
    expected = np.append(sm.OLS(y, sm.add_constant(X)).fit().bse, np.nan)
    expected[2] = np.nan
    assert_close(summary.std_errors, expected)
    assert 'Dependent: "x1", "x5"' in str(summary)


def test_too_few_rows_and_unknown_rows_give_no_false_precision():
    X, y = table("number")
    assert np.isnan(wd.Regressor().fit(X[["a", "b"]][:3], y[:3]).summary().std_errors).all()
    new = pd.DataFrame({"a": [1, 1, np.nan], "shop": ["east", "moon", "east"], "b": 0})
    low, high = wd.Regressor().fit(X, y).predict_interval(new)
    assert 1 < high[0] - low[0] < 1.5
    assert (low[1], high[1], np.isnan(high[2])) == (-np.inf, np.inf, True)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_under_forgetting_the_errors_are_the_sandwich(is_weighted):
    X, score, random = rows(500)
    X[:, 0], y = X[:, 0] + np.arange(500), score + random.normal(size=500)
    weights, fades = random.uniform(0.2, 9, 500) ** is_weighted, 0.97 ** np.arange(500)[::-1]
    model, Z = wd.Regressor(wd.RLS(forgetting=0.97)), sm.add_constant(X)
    model.learn(X, y, sample_weight=weights)
    peer, B = sm.WLS(y, Z, weights * fades).fit(), Z.T * weights * fades**2 @ Z
    inverse = peer.normalized_cov_params
    noise = peer.ssr / (fades.sum() - np.trace(inverse @ B))
    summary, covariance = model.summary(), noise * inverse @ B @ inverse
    assert_close(summary.std_errors, np.sqrt(covariance.diagonal()))
    reach = stats.t.isf(0.025, fades.sum() ** 2 / (fades @ fades) - 4)
    reach *= np.sqrt(noise + Z[-1] @ covariance @ Z[-1])
    assert_close(model.predict_interval(X[-1:])[1], model.predict(X[-1:]) + reach)


def test_a_feature_that_has_faded_away_has_no_error_bar():
    X, y = matrix("number", 3000)
    X[:, 0] *= (np.arange(3000) > 0) & (np.arange(3000) < 200)
    model = wd.Regressor(wd.RLS(half_life=30))
    model.learn(X, y)
    assert np.isnan(model.summary().std_errors).tolist() == [False, True, *[False] * 4]
    assert "hardly varied of late" in str(model.summary())


@pytest.mark.parametrize(
    "rule", ["RLS()", "RLS(forgetting=0.95)", "RLS(window=15)", "Kalman(0.01)"]
)
def test_intervals_cover_95_times_in_100(rule):
    random, trials, count = np.random.default_rng(1), 1000, 60
    steps = random.normal(size=(trials, count + 1, 3)) * 0.1 * ("Kalman" in rule)
    X, truth = random.normal(size=(trials, count + 1, 2)), 1 + steps.cumsum(axis=1)
    y = truth[..., 0] + (truth[..., 1:] * X).sum(axis=2) + random.normal(size=(trials, count + 1))
    hits = []
    for X_k, y_k, weights in zip(X, y, truth[:, -1], strict=True):
        model = wd.Regressor(rule, standardize=False)
        model.learn(X_k[:-1], y_k[:-1])
        low, high = np.hstack([model.summary().intervals(), model.predict_interval(X_k[-1:])])
        hits.append((low < np.append(weights, y_k[-1])) & (np.append(weights, y_k[-1]) < high))
    assert 0.93 < np.mean(hits, axis=0)[:3].mean() < 0.97
    assert 0.93 < np.mean(hits, axis=0)[3] < 0.97


@pytest.mark.parametrize("rule", ["LMS(0.01)", "ImplicitSGD()", "RLS(l2=1)", "Newton(Huber(1))"])
def test_a_rule_with_no_valid_errors_shows_none(rule):
    X, y = matrix("number")
    model = wd.Regressor(rule).fit(X, y, epochs=2)
    summary = model.summary()
    assert summary.estimates.tolist() == [model.bias, *model.weights]
    assert np.isnan([summary.std_errors, summary.p_values]).all()
    assert "std error" not in str(summary)
    with pytest.raises(wd.InputError, match="gives no intervals"):
        model.predict_interval(X)


def test_separable_classes_and_least_squares_on_labels_show_none():
    X, y = matrix("two classes")
    with pytest.warns(wd.Notice, match="no finite optimum"):
        models = [wd.Classifier().fit(X, X[:, 0] > 0), wd.Classifier("rls").fit(X, y)]
    assert all(np.isnan(model.summary().std_errors).all() for model in models)


def test_a_name_stays_text_in_a_notebook_and_a_terminal():
    summary = wd.Regressor().fit({"<b>\x1b": [1, 2, 4, 7]}, [1, 3, 4, 9]).summary()
    assert "&lt;b&gt;" in summary._repr_html_()
    assert "<b>\\x1b" in str(summary)
    with pytest.raises(wd.InputError, match="`level` must be between 0 and 1"):
        summary.intervals(95)


@pytest.mark.parametrize("task", ["number", "two classes"])
@pytest.mark.parametrize(("spread", "offset"), [(1e8, 0), (1e4, 1.7e9)])
def test_a_sum_of_columns_of_any_sizes_is_dependent(task, spread, offset):
    random = np.random.default_rng(0)
    start, length, other = random.normal(size=(3, 500)) * [[spread], [1], [1]] + [
        [offset],
        [0],
        [0],
    ]
    X, y = np.c_[start, length, start + length, other], length + random.logistic(size=500)
    model = wd.Regressor().fit(X, y) if task == "number" else wd.Classifier().fit(X, y > 0)
    summary = model.summary()
    assert (summary.dependent, summary.rank) == (["x0", "x1", "x2"], 4)
    assert abs(model.weights).max() < 2
    assert 0 < summary.std_errors[-1] < 0.2


def test_a_new_level_has_no_interval_without_an_intercept_too():
    model = wd.Regressor(intercept=False).fit(*table("number"))
    assert model.predict_interval({"a": [0], "shop": ["moon"], "b": [0]})[1] == np.inf
