"""RLS against batch least squares on the rows before each one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widrow as wd
from tests.streams import needs_shared, one_hot


def least_norm(X, y, *, standardize=True, intercept=True):
    """Return the bias and weights."""
    centre, level = (X.mean(axis=0), y.mean()) if intercept else (np.zeros(X.shape[1]), 0.0)
    varies = np.ptp(X, axis=0) > 0 if intercept else X.any(axis=0)
    scale = np.where(varies, np.linalg.norm(X - centre, axis=0) if standardize else 1.0, np.inf)
    w = np.linalg.lstsq((X - centre) / scale, y - level, rcond=1e-10)[0] / scale
    return level - centre @ w, w


def shrunk(X, y, x):
    """The default's prediction of row x, by the equations in the manual."""
    (bias, w), varies = least_norm(X, y), np.ptp(X, axis=0) > 0
    scales = np.where(varies, X.std(axis=0), np.inf)
    Z, z = (X - X.mean(axis=0)) / scales, (x - X.mean(axis=0)) / scales
    blend, _, rank, _ = np.linalg.lstsq(Z.T, z, rcond=1e-10)
    freedom, rss = len(y) - rank - 1, np.sum((y - bias - X @ w) ** 2)
    is_outside = not (np.allclose(blend @ Z, z, atol=1e-7) and (x == X[0])[~varies].all())
    if is_outside and varies.sum() - rank > 2 * np.sqrt(freedom):
        return y.mean()
    if np.ptp(y) == 0 or (rss < 1e-14 * y.var() * len(y) and 3 * freedom > rank):
        return bias + x @ w
    variance = (rss + y.var()) / (freedom + 1) * (1 / len(y) + blend @ blend)
    return y.mean() + (bias + x @ w - y.mean()) * min(1, y.var() / variance)


def assert_exact_at_every_row(X, y, **options):
    model = wd.Regressor(wd.RLS(), **options)
    got = model.learn(X, y).prediction
    for i in range(1, len(y)):
        bias, w = least_norm(X[:i], y[:i], **options)
        expected = bias + X[i] @ w
        if all(options.values()):
            expected = shrunk(X[:i], y[:i], X[i])
        assert got[i] == pytest.approx(expected, rel=1e-6, abs=1e-6 * np.abs(y).max())
    bias, w = least_norm(X, y, **options)
    np.testing.assert_allclose(model.weights, w, rtol=1e-6, atol=1e-7 * np.abs(w).max())


@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(2, 40),
    standardize=st.booleans(),
    intercept=st.booleans(),
)
def test_few_rows_repeats_and_dependent_columns_get_the_least_norm(seed, rows, **options):
    random = np.random.default_rng(seed)
    base, levels = random.normal(size=(rows, 3)), np.eye(4)[random.integers(0, 4, rows)]
    X = np.column_stack([base, base[:, 0], base[:, 1] - 2 * base[:, 2], levels, np.full(rows, 3)])
    picks = random.integers(0, rows, rows)
    assert_exact_at_every_row(X[picks], random.normal(size=rows), **options)


@needs_shared
@pytest.mark.parametrize("name", ["bike_hourly", "metro_traffic", "trump_approval"])
def test_the_rank_is_right_on_subsets_of_real_streams(name):
    X, y = one_hot(name)
    for seed in range(60):
        random = np.random.default_rng(seed)
        first = random.integers(len(y) - 900) if seed % 2 else 0
        span = random.choice([48, 200, 900])
        picks = first + np.sort(random.integers(0, span, 70))
        assert_exact_at_every_row(X[picks], y[picks])


def test_a_level_that_comes_late_in_a_long_stream_is_exact():
    random = np.random.default_rng(1)
    levels = random.integers(0, 3, 600)
    levels[[301, 450, 451, 590]] = 3
    X = np.column_stack([random.normal(size=(600, 9)), np.eye(4)[levels]])
    assert_exact_at_every_row(X, X.sum(axis=1) + levels + random.normal(size=600))


@pytest.mark.parametrize("rule", [wd.RLS(forgetting=0.5 ** (1 / 30)), wd.RLS(half_life=30)])
def test_forgetting_and_sample_weights_give_weighted_least_squares(rule):
    random = np.random.default_rng(2)
    X, y, weights = random.normal(size=(501, 3)), random.normal(size=501), random.random(501)
    model = wd.Regressor(rule)
    model.learn(X, y, sample_weight=weights)
    root = np.sqrt(weights * 0.5 ** (np.arange(501)[::-1] / 30))
    expected = np.linalg.lstsq(np.column_stack([root, X * root[:, None]]), y * root)[0]
    np.testing.assert_allclose([model.bias, *model.weights], expected, atol=1e-12)


def test_weights_come_in_the_users_units():
    x = np.random.default_rng(3).uniform(0, 1e6, 500)
    model = wd.Regressor().fit(x, 3 * x + 7)
    assert (model.weights[0], model.bias) == pytest.approx((3, 7), rel=1e-7)


