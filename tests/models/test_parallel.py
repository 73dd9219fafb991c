"""Models in other processes and in parallel threads."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import widrow as wd
from tests.samples import TASKS, assert_same, matrix, model_for, signal, table
from widrow.rules.core.shards import one_blas_thread


def started():
    """Return models that are part of the way through, each with the rows that it has yet to see."""
    cases = [(model_for(task), *table(task)) for task in TASKS]
    cases += [(wd.Regressor(wd.LMS(0.01)), *matrix("number")), (wd.Filter(8), *signal(300, 8)[:2])]
    for model, X, y in cases:
        model.learn(X[:100], y[:100])
        model.predict_one(X.iloc[0] if hasattr(X, "iloc") else X[0])  # binds kernels to its arrays
    return [(model, X[100:], y[100:]) for model, X, y in cases]


def over_the_wire(model):
    """Pickle as dask and joblib do, whose arrays come back read-only and may be unaligned."""
    buffers = []
    data = pickle.dumps(model, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[memoryview(b"-" + b.raw())[1:] for b in buffers])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, over_the_wire])
def test_a_copy_goes_on_alone_to_the_same_result(duplicate):
    for model, X, y in started():
        twin, before = duplicate(model), model.weights.copy()
        theirs = twin.learn(X, y).prediction
        assert np.array_equal(model.weights, before)
        assert_same(theirs, model.learn(X, y).prediction, 1e-12)


def test_models_and_errors_cross_to_a_fresh_process_and_back():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for model, X, y in started():
            assert_same(pool.apply(model.learn, (X, y)).prediction, model.learn(X, y).prediction)
            assert_same(pool.apply(model.fit, (X, y)).predict(X), model.fit(X, y).predict(X))
        with pytest.raises(wd.InputError, match='At row 1, column "x"'):
            pool.apply(wd.Regressor().learn, ({"x": [1, np.inf]}, [1, 2]))
        with pytest.raises(wd.DivergenceError, match="Use less than"):
            pool.apply(wd.Regressor(wd.LMS(9)).learn, matrix("number"))


def test_separate_models_in_threads_do_as_they_do_in_turn():
    def work(seed):
        task = TASKS[seed % 3]
        (X, y), model, echo = matrix(task, 4000, seed), model_for(task), wd.Filter(32)
        model.fit(X[:2000], y[:2000]).learn(X[2000:], y[2000:])
        for x, target in zip(X[:200], y, strict=False):
            model.learn_one(x, target)
        echo.learn(*signal(20_000, 32, seed=seed)[:2])
        return np.append(model.weights, echo.weights)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, range(8)))
    for seed, weights in enumerate(together):
        assert_same(weights, work(seed), 1e-12)


def test_fits_that_overlap_leave_blas_its_threads():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        assert threads() == {1}
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert threads() == before
