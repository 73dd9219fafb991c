"""The promises, with dates, crosses, lags and hashed columns all at once."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import widrow as wd
from tests.samples import EVERY_OPTION, assert_same, visits

pytestmark = pytest.mark.filterwarnings("ignore::widrow.errors.SkippedRows")

UNHASHED = EVERY_OPTION | {"hashed": (), "interactions": EVERY_OPTION["interactions"][:2]}
both = pytest.mark.parametrize("options", [EVERY_OPTION, UNHASHED], ids=["hashed", "least squares"])


def assert_same_state(model, whole):
    assert (model.rows_seen, model.rows_skipped) == (whole.rows_seen, whole.rows_skipped)
    assert model.summary().names == whole.summary().names
    assert np.allclose(model.weights, whole.weights, 1e-7, 1e-7)
    assert_same(model.predict(visits(9)[0]), whole.predict(visits(9)[0]), 1e-7)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 300), max_size=4), st.sampled_from(["skip", "mean"]))
def test_cuts_do_not_matter(cuts, missing):
    (X, y), ends = visits(), [0, *sorted(cuts), 300]
    model, whole = (wd.Regressor(**UNHASHED, missing=missing) for _ in range(2))
    runs = [model.learn(X[part], y[part]) for part in map(slice, ends, ends[1:])]
    assert_same(
        np.concatenate([run.prediction for run in runs]), whole.learn(X, y).prediction, 1e-7
    )
    assert_same_state(model, whole)


@both
def test_single_rows_a_save_and_a_pickle_give_the_same_model(options, tmp_path):
    (X, y), model, whole = visits(100), wd.Regressor(**options), wd.Regressor(**options)
    rows, predictions = X.to_dict("records"), list(model.learn(X[:2], y[:2]).prediction)
    model.save(tmp_path / "m")
    model = wd.load(tmp_path / "m")
    predictions += list(model.learn(rows[2:60], y[2:60]).prediction)
    model = pickle.loads(pickle.dumps(model))
    for row, target in zip(rows[60:], y[60:], strict=True):
        foreseen = model.predict_one(row)
        predictions.append(model.learn_one(row, target))
        assert_same(foreseen, predictions[-1], 1e-7)
    assert_same(predictions, whole.learn(X, y).prediction, 1e-7)
    assert_same_state(model, whole)


@both
@pytest.mark.filterwarnings("ignore:The dates .* go back")
def test_no_row_looks_ahead(options):
    X, y = visits()
    changed = np.where(np.arange(300) < 140, y, -y)
    other = X.iloc[[*range(141), *range(299, 140, -1)]]
    first, second = (wd.Regressor(**options).learn(*rows) for rows in ((X, y), (other, changed)))
    assert_same(first.prediction[:141], second.prediction[:141], 1e-7)


@both
def test_a_call_that_raises_changes_nothing(options):
    (X, y), model, twin = visits(), wd.Regressor(**options), wd.Regressor(**options)
    for each in model, twin:
        each.learn(X[:100], y[:100])
    with pytest.raises(wd.InputError, match='row 199, column "price"'):
        model.learn(X[100:].assign(price=[1] * 199 + [np.inf]), y[100:])
    assert_same_state(model, twin)
