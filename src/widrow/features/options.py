"""What a user sets on a model, apart from its rule."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from widrow.errors import InputError, plural
from widrow.settings import optional, switch, validate, whole

MOST_DEGREE = 20
MOST_LAGS = 1_000
LONGEST_LAG = 1_000_000
DECLARATIONS = "categorical", "hashed", "text"
"""The options that list columns of one kind. Of two that name a column, the later counts."""
ROLES = "series", "offset", "cluster"
"""The options that name one column, which is then no feature unless it is declared as one too."""


@dataclass(frozen=True)
class Options:
    """Checked, and plain enough for JSON. `Regressor` says what each one means."""

    degree: int
    categorical: Any
    interactions: Any
    hashed: Any
    text: Any
    max_levels: int | None
    lags: Any
    series: Any
    delay: int
    intercept: bool
    standardize: bool
    missing: str | None
    start: Any
    frequency_weights: bool
    offset: Any
    errors: str | None
    cluster: Any

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Options":
        """Pick them from a model's arguments. A classifier has no `lags` or `series`."""
        given: dict[str, Any] = {"lags": (), "series": None} | arguments
        return cls(**{option.name: given[option.name] for option in fields(cls)})

    def __post_init__(self) -> None:
        validate(
            self,
            degree=whole(1, MOST_DEGREE),
            categorical=_columns,
            interactions=_pairs,
            hashed=_columns,
            text=_columns,
            max_levels=optional(whole(1)),
            lags=_lags,
            series=optional(_column),
            delay=whole(0),
            intercept=switch,
            standardize=switch,
            missing=optional(_policy),
            start=optional(_finite_numbers),
            frequency_weights=switch,
            offset=optional(_column),
            errors=optional(_errors),
            cluster=optional(_column),
        )
        if self.series is not None and not self.lags:
            raise InputError("`series` says whose `lags` a row takes. Give `lags` too.")
        if self.lags and self.lags[0] <= self.delay:
            raise InputError(
                f"With a `delay` of {self.delay:,}, the target of {plural(self.lags[0], 'row')}"
                f" before is not known in time. Use `lags` of {self.delay + 1:,} or more."
            )
        if self.offset is not None and self.lags:
            raise InputError("`lags` take no `offset`. Subtract that from the target first.")
        if self.cluster is not None and self.errors not in (None, "hc1"):
            raise InputError("`cluster` gives robust errors of its own. Drop it, or `errors`.")
        if self.errors == "hac" and self.frequency_weights:
            raise InputError('`errors="hac"` needs single rows in order. Drop `frequency_weights`.')

    @property
    def is_robust(self) -> bool:
        """Whether the standard errors are to be those of a sandwich."""
        return self.errors is not None or self.cluster is not None

    @property
    def hashes(self) -> bool:
        """Whether nearly all the features will be slots or words, of which a row has few."""
        return bool(self.hashed or self.text)

    @property
    def imputes(self) -> bool:
        """Whether a missing number takes its column's mean."""
        return self.missing in ("mean", "indicator")

    @property
    def multiplies(self) -> bool:
        return self.degree > 1 or bool(self.interactions)

    @property
    def makes_features(self) -> bool:
        """Whether there is more to a row than its numbers and levels."""
        return self.multiplies or self.hashes or bool(self.lags) or self.missing == "indicator"

    @property
    def centres(self) -> bool:
        """Whether numbers are measured from the first row.

        The square of a number with a large offset would have no digits left for its curve. And
        beside hashed columns a learner treats all features as sparse, so it centres none.
        """
        may = self.standardize and self.intercept and self.start is None
        return may and (self.multiplies or self.hashes)

    @property
    def centres_products(self) -> bool:
        return self.centres and self.degree > 1

    def check_history(self, history: Any) -> bool:
        if switch("history", history) and self.hashes:
            name = "hashed" if self.hashed else "text"
            raise InputError(f"`history` would hold too many weights a step for `{name}`. Drop it.")
        return bool(history)


def _columns(name: str, value: Any) -> tuple[str | int, ...]:
    columns = [value] if isinstance(value, str | Integral) else value
    if isinstance(columns, Iterable):
        columns = list(columns)
        if all(isinstance(c, str | Integral) and not isinstance(c, bool) for c in columns):
            return tuple(str(c) if isinstance(c, str) else int(c) for c in columns)
    raise InputError(f"`{name}` must list the names or positions of columns, not {value!r}.")


def _column(name: str, value: Any) -> str | int:
    if isinstance(value, str | Integral) and not isinstance(value, bool):
        return _columns(name, value)[0]
    raise InputError(f"`{name}` must be the name or position of one column, not {value!r}.")


def _pairs(name: str, value: Any) -> tuple[tuple[str | int, ...], ...]:
    pairs = list(value) if isinstance(value, Iterable) else [value]
    if all(isinstance(pair, Iterable) and not isinstance(pair, str) for pair in pairs):
        checked = tuple(_columns(name, pair) for pair in pairs)
        if all(len(pair) == 2 for pair in checked):
            return checked
    raise InputError(f'`{name}` must list pairs of columns, as in [("a", "b")], not {value!r}.')


def _lags(name: str, value: Any) -> tuple[int, ...]:
    given = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    steps = [whole(1, LONGEST_LAG)(name, step) for step in islice(given, MOST_LAGS + 1)]
    if len(steps) > MOST_LAGS:
        raise InputError(f"`{name}` may list up to {MOST_LAGS:,} lags. Use fewer.")
    return tuple(sorted(set(steps)))


def _errors(name: str, value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in ("hc1", "hc3", "hac"):
        raise InputError(f'`{name}` must be "hc1", "hc3" or "hac", not {value!r}.')
    return value.lower()


def _policy(name: str, value: Any) -> Any:
    if value not in ("indicator", "skip", "mean", "error"):
        choices = '"indicator", "skip", "mean" or "error"'
        raise InputError(f"`{name}` must be {choices}, not {value!r}.")
    return value


def _finite_numbers(name: str, value: Any) -> Any:
    try:
        numbers = np.array(value, np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.ndim not in (1, 2) or not np.isfinite(numbers).all():
        raise InputError(f"`{name}` must list finite numbers: the bias, then the weights.")
    return numbers.tolist()
