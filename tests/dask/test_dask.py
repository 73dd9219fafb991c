"""A fit on a cluster of local processes is the fit of one machine."""

import os
import pickle
import signal
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

import widrow as wd
import widrow.dask
from tests.samples import assert_same, assert_same_model, every_task, model_for, table
from widrow.dask.scattered import Scattered
from widrow.rules.core.rows import Batch

CUTS = [0, 0, 1, 60, 60, 90, *range(120, 301, 30)]
"""Among the partitions are empty ones, and a first row alone."""


def frame_for(task):
    """The late partitions alone have the level "annex", and the third class."""
    X, y = table(task)
    return X.assign(y=pd.Series(y, dtype=float if task == "number" else "str"))


def scattered(frame, cuts=CUTS):
    parts = [frame.iloc[start:stop] for start, stop in pairwise(cuts)]
    return dd.from_map(lambda k: parts[k], range(len(parts)), meta=frame.iloc[:0])


def on_one_machine(model, frame, weight=None):
    X = frame.drop(columns=["y", weight] if weight else "y")
    return type(model)(**model.settings).fit(X, frame["y"], sample_weight=frame.get(weight))


def assert_fits_as_one_machine(model, frame, weight=None, cuts=CUTS):
    expected = on_one_machine(model, frame, weight)
    assert widrow.dask.fit(model, scattered(frame, cuts), "y", sample_weight=weight) is model
    assert_same_model(model, expected)
    errors = model.summary().std_errors, expected.summary().std_errors
    np.testing.assert_allclose(*errors, rtol=1e-7, atol=1e-7)  # some rules have none
    assert model.fit_result.converged == expected.fit_result.converged
    assert model.fit_result.value == pytest.approx(expected.fit_result.value, rel=1e-9)
    return expected


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    for task in "number", "many classes":  # so that the workers find their kernels on disk
        widrow.dask.fit(model_for(task), scattered(frame_for(task)), "y")
    # The workers, and the one that replaces a killed one, then share the cost of importing.
    settings = {"distributed.worker.multiprocessing-method": "forkserver"}
    with dask.config.set(settings):
        get_mp_context().set_forkserver_preload(["distributed", "dask.dataframe", "widrow.dask"])
    settings["distributed.worker.profile.enabled"] = False
    with (
        dask.config.set(settings, temporary_directory=tmp_path_factory.mktemp("dask")),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        workers = map(psutil.Process, client.run(os.getpid).values())
        sockets = [s for process in (psutil.Process(), *workers) for s in process.net_connections()]
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        yield client


@pytest.mark.parametrize("task", ["number", "many classes"])
def test_a_cluster_fits_as_one_machine_does(cluster, task):
    with dask.config.set(scheduler=cluster):
        assert_fits_as_one_machine(model_for(task), frame_for(task))


def test_a_worker_that_is_killed_in_mid_fit_changes_nothing(cluster, monkeypatch):
    folds, killed, fold = [], [], Scattered.fold

    def kill_at_the_seventh(rows, work, join):
        folds.append(work)
        if len(folds) == 7:  # among Newton's steps
            victim = cluster.who_has()[rows.batches[0].key][0]
            killed.append(cluster.run(os.getpid, workers=[victim])[victim])
            os.kill(killed[0], signal.SIGKILL)
        return fold(rows, work, join)

    monkeypatch.setattr(Scattered, "fold", kill_at_the_seventh)
    with dask.config.set(scheduler=cluster):
        assert_fits_as_one_machine(wd.Classifier(), frame_for("two classes"))
    assert killed[0] not in cluster.run(os.getpid).values()


@pytest.mark.parametrize("task", ["number", "two classes"])
def test_what_comes_back_does_not_grow_with_the_rows(task):
    def traffic(copies):
        sizes = []

        def scheduler(graph, keys, **options):
            results = dask.get(graph, keys, **options)
            sizes.extend(
                len(pickle.dumps(r))
                for r in dask.core.flatten(list(results))
                if not isinstance(r, Batch)
            )
            return results

        frame = pd.concat([frame_for(task)] * copies)
        with dask.config.set(scheduler=scheduler):
            widrow.dask.fit(model_for(task), scattered(frame, [0, 150 * copies, 300 * copies]), "y")
        return max(sizes)

    assert traffic(100) < traffic(1) + 100


@every_task
def test_learning_goes_on_as_after_a_fit_on_one_machine(task, tmp_path):
    model, (X, y) = model_for(task, degree=2), table(task, seed=1)
    expected = assert_fits_as_one_machine(model, frame_for(task))
    model.save(tmp_path / "model.npz")
    model = wd.load(tmp_path / "model.npz")
    model.learn(X, y), expected.learn(X, y)
    assert_same_model(model, expected, 1e-7)


@pytest.mark.parametrize(
    "model",
    [
        wd.Regressor(wd.RLS(l2=3)),
        wd.Regressor(intercept=False),
        wd.Classifier(wd.RLS(), intercept=False),
        wd.Classifier(classes=["maybe", "no", "yes"]),
    ],
    ids=repr,
)
def test_weights_and_options_are_honoured(model):
    frame = frame_for("number" if model.task == "regress" else "many classes")
    frame["w"] = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(frame))
    assert_fits_as_one_machine(model, frame, "w")


def test_the_levels_that_share_a_weight_are_one_machines():
    frame = frame_for("number").assign(id=np.random.default_rng(0).integers(0, 12, 300))
    with pytest.warns(wd.Notice, match="over 5 levels"):
        assert_fits_as_one_machine(wd.Regressor(categorical=["id"], max_levels=5), frame)


