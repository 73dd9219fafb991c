"""Which fields of a record a model file holds, and under which keys.

A field declares its key, so the names of classes, fields and modules are no part of the format:

    weights: Floats = field(metadata=saved("weights"))

The key of an array is the keys on the way down to it, joined by dots. The members of a tuple
are numbered from 0. A field whose name begins with an underscore is scratch, and is not saved.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import EllipsisType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widrow.jit.record import Record, field_names

Arrays = dict[str, NDArray[Any]]
Default = float | Literal["fresh"] | None
Index = slice | EllipsisType | NDArray[Any] | tuple[slice | EllipsisType | NDArray[Any], ...]
Part = Callable[[Any], Index]
"""Takes the record that has the field, and returns an index into the field's array."""
_HOLDERS = np.ndarray, Record, tuple


class _Entry(NamedTuple):
    """An array of a live record, as a model file sees it."""

    key: str
    array: NDArray[Any]
    owner: Record
    default: Default
    part: Part | None

    def in_use(self) -> Index:
        """Return the index of the cells that the file holds."""
        return ... if self.part is None else self.part(self.owner)


def saved(key: str, *, default: Default = None, part: Part | None = None) -> dict[str, Any]:
    """Return the metadata of a field that holds state: an array, a record or a tuple of them.

    `default` serves files that lack the key: a number to fill with, or "fresh" to keep what a
    new model starts with. On a record it serves every array inside. With none, such a file is
    damaged.

    `part` picks the cells in use from an array with SIMD padding or spare capacity. The others
    are not saved, and load as a new model has them. It may read any field that has no `part`,
    but those may come from a damaged file, so it must not allocate by their values.
    """
    return {"key": key, "default": default, "part": part}


def to_arrays(records: Mapping[str, Record]) -> Arrays:
    """Return what a model file holds of these records, which are given by their keys."""
    return {entry.key: entry.array[entry.in_use()] for entry in _entries(records)}


def fill(records: Mapping[str, Record], arrays: Arrays) -> None:
    """Undo `to_arrays`, into fresh records. Raise if an array is absent or doesn't fit."""
    for entry in sorted(_entries(records), key=lambda entry: entry.part is not None):
        if entry.key in arrays or entry.default is None:
            fill_array(entry.array, arrays, entry.key, entry.in_use())
        elif entry.default != "fresh":
            entry.array[entry.in_use()] = entry.default


def fill_array(array: NDArray[Any], arrays: Arrays, key: str, index: Index = ...) -> None:
    """Copy `arrays[key]` into `array[index]`, whose shape and type it must have."""
    if arrays[key].shape != array[index].shape:
        raise ValueError(f"{key} has the wrong shape")
    if not np.can_cast(arrays[key].dtype, array.dtype, "equiv"):
        raise ValueError(f"{key} has the wrong type")
    array[index] = arrays[key]


def learned_arrays(state: object, path: str) -> Arrays:
    """Return the live arrays of a record, whole and by attribute path, to copy or grow them."""
    if isinstance(state, np.ndarray):
        return {path: state}
    found: Arrays = {}
    if isinstance(state, tuple):
        for number, member in enumerate(state):
            found |= learned_arrays(member, f"{path}.{number}")
    elif isinstance(state, Record):
        for name in field_names(type(state)):
            if name[0] != "_" and isinstance(value := getattr(state, name), _HOLDERS):
                found |= learned_arrays(value, f"{path}.{name}")
    return found


def _entries(records: Mapping[str, Record]) -> list[_Entry]:
    entries = [entry for key, record in records.items() for entry in _of_record(record, key, None)]
    keys = [entry.key for entry in entries]
    if len(set(keys)) < len(keys):
        raise TypeError(f"Two fields declare the key {max(keys, key=keys.count)}.")
    return entries


def _of_record(record: Record, prefix: str, default: Default) -> Iterator[_Entry]:
    kind: type = type(record)
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        value, declared = getattr(record, field.name), field.metadata
        if "key" in declared:
            own = default if declared["default"] is None else declared["default"]
            key = f"{prefix}.{declared['key']}"
            yield from _of_value(value, key, record, own, declared["part"])
        elif field.name[0] != "_" and learned_arrays(value, ""):
            raise TypeError(
                f"{kind.__name__}.{field.name} holds state, so it needs a key:"
                ' `= field(metadata=saved("key"))`.'
            )


def _of_value(
    value: object, key: str, owner: Record, default: Default, part: Part | None
) -> Iterator[_Entry]:
    if isinstance(value, np.ndarray):
        yield _Entry(key, value, owner, default, part)
    elif isinstance(value, Record):
        yield from _of_record(value, key, default)
    elif isinstance(value, tuple):
        for number, member in enumerate(value):
            yield from _of_value(member, f"{key}.{number}", owner, default, part)
    else:
        raise TypeError(f"{key} is not an array, a record or a tuple, so it can't be saved.")
