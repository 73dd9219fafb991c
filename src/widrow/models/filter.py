"""Learning one signal from the recent samples of another."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from widrow.errors import DivergenceError, InputError
from widrow.jit.math import Samples, largest_sample
from widrow.models.filters.fit import fit_filter
from widrow.models.filters.learned import LearnedFilter, metrics_of
from widrow.models.filters.signals import Signals, one_sample, signals, starting_weights
from widrow.models.filters.state import FilterState
from widrow.models.run import Run
from widrow.rules.base import Rule
from widrow.rules.filters.adapter import Wiring
from widrow.rules.nlms import NLMS
from widrow.rules.registry import chosen_rule
from widrow.settings import switch, whole

MOST_WEIGHTS = 2**22


class Filter(LearnedFilter):
    """An adaptive FIR filter: prediction[n] = Σ weights[k]·x[n-k].

    Args:
        taps: The length of the delay line, which starts empty.
        rule: How to learn. None is `NLMS()`.
        start: A gradient rule's first weights.

    `x` is samples, or samples × channels. Signals may be complex, and single precision is kept.

    >>> x = np.random.default_rng(0).normal(size=500)
    >>> model = Filter(3)
    >>> run = model.learn(x, np.convolve(x, [1, 0.5, 0.25])[:500])
    >>> model.weights.round(6)
    array([1.  , 0.5 , 0.25])
    """

    def __init__(
        self, taps: int, rule: Rule | str | None = None, *, start: ArrayLike | None = None
    ) -> None:
        self._taps = whole(1, MOST_WEIGHTS)("taps", taps)
        self._rule = chosen_rule(rule, NLMS(), start)
        self._rule.check_streams()
        self._start = None if start is None else starting_weights(start, self._taps)
        self._state = None

    def learn(self, x: Any, y: Any, *, sample_weight: Any = None, history: bool = False) -> Run:
        """Predict each sample of `y` and then learn it, going on from the present state.

        A sample whose target is NaN, or whose weight is 0, is predicted and not learned. So are
        all of them if `y` is None. With `history`, the `Run` has the weights after every sample.
        """
        given = signals(x, y, sample_weight, self._names)
        state = self._state_for(given)
        state.adapter.check_targets(given.targets)
        if switch("history", history):
            state.adapter.check_linear()
        outputs, errors, trace, totals = state.learn(
            given.x, given.targets, given.sample_weights, bool(history)
        )
        self._state = state if len(outputs) else self._state
        dtype = state.wiring.dtype
        return Run(
            metrics=metrics_of(totals),
            skipped=0,
            skipped_by_column={},
            prediction=outputs.astype(dtype, copy=False),
            error=errors.astype(dtype, copy=False),
            weights=state.presented(trace) if history else None,
            bias=np.zeros(len(outputs)) if history else None,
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
        """Forget everything, then take the Wiener solution. `learn` goes on from there.

        That is the least-squares filter for these samples. `metrics` start from its scores.
        """
        given = signals(x, y, sample_weight, None)
        state = self._new_state(*given.form)
        state.adapter.check_targets(given.targets)
        self._fit_result, self._state = fit_filter(state, given), state
        return self

    def predict(self, x: Any) -> Samples:
        """Filter `x`, going on from the samples in the line. Neither line nor weights change."""
        given = signals(x, None, None, self._names)
        return self._state_for(given).predict(given.x)

    def predict_one(self, x: Any) -> Any:
        """Return the output that one more sample would give."""
        return self.predict(self._one(x)).item()

    def _state_for(self, given: Signals) -> FilterState:
        """Return a state that can take these signals: the present one, if it is wide enough."""
        (channels, dtype, names), state = given.form, self._state
        if state is None:
            return self._new_state(channels, dtype, names)
        _check_channels(channels, state.wiring.channels)
        dtype = np.result_type(state.wiring.dtype, dtype)
        return state if dtype == state.wiring.dtype else state.copy(dtype)

    def _new_state(
        self, channels: int, dtype: np.dtype[Any], names: list[str] | None, room: int = 0
    ) -> FilterState:
        if (start := self._start) is not None:
            _check_channels(channels, len(start))
            dtype = np.result_type(dtype, 1j if start.dtype == complex else 0.0)
        if self._taps * channels > MOST_WEIGHTS:
            raise InputError(f"Taps × channels may be up to {MOST_WEIGHTS:,}. Use fewer.")
        return FilterState(self._rule, Wiring(self._taps, channels, dtype, room), start, names)

    def _one(self, sample: Any) -> Any:
        """Return a sample as a signal. A plain number doesn't widen a filter's precision."""
        if self._state and isinstance(sample, int | float | complex):
            dtype = np.result_type(self._state.wiring.dtype, 0j if np.iscomplexobj(sample) else 0)
            if not abs(sample) >= largest_sample(dtype):  # NaN fits any type
                return np.array([sample], dtype)
        return one_sample(sample)


def _check_channels(given: int, known: int) -> None:
    if given != known:
        raise InputError(f"x has {given} channels and the filter has {known}. Give it all.")