@pytest.mark.filterwarnings("ignore:.*over 5 levels")
def test_interactions_have_the_pairs_of_all_partitions():
    frame = frame_for("number").assign(id=np.random.default_rng(0).integers(0, 12, 300))
    pairs = [("shop", "id"), ("a", "shop"), ("a", "b")]
    assert_fits_as_one_machine(
        wd.Regressor(categorical=["id"], max_levels=5, interactions=pairs), frame
    )


def test_dates_are_split_or_left_out_whether_they_are_typed_or_text():
    when = pd.date_range("2024-01-13", periods=300, freq="h")
    frame = frame_for("number").assign(typed=when, text=when.strftime("%d/%m/%Y %H:%M"))
    for name, other in ("typed", "text"), ("text", "typed"):
        with pytest.warns(wd.Notice, match=f'"{other}" holds dates'):
            assert_fits_as_one_machine(wd.Regressor(categorical=[name]), frame)
    frame.loc[270:, "text"] = when[270:].strftime("%m/%d/%Y %H:%M")
    with pytest.raises(wd.InputError, match="in different orders"):
        widrow.dask.fit(wd.Regressor(categorical=["typed", "text"]), scattered(frame), "y")


def test_lookalikes_are_pointed_out_once_however_many_partitions_have_them():
    frame = frame_for("many classes").replace({"east": "North", "maybe": "Yes"})
    with pytest.warns(wd.Notice) as notices:
        widrow.dask.fit(wd.Classifier(wd.RLS()), scattered(frame), "y")
    assert [str(notice.message)[:10] for notice in notices[1:]] == ['Column "sh', "The target"]


def test_a_loss_that_converges_slowly_ends_at_the_same_weights():
    frame = frame_for("number")
    expected = on_one_machine(wd.Regressor(wd.Newton(wd.Huber(0.1))), frame)
    model = widrow.dask.fit(wd.Regressor(expected.rule), scattered(frame, [0, 50, 300]), "y")
    assert_same_model(model, expected, 1e-10)


def test_separable_classes_are_held_where_one_machine_holds_them():
    frame = frame_for("number")
    with pytest.warns(wd.Notice, match="no finite optimum"):
        assert_fits_as_one_machine(wd.Classifier(), frame.assign(y=frame["a"] > 5))


def test_a_polynomial_keeps_the_digits_of_one_machine():
    random = np.random.default_rng(0)
    x = random.uniform(20, 30, 300)
    frame = pd.DataFrame({f"x{k}": x**k for k in range(1, 8)}).assign(y=random.normal(size=300))
    expected = on_one_machine(wd.Regressor(), frame)
    assert_same(
        widrow.dask.fit(wd.Regressor(), scattered(frame), "y").weights / expected.weights,
        np.ones(7),
        1e-11,
    )


def test_columns_of_python_objects_take_their_kind_from_any_partition():
    frame = frame_for("number").astype({"shop": object, "a": object})
    frame.loc[:70, "shop"] = None
    with dask.config.set({"dataframe.convert-string": False}):
        assert_fits_as_one_machine(wd.Regressor(), frame)


def test_a_bad_cell_is_named_by_its_row_in_the_whole_frame_and_changes_nothing():
    frame, model = frame_for("number"), wd.Regressor().fit([1, 2, 3], [2, 4, 6])
    frame.loc[200, "a"] = np.inf
    with pytest.raises(wd.InputError, match='At row 200, column "a": inf is not a finite'):
        widrow.dask.fit(model, scattered(frame), "y")
    assert model.predict_one([5]) == pytest.approx(10)


def test_skipped_rows_are_judged_over_the_whole_frame():
    frame = frame_for("number")
    frame.loc[:99, "b"] = np.nan
    assert_fits_as_one_machine(wd.Regressor(), frame)
    frame.loc[:199, "b"] = np.nan
    with pytest.warns(wd.Notice, match='Skipped 202 of 300 rows.*"b"'):
        widrow.dask.fit(wd.Regressor(), scattered(frame), "y")


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (wd.Regressor(wd.LMS(0.1)), "y", "LMS.*can't be fitted in parts"),
        (wd.Regressor(wd.RLS(window=9)), "y", "can't be fitted in parts"),
        (wd.Regressor(missing="mean"), "y", "Fill the gaps first"),
        (wd.Regressor(lags=[1]), "y", "Make them columns first"),
        (wd.Regressor(hashed=["shop"]), "y", "too many features"),
        (wd.Regressor(wd.MLP()), "y", "can't be fitted in parts"),
        (wd.Filter(3), "y", "a Regressor or a Classifier"),
        (wd.Regressor(), "Y", 'Did you mean "y"'),
        (wd.Regressor(), [1.0, 2.0], "the name of one of"),
        (wd.Regressor(), "shop", "not a number"),
    ],
)
def test_what_cannot_be_fitted_in_parts_is_refused(model, target, message):
    with pytest.raises(wd.InputError, match=message):
        widrow.dask.fit(model, scattered(frame_for("number")), target)


def test_a_frame_that_is_empty_or_in_memory_is_refused():
    with pytest.raises(wd.InputError, match="nothing to fit"):
        widrow.dask.fit(wd.Regressor(), scattered(frame_for("number"), [0, 0, 0]), "y")
    with pytest.raises(wd.InputError, match="the model's own fit"):
        widrow.dask.fit(wd.Regressor(), frame_for("number"), "y")


def test_booleans_with_gaps_are_numbers_though_dask_makes_them_text():
    frame = frame_for("number")
    frame["late"] = (frame["a"] > 5).astype(object).mask(frame.index % 9 == 0, None)
    model = widrow.dask.fit(wd.Regressor(), dd.from_pandas(frame, npartitions=3), "y")
    assert_same_model(model, on_one_machine(model, frame))
