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


def assert_exact_at_every_row(X, y, **options):
    model = wd.Regressor(wd.RLS(), **options)
    got = model.learn(X, y).prediction
    for i in range(1, len(y)):
        bias, w = least_norm(X[:i], y[:i], **options)
        assert got[i] == pytest.approx(bias + X[i] @ w, rel=1e-6, abs=1e-6 * np.abs(y).max())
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
