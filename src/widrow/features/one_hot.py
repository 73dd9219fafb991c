"""One-hot encoding: a feature for each level of a categorical column.

Every level gets a feature while there is room, and the rest share one, `OTHER`. Two heuristics
say which levels those are.

IDs. A level that comes only once teaches nothing, and its weight would take up its row's whole
error. If most rows are such, a fit has those levels share. A stream can't know, so it goes by
whether its first `_ID_LEVELS` levels repeat; if not, a later one shares until it comes again.

Common levels. A fit keeps the commonest. In a stream, a level that shares gets a feature of its
own once it has come `_COMMON` times within one window of rows, up to twice the column's limit.
"""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.features.terms import UNKNOWN, UNLIMITED, Cells, CRow, FeatureSpace, Indicator, Row
from widrow.io.dates import holds_dates
from widrow.io.table import Coded, Column, is_number
from widrow.persist.schema import saved

MOST_LEVELS, MOST_LEVELS_IN_FIT = 10_000, 100_000
"""Of one column, unless `max_levels` says otherwise."""
MISSING = ""
OTHER = "\0"
SEES_ALL = ContextVar("sees_all", default=True)
"""False in work on one part of the rows, which leaves notices of levels to whoever joins them."""

_ID_LEVELS, _ID_REPEATS = 100, 1
_COMMON, _LONGEST_WINDOW, _MORE_ROOM = 10, 20_000, 1.1


class Tally(NamedTuple):
    """A level among the rows that are learned."""

    first_row: int
    rows: int


