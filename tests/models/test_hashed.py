"""Hashed columns, against a sparse matrix that is hashed by hand."""

import json
import zlib

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import widrow as wd
from tests.samples import assert_same, visits

SLOTS = 2**20


def slot(*cells):
    """The hash as docs/columns.md defines it."""
    key, odd = 0, 0x9E3779B97F4A7C15
    for cell in cells:
        key = key * 2**32 + zlib.crc32(cell.encode())
    mixed = key * odd % 2**64
    return (mixed ^ mixed // 2**32) * odd % 2**64 // 2**44


def colliding_pair():
    users = {slot(f"user={k}"): k for k in range(3000)}
    return next((users[s], k) for k in range(3000) if (s := slot(f"ad={k}")) in users)


def test_slots_are_the_features_of_a_matrix_hashed_by_hand():
    random = np.random.default_rng(0)
    ids, y = random.integers(0, 30, (200, 2)), random.normal(size=200)
    ids[::9] = colliding_pair()
    cells = [(f"user={user}", f"ad={ad}") for user, ad in ids]
    slots = np.ravel([(slot(user), slot(ad), slot(user, ad)) for user, ad in cells])
    matrix = sparse.coo_array((np.ones(600), (np.arange(600) // 3, slots)), (200, SLOTS))
    model, peer = wd.Regressor(hashed=[0, 1], interactions=[(0, 1)]), wd.Regressor()
    run = model.learn(pd.DataFrame(ids, columns=["user", "ad"]), y)
    assert_same(run.prediction, peer.learn(matrix, y).prediction)
    assert_same(model.weights, peer.weights)
    assert model.rule == wd.Regressor(hashed="user").rule == wd.ImplicitSGD()


def test_an_id_is_the_same_as_an_int_a_float_or_text():
    model = wd.Regressor(hashed="k")
    model.learn({"k": [7, 8] * 9}, [1, 5] * 9)
    forms = [7], [7.0], ["7"], np.array([7], np.uint8)
    assert len({model.predict({"k": cells})[0] for cells in forms}) == 1
    assert model.predict_one({"k": np.int32(7)}) < model.predict_one({"k": 8}) - 2


def test_a_click_log_is_learned_with_smaller_steps_than_a_sparse_matrix_and_better():
    random = np.random.default_rng(0)
    ids = random.integers(0, [20_000, 300], (20_000, 2))
    clicked = random.normal(size=300)[ids[:, 1]] + random.logistic(size=20_000) > 2
    slots = np.ravel([(slot(f"x0={user}"), slot(f"x1={ad}")) for user, ad in ids])
    matrix = sparse.coo_array((np.ones(40_000), (np.arange(40_000) // 2, slots)), (20_000, SLOTS))
    ours, usual = (
        wd.Classifier(hashed=[0, 1]).learn(ids, clicked),
        wd.Classifier().learn(matrix, clicked),
    )
    assert ours.metrics["log_loss"] < 0.995 * usual.metrics["log_loss"]


def test_ids_in_a_pattern_collide_no_more_than_chance():
    model, count = wd.Regressor(hashed="k"), 50_000
    model.learn({"k": np.arange(count) * 1024}, np.random.default_rng(0).normal(size=count))
    expected = SLOTS * -np.expm1(-count / SLOTS)
    assert np.count_nonzero(model.weights) == pytest.approx(expected, abs=150)


def test_numbers_beside_hashed_columns_may_have_any_units_and_offset():
    X, y = visits()
    X, options = X.drop(columns="when"), {"hashed": "user", "interactions": [("price", "user")]}
    moved = X.assign(price=X.price * 2**20 + 1e9, size=X["size"] + 1e9)
    runs = (wd.Regressor(**options).learn(frame, y).prediction for frame in (X, moved))
    assert_same(*runs)


def test_slots_are_named_in_the_weights_and_counted_in_the_summary(tmp_path):
    model = wd.Regressor(hashed="k", interactions=[("x", "k")])
    model.learn({"k": list("abab"), "x": [2, 3, 5, 4]}, [1, 5, 2, 7])
    names, weights = model.feature_names, model.weights
    a, b = 1 + slot("k=a"), 1 + slot("k=b")
    assert len(names) == len(weights) == 1 + 2 * SLOTS
    assert (names[a], names[a + SLOTS]) == (f"hash[{a - 1}]", f"(x-2.0)*hash[{a - 1}]")
    expected = model.bias + 9 * weights[0] + weights[b] + (9 - 2) * weights[b + SLOTS]
    assert model.predict_one({"k": "b", "x": 9}) == pytest.approx(expected)
    assert model.summary().names == ["(bias)", "x"]
    assert "Of their 1,048,576 slots, 2 have a weight" in repr(model.summary())
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 200_000


@pytest.mark.parametrize(
    "rule", ["RLS()", "RLS(half_life=9)", "RLS(window=9)", "Kalman(1)", "Newton()"]
)
def test_a_rule_of_quadratic_size_refuses_the_slots(rule):
    with pytest.raises(wd.InputError, match=r"too many for .*ImplicitSGD"):
        wd.Regressor(rule, hashed="k").learn({"k": ["a"]}, [1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wd.Regressor(hashed=0).learn([1], [1], history=True), "Drop it"),
        (lambda: wd.Regressor(hashed=0).merge(wd.Regressor(hashed=0)), "can't merge"),
        (lambda: wd.Regressor(hashed=0).learn(sparse.eye(2), [1, 2]), "Make it dense"),
        (lambda: wd.Regressor("lms(1)", hashed=0, start=[0]).learn([1], [1]), "numeric columns"),
        (lambda: wd.Classifier(hashed=0, classes=range(33)).learn([1], [1]), "limit is 32"),
    ],
)
def test_what_slots_cannot_do_is_refused(call, message):
    with pytest.raises(wd.InputError, match=message):
        call()


@pytest.mark.parametrize("change", [{"first_slot": 1}, {"carrier": "k"}, {"columns": ["other"]}])
def test_a_file_whose_slots_do_not_add_up_is_refused(change, tmp_path):
    model = wd.Regressor(hashed="k")
    model.learn({"k": ["a"]}, [1])
    model.save(path := tmp_path / "m.npz")
    with np.load(path) as archive:
        header = json.loads(archive["header"].item())
    header["state"]["columns"]["terms"][-1] |= change
    np.savez(path, header=np.array(json.dumps(header)))
    with pytest.raises(wd.InputError, match="add up"):
        wd.load(path)
