"""Learning one signal from the recent samples of another."""

import math
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from widrow.arrays import Floats
from widrow.errors import DivergenceError, InputError, NoSuchPart
from widrow.jit.math import Samples, largest_sample
from widrow.memory import require_memory
from widrow.models.base import BaseModel, Header
from widrow.models.filter_state import FilterSettings, FilterState, fit_filter
from widrow.models.run import Run
from widrow.models.signals import Signals, one_sample, path_taps, signals, starting_weights
from widrow.persist.schema import Arrays
from widrow.rules.auto.auto import Auto
from widrow.rules.base import Rule
from widrow.rules.fir.base import FilterSpec
from widrow.rules.registry import chosen_rule
from widrow.settings import brief, switch, whole

if TYPE_CHECKING:
    from widrow.summary import Summary


MOST_WEIGHTS = 2**22
_TYPES = "float32", "float64", "complex64", "complex128"


class Filter(BaseModel[FilterState]):
    """An adaptive FIR filter: prediction[n] = Σ weights[k]·x[n-k] + bias.

    Args:
        taps: The length of the delay line, which starts empty.
        rule: How to learn. None is `Auto()`, which chooses its own step.
        start: The first weights, for `Auto` or a gradient rule.
        secondary_path: The taps of what lies between the filter's output and the error, as in
            active noise control. The prediction is then what comes out of that path.

    `x` is samples, or samples × channels. Signals may be complex, and single precision is kept.

    >>> x = np.random.default_rng(0).normal(size=5000)
    >>> model = Filter(3)
    >>> run = model.learn(x, np.convolve(x, [1, 0.5, 0.25])[:5000])
    >>> model.weights.round(3)
    array([1.  , 0.5 , 0.25])
    """

    task = "filter"

    def __init__(
        self,
        taps: int,
        rule: Rule | str | None = None,
        *,
        start: ArrayLike | None = None,
        secondary_path: ArrayLike | None = None,
    ) -> None:
        taps, rule = whole(1, MOST_WEIGHTS)("taps", taps), chosen_rule(rule, Auto(), start)
        rule.check_streams()
        first = None if start is None else starting_weights(start, taps)
        path = None if secondary_path is None else path_taps(secondary_path, MOST_WEIGHTS)
        self._settings = FilterSettings(taps, rule, first, path)

    def learn(self, x: Any, y: Any, *, sample_weight: Any = None, history: bool = False) -> Run:
        """Predict each sample of `y` and then learn it, going on from the present state.

        A sample whose target is NaN, or whose weight is 0, is predicted and not learned. So are
        all of them if `y` is None. With `history`, the `Run` has the weights after every sample.
        """
        given = signals(x, y, sample_weight, self._names)
        state = self._state_for(given)
        state.learner.check_targets(given.targets)
        if switch("history", history):
            state.learner.check_linear()
        outputs, errors, trace, totals = state.learn(
            given.x, given.targets, given.sample_weights, bool(history)
        )
        self._state = state if len(outputs) else self._state
        dtype = state.spec.dtype
        return Run(
            metrics=_metrics(totals),
            skipped=0,
            skipped_by_column={},
            prediction=outputs.astype(dtype, copy=False),
            error=errors.astype(dtype, copy=False),
            weights=state.by_delay(trace[:, :-1]) if history else None,
            bias=trace[:, -1].astype(dtype) if history else None,
        )

    def learn_one(self, x: Any, y: Any) -> Any:
        """Learn one sample: a number, or one for each channel. Return the output before that."""
        state = self._state
        try:
            if state and (output := state.learn_sample(x, y)) is not None:
                return output
            return self.learn(self._one(x), None if y is None else self._one(y)).prediction.item()
        except (InputError, DivergenceError) as error:
            error.row = None if error.row is None else self.rows_seen
            raise

    def fit(self, x: Any, y: Any, *, sample_weight: Any = None) -> Self:
        """Forget everything, then take the optimum for these samples. `learn` goes on from there.

        That is the Wiener solution, unless the rule has another loss or a penalty. The signals
        may start from rest, or be an excerpt. `metrics` start from the fit's scores.
        """
        given = signals(x, y, sample_weight, None)
        state = self._new_state(*given.form)
        state.learner.check_targets(given.targets)
        self._fit_result, self._state = fit_filter(state, given), state
        return self

    def predict(self, x: Any) -> Samples:
        """Filter `x`, going on from the samples in the line. Neither line nor weights change."""
        given = signals(x, None, None, self._names)
        return self._state_for(given).predict(given.x)

    def predict_one(self, x: Any) -> Any:
        """Return the output that one more sample would give."""
        return self.predict(self._one(x)).item()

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

    @property
    def taps(self) -> int:
        return self._settings.taps

    @property
    def rule(self) -> Rule:
        return self._settings.rule

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that made this filter."""
        given = self._settings._asdict().items()
        return {k: value.tolist() if isinstance(value, np.ndarray) else value for k, value in given}

    @property
    def weights(self) -> Samples:
        """By rising delay, as `scipy.signal.lfilter` takes them. Channels × taps for several."""
        if self._state:
            self._state.learner.check_linear()
            return self._state.by_delay(self._state.learner.weights)
        start = self._settings.start
        weights = np.zeros((1, self.taps)) if start is None else start.copy()
        return weights[0] if len(weights) == 1 else weights

    @property
    def bias(self) -> Any:
        """The offset that `Auto` finds. It is 0 for the other rules."""
        return self._state.learner.bias.item() if self._state else 0.0

    @property
    def feature_names(self) -> list[str]:
        """A name for each of the flattened `weights`."""
        channels = self._state.spec.channels if self._state else self.weights.size // self.taps
        names = self._names or (["x"] if channels == 1 else [f"x{c}" for c in range(channels)])
        return [f"{name}[n-{k}]" if k else f"{name}[n]" for name in names for k in range(self.taps)]

    @property
    def rows_seen(self) -> int:
        """The number of samples learned."""
        return int(self._state.line.totals[0]) if self._state else 0

    @property
    def metrics(self) -> dict[str, float]:
        """`mae` and `rmse` of every sample learned so far, each predicted before it was."""
        return _metrics(self._state.line.totals) if self._state else {}

    def __repr__(self) -> str:
        return f"<Filter({self.taps}, {brief(self.rule)}) after {self.rows_seen:,} samples>"

    def _to_file(self) -> tuple[Header, Arrays]:
        """Settings that are arrays may be complex, which JSON can't hold."""
        arrays = {k: v for k, v in self._settings._asdict().items() if isinstance(v, np.ndarray)}
        return {"settings": {"taps": self.taps, "rule": self.rule}}, arrays

    @classmethod
    def _from_file(cls, header: Header, arrays: Arrays) -> Self:
        given: Header = {name: arrays.get(name) for name in ("start", "secondary_path")}
        model, state = cls(**header["settings"], **given), header["state"]
        if state is not None:
            if state["dtype"] not in _TYPES or not state["channels"] > 0:
                raise ValueError("its signals can't be")
            form = state["channels"], np.dtype(state["dtype"]), state["names"]
            model._state = model._new_state(*form, capacity=int(state["capacity"]))
            model._state.restore(arrays)
        return model

    @property
    def _names(self) -> list[str] | None:
        return self._state.names if self._state else None

    def _state_for(self, given: Signals) -> FilterState:
        """Return a state that can take these signals: the present one, if it is wide enough."""
        (channels, dtype, names), state = given.form, self._state
        if state is None:
            return self._new_state(channels, dtype, names)
        _check_channels(channels, state.spec.channels)
        dtype = np.result_type(state.spec.dtype, dtype)
        return state if dtype == state.spec.dtype else state.copy(dtype)

    def _new_state(
        self, channels: int, dtype: np.dtype[Any], names: list[str] | None, capacity: int = 0
    ) -> FilterState:
        taps, _, start, path = self._settings
        if start is not None:
            _check_channels(channels, len(start))
        if any(given is not None and given.dtype == complex for given in (start, path)):
            dtype = np.result_type(dtype, 1j)
        if taps * channels > MOST_WEIGHTS:
            raise InputError(f"Taps × channels may be up to {MOST_WEIGHTS:,}. Use fewer.")
        # The fast paths keep the line once for each SIMD lane, and a call copies the state.
        what = f"A filter of {taps * channels:,} weights"
        require_memory(400 * max(taps, 1024) * channels, what, "Use fewer taps.")
        return FilterState(self._settings, FilterSpec(taps, channels, dtype, capacity), names)

    def _one(self, sample: Any) -> Any:
        """Return a sample as a signal. A plain number doesn't widen a filter's precision."""
        if self._state and isinstance(sample, int | float | complex):
            dtype = np.result_type(self._state.spec.dtype, 0j if np.iscomplexobj(sample) else 0)
            if not abs(sample) >= largest_sample(dtype):  # NaN fits any type
                return np.array([sample], dtype)
        return one_sample(sample)


def _metrics(totals: Floats) -> dict[str, float]:
    count, absolute, squares = totals.tolist()
    return {"mae": absolute / (count or math.nan), "rmse": math.sqrt(squares / (count or math.nan))}


def _check_channels(given: int, known: int) -> None:
    if given != known:
        raise InputError(f"x has {given} channels and the filter has {known}. Give it all.")
