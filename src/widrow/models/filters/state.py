"""All that a filter has learned, and the one call that learns more."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.jit import Bound
from widrow.jit.math import Samples, largest_sample
from widrow.persist.schema import learned_arrays
from widrow.rules.base import Rule
from widrow.rules.filters.adapter import Adapter, Wiring
from widrow.rules.filters.line import Line, run
from widrow.rules.filters.tabular import Tabular
from widrow.rules.nlms import NLMS

_CALL = 2**16
"""Samples for each call of the kernel, between which Python can take an interrupt."""
UNWEIGHTED = np.empty(0)


class FilterState:
    """A rule's adapter on a delay line. Unlike a table model's state, it learns in place."""

    def __init__(
        self, rule: Rule, wiring: Wiring, start: Samples | None, names: list[str] | None
    ) -> None:
        self.rule, self.wiring, self.start, self.names = rule, wiring, start, names
        self._build()

    def copy(self, dtype: np.dtype[Any] | None = None) -> "FilterState":
        """Return a twin, which may have a wider type."""
        wiring = replace(self.wiring, dtype=dtype or self.wiring.dtype)
        twin = FilterState(self.rule, wiring, self.start, self.names)
        twin._take(self._arrays)
        return twin

    def make_room(self, room: int) -> None:
        """Take over the arrays that a fit has left larger."""
        arrays = self._gathered()
        self.wiring = replace(self.wiring, room=room)
        self._build()
        self._take(arrays)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.rule, self.wiring, self.start, self.names, self._arrays

    def __setstate__(self, fields: tuple[Any, ...]) -> None:
        self.rule, self.wiring, self.start, self.names, arrays = fields
        self._build()  # the arrays are views, which a pickle would part from their memory
        self._take(arrays)

    def learn(
        self, x: Samples, targets: Samples, sample_weights: Floats, history: bool
    ) -> tuple[Samples, Samples, Samples, Floats]:
        """Return the outputs, errors, trace and totals of these samples; or change nothing."""
        working, count, totals = self.adapter.weights.dtype, len(x), self.line.totals
        outputs, errors = np.empty(count, working), np.empty(count, working)
        trace = np.empty((count * history, self.wiring.width), working)
        before = {name: array.copy() for name, array in self._arrays.items()}
        earlier = totals.copy()
        try:
            totals[:] = 0.0
            for start in range(0, count, _CALL):
                part = slice(start, start + _CALL)
                inputs, wanted = x[part].astype(working, copy=False), targets[part]
                given = inputs.ravel(), wanted.astype(working, copy=False), sample_weights[part]
                done = self._run(*given, outputs[part], errors[part], trace[part])
                if done < len(wanted):
                    self._take(before)
                    stable = self.adapter.stable_step(self.after_past(x), targets, sample_weights)
                    raise self.rule.diverged(start + done, stable, self._way_out(sample_weights))
        except BaseException:
            self._build()
            self._take(before)
            raise
        own = totals.copy()
        totals += earlier
        return outputs, errors, trace, own

    def learn_sample(self, x: Any, target: Any) -> Any:
        """Return the output; or None, with nothing changed, if the sample needs `learn`."""
        if not isinstance(target, self._numbers) or abs(target) > self._largest:
            return None
        if isinstance(x, self._numbers) and len(self._sample) == 1 and abs(x) <= self._largest:
            self._sample[0] = x
        elif self._is_plain(x):
            self._sample[:] = x
        else:
            return None
        self._target[0] = target
        self.adapter.check_targets(self._target)
        return self._output.item() if self._run_sample() else None

    def predict(self, x: Samples) -> Samples:
        if not len(x):
            return np.empty(0, self.wiring.dtype)
        with self._scratch_lock:
            return self.adapter.apply(self.after_past(x)).astype(self.wiring.dtype, copy=False)

    def presented(self, weights: Samples) -> Samples:
        """Turn the adapter's weights, on the last axis, into taps or channels × taps."""
        lines = weights.reshape(*weights.shape[:-1], self.wiring.taps, self.wiring.channels)
        lines = lines[..., ::-1, :].swapaxes(-1, -2).astype(self.wiring.dtype, order="C")
        return lines[..., 0, :] if self.wiring.channels == 1 else lines

    def after_past(self, x: Samples) -> Samples:
        """Return samples × channels, after as many earlier ones as the adapter reaches."""
        past = self.line.past.reshape(-1, self.wiring.channels)
        return np.concatenate([past, x], dtype=np.result_type(past, x))

    def _way_out(self, sample_weights: Floats) -> str:
        """Name what would cure a divergence, other than a smaller step."""
        if (heaviest := sample_weights.max(initial=0)) > 1:
            return f"scale down `sample_weight`, which multiplies the step by up to {heaviest:g}"
        return "RLS()" if isinstance(self.rule, NLMS) else "NLMS()"

    def _is_plain(self, x: Any) -> bool:
        fits = type(x) is np.ndarray and x.shape == self._sample.shape
        return fits and x.dtype == self.wiring.dtype and np.abs(x).max() <= self._largest

    def _build(self) -> None:
        adapter = self.rule.start_filter(self.wiring)
        start = None if self.start is None else self.start.T[::-1].ravel()
        if adapter is not None and start is not None:
            adapter.begin_at(start)
        self.adapter: Adapter = adapter or Tabular.start(self.wiring, self.rule, start)
        self.line = Line.start(self.wiring, self.adapter)
        self._arrays = self._gathered()
        working = self.adapter.weights.dtype
        self._sample = np.zeros(self.wiring.channels, working)
        self._target, self._output, error = np.zeros((3, 1), working)
        no_trace = np.empty((0, self.wiring.width), working)
        one = self._sample, self._target, UNWEIGHTED, self._output, error, no_trace
        self._run = Bound(run, self.adapter, self.line)
        self._run_sample = Bound(run, self.adapter, self.line, *one)
        self._largest = largest_sample(self.wiring.dtype)
        self._numbers: Any = (float, int, np.float32, np.integer)
        self._numbers += (complex, np.complex64) * (working.kind == "c")
        self._scratch_lock = threading.Lock()

    def _gathered(self) -> dict[str, NDArray[Any]]:
        return learned_arrays(self.adapter, "adapter") | learned_arrays(self.line, "line")

    def _take(self, arrays: dict[str, NDArray[Any]]) -> None:
        for name, array in self._arrays.items():
            array[...] = arrays[name]
