"""widrow fit"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widrow as wd

T = np.arange(1, 21.0)
Y = (8 * np.exp(-T / 6) * np.random.default_rng(0).lognormal(0, 0.03, 20)).round(4)
FRAME = pd.DataFrame({"t": T, "y": Y, "Dose (nM)": T / 2, "std dev": 0.25 * Y, "note": "fine"})
DECAY = "y ~ a*exp(-k*t)"


@pytest.fixture
def fit(widrow):
    FRAME.to_csv("data.csv", index=False)
    return lambda *arguments: widrow("fit", "data.csv", *arguments)


def test_it_prints_the_summary_and_says_which_names_are_parameters(fit):
    code, out, err = fit(DECAY)
    assert (code, err) == (0, "Parameters: a, k. Columns: t.\n")
    assert out == f"{wd.fit_curve('a*exp(-k*t)', FRAME, Y).summary()}\n"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--start", "a=5,k=1/5"], {"start": {"a": 5, "k": 0.2}}),
        (["--fixed", "a=7"], {"fixed": {"a": 7}}),
        (["--bounds", "k=0.2:", "--bounds", "a=-inf:8"], {"bounds": {"k": (0.2, 9), "a": (0, 8)}}),
        (["--sigma", "Std_Dev"], {"sigma": Y / 4}),
        (["--sigma", "sqrt(y)", "--absolute-sigma"], {"sigma": Y**0.5, "absolute_sigma": True}),
        (["--sigma", "0.5", "--absolute-sigma"], {"sigma": 0.5, "absolute_sigma": True}),
        (["--loss", "Cauchy", "--seed", "3"], {"loss": "cauchy", "seed": 3}),
        (["--loss", "huber(delta=0.01)"], {"loss": wd.Huber(0.01)}),
        (["--loss", "absolute"], {"loss": wd.Absolute()}),
    ],
)
def test_flags_are_the_librarys_arguments(fit, flags, options):
    report, expected = (
        fit(DECAY, "--json", *flags).json,
        wd.fit_curve("a*exp(-k*t)", FRAME, Y, **options),
    )
    for name in "params", "std_errors", "rss", "converged":
        assert report[name] == pytest.approx(getattr(expected, name), rel=1e-5)


def test_the_left_side_is_an_expression_and_backticks_quote(fit):
    report = fit("log(y) ~ a*`Dose (nM)` + b", "--json").json
    np.testing.assert_allclose([*report["params"].values()], np.polyfit(T / 2, np.log(Y), 1))


def test_a_name_is_data_only_if_it_is_exactly_a_columns(fit):
    outcome = fit("y = a*exp(-t/T) + Note", "--json")
    assert list(outcome.json["params"]) == ["Note", "T", "a"]
    assert '"Note" is a parameter, since the column is spelled "note"' in outcome.err


def test_a_fit_that_did_not_converge_prints_and_exits_1(fit):
    code, out, err = fit("`Dose (nM)` ~ a*exp(-k*t) + c", "--json")
    assert code == 1
    assert json.loads(out)["converged"] is False
    assert "did not converge" in err


def test_dependent_parameters_have_null_errors(fit):
    outcome = fit("y ~ a*b*exp(-k*t)", "--json")
    assert outcome.json["std_errors"]["a"] is None
    assert 'can\'t tell "a", "b" apart' in outcome.err


def test_missing_rows_are_counted_and_later_lines_keep_their_numbers(widrow):
    Path("gaps.csv").write_text("x;y\n1;2,5\n2;NA\n0;0\n4;10\n")
    outcome = widrow("fit", "gaps.csv", "y ~ a*x", "--json")
    assert (outcome.json["rows"], outcome.json["params"]) == (3, {"a": pytest.approx(2.5)})
    assert "Left out 1 of 4 rows" in outcome.err
    assert "gaps.csv, line 4: The curve is undefined" in widrow("fit", "gaps.csv", "y ~ a/x").err


def test_parquet_gives_the_same(fit, widrow):
    FRAME.astype({"t": int}).to_parquet("data.parquet")
    assert widrow("fit", "data.parquet", DECAY, "--json").json == fit(DECAY, "--json").json


def test_it_draws_the_fit(fit):
    assert fit(DECAY, "--plot", "fit.svg").code == 0
    assert "residual" in Path("fit.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a*exp(-k*t)"], "two sides"),
        (["y ~ a*exq(t)"], "character 7"),
        (["Y ~ a*t"], 'Did you mean "y"'),
        (["y ~ a*x"], "names no column"),
        (["y ~ a*note"], 'line 2, column "note"'),
        (["log(t - 1) ~ a*y"], "line 2: log(t - 1) is undefined for t = 1"),
        ([DECAY, "--start", "a"], "--start takes pairs"),
        ([DECAY, "--start", "a=1,a=2"], "twice"),
        ([DECAY, "--fixed", "a=one"], "not a number"),
        ([DECAY, "--fixed", "q=1"], '--fixed names "q"'),
        ([DECAY, "--bounds", "a=1"], "LOW:HIGH"),
        ([DECAY, "--sigma", "t - 3"], "line 2"),
        ([DECAY, "--sigma", "error bar"], 'no column "error bar"'),
        ([DECAY, "--loss", "tukey"], "--loss must be"),
        ([DECAY, "--plot", "fit.txt"], ".png"),
        ([DECAY, "--plot", "nowhere/fit.png"], "can't be written"),
    ],
)
def test_bad_input_exits_2(fit, arguments, message):
    code, out, err = fit(*arguments)
    assert (code, out) == (2, "")
    assert message in err


def test_groups_give_one_table_and_one_picture_though_one_fails(widrow):
    frame = FRAME.assign(Well=["007"] * 10 + ["b"] * 9 + ["c"])
    frame.to_csv("data.csv", index=False)
    code, out, err = widrow("fit", "data.csv", DECAY, "--by", "well", "--plot", "fit.svg")
    with pytest.warns(wd.Notice):
        assert (code, out) == (0, f"{wd.fit_curve(DECAY, frame, by='Well')}\n")
    assert 'Well "c": There are fewer rows' in err
    assert "c (failed)" in Path("fit.svg").read_text(encoding="utf-8")
    flags = "--by", "Well", "--shared", "k", "--profile", "--json"
    first, *_ = widrow("fit", "data.csv", DECAY, *flags).json["groups"]
    expected = wd.fit_curve(DECAY, frame, by="Well", shared="k")["007"].profile_intervals()
    assert first["group"] == "007"
    assert first["profile_intervals"]["k"] == pytest.approx(expected["k"])


def test_profile_adds_a_table(fit):
    low, high = wd.fit_curve(DECAY, FRAME).profile_intervals()["k"]
    assert fit(DECAY, "--profile").out.split()[-3:] == ["k", f"{low:.5g}", f"{high:.5g}"]
