"""Promises 6 and 7: a model's size is flat in the rows, and its file is only data."""

import json
import pickle

import numpy as np
import pytest

import widrow as wd
from tests.samples import every_rule, every_task, model_for, table


@every_rule
@every_task
def test_a_model_does_not_grow_with_the_rows(task, rule):
    X, y = table(task)
    model = model_for(task, rule)
    model.learn(X, y)
    size = len(pickle.dumps(model))
    for _ in range(10):
        model.learn(X, y)
    for _ in range(1000):
        model.learn_one({"a": 5.0, "shop": "east", "b": 1.0}, y[0])
    assert len(pickle.dumps(model)) < size + 100


@every_rule
@every_task
def test_a_model_file_is_arrays_and_a_json_header(task, rule, tmp_path):
    model = model_for(task, rule)
    model.learn(*table(task))
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz", allow_pickle=False) as archive:
        arrays = dict(archive)
    assert json.loads(arrays.pop("header").item())["version"] == 2
    assert {array.dtype.kind for array in arrays.values()} <= {"f", "i"}


def test_a_rule_in_a_model_file_is_never_run(tmp_path):
    path, witness = tmp_path / "model.npz", tmp_path / "ran"
    settings = {"rule": f"open({str(witness)!r}, 'w')"}
    header = {"format": "widrow", "version": 1, "task": "regress", "settings": settings}
    np.savez(path, header=np.array(json.dumps(header | {"state": None})))
    with pytest.raises(wd.InputError, match="damaged"):
        wd.load(path)
    assert not witness.exists()


def test_a_pickle_in_a_model_file_is_refused(tmp_path):
    np.savez(tmp_path / "model.npz", header=np.array([{"format": "widrow"}], object))
    with pytest.raises(wd.InputError, match="not a widrow model"):
        wd.load(tmp_path / "model.npz")
