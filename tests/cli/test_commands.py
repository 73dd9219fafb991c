"""learn, predict and show, against the library on the same rows."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widrow as wd
from benchmarks.streams import FOLDER
from tests.samples import every_rule, every_task, model_for, table
from tests.streams import needs_shared

ROOT = Path(__file__).parents[2]
RIDES = ROOT / "examples" / "rides.csv"


def save(task, name="rows.csv", rows=slice(None)):
    X, y = table(task)
    frame = X.assign(y=y)[rows]
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name, index=False)
    return X, y


def assert_reports(report, model):
    assert (report["rows"], report["skipped"]) == (model.rows_seen, model.rows_skipped)
    assert report["metrics"] == pytest.approx(model.metrics)
    if not hasattr(model, "weights"):
        assert report["bias"] is report["weights"] is None
        return
    assert list(report["weights"]) == model.feature_names
    np.testing.assert_allclose(list(report["weights"].values()), model.weights.T, atol=1e-9)
    np.testing.assert_allclose(report["bias"], model.bias, atol=1e-9)


def test_the_example_gives_back_the_weights_that_made_it(widrow):
    weights = widrow("learn", RIDES, "--target", "fare", "--json").json["weights"]
    assert list(weights.values()) == pytest.approx([0.0012, 0.4, 0, 1.5, 4], rel=0.03)


@needs_shared
def test_the_bike_stream(widrow):
    columns = ["--ignore", "instant,casual,registered,mnth"]
    columns += ["--categorical", "season,hr,weekday,weathersit"]
    outcome = widrow("learn", FOLDER / "bike_hourly.csv", "--target=cnt", *columns, "--save=m.npz")
    assert '"dteday" holds dates' in outcome.err
    report, advice = outcome.out.rsplit("\n\n", 1)
    assert f"{report}\n" == widrow("show", "m.npz").out
    assert advice.endswith("Try --rule auto.\n")
    report = widrow("show", "m.npz", "--json").json
    assert (report["rows"], len(report["weights"])) == (17_379, 46)
    assert report["metrics"]["mae"] < 74
    counts = pd.read_csv(FOLDER / "bike_hourly.csv").cnt
    errors = counts - counts.expanding().mean().shift()
    assert report["baseline"]["mae"] == pytest.approx(errors.abs().mean())


@needs_shared
def test_the_word_none_skips_no_row_of_the_metro_stream(widrow):
    report = widrow("learn", FOLDER / "metro_traffic.csv", "--target=traffic_volume", "--json").json
    assert (report["rows"], report["skipped"]) == (48_204, 0)
    assert "holiday=None" in report["weights"]


@every_task
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_learn_and_predict_equal_the_library(widrow, task, name):
    X, y = save(task, name)
    model = model_for(task)
    run = model.learn(X, y)
    outcome = widrow("learn", name, "--target=y", "--json", "--save=m", "--predictions=p.parquet")
    assert_reports(outcome.json, model)
    assert ("Regressing" if task == "number" else "Classifying") in outcome.err
    assert 'Skipped 6 rows with a number missing from "b"' in outcome.err
    written = pd.read_csv(io.StringIO(widrow("predict", "m", name).out))
    for got, expected in (
        (pd.read_parquet("p.parquet"), run.prediction),
        (written, model.predict(X)),
    ):
        pd.testing.assert_series_equal(
            got.prediction, pd.Series(expected.tolist(), name="prediction")
        )
    if task != "number":
        np.testing.assert_allclose(written.iloc[:, 1:], model.predict_proba(X))
        assert list(written)[1:] == [f"probability_{label}" for label in model.classes]


def test_the_flags_of_a_format_1_model_may_be_repeated(widrow):
    saved = ROOT / "tests/models/saved/v1/newton_classifier.npz"
    model = wd.load(saved)
    rows = pd.DataFrame({"a": range(6), "b": 1, "shop": "east", "y": model.classes[0]})
    rows.to_csv("rows.csv", index=False)
    command = "learn", "rows.csv", "--target=y", "--resume", saved, "--json", "--rule"
    assert widrow(*command, "newton()").json["rows"] == model.rows_seen + 6
    assert "--rule differs" in widrow(*command, "newton(multiclass='softmax')").err


def test_features_that_name_a_date_may_be_repeated(widrow):
    Path("rows.csv").write_text("day,x,y\n2024-01-01,1,2\n2024-01-02,2,5\n2024-01-03,4,7\n")
    command = "learn", "rows.csv", "--target=y", "--features=day,x", "--json"
    widrow(*command, "--save=m")
    assert widrow(*command, "--resume=m").json["rows"] == 6


@every_rule
def test_resuming_and_several_files_equal_one_run(widrow, rule):
    model = wd.Regressor(rule)
    model.learn(*save("number", "first.csv", slice(101)))
    save("number", "second.parquet", slice(101, None))
    flags = "--target=y", "--rule", rule, "--json"
    assert_reports(widrow("learn", "first.csv", "second.parquet", *flags).json, model)
    widrow("learn", "first.csv", *flags, "--save=m")
    assert_reports(widrow("learn", "second.parquet", "--resume=m", "--json").json, model)
    assert_reports(widrow("learn", "second.parquet", *flags, "--resume=m", "--save=m").json, model)


def test_each_model_flag_reaches_the_model(widrow):
    X, y = table("number")
    X.assign(y=y, w=np.arange(300) % 3).to_csv("rows.csv", index=False)
    options = {"degree": 2, "missing": "mean", "intercept": False, "standardize": False}
    model = wd.Regressor(wd.LMS(1e-7), start=[1, 2, 3, 4, 5], **options)
    model.learn(X[["b", "a"]], y, sample_weight=np.arange(300) % 3)
    flags = "--target Y --features b,A --rule lms(1e-7) --degree 2 --missing mean --no-intercept"
    flags += " --no-standardize --start 1,2,3,4,5 --sample-weight w --json"
    assert_reports(widrow("learn", "rows.csv", *flags.split()).json, model)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("0 1", [0, 1]),
        ("1.0 -1.0", [-1, 1]),
        ("TRUE false True", [False, True]),
        ("spam ham", ["ham", "spam"]),
        ("1 2 3", None),
        ("0 0.5 1", None),
    ],
)
def test_the_target_chooses_the_task(widrow, cells, classes):
    lines = [f"{i},{cell}" for i, cell in enumerate(cells.split() * 3)]
    Path("rows.csv").write_text("\n".join(["x,y", *lines]))
    report = widrow("learn", "rows.csv", "--target=y", "--json").json
    assert report["task"] == ("classify" if classes else "regress")
    assert repr(report.get("classes")) == repr(classes)


def test_a_third_number_after_a_guess_names_the_line_and_the_flag(widrow):
    Path("rows.csv").write_text("x,y\n" + "1,0\n2,1\n" * 600 + "3,2\n")
    outcome = widrow("learn", "rows.csv", "--target=y")
    assert outcome.code == 2
    assert 'line 1202, column "y"' in outcome.err
    assert "--task regress" in outcome.err
    report = widrow("learn", "rows.csv", "--target=y", "--task=classify", "--json").json
    assert report["classes"] == [0, 1, 2]


def test_divergence_exits_with_one_and_leaves_no_output(widrow):
    flags = "--rule=lms(0.1)", "--no-standardize", "--save=m", "--predictions=p.csv"
    outcome = widrow("learn", RIDES, "--target=fare", *flags)
    assert outcome.code == 1
    assert "rides.csv, line 2: step_size=0.1 is too large" in outcome.err
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn absent.csv --target y", "absent.csv: No such file"),
        ("learn rows.csv", "--target"),
        ("learn rows.csv --target shops", 'Did you mean "shop"'),
        ("learn rows.csv --target y --ignore c", 'no column "c"'),
        ("learn rows.csv --target y --ignore a,b,shop", "No column is left"),
        ("learn rows.csv --target y --features a,y", "also the target"),
        ("learn rows.csv --target y --degree 0", "--degree must be a whole number"),
        ("learn rows.csv --target y --rule svm(budget=0)", "Error: `budget` must be"),
        ("learn rows.csv --target y --start 1,2", "--start is for gradient rules"),
        ("learn rows.csv --target y --missing error", 'line 22, column "b"'),
        ("learn rows.csv --target y --sample-weight a", "A sample weight must be"),
        ("learn rows.csv --target shop --task regress", 'line 2, column "shop"'),
        ("learn rows.csv --target shop --classes north,east", "is not in --classes"),
        ("learn rows.csv --target y --save nowhere/m", "can't be written"),
        ("learn rows.csv --target y --predictions rows.csv", "already in use"),
        ("learn rows.csv --target y --encoding klingon", "no encoding"),
        ("learn rows.csv --resume m --rule lms(0.1)", "--rule differs"),
        ("learn rows.csv --resume m --ignore a", "--ignore differs"),
        (f"predict m {RIDES}", 'no column "a"'),
        ("show rows.csv", "is not a widrow model"),
    ],
)
def test_a_mistake_exits_with_two_and_a_message(widrow, arguments, message):
    wd.Regressor().fit(*save("number")).save("m")
    outcome = widrow(*arguments.split(), *["--target=y"] * ("resume" in arguments))
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_labels_stay_text_in_a_spreadsheet_and_on_a_terminal(widrow):
    Path("rows.csv").write_text("x\x1b[2J,y\n" + "1,=1+1\n9,-1\n5,=1+1\n" * 9)
    assert "\x1b" not in widrow("learn", "rows.csv", "--target=y", "--save=m").out
    lines = widrow("predict", "m", "rows.csv").out.splitlines()[1:]
    assert {line.split(",")[0] for line in lines} == {"'=1+1", "-1"}


def test_a_model_from_arrays_takes_a_files_columns_in_order(widrow):
    wd.Regressor().fit(np.eye(3, 2), [3, 5, 0]).save("m")
    Path("rows.csv").write_text("u,v\n1,1\n")
    assert float(widrow("predict", "m", "rows.csv").out.split()[1]) == pytest.approx(8)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_pipe_gives_what_its_file_gives(widrow, pipe_in, name):
    save("number", name)
    pipe_in(Path(name).read_bytes())
    assert widrow("learn", "-", "--target=y")[:2] == (0, widrow("learn", name, "--target=y").out)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "numba", "pyarrow", "rich"}),
        (["learn", str(RIDES), "--target=fare"], {"pandas", "scipy.stats", "narwhals", "rich"}),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "widrow", *arguments]
    log = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted
