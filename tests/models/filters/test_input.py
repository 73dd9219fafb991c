"""Signals as users hold them, and what a filter says of bad ones."""

import copy
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.signal import lfilter

import widrow as wd
from tests.samples import assert_same, signal

X, D, RESPONSE = signal(300, 4)


def outputs(x, d):
    return wd.Filter(4).learn(x, d).prediction


def test_integers_near_full_scale_equal_their_floats():
    x, d = (np.clip(15_000 * each, -32768, 32767).astype(np.int16) for each in (X, D))
    assert outputs(x, d).dtype == float
    assert outputs(x, d).tolist() == outputs(x.astype(float), d.astype(float)).tolist()


@pytest.mark.parametrize(
    "held",
    [
        list,
        pd.Series,
        pl.Series,
        lambda x: x[:, None],
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        lambda x: np.frombuffer(x.tobytes()),
    ],
)
def test_the_container_makes_no_difference(held):
    assert outputs(held(X), held(D)).tolist() == outputs(X, D).tolist()


def test_none_and_masked_targets_are_missing():
    is_gap = np.arange(300) % 7 == 0
    expected = outputs(X, np.where(is_gap, np.nan, D))
    assert_same(outputs(X, np.where(is_gap, None, D)), expected, 0)
    assert_same(outputs(X, np.ma.array(D, mask=is_gap)), expected, 0)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_named_channels_are_matched_by_name(frame, tmp_path):
    x, d, _ = signal(300, 2, channels=2)
    wd.Filter(2).fit(frame({"left": x[:, 0], "right": x[:, 1]}), d).save(tmp_path / "filter")
    model = wd.load(tmp_path / "filter")
    assert model.feature_names == ["left[n]", "left[n-1]", "right[n]", "right[n-1]"]
    assert_same(model.predict(frame({"right": x[:, 1], "d": d, "left": x[:, 0]})), model.predict(x))
    with pytest.raises(wd.InputError, match='no column "right"'):
        model.predict(frame({"left": x[:, 0], "other": d}))


@pytest.mark.parametrize("row", [dict, pd.Series, lambda cells: pl.DataFrame([cells])])
def test_the_channels_of_one_sample_are_matched_by_name(row):
    model = wd.Filter(1, start=[[1], [10]])
    assert model.learn_one(row({"a": 1.0, "b": 2.0}), None) == 21
    assert model.predict_one(row({"b": 2.0, "a": 1.0})) == 21
    with pytest.raises(wd.InputError, match='no column "b"'):
        model.predict_one(row({"a": 1.0}))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, complex])
def test_a_frames_columns_keep_their_type(dtype):
    x, d, _ = signal(300, 2, dtype, channels=2)
    weights = wd.Filter(2).fit(pd.DataFrame(x), d).weights
    assert (weights.dtype, weights.tolist()) == (dtype, wd.Filter(2).fit(x, d).weights.tolist())


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_long_response_predicts_as_lfilter_does(dtype):
    x, _, response = signal(9000, 1500, dtype, channels=2)
    expected = lfilter(response[0], 1, x[:, 0]) + lfilter(response[1], 1, x[:, 1])
    assert_same(wd.Filter(1500, start=response).predict(x), expected)


def test_one_target_is_checked_as_many_are():
    model = wd.Filter(2, wd.SGD(1, wd.LogLoss()))
    model.learn_one(1.0, 1.0)
    with pytest.raises(wd.InputError, match=r"row 1.*0 to 1"):
        model.learn_one(1.0, 3.0)
    assert model.rows_seen == 1


def test_a_summary_lists_the_taps():
    summary = wd.Filter(2, start=[1, 0.5]).summary()
    assert (summary.names, summary.estimates.tolist()) == (["x[n]", "x[n-1]"], [1, 0.5])
    assert np.isnan(summary.p_values).all()
    lines = str(wd.Filter(2, start=[1, 3 - 2j]).summary()).splitlines()
    assert ["x[n-1]", "3", "-2"] in map(str.split, lines)


def test_with_no_targets_the_line_advances_and_the_weights_stay():
    model = wd.Filter(4, start=RESPONSE)
    first = model.learn(X[:100], None).prediction
    assert_same([*first, *model.predict(X[100:])], lfilter(RESPONSE, 1, X))
    assert (model.weights.tolist(), model.rows_seen) == (RESPONSE.tolist(), 0)


def test_a_start_is_kept_in_its_layout_and_in_the_file(tmp_path):
    start = np.array([[1, 2j], [3, 4]])
    wd.Filter(2, start=start).save(tmp_path / "filter")
    model = wd.load(tmp_path / "filter")
    assert model.learn([[1, 0], [0, 1], [0, 0]], None).prediction.tolist() == [1, 3 + 2j, 4]
    assert model.weights.tolist() == start.tolist()


