"""Labels of every kind, arriving in every order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets, metrics

import widrow as wd
from tests.samples import assert_same, assert_same_model, every_rule, matrix

X, WORDS = matrix("two classes")
BITS = (WORDS == "yes").astype(int)


@pytest.mark.parametrize("pair", [(0, 1), (-1, 1), (False, True), (0.0, 1.0)])
@pytest.mark.parametrize("first", [0, 1])
def test_bits_signs_and_booleans_are_two_classes_from_the_first_row(pair, first):
    y = np.array(pair)[np.append(first, BITS[1:])]
    model = wd.Classifier()
    run = model.learn(X, y)
    assert repr(model.classes.tolist()) == repr(list(pair))
    assert run.probability[0].tolist() == [0.5, 0.5]
    assert run.prediction.dtype == y.dtype
    assert run.metrics["accuracy"] == pytest.approx(np.mean((run.prediction == y)[1:]))
    assert run.metrics["log_loss"] == pytest.approx(metrics.log_loss(y[1:], run.probability[1:]))


@pytest.mark.parametrize("rule", ["Newton()", "ImplicitSGD()", "RLS()", "SGD(0.1)", "Delta(0.1)"])
@pytest.mark.parametrize("pair", [("no", "yes"), (1, 2), (0, 5), (-3, 1)])
@pytest.mark.parametrize("flip", [0, 1])
def test_any_two_labels_learn_the_weights_that_bits_do(rule, pair, flip):
    bits, named = wd.Classifier(rule), wd.Classifier(rule)
    expected = bits.learn(X, BITS ^ flip, history=True)
    run = named.learn(X, np.array(pair)[BITS ^ flip], history=True)
    assert_same(named.weights, bits.weights, 1e-7)
    assert_same(run.weights, expected.weights, 1e-7)
    assert named.classes.tolist() == list(pair)


def test_a_label_is_never_predicted_before_it_was_seen():
    run = wd.Classifier().learn([1, 1, 9, 9, 5], ["b", "b", "a", "a", "c"])
    assert run.prediction[:4].tolist() == [None, "b", "b", "a"]
    np.testing.assert_array_equal(run.probability[:3], [[np.nan] * 3, [0, 1, 0], [0, 1, 0]])
    assert run.metrics["accuracy"] == 0.5
    assert np.isfinite(run.metrics["log_loss"])


@every_rule
def test_a_third_class_after_500_rows_is_learned(rule):
    random = np.random.default_rng(0)
    y = np.append(random.integers(0, 2, 500), random.integers(0, 3, 3000))
    rows = np.array([[0, 0], [6, 0], [3, 6]])[y] + random.normal(size=(3500, 2))
    rows = {"a": rows[:, 0], "b": rows[:, 1], "shop": random.choice(["east", "west"], 3500)}
    model = wd.Classifier(rule)
    run = model.learn(rows, y)
    assert np.mean(run.prediction[-300:] == y[-300:]) > 0.9
    if hasattr(model, "weights"):
        assert (model.weights.shape, model.bias.shape) == ((3, 4), (3,))
    if run.probability is not None:
        assert not run.probability[:501, 2].any()
        assert_same(model.predict_proba(rows).sum(axis=1), np.ones(3500))
        assert_same(model.predict_proba(rows).argmax(axis=1), model.predict(rows))


def test_the_default_learns_digits_in_one_pass():
    pixels, digits = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    model = wd.Classifier()
    model.learn(pixels[order[:1250]], digits[order[:1250]])
    assert np.mean(model.predict(pixels[order[1250:]]) == digits[order[1250:]]) > 0.93


@given(st.lists(st.sampled_from([0, 1, 2, 7, None]), min_size=1, max_size=12))
def test_labels_in_any_order_give_the_same_one_at_a_time(labels):
    whole, single = wd.Classifier(), wd.Classifier()
    run = whole.learn(X[: len(labels)], labels)
    expected = [None if label != label else label for label in run.prediction.tolist()]
    assert list(map(single.learn_one, X, labels)) == expected
    assert_same(single.classes, whole.classes)
    assert_same_model(single, whole)


def test_listed_classes_are_known_from_the_start_and_closed():
    model = wd.Classifier(classes=["c", "a", "b"])
    assert_same(model.predict_proba([1.0]), np.full((1, 3), 1 / 3))
    with pytest.raises(wd.InputError, match='row 1: The label "d" is not in'):
        model.learn([1, 2], ["a", "d"])


def test_a_model_that_knows_no_class_predicts_none():
    assert wd.Classifier().predict_one({"x": 1}) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wd.Classifier(wd.Perceptron()).predict_proba(X), "no probabilities"),
        (lambda: wd.Classifier().learn(np.arange(2000), np.arange(2000) / 7), "1,000 classes"),
        (lambda: wd.Classifier(wd.Newton(wd.Poisson())), "can't classify"),
        (lambda: wd.Classifier(classes=["only"]), "two or more"),
        (lambda: wd.Classifier(wd.LMS(1), start=[0, 1]).learn([1], ["a"]), "needs `classes`"),
    ],
)
def test_bad_input_is_refused_with_the_reason(call, message):
    with pytest.raises(wd.InputError, match=message):
        call()
