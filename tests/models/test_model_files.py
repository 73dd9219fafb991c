"""Saved models keep opening, and anything else is refused."""

import json
import pickle

import numpy as np
import pytest

import widrow as wd
from tests.models.make_saved import CASES, FORMS, SAVED, numbers_after, path_for, rows_for
from tests.models.schema import PINNED, lines
from tests.samples import assert_same, table
from widrow.persist.migrate import VERSION


def test_the_keys_are_the_pinned_ones():
    pinned = PINNED.read_text(encoding="utf-8").splitlines()
    assert lines() == pinned, "if older files still open, run python -m tests.models.schema"


@pytest.mark.skipif(not (SAVED / f"v{VERSION}").exists(), reason="the format is not yet released")
def test_each_rule_has_files_in_the_present_format():
    assert all(path_for(*case).exists() for case in CASES), "run tests.models.make_saved"


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.npz")), ids=lambda path: path.stem)
def test_a_saved_model_goes_on_as_it_did_when_it_was_written(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    wd.load(path).save(again := tmp_path / "again.npz")
    form = path.stem.rpartition("_")[2]
    tolerance = 1e-5 if form == "single" else 1e-7
    if path.stem.startswith("auto_") and form in FORMS:  # its network is in single precision
        tolerance = 1e-3
    for model in wd.load(path), wd.load(again):
        assert_same(numbers_after(model, rows_for(form)[1]), expected["numbers"], tolerance)
        assert model.metrics == pytest.approx(expected["metrics"], rel=tolerance)


def test_a_model_that_has_learned_nothing_keeps_its_settings(tmp_path):
    model = wd.Classifier(wd.Delta(wd.Geometric(6, 0.9)), start=[1, 2], classes=["a", "b"])
    model.save(tmp_path / "m")
    assert wd.load(tmp_path / "m").settings == model.settings


@pytest.fixture
def path(tmp_path):
    wd.Regressor().fit(*table("number")).save(tmp_path / "m.npz")
    return tmp_path / "m.npz"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda header, arrays: header.update(version=VERSION + 1), "Upgrade widrow"),
        (lambda header, arrays: header.update(version=0), "no format version 0"),
        (lambda header, arrays: arrays.update({"learner.rows_seen": np.ones(1)}), "wrong type"),
        (lambda header, arrays: header.update(format="other"), "not a widrow model"),
        (lambda header, arrays: arrays.pop("learner.rows_seen"), "lacks 'learner.rows_seen'"),
        (lambda header, arrays: arrays.update({"learner.offset": np.zeros(9)}), "wrong shape"),
        (
            lambda header, arrays: header["state"]["columns"]["terms"][0]["features"].pop(0),
            "add up",
        ),
    ],
)
def test_a_file_that_was_tampered_with_is_refused(path, spoil, message):
    header, arrays = contents(path)
    spoil(header, arrays)
    np.savez(path, header=np.array(json.dumps(header)), **arrays)
    with pytest.raises(wd.InputError, match=message):
        wd.load(path)


def contents(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").item()), arrays


@pytest.mark.parametrize(
    "name", ["rls_window_40_regressor", "svm_kernel_rbf_budget_30_fitted", "mlp_hidden_8_5_fitted"]
)
def test_an_old_file_with_any_array_absent_or_misshapen_is_refused(name, path):
    header, arrays = contents(SAVED / "v1" / f"{name}.npz")
    for key, array in arrays.items():
        others = {other: arrays[other] for other in arrays if other != key}
        for spoiled in others, others | {key: array[..., None, None]}:
            np.savez(path, header=np.array(json.dumps(header)), **spoiled)
            with pytest.raises(wd.InputError, match="damaged"):
                wd.load(path)


@pytest.mark.parametrize("count", [-1, 2**40, 2**63 - 1])
@pytest.mark.parametrize("name", ["rls_window_40_regressor", "kernelrls_budget_30_regressor"])
def test_a_count_of_stored_rows_that_is_out_of_range_is_refused(name, count, path):
    wd.load(old := SAVED / "v1" / f"{name}.npz").save(path)
    for header, arrays in contents(old), contents(path):
        (key,) = (key for key in arrays if key.endswith((".ends", ".window_bounds", ".size")))
        arrays[key][len(arrays[key]) // 2] = count
        np.savez(path, header=np.array(json.dumps(header)), **arrays)
        with pytest.raises(wd.InputError, match="damaged"):
            wd.load(path)


@pytest.mark.parametrize(
    ("name", "key", "shape"),
    [
        ("newton_classifier", "learner.precision.upper", (3, 7, 7)),
        ("rls_filter", "filter.upper", (2, 10, 10)),
        ("kernelrls_budget_30_classifier", "learner.dictionary.basis.rows", (30, 6)),
        ("mlp_hidden_3_6_4_regressor", "learner.hidden_layers", (6 * (1 + 3) + 4 * (1 + 6),)),
    ],
)
def test_a_file_holds_no_padding_or_spare_capacity(name, key, shape, path):
    wd.load(SAVED / "v1" / f"{name}.npz").save(path)
    assert contents(path)[1][key].shape == shape


@pytest.mark.parametrize("kept", [0, 100, -30])
def test_a_truncated_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(wd.InputError, match="damaged"):
        wd.load(path)


def test_a_file_with_any_byte_changed_is_refused_or_is_the_same_model(path):
    whole, weights, refused = path.read_bytes(), wd.load(path).weights, 0
    for place in range(0, len(whole), 41):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(wd.load(path).weights, weights)
        except wd.InputError:
            refused += 1
    assert refused > len(whole) / 41 / 2


def test_a_pickle_is_refused_unopened(path):
    path.write_bytes(pickle.dumps(wd.Regressor()))
    with pytest.raises(wd.InputError, match="it is a pickle"):
        wd.load(path)


def test_a_model_past_the_size_limit_is_neither_read_nor_written(path, monkeypatch):
    model = wd.load(path)
    monkeypatch.setattr("widrow.persist.file.LARGEST_FILE", 5000)
    for action in wd.load, model.save:
        with pytest.raises(wd.InputError, match="A model may hold up to"):
            action(path)
