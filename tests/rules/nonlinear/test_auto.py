"""`Auto` on tables. The promises that every rule keeps are in `tests/models/promises`."""

import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import widrow as wd
from tests.samples import assert_same
from widrow.rules.auto import kalman, numbers
from widrow.rules.auto.history import Horizons
from widrow.rules.auto.mixer import Mixer

# So that these tests share the process that has compiled Auto for the promises.
pytestmark = pytest.mark.xdist_group("auto")


def orders(rows, seed=0):
    """Return raw columns, and a target whose noise has a spread of 0.3."""
    random = np.random.default_rng(seed)
    size, idle = random.normal(size=(2, rows))
    shop, code = random.choice(["north", "east", "south"], rows), random.integers(40, size=rows)
    y = 2 * np.sin(2 * size) + (shop == "east") * size + (code * 7 % 3 == 0)
    price = np.where(idle > 2, np.nan, 1e6 * np.exp(2 * size))
    X = pd.DataFrame({"price": price, "idle": random.random(rows), "shop": shop, "code": code})
    return X, np.where(idle > 2, 3, y) + 0.3 * random.normal(size=rows)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def learned():
    model = wd.Regressor(wd.Auto())
    return model, model.learn(*orders(6_000))


def test_skew_gaps_codes_and_interactions_are_learned_down_to_the_noise(learned):
    (model, run), (X, y) = learned, orders(2_000, seed=1)
    assert run.skipped == 0
    assert max(rms(run.error[-2_000:]), rms(model.predict(X) - y)) < 0.4


def test_fit_predicts_new_rows_and_its_intervals_hold_them():
    model, (X, y) = wd.Regressor(wd.Auto()).fit(*orders(6_000)), orders(4_000, seed=1)
    low, high = model.predict_interval(X, 0.9)
    assert rms(model.predict(X) - y) < 0.38
    assert np.mean((low <= y) & (y <= high)) == approx(0.9, abs=0.03)

    model.learn(X[:3], model.predict(X[:3]))  # a few lucky rows must not narrow them
    assert np.ptp(model.predict_interval(X, 0.9), axis=0).mean() > 0.92 * np.mean(high - low)


def test_a_fit_that_holds_out_no_rows_claims_no_interval():
    model = wd.Regressor(wd.Auto()).fit(*orders(500), epochs=2)
    assert np.isinf(model.predict_interval(orders(5, seed=1)[0], 0.9)).all()


def test_a_linear_law_costs_little_more_than_least_squares():
    price, noise = np.random.default_rng(1).normal(size=(2, 4_000))
    X = orders(4_000)[0].assign(price=price)
    y = 3 * price - X["idle"] + (X["shop"] == "east") + 0.1 * noise
    ours, exact = (wd.Regressor(rule).learn(X, y).error[1_000:] for rule in (wd.Auto(), wd.RLS()))
    assert rms(ours) < 1.05 * rms(exact)


def test_the_summary_ranks_the_columns_and_scores_the_next_row_apart_from_far_ones(learned):
    summary = learned[0].summary()
    assert (summary.names[0], summary.names[-1]) == ("price", "idle")
    assert summary.estimates.sum() == approx(1)
    assert "for the next row" in str(summary)
    assert "for rows far ahead" in str(summary)

    X, y = orders(3_000)
    walk = np.cumsum(np.random.default_rng(2).normal(size=len(y)))
    run = (model := wd.Regressor(wd.Auto())).learn(X, y + walk)
    near, far = model._state.learner.scores_by_horizon()
    assert near == approx(rms(run.error[5:]), rel=0.01)
    assert far > 2 * near


def test_a_file_without_the_rows_holds_none_and_predicts_the_same(learned, tmp_path):
    model, (X, y), (new, targets) = learned[0], orders(6_000), orders(500, seed=1)
    found = {}
    for keep_rows in True, False:
        model.save(path := tmp_path / "model.npz", keep_rows=keep_rows)
        with np.load(path) as file:
            held = np.concatenate([a.ravel() for a in file.values() if a.dtype == float])
        found[keep_rows] = np.isin([*X["idle"], *y], held).sum()
    # What stays is a median, the extremes, and the last values that the next prediction needs.
    assert found[False] <= 8 < 11_900 < found[True]
    loaded = wd.load(path)
    assert_same(loaded.predict(new), model.predict(new))
    assert_same(loaded.summary().estimates, model.summary().estimates)
    assert rms(loaded.learn(new, targets).error) < 0.6


