"""Files as people save them give the clean file's result, or a message that names the cause."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widrow as wd
from benchmarks.streams import FOLDER
from tests.streams import needs_shared
from widrow.io import chunks

RANDOM = np.random.default_rng(0)
HEADER = "day,size,kind,open,y\n"
ROWS = "".join(
    f"2024-03-{1 + i % 28:02},{RANDOM.uniform(1000, 9999):.2f},{RANDOM.choice(['café', 'bar'])},"
    f"{RANDOM.choice(['true', 'false'])},{RANDOM.normal():.4f}\n"
    for i in range(3500)
)
CLEAN = HEADER + ROWS


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def with_line(number, line):
    lines = CLEAN.splitlines(keepends=True)
    return "".join([*lines[: number - 1], line + "\n", *lines[number - 1 :]])


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "spaces and tabs": each_line(lambda line: line.replace(",", "\t", 2).replace(",", " ")),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "padding": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "european thousands": re.sub(r";(\d)(\d{3}),", r";\1.\2,", EUROPEAN),
    "quoted thousands": re.sub(r",(\d)(\d{3}\.\d+),", r',"\1,\2",', CLEAN),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "padded quotes": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "titles": "Sales, by day\ny,,,,\n\n# y,x\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n", 9) + ",,,,\n  \n",
    "an empty row late": with_line(3400, ",,,,"),
    "a comment late": with_line(3400, "# checked"),
    "trailing separators": HEADER + ROWS.replace("\n", ",\n"),
    "an index": "," + HEADER + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS.split())),
    "an empty column": "notes," + HEADER + each_line(lambda line: "," + line, ROWS),
    "units": with_line(2, ",m²,,,kg"),
    "accountants' negatives": re.sub(r"-(\d\.\d+)\n", r"(\1)\n", CLEAN),
    "a comment with a row's commas": with_line(3400, "# checked by A, B, C, D, E"),
    "percent comments": "%Rate = 250, y\n%\n" + with_line(3400, "% checked"),
    "serial dates": CLEAN.replace("2024-03-", "453"),
    "totals": CLEAN + "Total,19250000.00,,0,12.5\n",
    "upper case flags": CLEAN.replace("true", "TRUE"),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 500),
    "day first": re.sub(r"2024-03-(\d\d)", r"\1/03/2024 9:30", CLEAN),
    "month names": re.sub(r"2024-03-(\d\d)", r'"March \1, 2024"', CLEAN),
    "lines in cells": re.sub(r"(2024-03-\d\d)", r'"\n\1\n"', CLEAN),
}


@pytest.fixture
def learn(widrow, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK", 997)  # so that blocks end everywhere
    monkeypatch.setattr("widrow.io.csv.parse._LEAST_SCANNED", 1000)  # and take either fast path

    def run(content, *flags):
        Path("f.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return widrow("learn", "f.csv", "--target=y", "--json", *flags)

    return run


@pytest.fixture(scope="module")
def clean_weights():
    frame, model = pd.read_csv(io.StringIO(CLEAN)), wd.Regressor()
    model.learn(frame[["size", "kind", "open"]], frame["y"])
    return dict(zip(["size", "kind=bar", "kind=café", "open"], model.weights, strict=True))


@pytest.mark.parametrize("form", SAME)
def test_another_form_gives_the_same_model(learn, clean_weights, form):
    got = learn(SAME[form]).json
    assert (got["rows"], got["skipped"]) == (3500, 0)
    assert got["weights"] == pytest.approx(clean_weights, rel=1e-9)


@pytest.mark.parametrize("line", [5, 3400])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-03-01,12.5O,bar,true,1", ', column "size": "12.5O" is not a number'),
        ("2024-03-01,12,bar,true,high", ', column "y": "high" is not a number'),
        ("2024-03-01,12,bar,maybe,1", ', column "open": "maybe" is not a number'),
        ("2024-03-01,inf,bar,true,1", ', column "size": inf is not a finite'),
        ("2024-03-01,12,bar,true,1,7", ": The header has 5 fields, but this row has 6"),
        ("2024-03-01,12,bar", ": The header has 5 fields, but this row has 3"),
        ('2024-03-01,12,"bar,true,1', ": A quote here does not close"),
        ('2024-03-01,1,"bar,true,1\n2024-03-01,1,"bar,true,1', ": A quote here does not close"),
        ("2024-03-01,12,caf\udce9,true,1", ": This is not UTF-8"),
    ],
)
def test_a_bad_row_is_named_by_its_line(learn, line, row, message):
    content = with_line(line, row).replace("\n", "\n\n", 1)
    outcome = learn(content.encode(errors="surrogateescape"))
    assert outcome.code == 2
    assert f"f.csv, line {line + 1}{message}" in outcome.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "The file is empty"),
        (HEADER, "has a header but no rows"),
        ("1,2\n3,4\n", "as in --names a,b,c, or pass --no-header"),
        ("1,bar\n3,inn\n", "no header"),
        ("x,x,y\n1,2,3\n", "Two columns have this name"),
        ("x,y\n1,5,2\n7,5,3\n", "line 2: The header has 2 fields"),
        ("x;y\n1.234;1\n2.345;7\n", "may mean 1.234 or 1234. Pass --decimal"),
        ('x,y\n"1,234",1\n"2,345",7\n', "may mean 1.234 or 1234. Pass --decimal"),
        ("x\ty\n875\t1\n1.250\t7\n", "may mean 1.25 or 1250. Pass --decimal"),
        ("x,y\n-,1\n-,3\n2.5,4\n", '"-" is not a number'),
        ("x,y\n4,1\n5,1\n$7,3\n", '"$7" is not a number'),
        ("x,y\n$5,1\n€7,3\n", '"€7" is in "€", but the column is in "$"'),
        ("x,y\n1,2024-01-01\n", "The target holds dates"),
        ("x,z,y\n1,,5\n,2,7\n", "nothing was learned"),
        (b"PAR1\x15 and then nothing", "damaged Parquet"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(learn, content, message):
    outcome = learn(content)
    assert outcome.code == 2
    assert message in outcome.err


def test_an_endless_line_is_refused(learn, monkeypatch):
    monkeypatch.setattr(chunks, "LONGEST_RECORD", 5000)
    assert "line 3502: A line may have up to 5,000" in learn(CLEAN + "7" * 20_000).err


def test_flags_settle_the_encoding_and_the_decimal_mark(learn):
    weights = learn(CLEAN.encode("utf-16"), "--encoding=utf-16").json["weights"]
    assert weights == pytest.approx(learn(CLEAN).json["weights"], rel=1e-9)
    report = learn("x;y\n1.000;2\n2.000;4\n", "--decimal=,").json
    assert report["weights"] == {"x": pytest.approx(0.002)}


@pytest.mark.parametrize("cells", ["1.250 875.000", "1.255 875"])
def test_three_decimals_that_a_program_would_write_are_decimals(learn, cells):
    low, high = cells.split()
    weights = learn(f"x,y\n{low},20\n{high},30\n").json["weights"]
    assert weights == {"x": pytest.approx(10 / (float(high) - float(low)))}


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "NaN", "null", " "])
def test_each_spelling_of_a_missing_number_skips_its_row(learn, cell):
    assert learn(with_line(3400, f"2024-03-01,{cell},bar,true,1")).json["skipped"] == 1


def test_a_quote_inside_a_cell_is_just_a_character(learn):
    assert (
        'kind=12" pizza' in learn(with_line(3400, '2024-03-01,1,12" pizza,true,1')).json["weights"]
    )


@pytest.mark.parametrize("line", [5, 3400, 3502])
@pytest.mark.parametrize("cell", ['"so far', '"so" far', '"'])
def test_a_stray_quote_between_tabs_is_text(learn, line, cell):
    rows = (
        with_line(line, f"2024-03-01,1,{cell},true,1").replace("bar,", 'bar",').replace(",", "\t")
    )
    report = learn(rows).json
    assert (report["rows"], f"kind={cell}" in report["weights"]) == (3501, True)


def test_tab_separated_cells_may_still_be_quoted(learn):
    rows = "x\ty\tnote\n" + '1\t2\t"a\nb"\n3\t7\t"c\td"\n' * 200
    assert list(learn(rows).json["weights"]) == ["x", "note=a\nb", "note=c\td"]


@needs_shared
def test_every_line_of_the_text_messages_is_a_row(widrow):
    path, flags = FOLDER / "sms.tsv", ["--names=y,text", "--target=y", "--hashed=text", "--json"]
    assert widrow("learn", path, *flags).json["rows"] == path.read_bytes().count(b"\n")


def test_a_repeated_name_matters_only_if_its_column_is_used(learn):
    assert learn("x,z,z,y\n1,2,3,4\n2,2,3,7\n", "--ignore=z").json["weights"] == {
        "x": pytest.approx(3)
    }


def test_a_very_wide_file_is_read_as_a_narrow_one_is(learn, monkeypatch):
    content = with_line(3400, "2024-03-01,NA,bar,true,1")
    expected = learn(content).json
    monkeypatch.setattr("widrow.io.convert.WIDE", 2)
    monkeypatch.setattr("widrow.io.csv.parse.WIDE", 2)
    assert learn(content).json == expected


@needs_shared
def test_rs_row_names_are_left_out(widrow):
    outcome = widrow("learn", FOLDER / "occupancy_r_style.txt", "--target=Occupancy", "--json")
    assert list(outcome.json["weights"])[:2] == ["Temperature", "Humidity"]
    assert (outcome.json["rows"], outcome.json["classes"]) == (200, [0, 1])
