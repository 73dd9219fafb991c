"""Features of which a row has one of many: levels, crosses of levels, and hashed slots."""

from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.features.columns import Columns, Pair
from widrow.features.expansion import ExpandedRows
from widrow.features.hashing import cell_keys, keys_of, slot_of
from widrow.io.table import Coded, Table, as_coded

_NO_CELLS = Coded(np.empty(0, np.int64), [])
_HASHABLE = (str, int, float, np.number, type(None))


class Indicator(NamedTuple):
    """One entry of each row."""

    names: tuple[str, ...]
    """A column, or the two that are crossed."""
    carrier: str | None
    """The numeric one among them, whose number the entry holds in place of 1."""
    is_hashed: bool


class Indicators:
    """How a model's columns, as they stand, turn cells into features. Plain levels come first."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        every = [(name,) for name in (*columns.categories, *columns.hashed)] + columns.crosses()
        found = [
            Indicator(names, columns.carrier(names), columns.is_hashed(names)) for names in every
        ]
        self._indicators = sorted(found, key=lambda indicator: indicator.is_hashed)
        hashed = {name for k in found if k.is_hashed for name in k.names}
        self._keyed = hashed - columns.numeric.keys()
        self._places = {name: j for j, name in enumerate(columns.categories)}

    def __len__(self) -> int:
        return len(self._indicators)

    def rows(self, numbers: Floats, levels: Integers) -> ExpandedRows:
        """`levels` is what `of_table` or `of_row` gives."""
        columns, entry = self._columns, {k: j for j, k in enumerate(self._columns.numeric)}
        carriers = [-1 if k.carrier is None else entry[k.carrier] for k in self._indicators]
        unhashed = sum(not k.is_hashed for k in self._indicators)
        return ExpandedRows.over(
            numbers, levels, carriers, unhashed, columns.centres(), columns.terms()
        )

    def of_table(self, cells: "LevelCells") -> Integers:
        """Return rows × indicators: each one's feature, or -1."""
        columns, keys = self._columns, {name: cells.keys(name) for name in self._keyed}
        features = np.empty((cells.count, len(self)), np.int64)
        for j, (names, carrier, is_hashed) in enumerate(self._indicators):
            if is_hashed:
                parts = [keys[name] for name in names if name != carrier]
                slots = slot_of(*(part.view(np.uint64) for part in parts)).view(np.int64)
                is_absent = (parts[0] < 0) | (parts[-1] < 0)
                features[:, j] = np.where(is_absent, -1, columns.slots[carrier] + slots)
            elif len(names) == 2:
                pairs, codes = cells.pairs(*names)
                found = [columns.crossed.get(pair, -1) for pair in pairs]
                features[:, j] = np.array(found, np.int64).take(codes)
            else:
                features[:, j] = cells.features(names[0])
        return features

    def of_row(self, cells: dict[str, Any], out: Any) -> None:
        """Write one row's crosses and slots to `out`, which starts with its levels and then -1s.

        Raise `KeyError` for a cross that has yet to be learned.
        """
        columns, keys = self._columns, {}
        for name in self._keyed.intersection(cells):
            if not isinstance(cells[name], _HASHABLE):
                raise TypeError
            (keys[name],) = keys_of(name, [cells[name]])
        for j in range(len(self._places), len(self._indicators)):
            names, carrier, is_hashed = self._indicators[j]
            first, last = names[0], names[-1]
            if not ((first in cells or first == carrier) and (last in cells or last == carrier)):
                continue
            if is_hashed:
                out[j] = columns.slots[carrier] + slot_of(*[keys[k] for k in names if k != carrier])
            else:
                a, b = [columns.numeric[k] if k == carrier else out[self._places[k]] for k in names]
                out[j] = columns.crossed[a, b]


class LevelCells:
    """A table's categorical and hashed columns. In dicts, a row may lack some of them."""

    def __init__(self, columns: Columns, table: Table) -> None:
        self.count, self._columns, self._present = table.length, columns, table.present
        names = [k for k in (*columns.categories, *columns.hashed) if k in table.columns]
        self._coded: dict[str, Coded] = {k: as_coded(table.columns[k], k) for k in names}

    def add_features(self, learned: Mask) -> None:
        """Give a feature to each new level, as one row at a time would, and to each new pair."""
        columns, arrivals = self._columns, []
        categories = {k: levels for k, levels in columns.categories.items() if k in self._coded}
        for name, levels in categories.items():
            rows = np.arange(self.count) if self._present is None else self._present[name]
            found = levels.arrivals(self._coded[name], learned[rows], columns.options.max_levels)
            arrivals += [(rows[row], name, level) for row, level in found]
        spellings = {name: levels.spellings() for name, levels in categories.items() if arrivals}
        for _, name, level in sorted(arrivals, key=lambda arrival: arrival[0]):
            categories[name].add(name, level, columns.next_feature(), spellings[name])
        for names in columns.crosses():
            if columns.categories.keys() >= {*names}:
                pairs, codes = self.pairs(*names)
                columns.cross(pairs[k] for k in np.unique(codes[learned]) if min(pairs[k]) >= 0)
        columns.add_slopes()

    def features(self, name: str) -> Integers:
        """Return each row's feature in a column, or -1."""
        if name in self._columns.numeric:
            return np.full(self.count, self._columns.numeric[name])
        levels = self._columns.categories[name]
        return self._in_rows(name, levels.encode(self._coded.get(name, _NO_CELLS)))

    def keys(self, name: str) -> Integers:
        """Return each row's key for the hash, or -1."""
        return self._in_rows(name, cell_keys(name, self._coded.get(name, _NO_CELLS)))

    def pairs(self, first: str, second: str) -> tuple[list[Pair], Integers]:
        """Return the distinct pairs of two columns' features, and which of them each row has."""
        joined = (self.features(first) + 1) << 32 | (self.features(second) + 1)
        distinct = np.unique(joined)
        pairs = [((k >> 32) - 1, (k & 0xFFFFFFFF) - 1) for k in distinct.tolist()]
        return pairs, np.searchsorted(distinct, joined)

    def _in_rows(self, name: str, values: Integers) -> Integers:
        if self._present is None:
            return values
        every = np.full(self.count, -1)
        every[self._present.get(name, _NO_CELLS.codes)] = values
        return every
