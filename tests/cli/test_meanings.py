"""What a file's cells mean: totals, units, codes, dates, spellings and columns that fill late."""

import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import widrow as wd
from widrow.io import chunks

RANDOM = np.random.default_rng(0)
SALES = pd.DataFrame(
    {"ads": RANDOM.uniform(0, 3000, 200).round(2), "temp": RANDOM.integers(0, 30, 200)}
)
SALES["y"] = (500 + 2 * SALES.ads - 3 * SALES.temp).round(2)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}
every_format = pytest.mark.parametrize("form", WRITERS)


@pytest.fixture
def learn(widrow, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK", 9973)

    def run(frame, *flags, form="csv"):
        WRITERS[form](pd.DataFrame(frame), "rows")
        return widrow("learn", "rows", "--target=y", "--json", "--save=m", *flags)

    return run


@pytest.fixture
def predict(widrow):
    def run(text, *flags):
        Path("new").write_text(text)
        outcome = widrow("predict", "m", "new", *flags)
        return (
            outcome.err
            if outcome.code
            else pd.read_csv(io.StringIO(outcome.out)).prediction.tolist()
        )

    return run


def weights(outcome):
    return list(outcome.json["weights"].values())


@every_format
@pytest.mark.parametrize("place", ["end", "top", "every 20"])
def test_totals_and_averages_are_left_out(learn, form, place):
    def summaries(rows):
        return rows.agg(["sum", "mean"]).round(2)

    groups = [
        part
        for k in range(0, 200, 20)
        for part in (SALES[k : k + 20], summaries(SALES[k : k + 20]))
    ]
    parts = {
        "end": [SALES, summaries(SALES)[::-1]],
        "top": [summaries(SALES)[:1], SALES],
        "every 20": [*groups, summaries(SALES)],
    }
    outcome = learn(pd.concat(parts[place], ignore_index=True), form=form)
    assert (outcome.json["rows"], weights(outcome)) == (200, pytest.approx([2, -3]))
    assert "holds totals" in outcome.err


def test_predictions_line_up_past_a_subtotal(learn, predict):
    learn(SALES)
    rows = pd.concat([SALES[:100], SALES[:100].agg(["sum"]), SALES[100:]])
    np.testing.assert_allclose(predict(rows.to_csv(index=False)), np.insert(SALES.y, 100, np.nan))


@every_format
@pytest.mark.parametrize(
    "spelling", ["${:,.2f}", "{:.2f} €", "USD {:.2f}", "{:.2f}kg", "{} widgets"]
)
def test_numbers_with_one_unit_are_numbers(learn, form, spelling):
    frame = SALES.assign(ads=SALES.ads.map(spelling.format), temp=SALES.temp.map("{}%".format))
    assert weights(learn(frame, form=form)) == pytest.approx([2, -300])


def test_money_as_accountants_and_india_write_it(learn):
    cells = {" $ -   ": 0, " $ (1,200.50)": -1200.5, "$12,34,567.00": 1_234_567, "$1,000.00": 1000}
    result = learn({"cost": [*cells] * 3, "y": [2 * value + 7 for value in cells.values()] * 3})
    assert (weights(result), result.json["rows"]) == (pytest.approx([2]), 12)


def test_thousands_and_millions_in_one_column_are_no_categories(learn):
    views = [f"{ads}{'KKM'[k % 3]}" for k, ads in enumerate(SALES.ads)]
    assert 'is in "M", but the column is in "K"' in learn(SALES.assign(ads=views)).err


def test_another_unit_is_an_error_that_names_both(learn, predict):
    frame = SALES.assign(ads=SALES.ads.map("{} kg".format))
    learn(frame)
    assert predict("ads,temp\n1 KG,0\n") == predict("ads,temp\n1,0\n") == [pytest.approx(502)]
    assert 'in "lb", but earlier rows were in "kg"' in predict("ads,temp\n1 lb,0\n")
    frame.loc[150, "ads"] = "3 lb"
    assert (
        'line 152, column "ads": "3 lb" is in "lb", but the column is in "kg"' in learn(frame).err
    )


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_durations_are_seconds(learn, form):
    assert weights(
        learn(SALES.assign(temp=pd.to_timedelta(SALES.temp - 9, "h")), form=form)
    ) == pytest.approx([2, -3 / 3600])


@every_format
@pytest.mark.parametrize("codes", [["02134", "10001", "00501"], [10**18 + k for k in range(3)]])
def test_codes_are_categories(learn, predict, form, codes):
    assert (
        f"id={codes[0]}"
        in learn({"id": codes * 20, "y": [1, 9, 4] * 20}, form=form).json["weights"]
    )
    assert predict(f"id\n{codes[1]}\n") == [pytest.approx(9)]


def test_decimals_match_their_text(widrow, predict):
    prices = pa.array(list(map(Decimal, ["9.99", "19.90", "20.00"] * 20)), pa.decimal128(6, 2))
    pq.write_table(table := pa.table({"plan": prices, "y": [10, 50, 90] * 20}), "rows")
    widrow("learn", "rows", "--target=y", "--categorical=plan", "--save=m")
    assert predict("plan\n9.99\n19.9\n19.90\n20.00\n") == pytest.approx([10, 50, 50, 90])
    wd.Regressor(categorical=["plan"]).fit(table.select(["plan"]), table["y"]).save("m")
    assert predict("plan\n9.99\n19.90\n20.00\n") == pytest.approx([10, 50, 90])


@every_format
@pytest.mark.parametrize("spelling", ["serial", "compact"])
def test_numbers_under_a_dates_name_are_dates(learn, predict, form, spelling):
    days = pd.date_range("2024-01-01", periods=200)
    numbers = (
        45292 + np.arange(200) if spelling == "serial" else days.strftime("%Y%m%d").astype(int)
    )
    frame = SALES.assign(OrderDate=numbers, y=days.day_of_week + 0.5)
    assert '"OrderDate" holds dates' in learn(frame, form=form).err
    assert learn(frame, "--categorical=OrderDate", form=form).code == 0
    assert predict(f"ads,temp,OrderDate\n1,1,{numbers[5]}\n1,1,2025-01-07\n") == pytest.approx(
        [5.5, 1.5]
    )


@pytest.mark.parametrize("source", ["rows", "-"])
@pytest.mark.parametrize("order", ["%m/%d", "%d/%m"])
def test_later_rows_settle_the_order_of_day_and_month(
    widrow, learn, predict, pipe_in, source, order
):
    when = pd.date_range("2024-01-01", periods=4000, freq="5min")
    frame = pd.DataFrame({"when": when.strftime(f"{order}/%Y %H:%M"), "y": when.day_of_week + 0.5})
    assert "--date-order dmy" in learn(frame[:3400], "--categorical=when").err
    flag = f"--date-order={order[1::3]}y"
    assert weights(learn(frame[:3400], "--categorical=when", flag))[-1] == pytest.approx(6)
    frame.to_csv("rows", index=False)
    pipe_in(Path("rows").read_bytes() * (source == "-"))
    outcome = widrow("learn", source, "--target=y", "--categorical=when", "--json", "--save=m")
    assert (outcome.json["rows"], weights(outcome)[-1]) == (4000, pytest.approx(6))
    assert predict(f"when\n{frame.when[300]}\n") == [pytest.approx(1.5)]


@every_format
def test_spellings_that_differ_in_case_or_spaces_are_one(learn, predict, form):
    sky, labels = ["Rain", "dry", " RAIN", "Dry "] * 50, ["yes", "No", "YES", "no "] * 50
    outcome = learn({"sky": sky, "y": labels}, form=form)
    assert outcome.json["classes"] == ["No", "yes"]
    assert list(outcome.json["weights"]) == ["sky=Rain", "sky=dry"]
    assert 'both "Rain" and' in outcome.err
    assert predict("sky\nrain\nDRY\n") == ["yes", "No"]


def test_hashed_ids_and_a_saved_models_own_levels_stay_apart(learn, predict):
    frame = pd.DataFrame({"id": ["anna", "Anna"] * 200, "y": [2.0, 8.0] * 200})
    learn(frame, "--hashed=id")
    assert predict("id\nanna\nAnna\n") == pytest.approx([2, 8], abs=0.5)
    with pytest.warns(wd.Notice):
        wd.Regressor().fit(frame[["id"]], frame.y).save("m")
    assert predict("id\nanna\nAnna\n") == pytest.approx([2, 8])


def test_a_folder_is_a_table_with_the_columns_in_its_paths(widrow, predict):
    frame = SALES.assign(region=["N/E", "S"] * 100, year=np.repeat([2023, 2024], 100))
    frame["y"] += 90 * (frame.region == "S") + 7 * frame.year
    Path("seed=1").mkdir()
    frame.to_parquet("seed=1/parts", partition_cols=["region", "year"])
    for marker in "_SUCCESS", ".part.crc", "README.md":
        Path("seed=1/parts", marker).write_text("not a table")
    for name in "seed=1/parts", "seed=1/parts/**/*.parquet":
        found = widrow("learn", name, "--target=y", "--json", "--save=m").json["weights"]
        assert found == pytest.approx(
            {"ads": 2, "temp": -3, "region=N/E": 0, "region=S": 90, "year": 7}
        )
    assert widrow("predict", "m", "seed=1/parts/region=S/year=2024").out.count("\n") == 51


def late_rows(late):
    x = RANDOM.normal(size=6000)
    effect = 5 * late if late.dtype == float else 5.0 * (late == "b")
    return pd.DataFrame(
        {"x": x, "late": pd.Series(late).mask(np.arange(6000) < 4000), "y": x + effect}
    )


@pytest.mark.parametrize("flags", [[], ["--batch"]])
@pytest.mark.parametrize("form", [*WRITERS, "absent keys"])
def test_a_column_that_fills_late_is_learned(learn, monkeypatch, form, flags):
    def without_nulls(frame, path):
        rows = (
            {k: v for k, v in row.items() if v == v and v is not None}
            for row in frame.to_dict("records")
        )
        Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))

    monkeypatch.setitem(WRITERS, "absent keys", without_nulls)
    found = learn(late_rows(RANDOM.normal(100, 1, 6000)), *flags, form=form).json["weights"]
    assert found["late"] == pytest.approx(5, abs=0.05)
    found = learn(late_rows(RANDOM.choice(["a", "b"], 6000)), *flags, form=form).json["weights"]
    assert found["late=b"] - found["late=a"] == pytest.approx(5, abs=0.05)
    assert list(
        learn(late_rows(np.ones(6000)), "--ignore=late", *flags, form=form).json["weights"]
    ) == ["x"]


def test_a_column_that_fills_in_the_next_file_is_learned_on_resuming(learn):
    rows = late_rows(RANDOM.normal(size=6000))
    assert 'Left out "late"' in learn(rows[:4000]).err
    assert learn(rows[4000:], "--resume=m").json["weights"]["late"] == pytest.approx(5, abs=0.05)


@every_format
@pytest.mark.parametrize("block", [9973, 1 << 20])
def test_a_column_with_one_late_value_costs_no_rows(learn, monkeypatch, form, block):
    monkeypatch.setattr(chunks, "_CHUNK", block)
    rows = late_rows(np.ones(6000))
    result = learn(rows.assign(late=rows.late.where(rows.index == 4000)), form=form).json
    assert (result["rows"], [*result["weights"]]) == (6000, ["x", "late", "late=(present)"])
