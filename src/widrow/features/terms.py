"""A term: one way of making features from columns, with all the forms that it needs.

A row of features has four parts, in this order: the numbers, their products, one entry for each
`Indicator`, and any number of entries for each `Bag`. A `Transform` makes further columns for the
other terms to read. Each kind of term has

    a batch form      which takes `Cells`, and may add features for the rows that are learned
    a one-row form    which takes a `Row`, and raises `KeyError` if the row needs the batch form
    names             for its features
    a saved form      made from the keys that its fields declare
    a C form          for `export`
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Protocol, Self, get_origin

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import InputError, quoted
from widrow.io.table import Coded, Column, Table, as_coded
from widrow.persist.schema import saved

UNKNOWN, OFF = -1, -2
"""An indicator's entry for a level that has no feature, and for a flag that isn't raised."""
UNLIMITED = 2**62
Pair = tuple[int, int]
"""Two features that are crossed: levels, or a level and a number."""
_NO_CELLS = Coded(np.empty(0, np.int64), [])


@dataclass
class FeatureSpace:
    """Features are numbered as they appear, so a learner only ever grows at its far end."""

    size: int = 0
    room: int = UNLIMITED
    """Past this many features, new levels and words share weights."""
    max_levels: int | None = None
    is_raw: bool = False
    """Whether the rule takes columns as they come, with their gaps, dates and free text."""
    reserved: int = 0
    """The learner's width, if it has spare features for single rows to take without a copy."""

    @property
    def width(self) -> int:
        return max(self.size, self.reserved)

    def allocate(self, count: int = 1) -> int:
        """Return the first of `count` new features."""
        self.size += count
        return self.size - count


class Timeline(NamedTuple):
    """The targets of one call's rows, with each series' earlier ones laid out before its own.

    So row i's target is at `places[i]`, and its lag of k rows at `places[i] - k`.
    """

    targets: Floats
    """NaN is a target that is missing, or never was."""
    filled: Floats
    """The same, but with a forecast for each missing target that has had one."""
    places: Integers
    series: Integers
    """Of each row."""
    ranks: Integers
    """How many rows of its series this call has before each row."""


@dataclass
class Cells:
    """The rows of one call, on their way through the terms."""

    table: Table
    space: FeatureSpace
    numbers: Mapping[str, int]
    """The feature of each numeric column."""
    targets: Floats | None = None
    learns: bool = False
    """Whether terms may change. If not, the call only predicts."""
    is_fit: bool = False
    """Whether a term may look at all the rows at once, and not only at those before each."""
    has_learned: bool = False
    """Whether the model learned any row before this call."""
    timeline: Timeline | None = None
    is_early: Mask | None = None
    """Which rows have a lag from before the first. Like `timeline`, it is None without lags."""
    learned: Mask = field(default_factory=lambda: np.empty(0, np.bool_))
    """Which rows may add features. It is known once the transforms are done."""
    entries: dict[str, Integers] = field(default_factory=dict)
    """Each row's feature, for the categorical columns that have been encoded."""
    _coded: dict[str, Coded] = field(default_factory=dict)

    def coded(self, name: str) -> Coded:
        """Return a column as categories. In dicts, it has cells only for `rows_with` it."""
        if name not in self._coded:
            self._coded[name] = as_coded(self.table.columns.get(name, _NO_CELLS), name)
        return self._coded[name]

    def rows_with(self, name: str) -> Integers:
        """Return the rows that a column's cells belong to."""
        if self.table.present is None:
            return np.arange(self.table.length)
        return self.table.present.get(name, _NO_CELLS.codes)

    def is_learned(self, name: str) -> Mask:
        """Return which of a column's cells are in rows that are learned."""
        return self.learned if self.table.present is None else self.learned[self.rows_with(name)]

    def in_rows(self, name: str, values: Any, absent: Any = UNKNOWN) -> Any:
        """Turn a value for each of a column's cells into one for each row."""
        if self.table.present is None:
            return values
        every = np.full(self.table.length, absent, values.dtype)
        every[self.rows_with(name)] = values
        return every


class NoSpareFeature(KeyError):
    """A single row brings something new, and the learner has no place for it."""


@dataclass(slots=True)
class Row:
    """One row, on its way through the terms."""

    space: FeatureSpace
    numbers: dict[str, int]
    """The feature of each numeric column."""
    number_of: Callable[[str], float]
    """Returns the row's number in a numeric column, or NaN if it is missing."""
    cells: Mapping[str, Any] = field(default_factory=dict)
    learns: bool = False
    entries: dict[str, int] = field(default_factory=dict)
    """The feature of each categorical column that has been encoded."""
    new: list[tuple[dict[Any, int], Any]] = field(default_factory=list)
    """What `add` has been given."""

    def add(self, features: dict[Any, int], key: Any) -> int:
        """Return the feature that `features[key]` will be, once the row has been learned."""
        if not self.learns:
            raise KeyError(key)
        if (feature := self.space.size + len(self.new)) >= self.space.reserved:
            raise NoSpareFeature
        self.new.append((features, key))
        return feature