@dataclass
class OneHot(Indicator):
    """The levels of one column."""

    levels: dict[str, int] = field(default_factory=dict, metadata=saved("levels"))
    order: list[str] = field(default_factory=list, metadata=saved("order"))
    """The order that the column's own type gives its levels, if it does."""
    is_untyped: bool = field(default=False, metadata=saved("is_untyped"))
    """Whether the column has held nothing but None, so that it may yet be numbers."""
    repeats: int = field(default=_ID_REPEATS + 1, metadata=saved("repeats"))
    """The rows whose level had come before, counted until they rule out an ID."""
    window: int = field(default=0, metadata=saved("window"))
    """The length of the windows in which levels that share are counted, or 0 if they aren't."""
    window_rows: int = field(default=0, metadata=saved("window_rows"))
    counts: dict[str, int] = field(default_factory=dict, metadata=saved("window_counts"))
    _spellings: dict[str, str] = field(default_factory=dict)

    kind, use = "one_hot", "categorical"

    @classmethod
    def claim(cls, name: str, column: Column, declared: str, space: FeatureSpace) -> Self | None:
        term = cls((name,), repeats=0 if space.max_levels is None else _ID_REPEATS + 1)
        if not isinstance(column, Coded):
            return term if declared == cls.use else None
        term.order = list(map(level_name, column.order))
        if declared == cls.use or column.is_categorical:
            return term
        term.is_untyped = column.values == [None]
        return term if term.is_untyped or holds_text(column, name) else None

    def features(self) -> Sequence[int]:
        return list(self.levels.values())

    def names(self, earlier: Mapping[int, str]) -> dict[int, str]:
        shown = {MISSING: "(missing)", OTHER: "(other)"}
        return {self.levels[k]: f"{self.name}={shown.get(k, k)}" for k in self.ordered()}

    def ordered(self) -> list[str]:
        """Return the levels in the type's order, or else numbers by size and then text."""
        place = {level: k for k, level in enumerate(self.order)}

        def rank(level: str) -> tuple[int, float, str]:
            if level in place:
                return -1, place[level], level
            number = as_float(level)
            return {MISSING: 2, OTHER: 3}.get(level, int(number is None)), number or 0.0, level

        return sorted(self.levels, key=rank)

    def rebase(self, coefficients: Floats, references: set[int], intercept: bool) -> None:
        for feature in references.intersection(self.features()) if intercept else ():
            weight = coefficients[..., 1 + feature].copy()
            coefficients[..., 0] += weight
            coefficients[..., 1 + np.array(self.features())] -= weight[..., None]

    def encode(self, cells: Cells) -> Integers:
        column, otherwise = cells.coded(self.name), self.levels.get(OTHER, UNKNOWN)
        names = [value if type(value) is str else level_name(value) for value in column.values]
        known = np.array([self.levels.get(name, otherwise) for name in names], np.int64)
        features = known.take(column.codes)
        if cells.learns and self.window and not cells.is_fit:
            self._promote(cells, names, features)
        elif not cells.learns and UNKNOWN in known and self.levels and not cells.space.is_raw:
            self._notice_unknown([names[k] for k in np.unique(column.codes[features == UNKNOWN])])
        cells.entries[self.name] = entries = cells.in_rows(self.name, features)
        return entries  # type: ignore[no-any-return]

    def encode_row(self, row: Row) -> int:
        feature = UNKNOWN
        if self.name in row.cells:
            cell = row.cells[self.name]
            level = cell if type(cell) is str else level_name(cell)
            if level in self.levels:
                feature = self.levels[level]
                if self.repeats <= _ID_REPEATS and row.learns and level:
                    raise KeyError(level)
            elif OTHER not in self.levels:
                feature = self._add_from(row, level)
            else:
                feature = self.levels[OTHER]
                if row.learns and self.window and self.counts.get(level, 0) in (1, _COMMON - 1):
                    raise KeyError(level)  # it may be due a feature
        row.entries[self.name] = feature
        return feature

    @property
    def follows_rows(self) -> bool:
        return bool(self.window)

    def learn_row(self, row: Row, target: float) -> None:
        if self.name in row.cells:
            if (level := level_name(row.cells[self.name])) not in self.levels:
                self.counts[level] = self.counts.get(level, 0) + 1
            self.window_rows = (self.window_rows + 1) % self.window
            if not self.window_rows:
                self.counts = {}

    def c_feature(self, row: CRow) -> str:
        listed = {level: feature for level, feature in self.levels.items() if level != OTHER}
        return row.lookup(self.name, listed, self.levels.get(OTHER, UNKNOWN))

    def absorb(self, other: Self, places: Integers, space: FeatureSpace) -> None:
        every = {*self.levels, *other.levels}
        if OTHER in every or len(every) > _limit(space, is_fit=True):
            raise InputError(
                "Some of its levels share a weight, and which of them do depends on the order of"
                " the rows. Raise `max_levels` and learn again, or leave the column out.",
                column=self.name,
            )
        for level, feature in other.levels.items():
            if level not in self.levels:
                self.add(level, space)
            places[feature] = self.levels[level]
        self.is_untyped &= other.is_untyped
        self.repeats += other.repeats

    def tally(self, cells: Cells) -> dict[str, Tally]:
        """Return the levels that have no feature yet, in the order that they are learned."""
        column, found = cells.coded(self.name), dict[str, Tally]()
        names = [value if type(value) is str else level_name(value) for value in column.values]
        if OTHER in self.levels or self.levels.keys() >= {*names}:
            return found
        is_learned, rows = cells.is_learned(self.name), cells.rows_with(self.name)
        first = column.first_rows(is_learned)
        counts = np.bincount(column.codes[is_learned], minlength=len(names))
        codes = np.argsort(first)[: np.count_nonzero(counts)]
        for code, *tally in np.column_stack([codes, rows[first[codes]], counts[codes]]).tolist():
            if (name := names[code]) not in self.levels:
                first_row, earlier = found.get(name, (tally[0], 0))
                found[name] = Tally(first_row, earlier + tally[1])
        return found

    def add(self, level: str, space: FeatureSpace) -> None:
        if level == OTHER:
            self.window = min(_COMMON * _limit(space, is_fit=False), _LONGEST_WINDOW)
            self.repeats = _ID_REPEATS + 1
        elif level:
            notice_lookalikes(f"Column {quoted(self.name)}", level, self.spellings())
        self.levels[level] = space.allocate()

    def spellings(self) -> dict[str, str]:
        """Return a level for each spelling that ignores case and spaces."""
        self._spellings = self._spellings or {_spelling(level): level for level in self.levels}
        return self._spellings

    def as_ids(self, found: dict[str, Tally], cells: Cells | None) -> set[str]:
        """Return those of the new levels that are taken for IDs. `cells` is None in a fit."""
        levels = [level for level in found if level]
        if cells is None:
            self.repeats = _ID_REPEATS + 1
            once = {level for level in levels if found[level].rows == 1}
            rows = sum(found[level].rows for level in levels)
            return once if len(once) > max(_ID_LEVELS, rows / 2) else set()
        if self.repeats > _ID_REPEATS:
            return set()
        column, free = cells.coded(self.name), _ID_LEVELS - len(self.levels.keys() - {MISSING})
        has_value = np.array([bool(level_name(value)) for value in column.values], np.bool_)
        filled = cells.rows_with(self.name)[has_value[column.codes] & cells.is_learned(self.name)]
        if 0 <= free < len(levels):
            filled = filled[filled < found[levels[free]].first_row]
        self.repeats += len(filled) - len(levels[: max(free, 0)])
        return {*levels[free:]} if self.repeats <= _ID_REPEATS and free >= 0 else set()

    def _add_from(self, row: Row, level: str) -> int:
        """Take in a single row's new level, if `add_levels` would keep it in silence."""
        count, space, cell = len(self.levels), row.space, row.cells[self.name]
        is_settled = self.repeats > _ID_REPEATS and count > 1 and type(cell) in (str, int)
        if not (is_settled and count < _limit(space, is_fit=False) and space.room == UNLIMITED):
            raise KeyError(level)
        feature = row.add(self.levels, level)
        if self.spellings().setdefault(_spelling(level), level) != level:
            raise KeyError(level)
        return feature

    def _promote(self, cells: Cells, names: list[str], features: Integers) -> None:
        """Give each level that turns out common a feature, from the row that shows it on."""
        space, codes, other = cells.space, cells.coded(self.name).codes, self.levels[OTHER]
        learned = np.flatnonzero(cells.is_learned(self.name))
        sharing = np.flatnonzero(features[learned] == other)
        if self.window_rows < 0:  # the first window opens with the first row that shares
            first = sharing[0] if len(sharing) else len(learned)
            learned, sharing, self.window_rows = learned[first:], sharing - first, 0
        limit, windows = _limit(space, is_fit=False), (self.window_rows + sharing) // self.window
        # By a level's count: how many levels and features there may be for it to get one.
        bounds = {2: (limit, space.room), _COMMON: (2 * limit, space.room * _MORE_ROOM)}
        window, since, places = 0, dict[str, int](), learned[sharing]
        for cell, code, now in np.column_stack([places, codes[places], windows]).tolist():
            if now != window:
                window, self.counts = now, {}
            if (level := names[code]) not in since:
                self.counts[level] = count = self.counts.get(level, 0) + 1
                levels, size = bounds.get(count, (0, 0))
                if len(self.levels) <= levels and space.size < size:
                    self.levels[level], since[level] = space.allocate(), cell
        ended, self.window_rows = divmod(self.window_rows + len(learned), self.window)
        if ended != window:
            self.counts = {}
        if since:
            start = np.array([since.get(name, len(codes)) for name in names]).take(codes)
            own = np.array([self.levels.get(name, other) for name in names]).take(codes)
            np.copyto(features, own, where=np.arange(len(codes)) >= start)

    def _notice_unknown(self, levels: list[str]) -> None:
        if levels:
            shown = quoted_list((level or "(missing)" for level in levels), 5)
            notify(
                f"Column {quoted(self.name)} has {shown}, which the model has not learned, and so"
                " gives no weight. Check the spelling, or learn some rows that have it."
            )


