"""--batch, error bars, intervals and rolling regressions on the command line."""

import io

import pandas as pd
import pytest
from sklearn.datasets import load_iris

import widrow as wd
from tests.models.statistics.test_rolling import panel, roll
from tests.samples import assert_same, table


@pytest.fixture
def shops(widrow):
    X, y = table("number")
    X.assign(y=y).to_csv("shops.csv", index=False)
    return X, y


@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_learn_and_show_print_the_summary(widrow, shops, flags):
    summary = wd.Regressor().fit(*shops).summary()
    outcome = widrow("learn", "shops.csv", "--target", "y", "--save", "m.npz", *flags)
    assert str(summary).split("\n\n", 1)[1] in outcome.out
    assert ("training rows" in outcome.out) == ("training rows" in outcome.err) == bool(flags)
    assert 'Skipped 6 rows with a number missing from "b" (6)' in outcome.err
    shown = widrow("show", "m.npz", "--json").json
    assert shown["std_errors"]["shop=annex"] is None
    assert_same(
        [shown["std_errors"]["b"], shown["r_squared"]], [summary.std_errors[-1], summary.r_squared]
    )


def test_a_file_sorted_by_class_points_to_batch(widrow):
    iris = load_iris(as_frame=True).frame.replace({"target": dict(enumerate("abc"))})
    iris.to_csv("sorted.csv", index=False)
    iris.sample(frac=1, random_state=0).to_csv("mixed.csv", index=False)
    assert "sorted by class" in (said := widrow("learn", "sorted.csv", "--target", "target").err)
    assert "--batch" in said
    assert "sorted" not in widrow("learn", "mixed.csv", "--target", "target").err
    fitted = widrow("learn", "sorted.csv", "--target", "target", "--batch", "--json")
    assert fitted.json["metrics"]["accuracy"] > 0.95
    assert "sorted" not in fitted.err


def test_batch_joins_files_and_names_the_place_of_an_error(widrow, shops):
    frame = pd.read_csv("shops.csv").assign(w=1)
    frame[:100].to_csv("first.csv", index=False)
    frame[100:].to_parquet("second.parquet")
    command = (
        "learn",
        "first.csv",
        "second.parquet",
        "--target",
        "y",
        "--batch",
        "--sample-weight",
        "w",
    )
    assert widrow(*command, "--predictions", "p.csv").code == 0
    assert_same(pd.read_csv("p.csv")["prediction"], wd.Regressor().fit(*shops).predict(shops[0]))
    frame[100:].assign(w=[1, 1, -1, *[1] * 197]).to_parquet("second.parquet")
    assert "second.parquet, row 3" in widrow(*command).err


@pytest.mark.parametrize(
    ("flags", "level"),
    [(["--interval"], 0.95), (["--interval", "0.8"], 0.8), (["--level", "0.5"], 0.5)],
)
def test_predict_writes_intervals(widrow, shops, flags, level):
    (model := wd.Regressor().fit(*shops)).save("m.npz")
    got = pd.read_csv(io.StringIO(widrow("predict", "m.npz", "shops.csv", *flags).out))
    assert_same(got[["low", "high"]].T, model.predict_interval(shops[0], level))


@pytest.mark.parametrize("name", ["panel.csv", "panel.parquet"])
def test_by_time_and_delay_are_rolling(widrow, name):
    frame, rule = panel(), "rls(window='90d')"
    frame.to_csv("panel.csv", index=False, date_format="%d/%m/%Y")
    frame.to_parquet("panel.parquet", index=False)
    flags = "--by", "Stock", "--time", "day", "--delay", 2, "--history", "out.csv", "--rule", rule
    report = widrow("learn", name, "--target", "y", *flags, "--json").json
    got, expected = pd.read_csv("out.csv"), roll(frame, rule, by="stock", time="day", delay=2)
    assert [*got] == [*expected]
    assert got["stock"].tolist() == frame["stock"].tolist()
    assert_same(got.iloc[:, 2:], expected.iloc[:, 2:])
    assert report["metrics"]["mae"] == pytest.approx(expected["error"].abs().mean())
    last = expected["a_weight"][frame[frame["stock"] == "y"]["day"].idxmax()]
    assert {g["by"]["stock"]: g["a_weight"] for g in report["groups"]}["y"] == pytest.approx(last)
    assert f"{last:.5g}" in widrow("learn", name, "--target", "y", *flags).out


def test_history_alone_keeps_the_model_and_its_names_stay_text(widrow):
    frame = panel()[["a", "b", "y"]]
    frame.rename(columns={"a": "=a"}).to_csv("rows.csv", index=False)
    outcome = widrow("learn", "rows.csv", "--target", "y", "--history", "-", "--save", "m.npz")
    got = pd.read_csv(io.StringIO(outcome.out))
    assert_same(got["'=a_std_error"], roll(frame)["a_std_error"])
    assert_same(got["b_weight"].iloc[-1], wd.load("m.npz").weights[1])


def test_a_classifier_has_a_history_too(widrow):
    X, y = table("many classes")
    X.assign(y=y).to_csv("rows.csv", index=False)
    assert widrow("learn", "rows.csv", "--target", "y", "--history", "out.csv").code == 0
    expected = wd.Classifier().learn(X, y, history=True).weights[:, 2, 0]
    assert_same(pd.read_csv("out.csv")["a_weight_yes"], expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--batch", "--by", "shop"], "--batch doesn't go with --by"),
        (["--by", "shop", "--save", "m.npz"], "--by doesn't go with --save"),
        (["--epochs", 3], "--epochs goes with --batch"),
        (["--by", "y"], "can't give the groups"),
        (["--time", "shop"], 'shops.csv, line 2, column "shop": "south" is not a date'),
        (["--rule", "rls(window='3d')"], "Name one in --time"),
    ],
)
def test_flags_that_cannot_work_get_a_message(widrow, shops, flags, message):
    outcome = widrow("learn", "shops.csv", "--target", "y", *flags)
    assert outcome.code == 2
    assert message.replace("south", shops[0]["shop"][0]) in outcome.err
