"""With no rule given, a model is exact while it can be, and then goes on at a linear cost."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import widrow as wd


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr("widrow.rules.defaults.MOST_EXACT", 30)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kind", "exact"), [(wd.Regressor, wd.RLS), (wd.Classifier, wd.Newton)])
def test_the_width_chooses_the_rule(kind, exact, layout, tmp_path):
    for width, rule in (1000, exact()), (1001, wd.ImplicitSGD()):
        model = kind()
        model.learn(layout(np.eye(2, width)), [0, 1])
        model.save(tmp_path / "model")
        assert model.rule == wd.load(tmp_path / "model").rule == rule


def test_a_sparse_fit_is_least_squares_with_error_bars():
    random = np.random.default_rng(0)
    level, year = random.integers(0, 20, 1000), random.integers(2005, 2021, 1000)
    X = np.c_[np.eye(20)[level], year]
    y = random.normal(size=20)[level] + 2 * year + random.normal(0, 0.5, 1000)
    model = wd.Regressor().fit(sparse.csr_array(X), y)
    assert model.weights[-1] == pytest.approx(np.linalg.lstsq(X, y)[0][-1], rel=1e-9)
    assert model.summary().std_errors[-1] > 0


def words(count=400):
    random = np.random.default_rng(0)
    drawn = [random.integers(0, 5 + i // 6, 3) for i in range(count)]
    rows = [{f"w{word}": 1 for word in row} for row in drawn]
    return rows, np.array([3.0 * ("w1" in row) + random.normal(0, 0.3) for row in rows])


def shops(count=400):
    random = np.random.default_rng(0)
    shop, year = random.integers(0, 2 + np.arange(count) // 8), random.normal(2010, 5, count)
    rows = [{"year": x, "shop": f"s{k}"} for x, k in zip(year, shop, strict=True)]
    return rows, 0.3 * (year - 2010) + 1.5 * (shop == 1) + random.normal(0, 0.3, count)


@pytest.mark.parametrize("kind", [wd.Regressor, wd.Classifier])
@pytest.mark.parametrize("stream", [words, shops])
def test_a_model_hands_over_at_the_same_row_in_any_cuts(stream, kind, low_limit, tmp_path):
    rows, y = stream()
    y = y if kind is wd.Regressor else np.digitize(y, [-0.3, 1.5])
    whole, in_parts = kind(), kind()
    with pytest.warns(wd.Notice, match="outgrown the 30 features") as in_one:
        run = whole.learn(rows, y, history=True)
    with pytest.warns(wd.Notice, match="outgrown") as in_many:  # noqa: PT031
        for start in range(0, len(rows), 7):
            in_parts.learn(rows[start : start + 7], y[start : start + 7])
            in_parts.save(tmp_path / "model")
            in_parts = wd.load(tmp_path / "model")
    assert [str(w.message) for w in in_many] == [str(w.message) for w in in_one]
    assert whole.rule == in_parts.rule == wd.ImplicitSGD()
    assert whole.metrics == pytest.approx(in_parts.metrics, rel=1e-6)
    np.testing.assert_allclose(whole.weights, in_parts.weights, atol=1e-6)

    early = kind()
    early.learn(rows[:60], y[:60])
    name = "w1" if stream is words else "year"
    expected = early.weights[..., early.feature_names.index(name)]
    np.testing.assert_allclose(run.weights[59, ..., whole.feature_names.index(name)], expected)
    np.testing.assert_allclose(run.bias[59], early.bias, rtol=1e-6)


@pytest.mark.parametrize("stream", [words, shops])
def test_what_was_learned_survives_the_hand_over(stream, low_limit):
    (rows, y), model = stream(), wd.Regressor()
    with pytest.warns(wd.Notice, match="outgrown"):
        errors = model.learn(rows, y).error
    assert np.sqrt(np.mean(errors[150:] ** 2)) < 1.3 * 0.3


def test_very_many_classes_never_stop_a_stream(monkeypatch):
    monkeypatch.setattr("widrow.rules.defaults._MOST_STREAM_CELLS", 500)
    random = np.random.default_rng(0)
    y = random.integers(0, 1 + np.arange(600) // 40)
    X, model = (
        50 + 4 * random.normal(size=(15, 8))[y] + random.normal(size=(600, 8)),
        wd.Classifier(),
    )
    with pytest.warns(wd.Notice, match="for 8 classes"):
        run = model.learn(X, y)
    assert np.mean(run.prediction[-300:] == y[-300:]) > 0.85


@pytest.mark.parametrize("first_of_second_class", [150, 450])
def test_the_hand_over_keeps_what_sorted_classes_taught(low_limit, first_of_second_class):
    random = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [first_of_second_class, 200, 200])
    X = pd.DataFrame(2000 + 3 * np.eye(3)[y] + random.normal(size=(len(y), 3)), columns=[*"abc"])
    X["level"] = [f"v{random.integers(5 if i < 300 else 60)}" for i in range(len(y))]
    model = wd.Classifier()
    with pytest.warns(wd.Notice, match="outgrown"):
        model.learn(X, y)
    assert np.mean(model.predict(X) == y) > 0.93


def test_a_fit_chooses_a_ridge_for_rare_levels_and_none_for_common_ones():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"user": random.integers(0, 400, 3000), "x": random.normal(size=3000)})
    y = X.x + random.normal(0, 0.5, 400)[X.user] + random.normal(size=3000)
    assert wd.Regressor(categorical=["user"]).fit(X, y).rule == wd.RLS()
    with pytest.warns(wd.Notice, match="held-out rows"):
        model = wd.Regressor(categorical=["user"]).fit(X[:900], y[:900])
    seen = X.user.isin(X.user[:900]) & (X.index >= 900)
    assert np.sqrt(np.mean((model.predict(X[seen]) - y[seen]) ** 2)) < 1.12