def test_a_flag_that_wakes_up_late_causes_no_jump():
    random = np.random.default_rng(4)
    X = np.column_stack([random.normal(size=11_000), random.integers(0, 2, 11_000)])
    X[:10_000, 1] = 0
    run = wd.Regressor().learn(X, X @ [1, 2] + 0.1 * random.normal(size=11_000))
    assert np.abs(run.error[10_000:]).max() < 2.5


def test_rls_recovers_after_silence():
    random = np.random.default_rng(5)
    X = np.vstack(
        [random.normal(size=(50, 3)), np.zeros((200_000, 3)), random.normal(size=(99, 3))]
    )
    y = X @ [1, 2, 3] + 0.01 * random.normal(size=len(X))
    run = wd.Regressor(wd.RLS(forgetting=0.99)).learn(X, y)
    assert np.abs(run.error[-80:]).max() < 0.1


@pytest.mark.parametrize("intercept", [True, False])
def test_a_late_class_gets_the_weights_of_a_batch_fit(intercept):
    X = np.random.default_rng(6).normal(size=(200, 3))
    labels = np.where(
        (X[:, 1] > 0.5) & (np.arange(200) > 100), "a", np.where(X[:, 0] > 0, "b", "c")
    )
    model = wd.Classifier(wd.RLS(), intercept=intercept)
    model.learn(X, labels)
    expected = [
        least_norm(X, 2.0 * (labels == label) - 1, intercept=intercept)[1] for label in "abc"
    ]
    np.testing.assert_allclose(model.weights, expected, atol=1e-12)


def wide_stream(rows, features):
    random = np.random.default_rng(7)
    X = random.normal(size=(rows, features)) * np.geomspace(0.1, 10, features)
    return X, 500 + X @ random.normal(size=features) + 5 * random.normal(size=rows)


@pytest.mark.parametrize(("rule", "rows"), [(None, 150), ("RLS(half_life=200)", 400)])
def test_the_first_rows_do_no_worse_than_the_running_mean(rule, rows):
    model = wd.Regressor(rule)
    model.learn(*wide_stream(rows, 100))
    assert model.metrics["rmse"] < model.baseline["rmse"]


def test_an_outlier_is_shrunk_on_a_stream_and_exact_after_a_fit():
    X, y = wide_stream(300, 3)
    new = np.vstack([X[:20], X[:20] * np.geomspace(1, 1e5, 20)[:, None]])
    learned, fitted = wd.Regressor(), wd.Regressor().fit(X, y)
    learned.learn(X, y)
    exact = fitted.bias + new @ fitted.weights
    np.testing.assert_allclose(fitted.predict(new), exact)
    np.testing.assert_allclose(learned.predict(new), [shrunk(X, y, x) for x in new])
    np.testing.assert_allclose(learned.predict(new), list(map(learned.predict_one, new)))
    np.testing.assert_allclose(np.mean(learned.predict_interval(new), axis=0), exact)
    assert abs(learned.predict(new)[-1] - 500) < y.std() < abs(exact[-1] - 500)


def test_an_exact_line_is_extended_from_three_rows():
    model = wd.Regressor()
    model.learn([0, 1, 2], [1, 3, 5])
    assert model.predict_one([100]) == pytest.approx(201)


def test_raw_predictions_are_the_least_norm_ones_at_a_high_rank_too():
    X, y = wide_stream(240, 260)
    got = wd.Regressor("rls", standardize=False).learn(X, y).prediction
    for i in 150, 203, 239:
        bias, w = least_norm(X[:i], y[:i], standardize=False)
        assert got[i] == pytest.approx(bias + X[i] @ w, rel=1e-9)


@pytest.mark.parametrize("rule", ["RLS(half_life=10)", "RLS(forgetting=0.7)"])
@pytest.mark.parametrize(("x0", "y0"), [(1e8, 0), (-1e25, 0), (0, 1e20)])
def test_a_wild_first_row_is_forgotten(rule, x0, y0):
    X, y = wide_stream(3000, 3)
    clean, spoiled = wd.Regressor(rule), wd.Regressor(rule)
    clean.learn(X, y)
    X[0, 1], y[0] = x0, y0
    spoiled.learn(X, y)
    np.testing.assert_allclose(spoiled.weights, clean.weights, rtol=1e-8)
    np.testing.assert_allclose(spoiled.summary().std_errors, clean.summary().std_errors, rtol=1e-6)


@pytest.mark.parametrize("rule", ["RLS()", "RLS(half_life=100)", "RLS(forgetting=0.8)"])
def test_blocks_of_rows_predict_as_single_rows_do(rule):
    (X, y), random = wide_stream(700, 9), np.random.default_rng(0)
    X[:, 8], X[[300, 450], 1], X[500], y[::11] = random.random(700) < 0.01, 1e4, np.nan, np.nan
    X[:, 7], weights = X[:, 0] + X[:, 2], random.choice([0, 0.2, 1, 30], 700)
    blocks, singly = wd.Regressor(rule), wd.Regressor(rule)
    got = blocks.learn(X, y, sample_weight=weights).prediction
    expected = singly.learn(X, y, sample_weight=weights, history=True).prediction
    np.testing.assert_allclose(got, expected, rtol=1e-8)
    np.testing.assert_allclose(blocks.summary().std_errors, singly.summary().std_errors, rtol=1e-7)
