"""A model's columns: what each one is, and which features it makes.

Features are numbered as they appear, so a learner only ever grows at its far end.
`presentation` puts them in the user's order.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.expansion import Term
from widrow.features.hashing import MOST_SETS
from widrow.features.lags import Lags
from widrow.features.levels import Levels
from widrow.features.options import Options
from widrow.io.table import Table, no_such_column, position_names

MOST_PRODUCTS = 200_000
MOST_FEATURES, MOST_WEIGHTS = 100_000_000, 250_000_000

Pair = tuple[int, int]
"""Two features that are crossed: levels, or a level and a number."""


def date_parts(name: str) -> tuple[str, str]:
    return f"{name}.hour", f"{name}.weekday"


@dataclass
class Columns:
    """The columns that a model has met, and those that it makes from dates and targets."""

    options: Options
    is_named: bool
    lags: Lags
    unlisted: int = 0
    """The width of a plain matrix. It may be millions, so its columns are listed only on need."""
    inputs: list[str] = field(default_factory=list)
    """The given columns that are in use, in their order."""
    numeric: dict[str, int] = field(default_factory=dict)
    """The feature of each numeric column, and of each lag."""
    products: dict[Term, int] = field(default_factory=dict)
    categories: dict[str, Levels] = field(default_factory=dict)
    """The levels of each categorical column, and of each part of a date."""
    dates: dict[str, list[str]] = field(default_factory=dict)
    """For each date column, the orders of day, month and year that fit its text so far."""
    hashed: list[str] = field(default_factory=list)
    slots: dict[str | None, int] = field(default_factory=dict)
    """The first feature of the slots, under None; and of those that a number is crossed with.

    These are kept apart, because a weight can have only one unit.
    """
    interactions: list[tuple[str, str]] = field(default_factory=list)
    """By name. In dicts, a key may be yet to come."""
    crossed: dict[Pair, int] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    centre: list[float] = field(default_factory=list)
    """What the numbers are measured from before they are multiplied. Empty means 0."""
    features: int = 0
    has_guessed: bool = False
    """Whether this call took a column of nothing but None for numbers. It may yet be text."""

    def copy(self) -> "Columns":
        return replace(
            self,
            lags=self.lags.copy(),
            inputs=list(self.inputs),
            numeric=dict(self.numeric),
            products=dict(self.products),
            categories={name: Levels(dict(c.features)) for name, c in self.categories.items()},
            dates=dict(self.dates),
            hashed=list(self.hashed),
            slots=dict(self.slots),
            crossed=dict(self.crossed),
            left_out=list(self.left_out),
            has_guessed=False,
        )

    @property
    def is_plain(self) -> bool:
        """Whether feature j is simply column j."""
        return not (self.options.makes_features or self.categories)

    @property
    def numeric_count(self) -> int:
        return self.unlisted or len(self.numeric)

    def numeric_names(self) -> list[str]:
        return position_names(self.unlisted) or list(self.numeric)

    def use_of(self, name: str) -> str:
        """Return what the model takes one of its inputs for."""
        uses = {"date": self.dates, "hashed": self.hashed, "categorical": self.categories}
        return next((use for use in uses if name in uses[use]), "numeric")

    def terms(self) -> dict[Term, int]:
        """Return the feature of each number and product."""
        return {(j,): feature for j, feature in enumerate(self.numeric.values())} | self.products

    def centres(self) -> Floats:
        return np.array(self.centre + [0.0] * (len(self.numeric) - len(self.centre)))

    def has(self, name: str) -> bool:
        """Whether a column of this name makes features."""
        return name in self.numeric or name in self.categories or name in self.hashed

    def crosses(self) -> list[tuple[str, str]]:
        """Return the interactions that have both their columns, and are no product of numbers."""
        pairs = (names for names in self.interactions if all(map(self.has, names)))
        return [names for names in pairs if not self.numeric.keys() >= {*names}]

    def carrier(self, names: Iterable[str]) -> str | None:
        """Return the numeric column of a cross, if it has one."""
        return next((name for name in names if name in self.numeric), None)

    def is_hashed(self, names: Iterable[str]) -> bool:
        return any(name in self.hashed for name in names)

    def features_of(self, name: str) -> list[int]:
        """Return a number's feature, or those of a column's levels, with the reference first."""
        if name in self.numeric:
            return [self.numeric[name]]
        return [feature for _, feature in self.categories[name].in_order()]

    def cross(self, pairs: Iterable[Pair]) -> None:
        """Give a feature to each pair that has none."""
        for pair in pairs:
            if pair not in self.crossed:
                self.crossed[pair] = self.next_feature()
                if len(self.crossed) > MOST_PRODUCTS:
                    raise InputError(
                        f"`interactions` make over {MOST_PRODUCTS:,} features. Name a column of"
                        " many levels in `hashed`, or lower `max_levels`."
                    )

    def add_slopes(self) -> None:
        """Give a number that is crossed with a column a feature for each of its levels."""
        for first, second in self.crosses():
            if self.carrier([first, second]) is not None and not self.is_hashed([first, second]):
                self.cross(
                    (a, b) for a in self.features_of(first) for b in self.features_of(second)
                )

    def next_feature(self, count: int = 1) -> int:
        self.features += count
        return self.features - count

    def check_size(self, outputs: int) -> None:
        """Refuse, before anything is allocated, a model that no rule could hold."""
        if outputs * len(self.slots) > MOST_SETS:
            raise InputError(
                "`hashed` takes a set of slots for each class, and for each number that it is"
                f" crossed with. That makes {outputs * len(self.slots)} sets, and the limit is"
                f" {MOST_SETS}. Use fewer classes or `interactions`."
            )
        if self.features > MOST_FEATURES or outputs * self.features > MOST_WEIGHTS:
            classes = f" for {outputs:,} classes" if outputs > 1 else ""
            raise InputError(
                f"{self.features:,} features{classes} are too many: a model may have"
                f" {MOST_FEATURES:,}, and {MOST_WEIGHTS:,} weights over all its classes."
                " Drop the empty columns, or hash them into fewer."
            )

    def match(self, table: Table) -> Table:
        """Return `table` under this model's names, or raise if it lacks a column."""
        if table.is_named and self.is_named:
            if table.present is None:
                for name in self.inputs:
                    if name not in table.columns:
                        raise no_such_column(name, table.columns)
            return table
        width = self.unlisted or len(self.inputs) + len(self.left_out) * (not self.is_named)
        if table.is_sparse and not self.is_plain:
            raise InputError("This model makes features of its columns, so X can't be sparse.")
        if table.matrix is not None and table.width == width == self.features and self.is_plain:
            return table
        if not table.is_named:  # before the names are listed, which may be millions
            _check_width(table, width)
        names = self.inputs if self.is_named else position_names(width)
        if table.is_named and set(table.columns) <= set(names):
            if table.present is not None or table.columns.keys() >= {*(self.inputs or names)}:
                return table
        elif table.present is not None:
            raise InputError("This model learned from arrays, so its keys are x0, x1 and so on.")
        _check_width(table, width)
        return table.renamed(names)


def _check_width(table: Table, width: int) -> None:
    if table.width != width:
        hint = " For a single row, use learn_one or predict_one." if table.width == 1 else ""
        raise InputError(f"X has {table.width} columns, but the model has {width}.{hint}")
