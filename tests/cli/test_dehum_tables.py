"""dehum on columns of a table."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widrow as wd

RATE = 250
TIME = np.arange(12 * RATE) / RATE
SIGNAL = (np.sin(2 * np.pi * 60 * TIME) + np.sin(2 * np.pi * 3 * TIME)).round(4) + 0.25
DEHUM = ("dehum", "in.csv", "--rate", RATE, "-o", "out.csv")


def table(head, row, values, foot="", decimal="."):
    cells = (repr(value).replace(".", decimal) for value in values.tolist())
    return head + "".join(row.format(n=n, v=cell) for n, cell in enumerate(cells)) + foot


@pytest.mark.parametrize("chunk", [1 << 21, 500])
@pytest.mark.parametrize(
    ("head", "row", "foot", "decimal"),
    [
        ("mv\n", "{v}\n", "\n\n", "."),
        ("day,id,mv,note\n", "2024-03-01,00{n},{v},NA\n", "", "."),
        (",mv\n", "{n},{v}\n", "", "."),
        ("Lead II\n\nt;mv;gain\n", "{n};{v};-1,50\n", "Total;7;\n", ","),
        ("t,mv\n", '{n},"{v}"\n', "", ","),
        ("# taken by hand\nnote,mv\n", '"a,\n\n""b""", {v}\n\n# remark\n', "", "."),
        ("t  mv\n", "  {n}   {v}\n", "", "."),
        ("t\tmv\tx\n", "\t{v}\t-1E-03\n", "", "."),
    ],
)
def test_only_the_cells_of_the_column_change(widrow, monkeypatch, chunk, head, row, foot, decimal):
    monkeypatch.setattr("widrow.io.chunks._CHUNK", chunk)
    Path("in.csv").write_text(table(head, row, SIGNAL, foot, decimal))
    assert widrow(*DEHUM, "--column=MV", "--json").json["frequency"] == 60
    expected = table(head, row, wd.dehum(SIGNAL, RATE), foot, decimal)
    assert Path("out.csv").read_text().splitlines() == expected.splitlines()


def test_several_columns_are_cleaned_and_one_without_hum_keeps_its_text(widrow):
    signals = np.column_stack([SIGNAL, 2 * SIGNAL[::-1], np.ones(len(SIGNAL))])
    np.savetxt("in.csv", signals, "%.4f", ",", header="a,b,flat", comments="")
    assert widrow(*DEHUM, "--column=flat,b,a").code == 0
    cleaned = pd.read_csv("out.csv", dtype={"flat": str})
    np.testing.assert_allclose(cleaned[["a", "b"]], wd.dehum(signals[:, :2], RATE), atol=1e-9)
    assert set(cleaned["flat"]) == {"1.0000"}


def test_the_only_numeric_column_needs_no_name_and_the_encoding_is_kept(widrow):
    Path("in.csv").write_text(table("lead,µV\n", "é,{v}\n", SIGNAL), "cp1252")
    assert widrow(*DEHUM, "--encoding=cp1252").code == 0
    cleaned = pd.read_csv("out.csv", encoding="cp1252")
    np.testing.assert_allclose(cleaned["µV"], wd.dehum(SIGNAL, RATE), atol=1e-12)


def test_a_table_on_standard_output_sends_the_report_to_standard_error(widrow):
    Path("in.csv").write_text(table("mv\n", "{v}\n", SIGNAL))
    _, out, err = widrow(*DEHUM[:-1], "-")
    assert out.splitlines() == table("mv\n", "{v}\n", wd.dehum(SIGNAL, RATE)).splitlines()
    assert "Removed hum at 60.0 Hz" in err


def test_an_empty_cell_keeps_its_place_in_time(widrow):
    signal = SIGNAL.copy()
    signal[[0, 1500, 1501, 2200]] = np.nan
    pd.DataFrame({"t": TIME, "mv": signal}).to_csv("in.csv", index=False)
    assert "missing in 4 rows, first at in.csv, line 2" in widrow(*DEHUM, "--column=mv").err
    cleaned = pd.read_csv("out.csv")["mv"]
    np.testing.assert_array_equal(cleaned.isna(), np.isnan(signal))
    assert (cleaned - 0.25 - np.sin(2 * np.pi * 3 * TIME)).abs().max() < 0.05


def test_text_that_a_spreadsheet_would_run_stays_text(widrow):
    Path("in.csv").write_text(table("a,mv,b,c,d\n", '=1+1,{v},"@x,=y",-A1,-2\n', SIGNAL))
    assert "apostrophe" in widrow(*DEHUM, "--column=mv").err
    assert pd.read_csv("out.csv").drop(columns="mv").iloc[7].tolist() == [
        "'=1+1",
        "'@x,=y",
        "'-A1",
        -2,
    ]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("mv\n1\n2\n\n3\n", (), "in.csv, line 4: This row is blank"),
        ('mv\n1\n""\n3\n', (), "in.csv, line 3: This row is blank"),
        ("lead,mv\na,1\n,\nb,3\n", (), "in.csv, line 3: This row is blank"),
        ("mv\n1\n2\n3O\n", (), 'line 4, column "mv": "3O" is not a number. Fix the cell.\n'),
        ("mv\n1\ninf\n", (), 'in.csv, line 3: "mv" is inf'),
        ("mv\n", (), "in.csv has a header but no rows"),
        ("t,mv\n0,1\n", (), 'in --column. It has "t", "mv"'),
        ("t,mv\n0,1\n", ("--column=volts",), 'no column "volts"'),
        ("mv\n1\n", ("--float",), "--float is for sound"),
        ("mv\n1\n", ("-o", "out.wav"), "Name a .csv"),
        ("mv\n1\n", ("-o", "-", "--json"), "can't share standard output"),
        ("mv\n1\n", ("--rate=100",), "104 Hz or more"),
        ("mv\n1\n", ("--encoding=runes",), 'no encoding "runes"'),
    ],
)
def test_a_bad_table_is_named_and_leaves_no_output(widrow, text, options, words):
    Path("in.csv").write_text(text)
    code, _, err = widrow(*DEHUM, *options)
    assert (code, os.listdir()) == (2, ["in.csv"])
    assert words in err


def test_a_table_needs_a_rate_and_must_be_text(widrow):
    pd.DataFrame({"mv": SIGNAL}).to_parquet("in.parquet")
    assert "--rate" in widrow("dehum", "in.parquet", "-o", "out.csv").err
    assert "Save it as CSV" in widrow("dehum", "in.parquet", "-o", "out.csv", "--rate=250").err
