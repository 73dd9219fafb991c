"""The guesses that the reader makes, and above all those that it must not make."""

import numpy as np
import pytest

from widrow.io.block import Dialect
from widrow.io.reader import Reader
from widrow.io.spellings import Spellings
from widrow.io.table import coded_from
from widrow.io.values import ColumnType, NumberFormat

pytestmark = pytest.mark.filterwarnings("ignore::widrow.Notice")


@pytest.fixture
def rows_kept(tmp_path):
    def count(rows):
        lines = [",".join(map(str, row)) for row in rows]
        header = ",".join(f"c{j}" for j in range(len(rows[0])))
        (path := tmp_path / "rows").write_text("\n".join([header, *lines]))
        with Reader([str(path)], "c0", Dialect()) as reader:
            return sum(block.table.length for block in reader.blocks(dict(reader.kinds)))

    return count


REAL = {
    "doubling": [(2**k, 3 * 2**k) for k in [0, *range(30)]],
    "doses": [(k, 2 * k) for k in (1, 2, 3, 4, 10)],
    "a scale of doses": [(k, 2.5 * k) for k in (0, 10, 20, 30, 40, 100)],
    "a centre point": [(a, b, 3 * a + b) for a in (0, 1) for b in (10, 20)] + [(0.5, 15, 16.5)],
    "a grid's middle": [(k, 2 * k + 1) for k in [*range(50), *range(51, 101), 50]],
    "one price": [(k, round(9.99 * k, 2)) for k in (1, 2, 1, 1, 1, 6)],
    "a repeated rare sale": [(0, 0)] * 40 + [(1234.56, 98.76), (0, 0), (1234.56, 98.76)],
    "a firm called Total": [
        ("BP", 31, 250),
        ("Eni", 17, 94),
        ("Shell", 40, 316),
        ("Total", 36, 218),
    ],
    "an average grade": [
        ("good", 5, 4),
        ("poor", 1, 2),
        ("good", 4, 5),
        ("poor", 2, 1),
        ("average", 3, 3),
    ],
    "an outlier": [(k, 7 * k % 11) for k in range(40)] + [(781, 9000)],
    "a large first row": [(900, 8000)] + [(k, 7 * k % 11) for k in range(40)],
    "constants": [(5, 2.5)] * 30,
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_row_is_no_total(rows_kept, name):
    assert rows_kept(REAL[name]) == len(REAL[name])


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_lose_no_row(rows_kept, seed):
    random = np.random.default_rng(seed)
    for _ in range(60):
        shape = random.choice([4, 8, 30, 400]), random.integers(1, 4)
        draws = (
            random.normal(size=shape),
            random.lognormal(0, 2, shape),
            random.integers(-2, 6, shape),
        )
        X = draws[random.integers(3)].round(random.integers(3))
        assert rows_kept(np.column_stack([X, 2 * X.sum(axis=1)]).round(2).tolist()) == len(X), X


@pytest.mark.parametrize("label", ["", "Summe", "TOTAL 2024", "Yhteensä"])
def test_a_small_tables_totals_are_known_whatever_their_label(rows_kept, label):
    numbers = np.random.default_rng(0).integers(100, 999, (6, 2))
    rows = [(name, *cells) for name, cells in zip("ABCDEF", numbers, strict=True)]
    assert rows_kept([*rows, (label, *numbers.sum(axis=0))]) == 6
    assert (
        rows_kept([*rows, (label, *numbers.sum(axis=0)), ("Ø", *numbers.mean(axis=0).round(1))])
        == 6
    )
    assert rows_kept([*rows, (label, numbers[:, 0].mean().round(1), numbers[:, 1].sum())]) == 6


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        *[
            ("x", cells, "text")
            for cells in ["12A|14C|3F", "4G|5G", "1st|2nd", "720p|1080p", "2D|3D"]
        ],
        *[
            ("x", cells, "text")
            for cells in ["A1|B2", "5 am|6 pm", "1 High|2 Low", "9:30|16:9", "007|120"]
        ],
        *[
            ("x", cells, "number")
            for cells in ["0|10|5", "01|2.5", "100000000000000000000|5", "5 m|7 m"]
        ],
        *[
            (name, "45000|46000", "number")
            for name in [
                "sales_per_day",
                "monthly_pay",
                "candidate",
                "response_time",
                "sales to date",
            ]
        ],
        *[
            (name, "45000|46000", "date")
            for name in ["Date", "shipdate", "order_day", "created_at"]
        ],
        ("time", "25000|31000", "number"),
        ("id", "20240131|20240201", "number"),
        ("date", "20241341|20240201", "number"),
    ],
)
def test_a_columns_kind(name, cells, kind):
    assert ColumnType.infer(name, cells.split("|")).kind == kind


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("-$5|$-5|($1,200.50)|0|NA", [-5, -5, -1200.5, 0, np.nan]),
        ("1.200,5 €|-3,25€", [1200.5, -3.25]),
        ("12%|-0.5 %", [0.12, -0.005]),
        ("1 month|36 months", [1, 36]),
        ("1h 30m|45m|2 days|250 ms|PT1M5S", [5400, 2700, 172_800, 0.25, 65]),
        ("01:30:00|-0:00:30|-1 days +23:59:00|1 day, 0:00:01.5", [5400, -30, -60, 86_401.5]),
    ],
)
def test_measurements(cells, numbers):
    cells = cells.split("|")
    notation, unit = NumberFormat.infer([cells], ",", None), ColumnType.infer("x", cells).unit
    np.testing.assert_allclose([notation.measurement(cell, unit) for cell in cells], numbers)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        *[
            (cells, 1)
            for cells in ["no|No|NO", "New York|NEW YORK", "iPhone|IPHONE", "Straße|STRASSE"]
        ],
        *[
            (cells, 2)
            for cells in ["AA|Aa", "AaBb|aabb", "type AA|type Aa", "mW|MW", "A|a", "y|N|Y|n"]
        ],
        *[
            (cells, 2)
            for cells in ["aB3x|Ab3X", "001A06Vm9r|001A06Vm9R", "1.1|1.10", "01|1", "mPa|MPa"]
        ],
        ("abc|ABC|aBc|xYz|qRs|kLM|pqR|zZa|bCd|rSt|uVw", 11),
    ],
)
def test_which_spellings_are_one(cells, levels):
    assert len(Spellings("x").unified(coded_from(cells.split("|"))).values) == levels
