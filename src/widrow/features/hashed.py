"""Feature hashing: levels, and pairs of levels, share a fixed set of weights, the slots.

Saved models depend on the hash, so it must never change.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from zlib import crc32

import numpy as np

from widrow.arrays import Integers
from widrow.errors import InputError
from widrow.features.one_hot import level_name
from widrow.features.terms import UNKNOWN, Cells, CRow, FeatureSpace, Indicator, Row
from widrow.io.table import Column
from widrow.persist.schema import saved

SLOTS = 2**20
MOST_SETS = 32
"""Of slots, in one model. Each takes 16 MB, and a call to `learn` holds two copies."""

_ODD, _WORD = 0x9E3779B97F4A7C15, 2**64 - 1
_HASHABLE = (str, int, float, np.number, type(None))


@dataclass
class Hashed(Indicator):
    """A hashed column, or its cross with another.

    Terms share their slots if they have the same carrier, because a weight can have only one unit.
    """

    first_slot: int = field(default=UNKNOWN, metadata=saved("first_slot"))

    kind = use = "hashed"
    is_listed, may_collide = False, True

    @classmethod
    def claim(cls, name: str, column: Column, declared: str, space: FeatureSpace) -> Self | None:
        return cls((name,)) if declared == cls.use else None

    def features(self) -> Sequence[int]:
        return range(self.first_slot, self.first_slot + SLOTS)

    def unlisted_names(self, centres: Mapping[str, float]) -> Iterable[str]:
        # Slots are shared, so no other weight can take over what a centre adds to them.
        factor = "" if self.carrier is None else f"{self.carrier}*"
        if self.carrier is not None and centres[self.carrier]:
            factor = f"({self.carrier}{-centres[self.carrier]:+})*"
        return (f"{factor}hash[{slot}]" for slot in range(SLOTS))

    def encode(self, cells: Cells) -> Integers:
        keys = []
        for name in (name for name in self.columns if name != self.carrier):
            column = cells.coded(name)
            distinct = np.array(keys_of(name, map(level_name, column.values)), np.int64)
            keys.append(cells.in_rows(name, distinct.take(column.codes)))
        slots = slot_of(*(part.view(np.uint64) for part in keys)).view(np.int64)
        return np.where((keys[0] < 0) | (keys[-1] < 0), UNKNOWN, self.first_slot + slots)

    def encode_row(self, row: Row) -> int:
        keys = []
        for name in self.columns:
            if name != self.carrier:
                if name not in row.cells:
                    return UNKNOWN
                if not isinstance(cell := row.cells[name], _HASHABLE):
                    raise KeyError(name)
                keys.append(crc32(f"{name}={level_name(cell)}".encode(errors="surrogatepass")))
        return self.first_slot + int(slot_of(*keys))

    def c_feature(self, row: CRow) -> str:
        raise InputError(
            "A model with `hashed` columns has a million weights, and can't be exported."
            " Learn those columns as `categorical`."
        )


def keys_of(column: str, levels: Iterable[str]) -> list[int]:
    """Return the CRC-32 of NAME=LEVEL, in UTF-8, for each level."""
    start = crc32(f"{column}=".encode(errors="surrogatepass"))
    return [crc32(level.encode(errors="surrogatepass"), start) for level in levels]


def slot_of(first: Any, second: Any = None) -> Any:
    """Return the slot of a key, or of a pair: for integers, or for arrays of uint64.

    A CRC is linear, so IDs that follow a pattern would collide in one. Multiplying breaks it.
    """
    mixed = (first if second is None else first << 32 | second) * _ODD & _WORD
    return ((mixed ^ mixed >> 32) * _ODD & _WORD) >> 44
