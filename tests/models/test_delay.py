"""Targets that become known some rows later, against a loop that holds them back by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import widrow as wd
from tests.samples import RULE_TEXTS, assert_same, every_task, matrix, model_for, table
from widrow.rules.registry import parse_rule

pytestmark = pytest.mark.filterwarnings("ignore::widrow.errors.SkippedRows")
DELAY = 7


@pytest.fixture
def interpreted(monkeypatch):
    """The delay's kernel is the same for every rule, and too slow to compile for each."""
    monkeypatch.setenv("WIDROW_JIT", "0")


def by_hand(model, X, y, weights=None):
    """Return each row's prediction, and its probabilities by class."""
    predictions, chances = [], []
    for i in range(len(y)):
        is_ready = model.rows_seen > 0
        predictions.append(model.predict(X[i : i + 1]).tolist()[0] if is_ready else None)
        has_chances = is_ready and "log_loss" in model.metrics
        chances.append(model.predict_proba_one(X[i]) if has_chances else {})
        if i >= DELAY:
            due = slice(i - DELAY, i - DELAY + 1)
            model.learn(X[due], y[due], sample_weight=None if weights is None else weights[due])
    return predictions[DELAY + 1 :], chances[DELAY + 1 :]


def assert_same_answers(got, expected):
    if np.asarray(expected).dtype.kind == "f":
        assert_same(np.array(got, float), expected, 1e-7)
    else:
        assert list(got) == list(expected)


@every_task
@pytest.mark.parametrize("rule", [rule for rule in RULE_TEXTS if rule != "Auto()"])
def test_each_row_is_learned_so_many_rows_after_its_prediction(interpreted, rule, task):
    X, y = matrix(task, 36)
    prompt, late = model_for(task, rule), model_for(task, rule, delay=DELAY)
    expected, chances = by_hand(prompt, X, y)
    run = late.learn(X, y)
    assert_same_answers(run.prediction[DELAY + 1 :], expected)
    assert_same_answers(late.predict(X), prompt.predict(X))
    assert late.rows_seen == 36 - DELAY
    if run.probability is not None:
        expected = [[each.get(label, 0) for label in late.classes] for each in chances]
        assert_same(run.probability[DELAY + 1 :], expected, 1e-7)


@every_task
@pytest.mark.parametrize("rule", [None, "Auto()"])
def test_cuts_single_rows_and_saves_do_not_matter(request, rule, task, tmp_path):
    if rule:
        request.getfixturevalue("interpreted")
    X, y = table(task, 48)
    whole, model = (model_for(task, rule, delay=DELAY) for _ in range(2))
    expected, got = whole.learn(X, y).prediction, []
    for part in slice(3), slice(3, 3), slice(3, 12):
        got += model.learn(X[part], y[part]).prediction.tolist()
        model.save(tmp_path / "m")
        model = wd.load(tmp_path / "m")
    for row, target in zip(X[12:].to_dict("records"), y[12:], strict=True):
        got.append(model.learn_one(row, target))
    assert_same_answers(got, expected)
    assert (model.rows_seen, model.rows_skipped) == (whole.rows_seen, whole.rows_skipped)
    for scores in "metrics", "recent_metrics", "baseline":
        assert getattr(model, scores) == pytest.approx(getattr(whole, scores))


@every_task
def test_auto_has_no_word_of_a_target_before_it_is_due(interpreted, task):
    X, y = matrix(task, 30)
    changed = y.copy()
    changed[20:] = 50.0 if task == "number" else "unheard of"
    first, second = (model_for(task, "Auto()", delay=DELAY).learn(X, k) for k in (y, changed))
    if task == "number":
        first, second = first.prediction, second.prediction
    else:
        first, second = (np.nan_to_num(run.probability).max(axis=1) for run in (first, second))
    assert np.flatnonzero(first != second)[0] == 20 + DELAY + 1


def test_a_regressors_scores_and_baseline_are_those_of_the_late_predictions():
    (X, y), model = matrix("number"), wd.Regressor(delay=DELAY)
    errors = model.learn(X, y).error[DELAY + 1 :]
    means = (y.cumsum() / np.arange(1, 301))[: -DELAY - 1]
    assert model.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert model.baseline["mae"] == pytest.approx(np.abs(y[DELAY + 1 :] - means).mean())


