"""Seeded rows for every kind of model, and the cases that the registry makes of them."""

import numpy as np
import pandas as pd
import pytest

import widrow as wd
from widrow.rules.fir.base import FilterSpec
from widrow.rules.registry import RULES, parse_rule

ALL_RULES = [text for texts in RULES.values() for text in texts]
RULE_TEXTS = [text for text in ALL_RULES if not parse_rule(text).filter_only()]
# The rules with no adapter of their own share one, so two of them stand for the rest.
FILTER_RULES = [
    *(
        text
        for text in ALL_RULES
        if parse_rule(text).start_filter(FilterSpec(1, 1, np.dtype(float)))
    ),
    *("SGD(0.01, momentum=0.5)", "ImplicitSGD()"),
]
EVERY_OPTION = {
    "categorical": ["when"],
    "interactions": [("when.hour", "sky"), ("shop", "lag1"), ("user", "sky"), ("price", "user")],
    "hashed": ["user"],
    "lags": (1, 4),
}
TASKS = ["number", "two classes", "many classes"]

every_rule = pytest.mark.parametrize("rule", RULE_TEXTS)
every_filter_rule = pytest.mark.parametrize("rule", FILTER_RULES)
every_task = pytest.mark.parametrize("task", TASKS)


def model_for(task, rule=None, **options):
    return (wd.Regressor if task == "number" else wd.Classifier)(rule, **options)


def targets_for(task, score):
    """The first label sorts last, and a third class comes late: both make the model regroup."""
    if task == "number":
        return score
    labels = np.where(score > 0, "yes", "no").astype(object)
    labels[:2] = "yes"
    if task == "many classes":
        labels[(np.abs(score) < 0.5) & (np.arange(len(score)) > len(score) // 3)] = "maybe"
    return labels


def matrix(task, rows=300, seed=0):
    """Return rows of which half the cells are 0, and their targets."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 5)) * (random.random((rows, 5)) < 0.5)
    return X, targets_for(task, X @ [1, -2, 0.5, 0, 1] + 0.3 * random.normal(size=rows))


def table(task, rows=300, seed=0):
    """Return a frame with a level that comes late and a few gaps, and its targets."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    shop = random.choice(["north", "east", "south"], rows)
    shop[rows // 2 :: 7] = "annex"
    score = a - b + (shop == "east") + 0.3 * random.normal(size=rows)
    y = targets_for(task, score)
    b[20::50], y[33::60] = np.nan, np.nan
    return pd.DataFrame({"a": 10 * a + 5, "shop": shop, "b": b}), y


def shops(rows=300, seed=0):
    """Return a frame whose columns interact, with a level that comes late, and its targets."""
    random = np.random.default_rng(seed)
    price, size = 5 + random.integers(-400, 400, (2, rows)) / 256  # exact beside an offset of 1e9
    shop, sky = random.choice(["north", "east"], rows), random.choice(["grey", "blue"], rows)
    shop[rows // 2 :: 4] = "annex"
    y = price * size + (shop == "east") * (price - 2 * (sky == "grey")) + random.normal(size=rows)
    return pd.DataFrame({"price": price, "shop": shop, "size": size, "sky": sky}), y


def visits(rows=300):
    """Return `shops` with dates, IDs and a few gaps: rows for `EVERY_OPTION`."""
    X, y = shops(rows)
    X["when"] = pd.date_range("2024-03-01", periods=rows, freq="6h")
    X["user"] = [f"u{k * k % 41}" for k in range(rows)]
    X.loc[20::50, "size"], y[33::60] = np.nan, np.nan
    return X, y


def signal(count, taps, dtype=float, channels=1, noise=0.05, seed=0):
    """Return white input, its noisy output through a random response, and that response."""
    random = np.random.default_rng(seed)

    def normal(*shape):
        parts = random.normal(size=(2, *shape))
        return (parts[0] + 1j * parts[1]) / np.sqrt(2) if np.dtype(dtype).kind == "c" else parts[0]

    x, response = normal(count, channels).astype(dtype), normal(channels, taps) / np.sqrt(taps)
    d = sum(np.convolve(x[:, c], response[c])[:count] for c in range(channels))
    d = (d + noise * normal(count)).astype(dtype)
    return (x[:, 0], d, response[0]) if channels == 1 else (x, d, response)


def assert_same(got, expected, tolerance=1e-9):
    """Compare predictions, whether numbers or labels."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert expected.size < 10 or not pd.isna(expected).all(), "Nothing was predicted."
    if expected.dtype.kind in "fc":
        got = got.astype(float) if got.dtype == object else got
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    else:
        assert got.tolist() == expected.tolist()


def parameters(model):
    """Return the bias and weights; or for a rule with none, its answers on some rows."""
    if hasattr(model, "weights"):
        return np.append(model.bias, model.weights)
    if isinstance(model, wd.Filter):
        return model.predict(signal(9, 1, channels=len(model.feature_names) // model.taps)[0])
    X = (table if "shop" in model.input_columns else matrix)("number", 15, seed=9)[0]
    if "log_loss" in model.metrics:
        return model.predict_proba(X)
    answers = model.predict(X)
    return answers if model.task == "regress" else np.searchsorted(model.classes, answers) * 1.0


def assert_same_model(got, expected, tolerance=1e-9):
    assert got.feature_names == expected.feature_names
    assert (got.rows_seen, got.rows_skipped) == (expected.rows_seen, expected.rows_skipped)
    assert_same(parameters(got), parameters(expected), tolerance)
    assert got.metrics == pytest.approx(expected.metrics, rel=tolerance, nan_ok=True)
    assert got.baseline == pytest.approx(expected.baseline, rel=tolerance, nan_ok=True)