@pytest.mark.parametrize("rule", ["NLMS()", "RLS()"])
def test_a_wider_signal_widens_the_filter(rule):
    x, d = (np.r_[each[:100].astype(np.float32), 1j * each[100:]] for each in (X, D))
    model = wd.Filter(4, rule)
    model.learn(x.real[:99].astype(np.float32), d.real[:99].astype(np.float32))
    model.learn_one(float(x[99].real), float(d[99].real))
    assert model.weights.dtype == np.float32
    twin = copy.copy(model)
    twin.learn_one(1.0, np.nan)
    twin.learn_one([np.float32(1)], np.nan)
    assert twin.weights.dtype == np.float32
    expected = wd.Filter(4, rule).learn(x, d).prediction[100:]
    assert_same(model.learn(x[100:], d[100:]).prediction, expected, 1e-5)
    assert model.weights.dtype == complex


def test_metrics_cover_the_call_and_all_calls():
    model = wd.Filter(4)
    first, second = model.learn(X[:100], D[:100]), model.learn(X[100:], D[100:])
    assert second.metrics["mae"] == pytest.approx(abs(second.error).mean())
    both = np.r_[first.error, second.error]
    assert model.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(both**2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wd.Filter(0), "`taps` must be a whole number"),
        (lambda: wd.Filter(wd.NLMS()), "`taps` must be a whole number"),
        (lambda: wd.Filter(2, wd.NLMS), "not the class NLMS"),
        (lambda: wd.Filter(2, start=[1, 2, 3]), "`start` must hold 2 finite numbers"),
        (lambda: wd.Filter(2, wd.RLS(), start=[1, 2]), "for gradient rules"),
        (lambda: wd.Filter(2, start=[1, 2]).learn(np.ones((9, 3)), None), "x has 3 channels"),
        (lambda: wd.Filter(9_000, wd.RLS()).learn(X, D), "RLS takes up to 2,500"),
        (lambda: wd.Filter(20_000).fit(X, D), "fit takes up to 16,384"),
        (lambda: wd.Filter(2).fit(X, None), "nothing to fit"),
        (lambda: wd.Filter(2, wd.Newton()).learn(1j * X, D), "only real signals"),
        (lambda: wd.Filter(2, wd.SGD(1, wd.LogLoss())).learn([1, 1], [0, 3]), "row 1.*0 to 1"),
        (lambda: wd.Filter(2).merge(wd.Filter(2)), "can't be merged"),
        (lambda: outputs([{"a": 1, "b": 2}, {"a": 1}], [1, 2]), "lack this channel"),
        (lambda: outputs({"a": X, "b": X[1:]}, D), "differ in shape"),
        (lambda: outputs(pl.DataFrame({"a": ["one"]}), [1]), "not a number"),
        (lambda: outputs(X, D[1:]), "x has 300 samples and y has 299"),
        (lambda: outputs(np.array([X, X]), D), "transpose"),
        (lambda: outputs(X, np.c_[D, D]), "one output"),
        (lambda: outputs(3.0, 1.0), r"x has shape \(\)"),
        (lambda: outputs([1, "2"], [1, 2]), "not a number"),
        (lambda: outputs([[1, 2], [3]], [1, 2]), "differ in length"),
        (lambda: outputs([1, 2], [1, np.inf]), "At row 1: y is inf"),
        (lambda: outputs(np.float32([1, 1e30]), [1, 2]), r"within ±1e\+15"),
        (lambda: wd.FrequencyLMS(block_size=100), "power of two, such as 128"),
        (lambda: wd.AffineProjection(4, 2.0), "Use less than 2"),
        (lambda: wd.VariableStep(0.1, 0.01, 1), "Swap them"),
        (lambda: wd.NLMS(0.5, wd.LogLoss()), "Give .* to SGD"),
        (lambda: wd.Regressor(wd.PNLMS()), "PNLMS is for a Filter"),
        (lambda: wd.Regressor(wd.LMS(wd.VariableStep(0.1, 1, 1))), "VariableStep is for a Filter"),
    ],
)
def test_bad_input_gets_a_message(call, message):
    with pytest.raises(wd.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda header, arrays: header["settings"].update(taps=5),
        lambda header, arrays: header["state"].update(dtype="int8"),
        lambda header, arrays: header["state"].update(channels=0),
        lambda header, arrays: arrays.update({"filter.block_samples": np.array([99])}),
    ],
)
def test_a_damaged_filter_file_is_refused(spoil, tmp_path):
    wd.Filter(4, wd.FrequencyLMS()).fit(X, D).save(path := tmp_path / "filter.npz")
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").item())
    spoil(header, arrays)
    np.savez(path, header=np.array(json.dumps(header)), **arrays)
    with pytest.raises(wd.InputError, match="damaged"):
        wd.load(path)