@pytest.mark.parametrize("delay", [0, 3])
def test_single_rows_with_new_levels_and_words_match_one_call(delay, monkeypatch):
    X, y = orders(400)
    X["user"] = [f"u{k * k % (1 + k // 2)}" for k in range(len(y))]
    X["note"] = [f"word{k % 7} rare{k // 2}" for k in range(len(y))]
    whole, single = (wd.Regressor(wd.Auto(), text=["note"], delay=delay) for _ in range(2))
    expected, rows = whole.learn(X, y).prediction, [*zip(X.to_dict("records"), y, strict=True)]
    got = [single.learn_one(*row) for row in rows[:200]]
    with monkeypatch.context() as patch:
        patch.setattr(wd.Regressor, "learn", pytest.fail)  # which would copy the model
        got += [single.learn_one(*row) for row in rows[200:]]
    assert_same(got, expected)
    assert_same(single.summary().estimates, whole.summary().estimates)
    assert_same(single.explain(X[:5]).to_numpy(), whole.explain(X[:5]).to_numpy())


def test_intervals_hold_at_each_horizon_while_the_far_errors_grow():
    random, horizons, held = np.random.default_rng(0), Horizons(1, keeps_errors=True), []
    growth = np.exp(np.arange(12_000) / 1_500)
    corrections = growth * random.normal(size=len(growth))  # which tell nothing of later rows
    far = corrections + random.normal(size=len(growth))
    for start in range(0, len(far), 10):
        if start >= 2_000:
            low, high = horizons.error_quantiles(10, 0.9).T
            errors = far[start : start + 10] - np.eye(10)[0] * corrections[start]
            held.append((low <= errors) & (errors <= high))
        horizons.correction_count += 10
        for i in range(start, start + 10):
            horizons.add_error(far[i], corrections[i], 1.0)
    assert np.mean(held, axis=0) == approx(0.9, abs=0.035)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 100, 1_024])
def test_the_sort_agrees_with_numpy(size):
    values = np.random.default_rng(size).normal(size=size).round(2)
    numbers._sort(ours := values.copy())
    assert ours.tolist() == np.sort(values).tolist()


@pytest.mark.parametrize(("leverage", "tolerance"), [(0, 1e-9), (kalman._LOW_LEVERAGE, 0.02)])
def test_the_linear_member_is_ridge_regression_and_thinning_hardly_moves_it(
    leverage, tolerance, monkeypatch
):
    monkeypatch.setattr(kalman, "_LOW_LEVERAGE", leverage)
    random = np.random.default_rng(0)
    Z = np.c_[np.ones(1_000), random.normal(size=(1_000, 4)) * (random.random((1_000, 4)) < 0.7)]
    y = Z @ [1, 2, -1, 0, 3] + random.normal(size=len(Z))
    member, score = kalman.BayesianLinear(1, 5, 0, 0, drift=0.0), np.zeros(1)
    for member._z[:5], target in zip(Z, y, strict=True):
        member.predict(score)
        member.update(target - score, 1.0, member.variance())
    ridge = np.linalg.solve(Z.T @ Z + np.diag([0.1, 1, 1, 1, 1]), Z.T @ y)
    assert member.weights[0, :5] == approx(ridge, abs=tolerance)


def test_the_mixer_of_two_classes_agrees_with_that_of_many(monkeypatch):
    monkeypatch.setattr(kalman, "_LOW_LEVERAGE", 0)
    random, (two, many) = np.random.default_rng(0), (Mixer([0.5] * 2, [0.1] * 2) for _ in range(2))
    for z in random.uniform(-2, 0, (100, 2, 2)):
        label = int(random.random() < 1 / (1 + math.exp(z[0, 0] - z[0, 1])))
        two.learn_class(z, label, 1.0, np.zeros(2))
        many.learn_class(np.c_[z, [-1e3, -1e3]], label, 1.0, np.zeros(3))  # an impossible third
    assert two.weights == approx(many.weights, abs=1e-3)
