"""Every format gives what the library gives on the same rows."""

import bz2
import gzip
import io
import json
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from scipy import sparse

import widrow as wd
from tests.cli.test_commands import assert_reports
from widrow.io import chunks

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "day": pd.date_range("2024-03-01", periods=400),
        "tiny": RANDOM.normal(size=400) * 1e-11,
        "count": [*range(399), 0.5],
        "shop": RANDOM.choice(["café", "a, b", 'the "inn"'], 400),
        "open": RANDOM.random(400) < 0.5,
        "y": RANDOM.normal(size=400),
    }
)
FRAME.loc[7, "tiny"] = np.nan
CSV = FRAME.to_csv(index=False).encode()
RECORDS = FRAME.assign(day=FRAME.day.astype(str)).replace({np.nan: None}).to_dict("records")


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK", 9973)
    monkeypatch.setattr(chunks, "SAMPLE_ROWS", 10)


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def json_lines(records=RECORDS, end="\n"):
    return "".join(json.dumps(record) + end for record in records).encode()


def workbook(frame=FRAME, **cells):
    """A cover sheet, then the table under a title."""
    with xlsxwriter.Workbook(data := io.BytesIO(), {"default_date_format": "d.m.yy"}) as book:
        book.add_worksheet("Cover").write("A1", "Sales")
        sheet = book.add_worksheet("Rows")
        sheet.write("B2", "Sales\nby day")
        for k, row in enumerate([frame.columns, *frame.replace({np.nan: None}).values]):
            sheet.write_row(3 + k, 1, row)
        for place, value in cells.items():
            sheet.write(place, value)
    return data.getvalue()


def arrow(new_writer):
    table = pa.table(FRAME)
    with new_writer(data := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    return data.getvalue()


def of_no_stated_size(book):
    with zipfile.ZipFile(io.BytesIO(book)) as old:
        return zipped(**{k: re.sub(b"<dimension.*?>", b"", old.read(k)) for k in old.namelist()})


FORMS = {
    "gzip": lambda: gzip.compress(CSV),
    "bzip2": lambda: bz2.compress(CSV),
    "xz": lambda: lzma.compress(CSV),
    "zstandard": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "zip": lambda: zipped(rows=CSV),
    "Parquet with an empty column": lambda: FRAME.assign(notes=np.nan).to_parquet(),
    "gzipped Parquet": lambda: gzip.compress(FRAME.to_parquet()),
    "files joined by cat": lambda: b"".join(
        FRAME[k : k + 200].to_csv(index=False).encode("utf-8-sig") for k in (0, 200)
    ),
    "JSON Lines": json_lines,
    "JSON Lines with blank lines": lambda: b"\xef\xbb\xbf" + json_lines(end="\r\n \r\n"),
    "JSON Lines without nulls": lambda: json_lines(
        {k: v for k, v in record.items() if v is not None} for record in RECORDS
    ),
    "JSON Lines with quoted numbers": lambda: json_lines(
        r | {"y": str(r["y"])} if k % 3 else r for k, r in enumerate(RECORDS)
    ),
    "a JSON array": lambda: json.dumps(RECORDS).encode(),
    "a JSON array in a fence": lambda: f"// a\n```json\n{json.dumps(RECORDS)}\n```\n".encode(),
    "an indented JSON array": lambda: json.dumps(RECORDS, indent=1).encode("utf-8-sig"),
    "indented JSON objects": lambda: "".join(json.dumps(r, indent=1) for r in RECORDS).encode(),
    "JSON Lines with lists": lambda: json_lines(r | {"tags": [{"a": "}\\"}]} for r in RECORDS),
    "Arrow": lambda: arrow(pa.ipc.new_file),
    "an Arrow stream": lambda: arrow(pa.ipc.new_stream),
    "Parquet of text": lambda: pd.read_csv(io.BytesIO(CSV), dtype=str).to_parquet(),
    "workbook": workbook,
    "workbook of no stated size": lambda: of_no_stated_size(workbook()),
}


@pytest.fixture(scope="module")
def model():
    model = wd.Regressor()
    model.learn(FRAME.drop(columns=["day", "y"]), FRAME.y)
    return model


def assert_gives(outcome, model):
    report = outcome.json
    assert (report["rows"], report["skipped"]) == (model.rows_seen, model.rows_skipped)
    assert report["weights"] == pytest.approx(
        dict(zip(model.feature_names, model.weights, strict=True)), rel=1e-9
    )


@pytest.mark.parametrize("form", FORMS)
def test_each_format_is_known_by_its_contents(widrow, model, form):
    Path("rows").write_bytes(FORMS[form]())
    assert_gives(widrow("learn", "rows", "--target=Y", "--json", "--save=m"), model)
    written = pd.read_csv(io.StringIO(widrow("predict", "m", "rows").out))
    np.testing.assert_allclose(written.prediction, model.predict(FRAME), atol=1e-9)


@pytest.mark.parametrize(
    "form", ["gzip", "bzip2", "xz", "zstandard", "zip", "workbook", "a JSON array"]
)
def test_a_file_that_is_cut_short_is_refused(widrow, form):
    Path("rows").write_bytes(FORMS[form]()[:-200])
    outcome = widrow("learn", "rows", "--target=y")
    assert (outcome.code, outcome.out) == (2, "")
    assert "rows is damaged" in outcome.err


def test_a_pattern_reads_its_files_in_order_with_columns_by_name(widrow, model):
    FRAME[:0].to_csv("part0", index=False)
    FRAME[:150].to_csv("part1", index=False)
    FRAME[150:300].iloc[:, ::-1].rename(columns=str.upper).to_csv("part2", sep=";", index=False)
    Path("part10").write_bytes(json_lines(record | {"new": 1} for record in RECORDS[300:]))
    outcome = widrow("learn", "part*", "--target=y", "--json")
    assert_gives(outcome, model)
    assert outcome.json["metrics"] == pytest.approx(model.metrics)
    assert '"new" is not in part1' in outcome.err
    assert "No file matches none*" in widrow("learn", "none*", "--target=y").err


def test_flags_name_the_columns_of_a_file_without_a_header(widrow, model):
    FRAME.to_csv("rows", index=False, header=False)
    assert "--names" in widrow("learn", "rows", "--target=y").err
    names = "--names=" + ",".join(FRAME)
    assert_gives(widrow("learn", "rows", names, "--target=y", "--json"), model)
    report = widrow("learn", "rows", "--no-header", "--target=x5", "--json").json
    assert report["weights"]["x2"] == pytest.approx(model.weights[1])
    Path("rows").write_text("1,5;3\n2,5;5\n")
    report = widrow("learn", "rows", "--no-header", "--target=x1", "--json").json
    assert report["weights"] == {"x0": pytest.approx(2)}


LATE = json_lines(RECORDS[:300])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: LATE + b'\n{"y": 1, "count"\n', "line 302: This is not a JSON object"),
        (lambda: LATE + b'{"y": 1, "count": "9O"}\n', 'line 301, column "count": "9O" is not'),
        (lambda: LATE + b'{"a":' * 40 + b"1" + b"}" * 40, "line 301: Objects may be nested"),
        (lambda: json.dumps([*RECORDS, {"y": "?!"}]).encode(), 'object 401, column "y"'),
        (lambda: json.dumps({"rows": RECORDS}).encode(), "JSON must be an array of objects"),
        (lambda: arrow(pa.ipc.new_file)[:-99], "damaged Arrow file"),
        (lambda: workbook(D300="9O"), 'sheet "Rows", row 300, column "count": "9O" is not'),
        (lambda: workbook(FRAME[:1], XFD2000=1), "A sheet may span up to"),
        (lambda: of_no_stated_size(workbook(FRAME[:1], XFD2000=1)), "A sheet may span up to"),
        (lambda: json_lines({"y": k, k: 1, -k: 1} for k in range(600)), "A row may lack up to"),
        (lambda: zipped(a=CSV, b=CSV), "holds 2 files"),
        (lambda: b"5 1:2\n\n0 1:2 3;4\n", 'line 3: "3;4" is not an index and a value'),
        (lambda: b"5 1:2\n0 99999999999:1\n", "line 2: An index may be up to"),
        (lambda: b"x," * 100_000 + b"y\n" + b"1," * 100_000 + b"1\n", "up to 100,000 columns"),
    ],
)
def test_a_fault_is_named_in_the_formats_own_terms(widrow, content, message):
    Path("rows").write_bytes(content())
    outcome = widrow("learn", "rows", "--target=y")
    assert outcome.code == 2
    assert message in outcome.err