class CRow(Protocol):
    """Writes the C expressions from which a term builds that of its feature."""

    def cell(self, name: str) -> str:
        """Return a numeric column's cell, which is NAN if it is missing."""

    def constant(self, feature: int) -> str:
        """Return a feature."""

    def entry(self, name: str) -> str:
        """Return the feature of a numeric column, or of the level in a categorical one."""

    def lookup(self, name: str, levels: Mapping[str, int], otherwise: int) -> str:
        """Return the feature of the text in a categorical column."""

    def pair(self, first: str, second: str, pairs: Mapping[Pair, int]) -> str:
        """Return the feature of a pair of features."""


@dataclass
class Term:
    """Base of the terms. A field's declared key names it in the model file."""

    columns: tuple[str, ...] = field(default=(), metadata=saved("columns"))
    """Those that it reads."""

    kind: ClassVar[str]
    """Its name in the model file."""
    use: ClassVar[str] = ""
    """What `input_columns` says of a column that it has claimed."""
    is_listed: ClassVar[bool] = True
    """Whether its features are few enough for a summary, and so have `names`."""

    @classmethod
    def claim(cls, name: str, column: Column, declared: str, space: FeatureSpace) -> Self | None:
        """Return a term for a new column of this kind. `declared` is the option that names it."""
        return None

    @property
    def name(self) -> str:
        return self.columns[0]

    def copy(self) -> Self:
        twin = copy.copy(self)
        for key, value in vars(self).items():
            if isinstance(value, dict | list | set | np.ndarray):
                setattr(twin, key, value.copy())
        return twin

    def features(self) -> Sequence[int]:
        """Return all its features."""
        return ()

    def names(self, earlier: Mapping[int, str]) -> dict[int, str]:
        """Name the features that a summary lists, in order, given those of the earlier terms."""
        return {}

    def unlisted_names(self, centres: Mapping[str, float]) -> Iterable[str]:
        """Name each of `features`, if the term is not listed."""
        return ()

    def uncentre(self, result: Floats, coefficients: Floats, centres: Mapping[int, float]) -> None:
        """Correct `result` for this term's use of numbers less their centres, given by feature.

        The last axis of both arrays holds the bias and then the features.
        """

    def rebase(self, coefficients: Floats, references: set[int], intercept: bool) -> None:
        """Express its weights against those of the reference levels, in place."""

    def absorb(self, other: Self, places: Integers, space: FeatureSpace) -> None:
        """Take in another model's term, and write where its features are here to `places`."""

    @property
    def follows_rows(self) -> bool:
        """Whether `learn_row` has any work."""
        return False

    def learn_row(self, row: Row, target: float) -> None:
        """Note that a row which went through the one-row form has been learned."""

    def to_saved(self) -> dict[str, Any]:
        """Return its fields by their keys, as JSON's values or as arrays."""
        values = {f.metadata["key"]: getattr(self, f.name) for f in fields(self) if f.metadata}
        return {key: [*v.items()] if isinstance(v, dict) else v for key, v in values.items()}

    @classmethod
    def from_saved(cls, entries: Mapping[str, Any]) -> Self:
        """Undo `to_saved`. A field whose key an older file lacks takes its default."""
        values: dict[str, Any] = {}
        for f in fields(cls):
            if f.metadata.get("key") in entries:
                value, container = entries[f.metadata["key"]], get_origin(f.type)
                if container is dict:
                    value = [(tuple(k) if isinstance(k, list) else k, v) for k, v in value]
                values[f.name] = container(value) if container in (dict, tuple) else value
        return cls(**values)


@dataclass
class Transform(Term):
    """Makes columns, which are then numbers or categories like any others."""

    def makes(self) -> dict[str, str]:
        """Return the name of each, with "numeric" or "categorical"."""
        raise NotImplementedError

    def transform(self, cells: Cells) -> Sequence[Column]:
        """Return the columns of `makes`, with a cell for each cell of its own column."""
        raise NotImplementedError

    def transform_row(self, row: Row) -> Sequence[Any]:
        """Return one row's cells."""
        raise NotImplementedError


@dataclass
class Indicator(Term):
    """Gives each row one of its features, or none."""

    carrier: str | None = field(default=None, metadata=saved("carrier"))
    """The numeric column whose number the entry holds, in place of 1."""

    may_collide: ClassVar[bool] = False
    """Whether another indicator may give a row the same feature."""

    def encode(self, cells: Cells) -> Integers:
        """Return each row's feature, `UNKNOWN` or `OFF`."""
        raise NotImplementedError

    def encode_row(self, row: Row) -> int:
        raise NotImplementedError

    def c_feature(self, row: CRow) -> str:
        """Return a C expression for the row's feature, which is negative for none."""
        raise InputError(f"The features of column {quoted(self.name)} have no form in C.")


@dataclass
class Bag(Term):
    """Gives each row any number of its features, each at most once."""

    def encode(self, cells: Cells) -> tuple[Integers, Integers]:
        """Return how many features each row has, and all of those in the rows' order."""
        raise NotImplementedError

    def encode_row(self, row: Row) -> Sequence[int]:
        raise NotImplementedError
