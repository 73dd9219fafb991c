"""The levels of one categorical column."""

import unicodedata
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Integers, Mask
from widrow.errors import notify, quoted
from widrow.io.table import Coded, is_number

MISSING = ""
OTHER = "\0"
"""Stands for every level past `max_levels`."""
SEES_ALL = ContextVar("sees_all", default=True)
"""False in work on one part of the rows, which leaves notices of levels to whoever joins them."""


def level_name(value: Any) -> str:
    """Name a level so that 3, 3.0 and "3" are one, whichever reader they came through."""
    if type(value) is str or type(value) is int:
        return str(value)
    if value is None or value != value:
        return MISSING
    if is_number(value) and not isinstance(value, bool) and abs(value) < 1e30 and value % 1 == 0:
        return str(int(value))
    return str(value)


def as_float(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if np.isfinite(number) else None


def _spelling(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().rstrip(".").casefold()


def notice_lookalikes(what: str, new: str, known: dict[str, str]) -> None:
    """Point out text that is earlier text but for its case, spaces or a full stop."""
    twin = known.setdefault(_spelling(new), new)
    if twin != new and SEES_ALL.get():
        notify(
            f"{what} has both {quoted(twin)} and {quoted(new)}, which are learned separately."
            " If they mean the same, spell them alike."
        )


@dataclass
class Levels:
    """Maps each level that has been learned to its feature."""

    features: dict[str, int] = field(default_factory=dict)

    def arrivals(self, column: Coded, learned: Mask, most: int) -> Iterator[tuple[int, str]]:
        """Yield the levels that these rows add, in order, each with its first row."""
        if OTHER in self.features:
            return
        known, first = set(self.features), column.first_rows(learned)
        for code in np.argsort(first)[: np.count_nonzero(first < len(column))]:
            name = level_name(column.values[code])
            if name not in known:
                yield int(first[code]), name if len(known) < most else OTHER
                known.add(name)
                if len(known) > most:
                    return

    def add(self, column: str, level: str, feature: int, spellings: dict[str, str]) -> None:
        if level == OTHER and SEES_ALL.get():
            notify(
                f"Column {quoted(column)} has over {len(self.features):,} levels, so the later"
                " ones share one weight. Raise `max_levels`, or name it in `hashed` if it is an ID."
            )
        elif level:
            notice_lookalikes(f"Column {quoted(column)}", level, spellings)
        self.features[level] = feature

    def spellings(self) -> dict[str, str]:
        return {_spelling(level): level for level in self.features}

    def feature_of(self, value: Any) -> int:
        """Return a value's feature, or -1 for a level that has none."""
        feature = self.features.get(value if type(value) is str else level_name(value))
        return self.features.get(OTHER, -1) if feature is None else feature

    def encode(self, column: Coded) -> Integers:
        features = np.array([self.feature_of(value) for value in column.values], np.int64)
        return features.take(column.codes)

    def in_order(self) -> list[tuple[str, int]]:
        """Return each level's display name and feature: numbers by size, then text."""

        def rank(level: str) -> tuple[int, float, str]:
            number = as_float(level)
            group = {MISSING: 2, OTHER: 3}.get(level, int(number is None))
            return group, number or 0.0, level

        shown = {MISSING: "(missing)", OTHER: "(other)"}
        return [(shown.get(k, k), self.features[k]) for k in sorted(self.features, key=rank)]