def test_nested_keys_are_columns(widrow):
    rows = [{"wind": {"speed": k % 7}, "y": 2 * (k % 7)} for k in range(1200)]
    Path("rows").write_bytes(json_lines(rows))
    outcome = widrow("learn", "rows", "--target=y", "--json")
    assert outcome.json["weights"] == {"wind.speed": pytest.approx(2)}


def test_a_sheet_can_be_named(widrow):
    Path("rows").write_bytes(workbook())
    assert 'no column "y"' in widrow("learn", "rows", "--target=y", "--sheet=cover").err
    assert '"Cover", "Rows"' in widrow("learn", "rows", "--target=y", "--sheet=row").err


def test_svmlight_is_the_sparse_matrix_though_it_widens_late(widrow):
    X = np.triu(RANDOM.normal(size=(30, 300)), -1).T * (RANDOM.random((300, 30)) < 0.5)
    X[:200, 20:], y = 0, RANDOM.normal(size=300)
    lines = (
        f"{t:+} qid:1 " + " ".join(f"{j}:{v}" for j, v in enumerate(x) if v) + " # a:b\n"
        for x, t in zip(X.tolist(), y.tolist(), strict=True)
    )
    Path("rows").write_text("# from a test\n" + "".join(lines))
    model = wd.Regressor()
    model.learn(sparse.csr_array(X), y)
    assert_reports(widrow("learn", "rows", "--json", "--save=m").json, model)
    written = pd.read_csv(io.StringIO(widrow("predict", "m", "rows").out))
    np.testing.assert_allclose(written.prediction, model.predict(sparse.csr_array(X)), atol=1e-9)
    named = widrow("learn", "rows", "--features=x3", "--json").json
    assert [named["weights"]["x3"], named["bias"]] == pytest.approx(np.polyfit(X[:, 3], y, 1))


@pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.csv.gz"])
def test_labels_that_were_written_read_back(widrow, name):
    labels = ["=1+1", "'=1+1", "-x", 'a,"b"\nc', "@d"]
    pd.DataFrame({"x": np.arange(200) % 5, "y": labels * 40}).to_parquet("rows")
    widrow("learn", "rows", "--target=y", "--categorical=x", "--save=m")
    widrow("predict", "m", "rows", "-o", name)
    cells = pd.read_csv(name, sep="\t" if "tsv" in name else ",").prediction
    assert not cells.str.match("[-=+@]").any()
    assert widrow("learn", name, "--target=prediction", "--json").json["classes"] == sorted(labels)
