"""Text as hashed words, against a matrix of words that is made by hand."""

import zlib

import numpy as np
import pandas as pd
import pytest

import widrow as wd
from tests.samples import assert_same, assert_same_model
from widrow.features.words import tokens

PLAIN = {"rule": wd.LMS(0.05), "standardize": False}


def notes(count=40):
    random = np.random.default_rng(0)
    bags = [[f"w{k}" for k in random.integers(0, 15, random.integers(0, 6))] for _ in range(count)]
    X = pd.DataFrame({"x": random.normal(size=count), "note": [" ".join(bag) for bag in bags]})
    return X, bags, X.x.to_numpy() + ["w3" in bag for bag in bags]


def test_each_word_is_a_feature_that_is_one_where_it_occurs():
    X, bags, y = notes()
    key = {word: zlib.crc32(f"note={word}".encode()) for bag in bags for word in bag}
    flags = {f"note=hash[{key[word]}]": [word in bag for bag in bags] for word in key}
    model, twin = wd.Regressor(text="note", **PLAIN), wd.Regressor(**PLAIN)
    assert_same(model.learn(X, y).prediction, twin.learn({"x": X.x} | flags, y).prediction)
    assert_same_model(model, twin)
    assert model.summary().names == ["(bias)", "x"]


@pytest.mark.parametrize("room", [8, 1000])
def test_lists_single_rows_and_a_save_give_the_same_model(room, tmp_path, monkeypatch):
    monkeypatch.setattr("widrow.features.words.MOST_WORDS", room)
    (X, bags, y), (whole, cut) = notes(), (wd.Regressor(text="note") for _ in range(2))
    expected = whole.learn(X, y).prediction
    cut.learn(X.assign(note=bags)[:3], y[:3])
    singly = list(map(cut.learn_one, X[3:9].to_dict("records"), y[3:9]))
    cut.save(tmp_path / "m")
    cut = wd.load(tmp_path / "m")
    singly += map(cut.learn_one, X[9:].to_dict("records"), y[9:])
    assert_same(singly, expected[3:])
    assert_same_model(cut, whole)
    assert len(whole.weights) == 1 + min(room, 15)


def test_least_squares_finds_the_word_that_matters():
    X, _, y = notes()
    model = wd.Regressor(wd.RLS(), text="note").fit(X, y)
    assert model.predict_one({"x": 1, "note": "W3, and words never seen"}) == pytest.approx(2)
    assert np.isfinite(model.summary().std_errors).all()


def test_many_classes_need_only_as_many_weights_as_there_are_words():
    labels = np.arange(120) % 40
    model = wd.Classifier(text=0, classes=range(40))
    model.learn([f"about topic{k}" for k in labels], labels)
    assert model.weights.shape == (40, 41)
    assert model.predict(["topic7", "topic33"]).tolist() == [7, 33]


def test_text_is_split_into_words_and_symbols_in_any_script():
    assert tokens("WIN £50, Straße!", "t") == ["win", "£", "50", ",", "strasse", "!"]
    assert tokens("東京 हिन्दी", "t") == ["東", "京", "हिन्दी"]
    assert tokens(None, "t") == []
