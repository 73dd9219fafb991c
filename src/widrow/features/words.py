"""Free text as a bag of hashed words: a word's feature is 1 in the rows that have it.

A word's key is the CRC-32 of COLUMN=WORD. Each key gets a feature when it is first learned, so the
model is as large as the vocabulary and no larger, which leaves room for many classes. Once the
room is used up, a new key shares the feature that it hashes to.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np

from widrow.arrays import Integers
from widrow.errors import InputError
from widrow.features.hashed import keys_of, slot_of
from widrow.features.one_hot import level_name
from widrow.features.terms import UNLIMITED, Bag, Cells, FeatureSpace, Row
from widrow.io.dates import holds_dates
from widrow.io.table import Coded, Column, Opaque
from widrow.persist.schema import saved

MOST_WORDS, FEW_WORDS = 2**17, 2**9
"""The features of one column, and under a rule that pays for every feature at each row."""

_UNSPACED = (
    "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han put no space between words
)
_MARKS = "\u0300-\u036f\u0590-\u06ff\u0900-\u0dff"  # \w leaves out the vowel signs of these scripts
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")
_ASCII_TOKEN = re.compile(r"\w+|\S")
_SAMPLE, _SEVERAL = 100, 4


@dataclass
class Words(Bag):
    """The words of one column."""

    by_key: dict[int, int] = field(default_factory=dict)
    room: int = field(default=MOST_WORDS, metadata=saved("room"))
    _shared: list[int] = field(default_factory=list)
    """The features in their order, once the room is used up."""

    kind, use = "words", "text"
    is_listed = False

    @classmethod
    def claim(cls, name: str, column: Column, declared: str, space: FeatureSpace) -> Self | None:
        if declared == cls.use or (space.is_raw and not declared and _is_free_text(column)):
            return cls((name,), room=MOST_WORDS if space.room == UNLIMITED else FEW_WORDS)
        return None

    def features(self) -> Sequence[int]:
        return list(self.by_key.values())

    def unlisted_names(self, centres: Mapping[str, float]) -> Iterable[str]:
        return (f"{self.name}=hash[{key}]" for key in self.by_key)

    def encode(self, cells: Cells) -> tuple[Integers, Integers]:
        given = cells.table.columns.get(self.name)
        if isinstance(given, Opaque) and given.lists is not None:
            column = Coded(np.arange(len(given)), given.lists)
        else:
            column = cells.coded(self.name)
        keys = [keys_of(self.name, tokens(value, self.name)) for value in column.values]
        if cells.learns:
            first = column.first_rows(cells.is_learned(self.name))
            for code in np.argsort(first)[: np.count_nonzero(first < len(column))]:
                self._add(keys[code], cells.space)
        bags = [self._features_of(each) for each in keys]
        counts = np.array([*map(len, bags)], np.int64).take(column.codes)
        every = chain.from_iterable(map(bags.__getitem__, column.codes.tolist()))
        return cells.in_rows(self.name, counts, 0), np.fromiter(every, np.int64, counts.sum())

    def encode_row(self, row: Row) -> Sequence[int]:
        keys = keys_of(self.name, tokens(row.cells.get(self.name), self.name))
        known = self.by_key
        if not row.learns or len(known) >= self.room:
            return self._features_of(keys)
        if len(known) + len(keys) > self.room:
            raise KeyError(self.name)  # the room may run out within the row
        return [known[k] if k in known else row.add(known, k) for k in dict.fromkeys(keys)]

    def to_saved(self) -> dict[str, Any]:
        pairs = np.array([*self.by_key.items()], np.int64).reshape(-1, 2)
        return super().to_saved() | {"keys_and_features": pairs}

    @classmethod
    def from_saved(cls, entries: Mapping[str, Any]) -> Self:
        term = super().from_saved(entries)
        term.by_key = dict(entries["keys_and_features"].tolist())
        return term

    def _add(self, keys: list[int], space: FeatureSpace) -> None:
        for key in keys:
            if key not in self.by_key and len(self.by_key) < self.room:
                self.by_key[key] = space.allocate()

    def _features_of(self, keys: list[int]) -> list[int]:
        known = self.by_key
        if len(known) < self.room:
            return list(dict.fromkeys([known[key] for key in keys if key in known]))
        shared = self._shared = self._shared or list(known.values())
        found = [known[k] if k in known else shared[slot_of(k) % self.room] for k in keys]
        return list(dict.fromkeys(found))


def tokens(cell: Any, column: str) -> list[str]:
    """Split text into its words and other symbols, in lower case. A list is split already."""
    if isinstance(cell, list | tuple | np.ndarray):
        return [level_name(token) for token in cell]
    if isinstance(cell, set | frozenset):
        return sorted(map(level_name, cell))
    if isinstance(cell, Mapping):
        raise InputError("A cell must be text or a list of tokens, not a dict.", column=column)
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else level_name(cell)
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


def _is_free_text(column: Column) -> bool:
    """Whether the first cells are lists, or have several words on average. It is a heuristic."""
    if isinstance(column, Opaque):
        cells = [cell for cell in (column.lists or [])[:_SAMPLE] if isinstance(cell, list)]
        return bool(cells) and all(isinstance(token, str) for cell in cells for token in cell)
    if not isinstance(column, Coded) or column.is_categorical or holds_dates(column):
        return False
    sample = (column.values[code] for code in column.codes[:_SAMPLE])
    counts = [len(cell.split()) for cell in sample if isinstance(cell, str)]
    return bool(counts) and sum(counts) >= _SEVERAL * len(counts)