@pytest.mark.parametrize("labels", [("yes", "no"), ("no", "yes"), (1, 0), (1, 2), (1, -1)])
def test_a_label_that_is_still_on_its_way_counts_as_wrong(labels):
    X, score = matrix("number")
    y = np.where((score > 0) | (np.arange(300) < 20), *labels)
    run = (model := wd.Classifier(delay=DELAY)).learn(X, y)
    scored = slice(DELAY + 1, None)
    assert model.metrics["accuracy"] == pytest.approx(np.mean((run.prediction == y)[scored]))
    auc = roc_auc_score(y[scored], run.probability[scored, 1])
    assert model.metrics["auc"] == pytest.approx(auc, abs=0.02)


def test_weights_offsets_and_history_go_with_their_rows():
    (X, y), weights = matrix("number", 60), np.arange(60) % 3
    late, prompt = wd.Regressor(offset=4, delay=DELAY), wd.Regressor(offset=4)
    got, expected = (m.learn(X, y, sample_weight=weights, history=True) for m in (late, prompt))
    assert_same(got.weights[DELAY:], expected.weights[:-DELAY])
    expected, _ = by_hand(wd.Regressor(offset=4), X, y, weights)
    assert_same(got.prediction[DELAY + 2 :], expected[1:])


def test_a_classifiers_history_is_the_same_but_later():
    X, y = matrix("many classes", 60)
    late, prompt = (wd.Classifier(delay=d).learn(X, y, history=True) for d in (DELAY, 0))
    assert_same(late.weights[DELAY:], prompt.weights[:-DELAY])


def test_the_weights_are_those_of_a_rolling_regression():
    X, y = matrix("number", 60)
    frame = {f"x{j}": X[:, j] for j in range(5)}
    rolled = wd.rolling(frame | {"y": y}, "y", list(frame), delay=DELAY)
    run = wd.Regressor(standardize=False, delay=DELAY).learn(X, y)
    assert_same(run.prediction[30:], rolled["prediction"][30:])


def test_lags_that_are_long_enough_work_across_gaps():
    y = np.sin(np.arange(90)) + np.random.default_rng(0).normal(0, 0.1, 90)
    y[50] = np.nan
    X, options = np.empty((90, 0)), {"lags": (8, 9)}
    late, prompt = wd.Regressor(**options, delay=DELAY), wd.Regressor(**options)
    assert np.isfinite(late.learn(X, y).prediction[9:]).all()
    prompt.learn(X[DELAY:], y[:-DELAY])
    assert_same(late.weights, prompt.weights)


def test_texts_of_any_length_wait_their_turn():
    texts = [" ".join(f"w{k}" for k in range(i % 11 + i // 9)) for i in range(50)]
    y, late, prompt = np.arange(50) % 11, *(wd.Regressor(text="t", delay=d) for d in (DELAY, 0))
    for text, target in zip(texts, y, strict=True):
        late.learn_one({"t": text}, target)
    prompt.learn({"t": texts[:-DELAY]}, y[:-DELAY])
    assert_same(late.predict({"t": texts}), prompt.predict({"t": texts}))


@pytest.mark.filterwarnings("ignore:.*outgrown")
def test_waiting_rows_outlast_a_hand_over(monkeypatch):
    monkeypatch.setattr("widrow.models.hand_over.most_exact", lambda outputs: 12)
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(1000, 1, 200), "id": [f"k{i // 8}" for i in range(200)]})
    y = 3 * X.x.to_numpy()
    whole, cut = wd.Regressor(delay=DELAY), wd.Regressor(delay=DELAY)
    run = whole.learn(X, y)
    parts = [cut.learn(X[i : i + 9], y[i : i + 9]).prediction for i in range(0, 200, 9)]
    assert whole.rule == parse_rule("ImplicitSGD()")
    assert_same(np.concatenate(parts), run.prediction, 1e-7)
    assert np.abs(run.error[60:]).max() < 0.5


def test_a_fit_knows_every_target_and_learning_goes_on_late():
    X, y = matrix("number", 60)
    late, prompt = (wd.Regressor(delay=d).fit(X[:40], y[:40]) for d in (DELAY, 0))
    assert_same(late.learn(X[40:], y[40:]).prediction[: DELAY + 1], prompt.predict(X[40:48]))
    assert late.rows_seen == 60 - DELAY


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wd.Classifier(delay=-1), "`delay` must be"),
        (lambda: wd.Regressor(delay=24, lags=(24, 48)), "`lags` of 25 or more"),
        (lambda: wd.Regressor(delay=10**13).learn([1], [1]), "Use a shorter one"),
        (lambda: wd.Regressor(delay=1).merge(wd.Regressor(delay=1)), "rows yet to learn"),
    ],
)
def test_what_a_delay_cannot_do_is_refused(call, message):
    with pytest.raises(wd.InputError, match=message):
        call()
