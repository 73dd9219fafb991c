"""A filter at rest: what it holds, and all that can be read from it or saved."""

import math
import os
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError, NoSuchPart
from widrow.jit.math import Samples
from widrow.models import storage
from widrow.models.filters.state import FilterState
from widrow.optimize.result import Result
from widrow.rules.base import Rule
from widrow.settings import brief

if TYPE_CHECKING:
    from widrow.summary import Summary


class LearnedFilter:
    """Settings, and the state that `Filter`'s verbs change."""

    task = "filter"
    _taps: int
    _rule: Rule
    _start: Samples | None
    _state: FilterState | None
    _fit_result: Result | None = None

    def summary(self) -> "Summary":
        """Return the weights as a table. Complex ones have a row of estimates for each part."""
        from widrow.summary import Summary  # SciPy's distributions are slow to import

        try:
            weights = self.weights.ravel()
        except NoSuchPart as lack:
            return Summary._of_remark(repr(self).strip("<>"), lack.problem)
        is_complex = weights.dtype.kind == "c"
        estimates = np.array([weights.real, weights.imag] if is_complex else weights, float)
        return Summary(
            names=self.feature_names,
            estimates=estimates,
            std_errors=np.full_like(estimates, np.nan),
            _title=repr(self).strip("<>"),
            _heading="tap",
            _groups=("real", "imaginary") if is_complex else ("weight",),
            _remark="A filter has no standard errors. For those, fit a Regressor to the delays.",
        )

    def merge(self, other: object) -> NoReturn:
        """Raise: no merger of filters is exact."""
        raise InputError(
            "Filters can't be merged, as each output rests on the samples before it. Let one"
            " filter learn both signals in turn, or fit it to them joined."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, for `load`. A save that is cut short leaves the old file."""
        storage.save_filter(path, self._taps, self._rule, self._start, self._state)

    @property
    def taps(self) -> int:
        return self._taps

    @property
    def rule(self) -> Rule:
        return self._rule

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that made this filter."""
        start = None if self._start is None else self._start.tolist()
        return {"taps": self._taps, "rule": self._rule, "start": start}

    @property
    def weights(self) -> Samples:
        """By rising delay, as `scipy.signal.lfilter` takes them. Channels × taps for several."""
        if self._state:
            self._state.adapter.check_linear()
            return self._state.presented(self._state.adapter.weights)
        weights = np.zeros((1, self._taps)) if self._start is None else self._start.copy()
        return weights[0] if len(weights) == 1 else weights

    @property
    def bias(self) -> float:
        """A filter has none."""
        return 0.0

    @property
    def feature_names(self) -> list[str]:
        """A name for each of the flattened `weights`."""
        channels = self._state.wiring.channels if self._state else self.weights.size // self._taps
        names = self._names or (["x"] if channels == 1 else [f"x{c}" for c in range(channels)])
        return [
            f"{name}[n-{k}]" if k else f"{name}[n]" for name in names for k in range(self._taps)
        ]

    @property
    def rows_seen(self) -> int:
        """The number of samples learned."""
        return int(self._state.line.totals[0]) if self._state else 0

    @property
    def metrics(self) -> dict[str, float]:
        """`mae` and `rmse` of every sample learned so far, each predicted before it was."""
        return metrics_of(self._state.line.totals) if self._state else {}

    @property
    def fit_result(self) -> Result | None:
        """How the last `fit` of this object went. A model file doesn't keep it."""
        return self._fit_result

    def __repr__(self) -> str:
        return f"<Filter({self._taps}, {brief(self._rule)}) after {self.rows_seen:,} samples>"

    def __setstate__(self, fields: dict[str, Any]) -> None:
        state = fields["_state"]  # a copy, or a shallow copy of the filter would share it
        vars(self).update(fields, _state=state and state.copy())

    @property
    def _names(self) -> list[str] | None:
        return self._state.names if self._state else None


def metrics_of(totals: Floats) -> dict[str, float]:
    count, absolute, squares = totals.tolist()
    return {"mae": absolute / (count or math.nan), "rmse": math.sqrt(squares / (count or math.nan))}
