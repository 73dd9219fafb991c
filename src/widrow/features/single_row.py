"""Fixed buffers for one row, and the quickest way to fill them from each kind of row."""

import struct
from functools import lru_cache, partial
from math import inf, nan
from operator import itemgetter
from typing import Any

import numpy as np

from widrow.features.columns import Columns
from widrow.features.encode import ExpandedRows, unknown_keys_notice
from widrow.features.missing import Means, MissingFlag
from widrow.features.terms import UNKNOWN, Bag, Row, Transform
from widrow.rules.core.rows import DenseRows, Rows, SparseRows

UNUSUAL = (TypeError, ValueError, KeyError, OverflowError, NotImplementedError, struct.error)
"""What loading raises for a row that needs the batch form of the terms."""
_CELL = (float, int, str)
_MOST_WORDS = 4_096


class MissingNumbers(ValueError):
    """The row is one to skip. The argument counts its gaps by column."""


class WatchedRow(Exception):
    """The row has been loaded. Once it is learned, `AbsentKeys` must count it."""


class RowBuffer:
    """`load` fills either `dense`, which `features` expands, or `sparse`."""

    def __init__(self, columns: Columns) -> None:
        count, self._columns = columns.numeric_count, columns
        self.dense = DenseRows(np.zeros((1, count)))
        most = count + max(columns.space.reserved - columns.features, 0)
        self.sparse = SparseRows(np.zeros(most), np.zeros(most, np.uint32), np.zeros(2, np.uint64))
        self._sparse_views: Any = (
            self.sparse.values.data,
            self.sparse.features.data,
            self.sparse.starts.data,
        )
        self._numbers = self.dense.matrix[0]
        self._view: Any = self._numbers.data  # written faster than an array is
        self._pack = struct.Struct(f"{count}d").pack_into
        self._places = places = {name: j for j, name in enumerate(columns.numeric)}
        self._names = list(places)
        self._positions = {name: places[name] for name in columns.inputs if name in places}
        self._others = {*columns.inputs, *columns.left_out} - places.keys()
        self._optional = {places[name] for name in columns.optional_numbers()}
        self._absent = np.zeros(count)
        self._absent[[*self._optional, *map(places.__getitem__, columns.absent_keys.readings)]] = (
            nan
        )
        self._is_watching = bool(columns.absent_keys.watched)
        is_whole = columns.is_plain and len(places) > 1 and not self._is_watching
        self._all_keys = count if is_whole and not columns.space.reserved else -1
        options = columns.options
        is_open = is_whole and not (options.imputes or options.categorical or self._others)
        self._takes_words = is_open and columns.absent_keys.is_vocabulary
        self._readings = columns.absent_keys.readings.keys()
        self._values_of = itemgetter(*places or [None])
        self._plan_for = lru_cache(256)(self._plan)
        self._notice_for = lru_cache(256)(partial(unknown_keys_notice, columns))

        self._transforms = [(term, list(term.makes())) for term in columns.of_kind(Transform)]
        self._indicators, self._bags = list(enumerate(columns.indicators())), columns.of_kind(Bag)
        self.followers = [term for term in columns.terms if term.follows_rows]
        """The terms that must hear of each row that is learned."""
        self.row = Row(columns.space, columns.numeric, lambda name: float(self._view[places[name]]))
        self.needs_names = len(columns.terms) > 3 or bool(self._others or columns.space.reserved)
        """Whether a row is more than its numbers, in their order."""
        self.notice = ""
        """What to tell the user, if the row that was last loaded is predicted."""
        self.features: Rows = self.dense
        if not columns.is_plain:
            levels = np.full((1, len(self._indicators)), UNKNOWN)
            starts = np.array([0, _MOST_WORDS] if self._bags else [], np.int64)
            words = np.zeros(starts.sum(), np.int64)
            self.features = ExpandedRows.over(columns, self.dense.matrix, levels, words, starts)
            self._levels: Any = levels[0].data
            self._words, self._word_starts = words, starts

    def load(self, x: Any, learns: bool) -> bool:
        """Return whether the row went to `sparse`."""
        kind = type(x)
        if kind is dict and len(x) == self._all_keys:
            try:
                self._pack(self._view, 0, *self._values_of(x))
            except struct.error:
                self._pack(self._view, 0, *[nan if v is None else v for v in self._values_of(x)])
            except KeyError:
                self._load_keys(x, learns)
        elif isinstance(x, dict):
            if self._takes_words:
                self._load_words(x, learns)
                return True
            if self._is_watching and not x.keys() >= self._positions.keys():
                raise KeyError
            self._load_keys(x, learns)
            if self._is_watching and learns:
                raise KeyError if self._columns.absent_keys.is_verdict_due() else WatchedRow
        elif self._takes_words and self.needs_names:
            raise TypeError  # the dense buffer lacks the keys that have come since it was made
        elif self.needs_names:
            self._load_in_order(x.tolist() if kind is np.ndarray and x.ndim == 1 else x, learns)
        elif kind is list or kind is tuple:
            self._pack(self._view, 0, *x)
        elif kind is np.ndarray:
            self._pack(self._view, 0, *x.tolist())
        elif isinstance(x, float | int):
            self._pack(self._view, 0, x)
        else:
            self._load_sparse(x)
            return True
        return False

    def fill_gaps(self, means: Means, learns: bool) -> list[int]:
        """Fill the dense row's gaps as the batch form would. Return those that took a mean."""
        view = self._view
        gaps = tuple([j for j, value in enumerate(view) if value != value])
        imputed, skipped = self._plan_for(gaps, learns)
        if skipped is not None:
            raise ValueError if inf in view or -inf in view else MissingNumbers(skipped)
        for j in gaps:
            view[j] = 0.0 if j in self._optional else means.of(j)
        return imputed

    def keep_new(self) -> None:
        """Give their features to the new keys, words and levels of a row that has been learned."""
        row, inputs = self.row, self._columns.inputs
        for feature, (features, key) in enumerate(row.new, row.space.allocate(len(row.new))):
            features[key] = feature
            if features is row.numbers:
                inputs[key] = "numeric"
        row.new.clear()

    def _plan(self, gaps: tuple[int, ...], learns: bool) -> tuple[list[int], dict[str, int] | None]:
        """Return the gaps that take a mean and, if the row is to be skipped, those by name."""
        imputed, options = [j for j in gaps if j not in self._optional], self._columns.options
        if not gaps or (imputed and not options.imputes):
            if not gaps or options.missing == "error" or self.followers:
                raise ValueError
            return [], {self._names[j] if self._names else f"x{j}": 1 for j in imputed}
        if learns and options.missing == "indicator":
            flagged = {self._places[t.name] for _, t in self._indicators if type(t) is MissingFlag}
            if not flagged.issuperset(imputed):
                raise KeyError
        return imputed, None

    def _load_words(self, x: dict[Any, Any], learns: bool) -> None:
        """Load a few keys of a large vocabulary, in which feature j is column j."""
        row, known = self.row, self.row.numbers
        row.new.clear()
        if self._readings and not x.keys() >= self._readings:
            raise KeyError
        features: list[Any] = [*map(known.get, x)]
        if None in features and not (learns and {*map(type, x)} == {str}):
            x = {str(key): value for key, value in x.items() if learns or str(key) in known}
            features = [*map(known.get, x)]
        if new := features.count(None):
            row.learns, keys, place = True, [*x], -1
            for _ in range(new):
                place = features.index(None, place + 1)
                features[place] = row.add(known, keys[place])
        value_view, feature_view, starts = self._sparse_views
        starts[1] = count = len(features)
        pack_values, pack_features = _packers(count)
        pack_values(value_view, 0, *x.values())
        pack_features(feature_view, 0, *features)

    def _load_in_order(self, x: Any, learns: bool) -> None:
        cells = [x] if isinstance(x, float | int) else x
        is_plain = type(cells) in (list, tuple) and all(isinstance(c, _CELL) for c in cells)
        if not is_plain or self._columns.left_out:
            raise TypeError
        self._load_keys(dict(zip(self._columns.inputs, cells, strict=True)), learns)

    def _load_keys(self, x: dict[Any, Any], learns: bool) -> None:
        view, positions, others, cells = self._view, self._positions, self._others, {}
        self._numbers[:], has_unknown = self._absent, False
        for key, value in zip(map(str, x), x.values(), strict=True):
            if key in positions:
                view[positions[key]] = nan if value is None else value
            elif key in others:
                cells[key] = value
            elif learns or key in self._columns.inputs or not self._columns.is_named:
                raise KeyError(key)
            else:
                has_unknown = True
        if self.needs_names:
            self._encode(cells, learns)
        if has_unknown:
            self.notice = self._notice_for(tuple(map(str, x)))

    def _encode(self, cells: dict[str, Any], learns: bool) -> None:
        row, places = self.row, self._places
        row.cells, row.learns = cells, learns
        row.new.clear()
        for transform, names in self._transforms:
            if not transform.use or transform.name in cells:
                for name, value in zip(names, transform.transform_row(row), strict=True):
                    if name in places:
                        self._view[places[name]] = value
                    else:
                        cells[name] = value
        for j, indicator in self._indicators:
            self._levels[j] = indicator.encode_row(row)
        if self._bags:
            words = [feature for bag in self._bags for feature in bag.encode_row(row)]
            self._words[: len(words)], self._word_starts[1] = words, len(words)

    def _load_sparse(self, x: Any) -> None:
        shapes = self.dense.matrix.shape, self.dense.matrix.shape[1:]
        is_row = getattr(x, "format", None) == "csr" and x.shape in shapes and x.dtype.kind != "c"
        if not (is_row and x.has_canonical_format and self._columns.is_plain):
            raise TypeError
        count = self.sparse.starts[1] = x.indptr[1]
        self.sparse.values[:count], self.sparse.features[:count] = x.data[:count], x.indices[:count]


@lru_cache(256)
def _packers(count: int) -> tuple[Any, Any]:
    return struct.Struct(f"{count}d").pack_into, struct.Struct(f"{count}I").pack_into