def add_levels(
    tallies: list[tuple[OneHot, dict[str, Tally]]], space: FeatureSpace, stream: Cells | None
) -> None:
    """Give features to the columns' new levels. A `stream` takes them as one row at a time would.

    The columns share the room that the rule has, so their levels are taken in together.
    """
    limit, new = _limit(space, is_fit=stream is None), []
    for k, (term, found) in enumerate(tallies):
        ids = term.as_ids(found, stream) if space.max_levels is None else set()
        new += [(tally, k, level, level in ids) for level, tally in found.items()]
    new.sort(key=lambda entry: (-entry[0].rows * (stream is None), entry[0].first_row))
    taken, shared, reasons = Counter[int](), dict[int, int](), dict[int, bool]()
    kept: list[tuple[int, int, str]] = []
    for (first_row, _), k, level, is_id in new:
        count = len(tallies[k][0].levels) + taken[k]
        has_room = space.size + len(kept) < space.room or count < _ID_LEVELS
        if is_id or count >= limit or not has_room or (stream and k in shared):
            shared[k] = min(first_row, shared.get(k, first_row))
            reasons.setdefault(k, is_id)
        else:
            kept.append((first_row, k, level))
            taken[k] += 1
    for _, k, level in sorted(kept + [(row, k, OTHER) for k, row in shared.items()]):
        tallies[k][0].add(level, space)
    for k in shared:
        tallies[k][0].window_rows = -1 if stream else 0
        counts = [tally.rows for tally in tallies[k][1].values()]
        is_false_alarm = reasons[k] and 2 * counts.count(1) <= sum(counts)  # later rows repeat
        if SEES_ALL.get() and not (space.is_raw or is_false_alarm):
            _notice_sharing(tallies[k][0], is_id=reasons[k])


def _notice_sharing(term: OneHot, *, is_id: bool) -> None:
    if is_id:
        problem = "looks like an ID, so its levels that come only once share one weight."
        notify(f"Column {quoted(term.name)} {problem} If it is free text, name it in `text`.")
    else:
        notify(
            f"Column {quoted(term.name)} has over {len(term.levels) - 1:,} levels, so the rarer"
            " ones share one weight. Raise `max_levels`, or name it in `hashed` if it is an ID."
        )


def _limit(space: FeatureSpace, *, is_fit: bool) -> int:
    return space.max_levels or (MOST_LEVELS_IN_FIT if is_fit and not space.is_raw else MOST_LEVELS)


def holds_text(column: Column, name: str) -> bool:
    """Whether an undeclared column holds categories. One that mixes in numbers does not."""
    if not isinstance(column, Coded):
        return False
    values: list[Any] = [value for value in column.values if value is not None]
    if not values or any(map(is_number, values)) or holds_dates(column):
        return False
    if sum(as_float(str(value)) is not None for value in values) > len(values) / 2:
        notify(
            f"Column {quoted(name)} holds numbers as text, so each is a category. Convert it to"
            " numbers, or name it in `categorical` if that is meant."
        )
    return True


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
