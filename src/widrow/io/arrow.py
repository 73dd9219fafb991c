"""Arrow's arrays as columns."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from widrow.arrays import Mask
from widrow.io.table import Coded, Column, Opaque, as_coded

_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), 86_400
_YEARS_2_TO_9998 = -62_100_000_000, 253_370_000_000


def is_plain(kind: Any) -> bool:
    """Whether a type's cells are single numbers, flags, dates or pieces of text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def from_arrow(array: Any) -> Column:
    """Convert an Arrow array, chunked or not."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind = array.type
    if pa.types.is_date(kind):
        return from_arrow(array.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        dtype = f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]"
        cells = _view(array, np.int64, missing=-(2**63)).view(dtype)
        return Opaque(len(array), cells=cells, zone=getattr(kind, "tz", None))
    if pa.types.is_temporal(kind):
        return Opaque(len(array))
    if not is_plain(kind):
        return Opaque(len(array), f"cells of type {kind}")
    if kind == pa.float64():
        return _view(array, np.float64, missing=np.nan)
    if pa.types.is_decimal(kind):
        return _from_decimals(array.cast(pa.string()))
    if pa.types.is_floating(kind):
        return from_arrow(array.cast(pa.float64()))
    if pa.types.is_integer(kind) and not array.null_count:
        return _view(array, str(kind), missing=0)
    is_categorical = pa.types.is_dictionary(kind)
    coded = array if is_categorical else array.dictionary_encode()
    values = [*coded.dictionary.to_pylist(), None]
    codes = _view(coded.indices, str(coded.indices.type), missing=len(values) - 1)
    is_empty_text = len(values) == 1 and "string" in str(kind)
    return Coded(codes, values, is_categorical or is_empty_text)


def _from_decimals(text: Any) -> Column:
    """Go through text: Arrow's direct cast to a float may be one ulp off."""
    numbers = as_array(text.cast(pa.float64()))
    if not (np.abs(numbers) >= 2**53).any():
        return numbers
    coded = as_coded(from_arrow(text), None)  # floats would merge long IDs
    exact = [value and Decimal(value) for value in coded.values]
    return Coded(coded.codes, [v and (int(v) if v == int(v) else float(v)) for v in exact])


def on_local_clock(moments: NDArray[Any], zone: str) -> NDArray[Any]:
    """Return what clocks in a time zone showed at these moments in UTC.

    Arrow's own conversion knows no summer time after 2037, and in some versions no +05:30.
    """
    is_offset = zone.startswith(("+", "-"))
    clock = datetime.strptime(zone, "%z").tzinfo if is_offset else ZoneInfo(zone)

    def offsets(seconds: NDArray[Any]) -> NDArray[Any]:
        known = seconds.clip(*_YEARS_2_TO_9998).tolist()
        local = ((_EPOCH + timedelta(seconds=s)).astimezone(clock) for s in known)
        return np.array([moment.utcoffset() for moment in local], "m8[s]")

    seconds = moments.astype("M8[s]")
    ticks = np.where(np.isnat(seconds), 0, seconds.view(np.int64))
    days, day_of = np.unique(ticks // _DAY, return_inverse=True)
    at_start = offsets(days * _DAY)
    shift, changes = at_start[day_of], (at_start != offsets((days + 1) * _DAY))[day_of]
    shift[changes] = offsets(ticks[changes])  # the rows of a day on which the clocks change
    return seconds + shift  # type: ignore[no-any-return]


def _view(array: Any, dtype: Any, missing: float) -> NDArray[Any]:
    """Read the buffers directly: `to_numpy` would import pandas, which takes half a second."""
    if len(array) == 0:
        return np.empty(0, dtype)
    validity, data = array.buffers()
    stop = array.offset + len(array)
    values: NDArray[Any] = np.frombuffer(data, dtype, stop)[array.offset :]
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=stop, bitorder="little")
    return np.where(valid[array.offset :], values, np.array(missing))


def as_arrow(values: NDArray[Any]) -> Any:
    """Wrap numbers or a mask. `pa.array` too would import pandas."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else values
    buffer = pa.py_buffer(np.ascontiguousarray(data))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def as_array(array: Any) -> NDArray[Any]:
    """Convert Arrow's floats, with NaN for a null, or its integers, which must have none."""
    return _view(array, str(array.type), missing=np.nan)


def as_mask(array: Any) -> Mask:
    """Convert Arrow's booleans, with False for a null."""
    return _view(array.cast(pa.uint8()), np.uint8, missing=0).astype(np.bool_)


def strings_over(text: Any, ends: NDArray[Any]) -> Any:
    """Wrap UTF-8 as Arrow's strings, of which string k is text[ends[k]:ends[k + 1]]."""
    buffers = [None, pa.py_buffer(ends.astype(np.int32, copy=False)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(ends) - 1, buffers)


def as_strings(texts: Iterable[str]) -> Any:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    return strings_over(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))
