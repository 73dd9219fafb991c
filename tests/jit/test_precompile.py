"""`compile` reaches every kernel that a model's later calls do, and changes no model."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse

import widrow as wd
from tests.samples import EVERY_OPTION, matrix, model_for, signal, table, visits
from widrow import precompile
from widrow.jit import interpreter, kernels

pytestmark = pytest.mark.filterwarnings("ignore::widrow.Notice")


@pytest.fixture
def reached(monkeypatch):
    """Return the set of the kernels' versions that are called. None of them is compiled."""

    def call(version, _, arguments):
        versions.add((version.kernel.function.__name__, version.kinds))
        return interpreter.run(version.kernel.function, arguments)

    versions = set()
    monkeypatch.setattr(kernels.Version, "call", call)
    monkeypatch.setattr(precompile, "_ROWS", 32)
    with kernels.forcing(compiled=True):
        yield versions


def serve(model, X, y):
    model.learn(X, y)
    model.predict(X)
    model.summary()
    for i in 0, 1, 20:
        row = X.iloc[i].to_dict() if hasattr(X, "iloc") else X[[i]] if sparse.issparse(X) else X[i]
        model.predict_one(row)
        model.learn_one(row, y[i])


def assert_covered(reached, model, *inputs):
    before = pickle.dumps(model)
    reached.clear()
    wd.compile(model)
    assert pickle.dumps(model) == before
    rehearsed = reached.copy()
    reached.clear()
    for X, y in inputs:
        serve(copy.deepcopy(model), X, y)
    assert reached
    assert sorted(name for name, _ in reached - rehearsed) == []


@pytest.mark.parametrize("rule", [None, "SGD(0.01)", "KernelRLS(budget=30)"])
@pytest.mark.parametrize("task", ["number", "two classes"])
def test_a_trained_model_is_covered(reached, task, rule):
    model, (X, y) = model_for(task, rule), matrix(task, 40)
    model.learn(X, y)
    other = matrix("many classes", 40)[1] if task != "number" else y
    assert_covered(reached, model, (X, other), (X.astype(np.float32), y), (sparse.csr_array(X), y))


@pytest.mark.parametrize("task", ["number", "two classes"])
def test_a_model_with_a_delay_is_covered(reached, task):
    (X, y), model = table(task, 40), model_for(task, delay=25)
    model.learn(X, y)
    assert_covered(reached, model, (X, y))


def test_a_new_model_is_covered_and_so_are_the_columns_that_it_names(reached, monkeypatch):
    monkeypatch.setattr(precompile, "_WIDE", 4)
    assert_covered(reached, wd.Regressor(missing="mean"), table("number", 40), matrix("number", 40))
    options = EVERY_OPTION | {"hashed": (), "interactions": EVERY_OPTION["interactions"][:2]}
    assert_covered(reached, wd.Regressor("NLMS()", **options), visits(40))


def test_a_filter_is_covered(reached):
    inputs = [signal(40, 3, dtype)[:2] for dtype in (float, np.float32, complex)]
    assert_covered(reached, wd.Filter(3), *inputs)


def test_what_is_no_model_is_refused(reached):
    with pytest.raises(wd.InputError, match="takes models, and not a RLS"):
        wd.compile(wd.RLS())


def test_other_processes_fill_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    precompile._in_processes([precompile._cut_text])
    assert len(list(tmp_path.rglob("*.nbc"))) == 3
