"""`widrow evaluate`, `--keep`, the classes' probabilities, and the pointer to `--rule auto`."""

import csv
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import widrow as wd

RIDES = Path(__file__).parents[2] / "examples" / "rides.csv"
SALES = 'id,x,note,y\n007,1.50,=1+1,3\n008,-2,"a, b",-4\n009,oops,NA,1\n010,4e0,,8\n'


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def save(path, **columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


@pytest.mark.parametrize("labels", [None, [0, 1], ["no", "yes", "maybe"]])
def test_evaluate_gives_what_the_library_does(widrow, labels):
    x, noise = np.random.default_rng(0).normal(size=(2, 120))
    y = (
        x + noise
        if labels is None
        else np.array(labels)[np.digitize(x + noise, [0, 1][: len(labels) - 1])]
    )
    save("a.csv", x=x[:60], y=y[:60])
    save("b.csv", y=y[60:], x=x[60:])
    widrow("learn", "a.csv", "--target", "y", "--save", "m.npz")
    expected = wd.load("m.npz").evaluate({"x": x[60:]}, y[60:])
    found = widrow("evaluate", "m.npz", "b.csv", "--json").json
    assert found["metrics"] == pytest.approx(expected.metrics)
    assert found["baseline"] == pytest.approx(expected.baseline)
    assert found.get("confusion") == (labels and expected.confusion.tolist())
    assert widrow("evaluate", "m.npz", "b.csv", "--plot", "p.svg").out == f"{expected}\n"
    assert Path("p.svg").stat().st_size


@pytest.mark.parametrize("mode", [[], ["--batch"], ["--min-rows", "2"]])
def test_kept_cells_are_as_written_and_stay_text(widrow, mode):
    Path("s.csv").write_text(SALES)
    flags = ["--keep", "id,x,note", "--on-error", "skip", "--predictions", "-", *mode]
    rows = rows_of(widrow("learn", "s.csv", "--target", "y", "--features", "x", *flags).out)
    assert [[*row.values()][:3] for row in rows] == [
        ["007", "1.50", "'=1+1"],
        ["008", "-2", "a, b"],
        ["009", "oops", "NA"],
        ["010", "4e0", ""],
    ]
    assert rows[2]["prediction"] == ""


def test_predict_keeps_the_columns_of_any_format(widrow):
    wd.Regressor().fit({"x": [1, 2]}, [2, 4]).save("m.npz")
    Path("a.jsonl").write_text('{"id": 9007199254740993, "x": 3}\n')
    row = rows_of(widrow("predict", "m.npz", "a.jsonl", "--keep", "id,x").out)[0]
    assert (row["id"], row["x"], float(row["prediction"])) == (
        "9007199254740993",
        "3",
        pytest.approx(6),
    )
    table = pa.table({"id": pa.array([5, None], pa.int32()), "x": [1.0, 2.0], "prediction": [0, 0]})
    pyarrow.parquet.write_table(table, "a.parquet")
    assert widrow("predict", "m.npz", "a.parquet", "--keep", "id", "-o", "p.parquet").code == 0
    assert pyarrow.parquet.read_table("p.parquet")["id"] == table["id"]
    assert "this name too" in widrow("predict", "m.npz", "a.parquet", "--keep", "prediction").err
    assert 'no column "idd"' in widrow("predict", "m.npz", "a.parquet", "--keep", "idd").err


def test_a_late_class_has_its_probabilities_too(widrow):
    x, y = np.arange(12) % 3, [*"babababab", "c", "a", "c"]
    save("a.csv", x=x, y=y)
    cuts = ["--checkpoint-every", 4, "--save", "m.npz"]
    assert widrow("learn", "a.csv", "--target", "y", "--predictions", "p.csv", *cuts).code == 0
    rows = rows_of(Path("p.csv").read_text())
    assert [row["label"] for row in rows] == y
    chances = [[float(row[f"probability_{k}"] or "nan") for k in "abc"] for row in rows]
    np.testing.assert_allclose(chances, wd.Classifier().learn(x, y).probability)


@pytest.mark.parametrize("kind", ["line", "curve", "product", "drift"])
def test_patterned_errors_point_to_auto(widrow, kind):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 600))
    extra = {"line": 0, "curve": a**2, "product": a * b, "drift": 2 * np.sin(np.arange(600) / 20)}
    save("a.csv", a=a, b=b, y=a + noise + extra[kind])
    last = widrow("learn", "a.csv", "--target", "y").out.splitlines()[-1]
    assert ("--rule auto" in last) == (kind != "line")


def test_the_rides_need_no_other_rule(widrow):
    assert "auto" not in widrow("learn", RIDES, "--target", "fare").out


def test_a_delay_is_saved_and_a_resumed_run_goes_on_with_the_waiting_rows(widrow):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    y = np.where(x + noise > 0, "yes", "no")
    save("a.csv", x=x[:30], y=y[:30])
    save("b.csv", x=x[30:], y=y[30:])
    first = widrow("learn", "a.csv", "--target=y", "--delay=5", "--save=m.npz")
    assert "a delay of 5: 25 rows learned" in first.out
    assert "did not learn" not in first.err
    rows = rows_of(widrow("learn", "b.csv", "--resume=m.npz", "--predictions=-").out)
    expected = wd.Classifier(delay=5).learn(x, y).probability[30:, 1]
    assert [float(row["probability_yes"]) for row in rows] == pytest.approx(expected)


def test_a_delay_alone_reports_the_group_that_a_rolling_regression_would(widrow):
    flags = "learn", RIDES, "--target=fare", "--delay=3", "--json"
    model, rolling = widrow(*flags).json, widrow(*flags, "--min-rows=1").json
    (expected,), (got,) = rolling["groups"], model["groups"]
    assert got["by"] == expected.pop("by")
    assert {key: got[key] for key in expected} == pytest.approx(expected)


def test_a_file_of_text_with_no_header_is_told_how_to_name_its_columns(widrow):
    Path("s.tsv").write_text("ham\tSee you at six\nspam\tWIN a prize\n")
    assert "--names" in widrow("learn", "s.tsv", "--target=label").err
