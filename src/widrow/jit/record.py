"""Dataclasses that compiled code can read.

Python packs a record's fields into bytes, and a kernel gets only their address. To hand over
each field instead would take most of the time of compiling, and of a call for one row.
"""

import dataclasses
import hashlib
import struct
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, lower_getattr_generic, models, register_model, unbox
from numpy.typing import NDArray

Kind = tuple[type, tuple[Any, ...]]
"""All that machine code assumes of a value: its class, and its fields' kinds or dtype and ndim."""
_WORD = 8
_CODES: dict[type, str] = {float: "d", np.float64: "d", np.float32: "f4x"}
_CODES |= {int: "q", np.int64: "q", bool: "q", np.bool_: "q"}
_names: dict[type, tuple[str, ...]] = {}


class Record:
    """Base of the dataclasses that kernels take."""


class Packed(bytes):
    """A record's fields. It keeps alive the arrays that it points into."""

    arrays: list[NDArray[Any]]


def field_names(owner: type) -> tuple[str, ...]:
    if owner not in _names:
        fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
        _names[owner] = tuple(field.name for field in fields)
    return _names[owner]


def learned_arrays(record: Record, prefix: str) -> dict[str, NDArray[Any]]:
    """Return a record's arrays by their dotted names, but for scratch, which begins with _."""
    found: dict[str, NDArray[Any]] = {}
    for name in (name for name in field_names(type(record)) if not name.startswith("_")):
        if isinstance(value := getattr(record, name), Record):
            found |= learned_arrays(value, f"{prefix}.{name}")
        elif isinstance(value, np.ndarray):
            found[f"{prefix}.{name}"] = value
    return found


def kind_of(value: Any) -> Kind:
    """A read-only array is no new kind."""
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.flags.aligned):
            raise TypeError("A kernel takes only aligned, C-contiguous arrays.")
        return np.ndarray, (value.dtype, value.ndim)
    if isinstance(value, Record):
        return type(value), tuple([kind_of(getattr(value, k)) for k in field_names(type(value))])
    return type(value), ()


def numba_type(kind: Kind) -> Any:
    owner, parts = kind
    if issubclass(owner, Record):
        return RecordType(owner, tuple(map(numba_type, parts)))
    if owner is np.ndarray:
        return types.Array(numba.from_dtype(parts[0]), parts[1], "C")
    return numba.typeof(owner())


def packed(value: Any) -> Any:
    """Return an argument as a kernel takes it."""
    if not isinstance(value, Record):
        return value
    codes: list[str] = []
    words: list[Any] = []
    arrays: list[NDArray[Any]] = []
    _gather(value, codes, words, arrays)
    result = Packed(struct.pack("".join(codes), *words))
    result.arrays = arrays
    return result


def _gather(record: Record, codes: list[str], words: list[Any], arrays: list[Any]) -> None:
    for name in field_names(type(record)):
        if isinstance(value := getattr(record, name), np.ndarray):  # as numba lays one out
            words += (0, 0, value.size, value.itemsize, value.ctypes.data)
            words += value.shape + value.strides
            codes.append("Q" * (5 + 2 * value.ndim))
            arrays.append(value)
        elif isinstance(value, Record):
            _gather(value, codes, words, arrays)
        else:
            codes.append(code := _CODES[type(value)])
            words.append(int(value) if code == "q" else value)


class RecordType(types.Type):  # type: ignore[misc]
    """The address of a packed record. A record within it lies there in place."""

    def __init__(self, owner: type, members: tuple[Any, ...]) -> None:
        self.instance_class = owner
        self.members = dict(zip(field_names(owner), members, strict=True))
        self.offsets, self.size = {}, 0
        for name, member in self.members.items():
            self.offsets[name] = self.size
            words = 5 + 2 * member.ndim if isinstance(member, types.Array) else 1
            self.size += member.size if isinstance(member, RecordType) else _WORD * words
        digest = hashlib.sha256(f"{owner.__module__}{self.members}".encode()).hexdigest()
        super().__init__(f"{owner.__qualname__}_{digest[:12]}")

    @property
    def key(self) -> Any:
        return self.instance_class, self.name


@register_model(RecordType)
class _Model(models.OpaqueModel):  # type: ignore[misc]
    def from_argument(self, builder: Any, value: Any) -> Any:
        """Tell LLVM that no store changes a field, so that it may keep them in registers."""
        if isinstance(value, ir.Argument) and "alwaysinline" not in builder.function.attributes:
            value.add_attribute("noalias")
            value.attributes.dereferenceable = self.fe_type.size
            value.attributes.align = _WORD
        return value


@unbox(RecordType)
def _address(_: RecordType, value: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.pyapi.bytes_as_string(value))


@lower_getattr_generic(RecordType)
def _field(context: Any, builder: Any, record: RecordType, address: Any, name: str) -> Any:
    member = record.members[name]
    address = builder.gep(address, [ir.IntType(64)(record.offsets[name])], inbounds=True)
    if isinstance(member, RecordType):
        return address
    stored = types.int64 if member == types.boolean else member
    pointer = builder.bitcast(address, context.get_value_type(stored).as_pointer())
    return context.cast(builder, builder.load(pointer), stored, member)
