"""Errors along a run, along a file, and over trials."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import widrow as wd
from tests.samples import every_task, matrix, model_for, signal, table
from widrow.plot.learning import Tally


def so_far(ax):
    return ax.lines[0].get_ydata()


@every_task
def test_a_runs_line_ends_at_its_score(ax, task):
    run = model_for(task).learn(*table(task))
    assert run.plot(ax) is ax
    score = run.metrics["mae"] if task == "number" else 1 - run.metrics["accuracy"]
    assert so_far(ax)[-1] == pytest.approx(score)


def test_a_complex_filters_errors_are_their_sizes(ax):
    run = wd.Filter(4).learn(*signal(200, 4, complex)[:2])
    np.testing.assert_allclose(run.plot(ax).patches[0].get_data().values, abs(run.error))


@given(st.lists(st.integers(0, 900), max_size=6))
def test_stretches_are_the_means_of_their_rows_however_those_are_cut(cuts):
    errors, tally = np.random.default_rng(0).random(1100), Tally(classifies=False)
    errors[::7] = np.nan
    for part in np.split(errors, sorted(cuts)):
        tally.add(part)
    expected = [np.nansum(errors[k : k + 8]) for k in range(0, 2048, 8)]
    np.testing.assert_allclose(tally._totals[0], expected)


def test_millions_of_rows_take_no_more_memory_and_no_more_points(ax):
    tally, sizes = Tally(classifies=False), []
    for k in range(40):
        tally.add(np.full(100_000, k + 1.0))
        sizes.append(len(pickle.dumps(tally)))
    assert max(sizes) < min(sizes) + 20
    assert len(so_far(tally.draw(ax))) <= 256
    assert so_far(ax)[-1] == 20.5


def test_a_run_with_no_targets_has_nothing_to_draw():
    with pytest.raises(wd.InputError, match="No row has both"):
        wd.Regressor().learn([1, 2], [np.nan, np.nan]).plot()


@pytest.mark.parametrize("task", ["number", "many classes"])
def test_the_command_draws_the_rows_of_all_its_files(widrow, monkeypatch, task):
    X, y = matrix(task)
    pd.DataFrame(X).add_prefix("x").assign(**{"$^{$": y}).to_csv("a.csv", index=False)
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))
    learn = "learn", "a.csv", "a.csv", "--target", "$^{$", "--json", "--plot", "a.svg"
    metrics = widrow(*learn).json["metrics"]
    line = figures[0].axes[0].lines[0].get_xydata()
    assert line[-1] == pytest.approx([600, metrics.get("mae") or 1 - metrics["accuracy"]])
    with open("a.svg", encoding="utf-8") as file:
        assert "<svg" in file.read()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["a.txt"], ".png"),
        (["nowhere/a.png"], "can't be written"),
        (["a.png", "--batch"], "--batch doesn't go with --plot"),
        (["a.png", "--min-rows", "2"], "--min-rows doesn't go with --plot"),
    ],
)
def test_the_command_refuses_a_picture_before_it_reads(widrow, flags, message):
    outcome = widrow("learn", "absent.csv", "--target", "y", "--plot", *flags)
    assert outcome.code == 2
    assert message in outcome.err


def noisy(random):
    X = random.normal(size=(260, 3))
    y = X.sum(axis=1) + random.normal(size=260)
    return X[:60], y[:60], X[60:], y[60:]


def test_training_and_test_errors_are_those_of_least_squares_theory(ax):
    curve, n = wd.learning_curve(wd.Regressor(), noisy, rows=[15, 60]), np.array([15, 60])
    assert (abs(curve.error - (1 + 1 / n) * (n - 2) / (n - 5)) < 3 * curve.std_error).all()
    np.testing.assert_allclose(curve.training_error, 1 - 4 / n, atol=0.06)
    assert wd.plot.learning_curve({"RLS": curve}, ax=ax) is ax
    drawn = {line.get_label(): line.get_ydata().tolist() for line in ax.lines}
    assert drawn == {"RLS, test": [*curve.error], "RLS, training": [*curve.training_error]}


def test_long_curves_differ_in_more_than_colour(ax):
    curve = wd.learning_curve(wd.Regressor(), lambda random: noisy(random)[:2], trials=2)
    wd.plot.learning_curve({"a": curve, "b": curve}, ax=ax)
    assert len({line.get_marker() for line in ax.lines}) == 2


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_classifiers_errors_are_those_of_a_fresh_model_at_each_count(kind):
    X, y, test, truth = noisy(np.random.default_rng(0))
    y, truth = np.where(y > 0, "up", "down"), np.where(truth > 0, "up", "down")
    named, named_test = (kind(dict(zip("abc", rows.T, strict=True))) for rows in (X, test))
    given = named, y, named_test, truth
    curve = wd.learning_curve(wd.Classifier(), lambda _: given, rows=(20, 50), trials=2)
    for n, error, training_error in zip((20, 50), curve.error, curve.training_error, strict=True):
        model = wd.Classifier()
        model.learn(X[:n], y[:n])
        assert error == np.mean(model.predict(test) != truth)
        assert training_error == np.mean(model.predict(X[:n]) != y[:n])


def test_trials_run_side_by_side(monkeypatch):
    monkeypatch.setattr("widrow.threads.cores", lambda: 2)
    meeting = threading.Barrier(2, timeout=30)  # one trial alone would break it

    def trial(random):
        meeting.wait()
        X, y = noisy(random)[:2]
        return X, y > 0

    assert wd.learning_curve(wd.Classifier(), trial, trials=4).training_error is None


@pytest.mark.parametrize(
    ("model", "trial", "rows", "message"),
    [
        (wd.Regressor, noisy, None, "Four go with `rows`"),
        (wd.Regressor, lambda random: noisy(random)[:2], [9], "x_test and y_test"),
        (wd.Regressor, lambda random: (*noisy(random)[:3], [1]), [9], "200 rows, but 1 targets"),
        (wd.Regressor, noisy, [61], "gave 60 rows"),
        (wd.Regressor, noisy, [9, 9], "above the one before"),
        (wd.Regressor, noisy, 9, "counts of rows"),
        (lambda: wd.Filter(2), noisy, [9], "Drop `rows`"),
        (lambda: wd.Regressor(lags=[1]), noisy, [9], "Drop `rows`"),
    ],
)
def test_bad_trials_get_a_message(model, trial, rows, message):
    with pytest.raises(wd.InputError, match=message):
        wd.learning_curve(model(), trial, rows=rows)
