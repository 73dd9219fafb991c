"""What a user sets on a model, apart from its rule."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from widrow.errors import InputError
from widrow.settings import optional, switch, validate, whole

MOST_DEGREE = 20


@dataclass(frozen=True)
class Options:
    """Checked, and plain enough for JSON. `Regressor` says what each one means."""

    degree: int
    categorical: Any
    max_levels: int
    intercept: bool
    standardize: bool
    missing: str
    start: Any

    def __post_init__(self) -> None:
        validate(
            self,
            degree=whole(1, MOST_DEGREE),
            categorical=_columns,
            max_levels=whole(1),
            intercept=switch,
            standardize=switch,
            missing=_policy,
            start=optional(_finite_numbers),
        )

    @property
    def centres_products(self) -> bool:
        """Whether numbers are measured from the first row before they are multiplied.

        The square of a number with a large offset would have no digits left for its curve.
        """
        return self.degree > 1 and self.standardize and self.intercept and self.start is None


def _columns(name: str, value: Any) -> tuple[str | int, ...]:
    columns = [value] if isinstance(value, str | Integral) else value
    if isinstance(columns, Iterable):
        columns = list(columns)
        if all(isinstance(c, str | Integral) and not isinstance(c, bool) for c in columns):
            return tuple(str(c) if isinstance(c, str) else int(c) for c in columns)
    raise InputError(f"`{name}` must list the names or positions of columns, not {value!r}.")


def _policy(name: str, value: Any) -> Any:
    if value not in ("skip", "mean", "error"):
        raise InputError(f'`{name}` must be "skip", "mean" or "error", not {value!r}.')
    return value


def _finite_numbers(name: str, value: Any) -> Any:
    try:
        numbers = np.array(value, np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.ndim not in (1, 2) or not np.isfinite(numbers).all():
        raise InputError(f"`{name}` must list finite numbers: the bias, then the weights.")
    return numbers.tolist()
