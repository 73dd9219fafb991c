"""The kernels and the vectorised reading of cells, against Python's own."""

import csv
import io
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widrow.io.arrow import as_strings
from widrow.io.convert import Converter
from widrow.io.csv.scan import scan
from widrow.io.csv.tokenize import Tokens, complete_size
from widrow.io.values import ColumnType, NumberFormat, escape_formula, unescape_formula
from widrow.jit.kernels import forcing

CELL = st.text('aé1,;" \n', max_size=5).map(str.strip)
ROWS = st.lists(st.lists(CELL, min_size=3, max_size=3).filter(any), min_size=1, max_size=6)


def written(rows, separator):
    lines = []
    for row in rows:
        text = io.StringIO()
        quoting = csv.QUOTE_ALL if separator == " " else csv.QUOTE_MINIMAL
        csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting).writerow(row)
        lines.append(text.getvalue())
    return lines


@given(ROWS, st.sampled_from(",; "), st.sampled_from(["", "\n", "  \n", "#\n"]))
def test_what_csv_writes_is_cut_back_into_its_cells(rows, separator, filler):
    records = [f"{line}{filler}" for line in written(rows, separator)]
    cells = Tokens.of("".join(records).encode(), separator, 3)
    assert cells.at([0, 1, 2], 3).to_pylist() == [row[j] for j in range(3) for row in rows]
    assert cells.lines.tolist() == np.cumsum([0, *(r.count("\n") for r in records[:-1])]).tolist()


@given(ROWS)
def test_text_is_cut_only_where_a_record_ends(rows):
    records = [line.encode() for line in written(rows, ",")]
    data, ends = b"".join(records), np.cumsum([0, *map(len, records)])
    for size in (k + 1 for k, byte in enumerate(data) if byte == ord("\n")):
        assert complete_size(data[:size], ",") == ends[ends <= size].max()


@settings(max_examples=200)
@given(st.text('a," \t\n#', max_size=30), st.sampled_from(", \t"))
def test_any_text_is_cut_within_its_arrays(text, separator):
    cells = Tokens.of(f"{text}\n".encode(), separator, 2)
    cells.at([0, 1], 2).validate(full=True)
    assert all(np.diff([-1, *cells.lines, text.count("\n") + 1]) > 0)


@pytest.mark.parametrize("decimal", [None, ".", ","])
@pytest.mark.parametrize("trusts_point", [True, False])
def test_numbers_in_bulk_are_those_of_one_cell_at_a_time(decimal, trusts_point):
    random, notation = np.random.default_rng(0), NumberFormat(decimal, trusts_point)
    parts = ["1", "23", "456", "0", ".", ",", "'", " ", "\u202f", "-", "+", "e", "NA"]
    cells = ["".join(random.choice(parts, random.integers(6))) for _ in range(2000)]
    table, faults = Converter({"x": "number"}, {"x": ColumnType("number")}, notation, "").table(
        {"x": as_strings(cells)}, 2000
    )
    for row, cell in enumerate(cells):
        try:
            expected, is_bad = notation.number(cell), False
        except ValueError:
            expected, is_bad = math.nan, True
        got = table.columns["x"][row]
        assert got == expected or math.isnan(got) is math.isnan(expected) is True, cell
        assert (row in faults) == is_bad, cell


NUMBER = st.from_regex(r"-?[0-9]{0,9}(\.[0-9]{0,9})?", fullmatch=True) | st.text(
    "1.-e ,", max_size=3
)


@settings(max_examples=300)
@given(st.lists(st.tuples(NUMBER, st.text("aé ", max_size=2), NUMBER), min_size=1, max_size=3))
def test_the_scanner_refuses_a_chunk_or_reads_it_as_arrow_does(rows):
    data = "".join(f"{a},{word},x,{b}\n" for a, word, b in rows).encode()
    with forcing(compiled=True):
        columns = scan(data, ",", ".", 4, [3, 0], [1])
    is_short = all(
        re.fullmatch(r"(-?\d{1,7}(\.\d{0,8})?)?", row[j]) for row in rows for j in (0, 2)
    )
    assert columns or not is_short
    if columns:
        types = {"f0": pa.float64(), "f1": pa.string(), "f3": pa.float64()}
        names = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
        expected = pyarrow.csv.read_csv(
            io.BytesIO(data), names, None, pyarrow.csv.ConvertOptions(column_types=types)
        )
        assert columns[1].to_pylist() == expected["f1"].to_pylist()
        np.testing.assert_array_equal([columns[0], columns[3]], [expected["f0"], expected["f3"]])


@given(st.text("'=-+@1a", max_size=4))
def test_guarded_text_reads_back(text):
    assert unescape_formula(escape_formula(text)) == text
    assert not escape_formula(text).startswith(("=", "@"))
