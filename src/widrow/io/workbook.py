"""A sheet of an Excel or OpenDocument workbook.

It is read as the CSV that it would be saved as, with a line for each row. So its title rows, totals
and numbers typed as text mean what they do in any text file.
"""

import fnmatch
import io
import math
import re
import struct
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.io.arrow import as_mask
from widrow.io.block import Dialect, normalize_name
from widrow.io.chunks import Chunks
from widrow.io.csv.parse import CsvSource
from widrow.io.csv.sniff import MOST_TITLE_LINES
from widrow.io.inputs import Input
from widrow.memory import available_memory, require_memory

MOST_CELLS, _LARGEST = 30_000_000, 2e9
_CELL_BYTES, _PER_XML_BYTE = 50, 3
"""Measured: the memory for each cell that a sheet spans, and for each byte of its XML."""
_XLS_DIMENSIONS = re.compile(rb"\x00\x02\x0e\x00(..\x00\x00.{8})\x00\x00", re.DOTALL)
_PART = 1 << 22
_AS_CSV = "A larger table must be saved as CSV."
_FILLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
_STORED_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?$"


def read_sheet(source: Input, wanted: str | None, dialect: Dialect, remedy: str) -> CsvSource:
    """Read the sheet that was named, or else the first in view that has the column `wanted`."""
    data = source.seekable().read()
    _check_size(data, source.name)
    try:
        book = fastexcel.read_excel(data)
        sheet = _chosen(book, source.name, wanted, dialect.sheet)
        cells, errors = _load(book, sheet, "string").to_arrow_with_errors()
        numbers = _load(book, sheet, "float").to_arrow()
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"{source.name} is damaged, or is not a workbook: {reason}.") from None
    name = f"{source.name}, sheet {quoted(sheet)}"
    if errors and (rows := [e.position[0] + 1 for e in errors.errors if "NA" not in e.detail]):
        notify(f"{name}, row {min(rows)}: Errors such as #DIV/0! are taken as missing cells.")
    if dialect.has_header and (
        used := [j for j, c in enumerate(cells.columns) if c.null_count < len(c)]
    ):
        cells, numbers = cells.select(used), numbers.select(used)  # a stray cell adds many others
    columns = [_with_durations(column) for column in map(_as_text, cells.columns, numbers.columns)]
    text = io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.table(columns, cells.schema.names), text, options)
    text.seek(0)
    has_fractions = any(as_mask(pc.not_equal(pc.floor(n), n)).any() for n in numbers.columns)
    dialect = replace(dialect, separator=",", decimal="." if has_fractions else dialect.decimal)
    as_file = replace(source, name=name, stream=io.BufferedReader(text), size=None, is_live=False)
    return CsvSource(Chunks(as_file, None), wanted, dialect, remedy, unit="row")


def _check_size(data: bytes, file: str) -> None:
    """fastexcel holds every cell up to a sheet's last, and ends the process if it can't."""
    remedy = f"Clear any stray cell beyond the table. {_AS_CSV}"
    if not zipfile.is_zipfile(io.BytesIO(data)):  # an .xls file, all of whose sheets are loaded
        extents = (struct.unpack("<4xI2xH", found) for found in _XLS_DIMENSIONS.findall(data))
        cells = sum(
            rows * columns for rows, columns in extents if rows <= 65_536 and columns <= 257
        )
        require_memory(2 * _CELL_BYTES * cells, f"{file}, which spans {cells:,} cells,", remedy)
        return
    with suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (unpacked := sum(entry.file_size for entry in archive.infolist())) > _LARGEST:
            raise InputError(f"{file}: A workbook may unpack to {_LARGEST / 1e9:g} GB. {_AS_CSV}")
        largest = max(entry.file_size for entry in archive.infolist()) if unpacked else 0
        require_memory(_PER_XML_BYTE * largest, file, _AS_CSV)
        most = min(MOST_CELLS, available_memory() / _CELL_BYTES)
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            if (cells := _cells_spanned(archive, name, most)) > MOST_CELLS:
                raise InputError(f"{file}: A sheet may span up to {MOST_CELLS:,} cells. {remedy}")
            require_memory(_CELL_BYTES * cells, f"{file}, which spans {cells:,} cells,", remedy)


def _cells_spanned(archive: zipfile.ZipFile, name: str, most: float) -> int:
    """Return a count that is over `most` if the sheet's is.

    The stated dimension is optional, and counts empty cells with a format, so it may take a scan.
    """
    with archive.open(name) as sheet:
        stated = re.findall(rb'<dimension ref="\w+:([A-Z]+)(\d+)', sheet.read(2000))
    if stated and math.prod(_extent(stated)) <= most:
        return 0
    for searched in _PART // 256, _PART:  # for a dense table, the end of each part is enough
        width, height, edge = 0, 0, b""
        with archive.open(name) as sheet:
            while part := sheet.read(_PART):
                part, edge = edge + part[-searched:], part[-100:]  # a tag may span two parts
                width, height = map(max, (width, height), _extent(_FILLED.findall(part)))
        if width * height > most:
            break
    return width * height


def _extent(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    letters = max((column for column, _ in cells), key=lambda c: (len(c), c), default=b"")
    width = reduce(lambda width, letter: 26 * width + letter - ord("@"), letters, 0)
    return width, max((int(row) for _, row in cells), default=0)


def _load(book: Any, sheet: str, kind: str, rows: int | None = None) -> Any:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)


def _chosen(book: Any, file: str, wanted: str | None, asked: str | None) -> str:
    names: list[str] = book.sheet_names
    if asked is not None:
        for name in sorted(names, key=lambda name: name != asked):
            if normalize_name(name) == normalize_name(asked):
                return name
        listed = quoted_list(names)
        raise InputError(f"{file} has no sheet {quoted(asked)}. The sheets are {listed}.")
    if len(names) == 1:
        return names[0]

    def score_of(name: str) -> tuple[bool, bool, bool]:
        top = _load(book, name, "string", MOST_TITLE_LINES)
        words = {
            normalize_name(cell) for column in top.to_arrow() for cell in column.to_pylist() if cell
        }
        return (
            wanted is not None and normalize_name(wanted) in words,
            top.visible == "visible",
            bool(words),
        )

    scores = {name: score_of(name) for name in names}
    best = max(names, key=scores.__getitem__)
    if sum(has_cells for *_, has_cells in scores.values()) > 1:
        notify(f"Reading the sheet {quoted(best)} of {file}. For another, pass `sheet`.")
    return best


def _with_durations(cells: Any) -> Any:
    """A spreadsheet keeps a duration as a date, counted from the last day of 1899."""
    if not as_mask(pc.starts_with(cells, "1899-12-31 ")).any():
        return cells
    days = pc.replace_substring_regex(cells, r"^1900-01-(\d\d) ", r"\1 days ")
    days = pc.replace_substring_regex(days, r"^1899-12-31 ", "")
    return cells if as_mask(pc.match_substring_regex(days, r"^\d{4}-\d\d-\d\d ")).any() else days


def _as_text(cells: Any, numbers: Any) -> Any:
    """Put each cell on one line, with the digits past nine decimals that fastexcel's text lacks."""
    cells = pc.replace_substring_regex(cells, r"[\r\n]+", " ")
    nothing = pa.nulls(len(cells), pa.string())
    shown = pc.if_else(pc.match_substring_regex(cells, _STORED_NUMBER), cells, nothing)
    is_rounded = pc.not_equal(shown.cast(pa.float64()), numbers)
    return pc.coalesce(pc.if_else(is_rounded, numbers.cast(pa.string()), nothing), cells)
