"""Tables from what users hold in Python: arrays, sparse matrices, data frames and dicts."""

import datetime
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.errors import InputError, notify
from widrow.io.table import Coded, Column, Opaque, Table, coded_from, position_names

_DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_REORDERING = re.compile(r"SORT BY|(?:AGGREGATE|UNIQUE)(?!\[maintain_order: true)|JOIN:")
"""The steps of a polars plan that set the order of its rows. The last is printed first."""


def as_table(data: Any) -> Table:
    """Convert many rows."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, Mapping):
        return _from_columns(data.items())
    if isinstance(data, list | tuple) and (not data or isinstance(data[0], Mapping)):
        return _from_dicts(data)
    if isinstance(data, list | tuple) and _named_cells(data[0]) is not None:
        table = _from_dicts([_named_cells(row) for row in data])
        return _from_columns(table.columns.items())
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data):
        return _from_sparse(data)
    if (frame := _frame_or_series(data)) is not None:
        if hasattr(frame, "columns"):
            table = _from_columns((name, frame.get_column(name)) for name in frame.columns)
            return Table(len(frame), table.columns)  # with lags, it may have only its rows
        name, column = as_column(data, "X")
        return Table(len(column), {name or "x0": column}, is_named=name is not None)
    array = _as_array(data, "X")
    if array.ndim not in (1, 2):
        raise InputError(f"X must be rows × features, but its shape is {array.shape}.")
    matrix = array[:, None] if array.ndim == 1 else array
    if matrix.dtype.kind in "biuf":
        return Table(len(matrix), matrix=matrix, is_named=False)
    names = position_names(matrix.shape[1])
    columns = {name: _from_array(cells) for name, cells in zip(names, matrix.T, strict=True)}
    return Table(len(matrix), columns, is_named=False)


def as_row(data: Any) -> Table:
    """Convert one row: a dict, a pandas row, a sequence, a number, or a table of one row."""
    if isinstance(data, Mapping) or _named_cells(data) is not None:
        return as_table([data])
    if hasattr(data, "tocsr"):
        data = data.reshape(1, -1) if data.ndim == 1 else data
    elif _frame_or_series(data) is None and (array := _as_array(data, "x")).ndim < 2:
        data = array.reshape(1, -1)
    table = as_table(data)
    if table.length != 1:
        raise InputError(f"x must be one row, but it has {table.length}. Use learn or predict.")
    return table


def as_column(data: Any, what: str) -> tuple[str | None, Column]:
    """Convert a target or sample weights. Return its name too, if it has one."""
    if isinstance(data, Coded | Opaque):
        return None, data
    native = None if isinstance(data, Table) else _frame_or_series(data)
    if isinstance(data, Table) or hasattr(native, "columns"):
        columns = as_table(data).columns
        if len(columns) != 1:
            raise InputError(f"{what} must be one column, but it has {len(columns)}.")
        return next(iter(columns.items()))
    if native is not None:
        name = None if native.name in (None, "") else str(native.name)
        return name, _from_series(native)
    array = _as_array(list(data) if isinstance(data, Iterator) else data, what)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{what} must have one value for each row, not the shape {array.shape}.")
    return None, _from_array(array.reshape(-1))


def check_pairing(**inputs: Any) -> None:
    """Raise if rows that are paired by position may belong to other rows. None is not given."""
    first: tuple[str, Any] | None = None
    for name, data in inputs.items():
        if type(data).__name__ == "LazyFrame" and hasattr(data, "explain"):
            step = _REORDERING.search(data.explain(optimized=False))
            if step and step[0] != "SORT BY":
                raise InputError(
                    f"{name} is a lazy frame whose rows come in no fixed order, so they can't be"
                    " paired with others. Collect it once, and take X and y from the result."
                )
        elif (index := _pandas_index(data)) is not None:
            first = first or (name, index)
            _compare_indexes(*first, name, index)


def check_oldest_first(**inputs: Any) -> None:
    """Raise if a pandas index of dates runs backwards, since lags count rows."""
    for name, data in inputs.items():
        index = _pandas_index(data)
        is_dated = type(index).__name__ in ("DatetimeIndex", "PeriodIndex") and len(index) > 2
        if is_dated and index.is_monotonic_decreasing and index[0] > index[-1]:
            raise InputError(
                f"The dates in the index of {name} run backwards, so `lags` would be later targets,"
                " not earlier ones. Put the oldest row first, with sort_index."
            )


def _pandas_index(data: Any) -> Any:
    if isinstance(data, dict):  # of columns, which agree among themselves
        return next((k for k in map(_pandas_index, data.values()) if k is not None), None)
    return (
        data.index
        if type(data).__module__.partition(".")[0] == "pandas" and hasattr(data, "iloc")
        else None
    )


def _compare_indexes(first: str, ours: Any, second: str, theirs: Any) -> None:
    """An index that merely counts the rows may have been reset, so then this only warns."""
    if len(ours) != len(theirs) or ours.equals(theirs):
        return
    problem = f"{first} and {second} have different indexes"
    remedy = "Put them in one order with loc, or to pair them as they stand, use to_numpy."
    counts = (np.array_equal(index, np.arange(len(index))) for index in (ours, theirs))
    if not any(counts) or {*ours} == {*theirs}:
        raise InputError(f"{problem}, so their rows may not belong together. {remedy}")
    notify(f"{problem}, and their rows are paired by position. {remedy}")


def collected(frame: Any) -> Any:
    """Return a lazy frame's rows, whose order may differ each time it is run. Others stay."""
    given = None if isinstance(frame, Mapping) else _frame_or_series(frame)
    return frame if given is None else given.to_native()


