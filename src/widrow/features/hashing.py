"""The hash that gives a level its slot. Saved models depend on it, so it must never change."""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np

from widrow.arrays import Integers
from widrow.features.levels import level_name
from widrow.io.table import Coded

SLOTS = 2**20
MOST_SETS = 32
"""Of slots, in one model. Each takes 16 MB, and a call to `learn` holds two copies."""

_ODD, _WORD = 0x9E3779B97F4A7C15, 2**64 - 1


def keys_of(column: str, values: Iterable[Any]) -> list[int]:
    """Return the CRC-32 of NAME=LEVEL, in UTF-8, for each value."""
    start = crc32(f"{column}=".encode(errors="surrogatepass"))
    return [crc32(level_name(value).encode(errors="surrogatepass"), start) for value in values]


def cell_keys(name: str, column: Coded) -> Integers:
    return np.array(keys_of(name, column.values), np.int64).take(column.codes)


def slot_of(first: Any, second: Any = None) -> Any:
    """Return the slot of a key, or of a pair: for integers, or for arrays of uint64.

    A CRC is linear, so IDs that follow a pattern would collide in one. Multiplying breaks it.
    """
    mixed = (first if second is None else first << 32 | second) * _ODD & _WORD
    return ((mixed ^ mixed >> 32) * _ODD & _WORD) >> 44
