"""Dataclasses that compiled code can read.

Python packs a record's fields into bytes, and a kernel gets only their address. To hand over
each field instead would take most of the time of compiling, and of a call for one row.
"""

import dataclasses
import struct
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Kind = tuple[type, tuple[Any, ...]]
"""All that machine code assumes of a value: its class, and its fields' kinds or dtype and ndim."""
T = TypeVar("T")
_CODES: dict[type, str] = {float: "d", np.float64: "d", np.float32: "f4x"}
_CODES |= {int: "q", np.int64: "q", bool: "q", np.bool_: "q"}
_names: dict[type, tuple[str, ...]] = {}


class Record:
    """Base of the dataclasses that kernels take."""


class Element(Generic[T]):
    """A name for one element of an array field, which is how a record keeps a number that changes.

    >>> @dataclasses.dataclass
    ... class Mean(Record):
    ...     sums: np.ndarray
    ...     count, total = elements("sums", 2)
    >>> mean = Mean(np.zeros(2))
    >>> mean.total += 5
    >>> mean.sums
    array([0., 5.])

    Kernels read and assign it in the same way, on a record or a named tuple.
    """

    def __init__(self, field: str, index: int) -> None:
        self.field, self.index = field, index

    def __get__(self, record: Any, owner: type | None = None) -> T:
        return self if record is None else getattr(record, self.field)[self.index]  # type: ignore[return-value]

    def __set__(self, record: Any, value: T) -> None:
        getattr(record, self.field)[self.index] = value


def elements(field: str, count: int) -> tuple[Element[Any], ...]:
    """Return an `Element` for each of the first `count` places of a one-dimensional field."""
    return tuple(Element(field, index) for index in range(count))


class Packed(bytes):
    """A record's fields. It keeps alive the arrays that it points into."""

    arrays: list[NDArray[Any]]


def field_names(owner: type) -> tuple[str, ...]:
    if owner not in _names:
        fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
        _names[owner] = tuple(field.name for field in fields)
    return _names[owner]


def kind_of(value: Any) -> Kind:
    """A read-only array is no new kind."""
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.flags.aligned):
            raise TypeError("A kernel takes only aligned, C-contiguous arrays.")
        return np.ndarray, (value.dtype, value.ndim)
    if isinstance(value, Record):
        return type(value), tuple([kind_of(getattr(value, k)) for k in field_names(type(value))])
    if type(value) is tuple:
        if not value:
            raise TypeError("A kernel can't take an empty tuple, since it can't type its loop.")
        return tuple, tuple(map(kind_of, value))
    return type(value), ()


def packed(value: Any) -> Any:
    """Return an argument as a compiled kernel takes it. `_numba.RecordType` reads the bytes."""
    if type(value) is tuple:
        return tuple(map(packed, value))
    if not isinstance(value, Record):
        return value
    codes: list[str] = []
    words: list[Any] = []
    arrays: list[NDArray[Any]] = []
    _gather([value], codes, words, arrays)
    result = Packed(struct.pack("".join(codes), *words))
    result.arrays = arrays
    return result


def _gather(values: Iterable[Any], codes: list[str], words: list[Any], arrays: list[Any]) -> None:
    for value in values:
        if isinstance(value, np.ndarray):
            words += (value.ctypes.data, value.size, *value.shape, *value.strides)
            codes.append("Q" + "q" * (1 + 2 * value.ndim))
            arrays.append(value)
        elif isinstance(value, Record):
            _gather([getattr(value, k) for k in field_names(type(value))], codes, words, arrays)
        elif type(value) is tuple:
            _gather(value, codes, words, arrays)
        else:
            codes.append(code := _CODES[type(value)])
            words.append(int(value) if code == "q" else value)
