"""A model's columns: those that it reads, and the terms that make features of them."""

from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

from widrow.errors import InputError
from widrow.features.absent_keys import AbsentKeys
from widrow.features.hashed import MOST_SETS, Hashed
from widrow.features.lags import Lags
from widrow.features.missing import MissingFlag
from widrow.features.numbers import Monomial, Numbers, Products
from widrow.features.one_hot import OneHot
from widrow.features.options import Options
from widrow.features.terms import Bag, FeatureSpace, Indicator, Term, Transform
from widrow.io.table import Table, no_such_column, position_names

MOST_FEATURES, MOST_WEIGHTS = 100_000_000, 250_000_000
T = TypeVar("T", bound=Term)


@dataclass
class Columns:
    """The terms so far. `inference` adds to them, and `encode` takes rows through them."""

    options: Options
    is_named: bool
    space: FeatureSpace
    terms: list[Term] = field(default_factory=lambda: [Numbers(), Products(), AbsentKeys()])
    """Every model has these three, and then one for each other column, flag and cross."""
    matrix_width: int = 0
    """That of a plain matrix. It may be millions, so its columns are listed only on need."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The use of each given column, in their order."""
    roles: dict[str, str] = field(default_factory=dict)
    """The column of each option in `ROLES` that is set."""
    interactions: list[tuple[str, ...]] = field(default_factory=list)
    """By name. In dicts, a key may be yet to come."""
    left_out: list[str] = field(default_factory=list)
    new_numbers: list[str] = field(default_factory=list)
    """The numeric inputs that this call has brought."""

    def copy(self) -> "Columns":
        return replace(
            self,
            space=replace(self.space, reserved=0),
            terms=[term.copy() for term in self.terms],
            inputs=dict(self.inputs),
            left_out=list(self.left_out),
            new_numbers=[],
        )

    @property
    def numbers(self) -> Numbers:
        return cast(Numbers, self.terms[0])

    @property
    def products(self) -> Products:
        return cast(Products, self.terms[1])

    @property
    def absent_keys(self) -> AbsentKeys:
        return cast(AbsentKeys, self.terms[2])

    @property
    def lags(self) -> Lags | None:
        return next(iter(self.of_kind(Lags)), None)

    def of_kind(self, kind: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, kind)]

    def indicators(self) -> list[Indicator]:
        """Return them in the order of a row's entries, in which a cross follows its columns."""
        place = {names: 1 + k for k, names in enumerate(self.interactions)}
        return sorted(
            self.of_kind(Indicator), key=lambda t: (t.may_collide, place.get(t.columns, 0))
        )

    @property
    def features(self) -> int:
        return self.space.size

    @property
    def numeric(self) -> dict[str, int]:
        """The feature of each numeric column, given or made."""
        return self.numbers.by_column

    @property
    def categories(self) -> dict[str, OneHot]:
        """The term of each categorical column, given or made."""
        return {term.name: term for term in self.of_kind(OneHot)}

    @property
    def is_plain(self) -> bool:
        """Whether feature j is simply column j."""
        return len(self.terms) == 3 and not self.options.makes_features

    @property
    def keeps_gaps(self) -> bool:
        """Whether a missing number reaches the rule, as NaN."""
        return self.space.is_raw and self.options.missing is None

    @property
    def numeric_count(self) -> int:
        return self.matrix_width or len(self.numeric)

    def numeric_names(self) -> list[str]:
        return position_names(self.matrix_width) or list(self.numeric)

    def optional_numbers(self) -> list[str]:
        """Return the numeric columns whose gaps are 0, because a flag makes up for them."""
        return [flag.name for flag in self.of_kind(MissingFlag) if flag.is_optional]

    def monomials(self) -> dict[Monomial, int]:
        """Return the feature of each number and product."""
        numbers: dict[Monomial, int] = {(j,): k for j, k in enumerate(self.numeric.values())}
        return numbers | self.products.by_factors

    def number_features(self) -> list[int]:
        """Return the features of the numbers and their products, as they come in a row."""
        return list(self.monomials().values() or range(self.matrix_width))

    def made(self) -> dict[str, str]:
        """Return the use of each column that a transform makes."""
        return {k: use for term in self.of_kind(Transform) for k, use in term.makes().items()}

    def unlisted(self) -> list[Term]:
        """Return a term for each run of features that follows the listed ones."""
        runs = (term for term in (*self.indicators(), *self.of_kind(Bag)) if not term.is_listed)
        return list({tuple(term.features()[:1]): term for term in runs}.values())

    def widen(self, width: int) -> None:
        """Add columns to a plain matrix."""
        self.matrix_width = self.space.size = width

    def check_size(self, outputs: int) -> None:
        """Refuse, before anything is allocated, a model that no rule could hold."""
        sets = outputs * len({term.first_slot for term in self.of_kind(Hashed)})
        if sets > MOST_SETS:
            raise InputError(
                "`hashed` takes a set of slots for each class, and for each number that it is"
                f" crossed with. That makes {sets} sets, and the limit is"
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
                for name, use in self.inputs.items():
                    if name not in table.columns and use != "cluster":
                        raise no_such_column(name, table.columns)
            return table
        width = self.matrix_width or len(self.inputs) + len(self.left_out) * (not self.is_named)
        if table.is_sparse and not self.is_plain:
            raise InputError("This model makes features of its columns, so X can't be sparse.")
        if table.matrix is not None and table.width == width == self.features and self.is_plain:
            return table
        if not table.is_named:  # before the names are listed, which may be millions
            _check_width(table, width)
        names = list(self.inputs) if self.is_named else position_names(width)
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