def like(frame: Any, columns: dict[str, NDArray[Any]], kept: Iterable[str] = ()) -> Any:
    """Return columns as the kind of frame that was given, after the `kept` ones of its own.

    It has the frame's index, if there is one. NaN is null in a kind of frame that tells them apart.
    """
    if isinstance(frame, Mapping) or (given := _frame_or_series(frame)) is None:
        own = {str(name): frame[name] for name in frame} if isinstance(frame, Mapping) else {}
        return {name: own[name] for name in kept} | columns
    import narwhals as nw

    names, backend = [*map(str, getattr(given, "columns", ()))], given.implementation
    made = nw.from_dict(columns, backend=backend)
    if not backend.is_pandas_like():
        made = made.with_columns(nw.selectors.by_dtype(nw.Float64).fill_nan(None))
    if (index := nw.maybe_get_index(given)) is not None:
        made = nw.from_native(made.to_native().set_axis(index))
    if places := [names.index(name) for name in kept]:
        made = nw.concat([given[:, places], made], how="horizontal")
    return made.to_native().lazy() if type(frame).__name__ == "LazyFrame" else made.to_native()


def _named_cells(row: Any) -> Any:
    """Return a row of a frame (a named tuple, or a pandas Series) as a dict, and else None."""
    if hasattr(row, "_asdict"):
        cells = row._asdict()
        if row._fields[:1] == ("Index",):  # pandas' itertuples puts the row's label first
            del cells["Index"]
        return cells
    return row.to_dict() if hasattr(row, "iloc") and row.ndim == 1 else None


def _frame_or_series(data: Any) -> Any:
    if isinstance(data, np.ndarray | list | tuple | range | float | int):
        return None
    import narwhals as nw

    if type(data).__name__ == "RecordBatch":  # Arrow's, which narwhals takes only as a table
        data = sys.modules["pyarrow"].table(data)
    try:
        wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise _repeated(map(str, data.columns)) from None
    if isinstance(wrapped, nw.LazyFrame):
        return wrapped.collect()
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def _as_array(data: Any, what: str) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {what} differ in length. Give each the same.") from None
    if array.dtype.kind in "cV":
        raise InputError(f"{what} must hold real numbers or text, not {array.dtype}.")
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.array(data, object)  # or numbers beside text would turn into text
    return array


def _from_columns(items: Iterable[tuple[Any, Any]]) -> Table:
    items = [(str(name), data) for name, data in items]
    if any(np.isscalar(data) or data is None for _, data in items):
        raise InputError("X is one row. Use learn_one or predict_one, or put it in a list.")
    check_pairing(**{f'Column "{name}"': data for name, data in items})
    columns = {name: as_column(data, f'Column "{name}"')[1] for name, data in items}
    if len(columns) < len(items):
        raise _repeated(name for name, _ in items)
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        raise InputError(f"The columns of X differ in length: {sorted(lengths)}.")
    return Table(lengths.pop() if lengths else 0, columns)


def _repeated(names: Iterable[str]) -> InputError:
    name = Counter(names).most_common(1)[0][0]
    return InputError("Two columns have this name. Rename or drop one.", column=name)


def _from_dicts(rows: list[Any] | tuple[Any, ...]) -> Table:
    present: dict[str, list[int]] = {}
    cells: dict[str, list[Any]] = {}
    for i, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError("This row is not a dict, as the first one is.", row=i)
        for key, value in row.items():
            present.setdefault(str(key), []).append(i)
            cells.setdefault(str(key), []).append(value)
    columns = {name: _from_values(values) for name, values in cells.items()}
    return Table(len(rows), columns, present={k: np.array(v) for k, v in present.items()})


def _from_sparse(data: Any) -> Table:
    if data.dtype.kind not in "biuf":
        raise InputError(f"X must hold real numbers, not {data.dtype}.")
    matrix = (data.reshape(-1, 1) if data.ndim == 1 else data).tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return Table(matrix.shape[0], matrix=matrix, is_named=False)


def _from_series(series: Any) -> Column:
    import narwhals as nw
    from pyarrow import ArrowException

    from widrow.io.arrow import from_arrow, is_plain

    with suppress(ArrowException, TypeError, OverflowError):  # pandas lets a column mix types
        if str(series.dtype) != "Object" and is_plain((array := series.to_arrow()).type):
            column = from_arrow(array)
            # Other kinds of dictionary list their values as they happened to come.
            has_order = series.implementation.is_pandas_like() or series.dtype == nw.Enum
            if isinstance(column, Coded) and hasattr(array.type, "ordered"):
                return replace(
                    column, order=(*column.values[:-1],) * (has_order or array.type.ordered)
                )
            return column
    return _from_values(series.to_list())


def _from_array(array: NDArray[Any]) -> Column:
    if array.dtype.kind in "biuf":
        return array
    return (
        Opaque(len(array), cells=array)
        if array.dtype.kind in "mM"
        else _from_values(array.tolist())
    )


def _from_values(cells: list[Any]) -> Column:
    if set(map(type, cells)) == {float}:
        return np.array(cells)
    try:
        column = coded_from(cells)
    except TypeError:
        return Opaque(len(cells), "lists or other collections", lists=cells)
    values = [_plain(value) for value in column.values]
    known = [value for value in values if value is not None]
    if known and all(isinstance(v, _DATE_TYPES) or type(v).__name__ == "Period" for v in known):
        return Opaque(len(cells), cells=Coded(column.codes, values))
    return Coded(column.codes, values)


def _plain(value: Any) -> Any:
    """Return a Python value for a NumPy one, and None for each way of being missing."""
    if type(value).__name__ == "NAType" or value != value:
        return None
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
