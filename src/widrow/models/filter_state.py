"""All that a filter has learned, and the one call that learns more."""

import threading
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.errors import InputError, notify
from widrow.jit import Bound, Record
from widrow.jit.math import Samples, largest_sample, squared
from widrow.models.base import Header
from widrow.models.signals import UNWEIGHTED, Signals
from widrow.optimize.result import Result
from widrow.persist.schema import Arrays, fill, learned_arrays, to_arrays
from widrow.rules.base import Progress, Rule
from widrow.rules.core.learner import Nonlinear
from widrow.rules.fir.base import DelayLine, FilterLearner, FilterSpec, learn_samples
from widrow.rules.fir.filtered_x import FilteredX
from widrow.rules.fir.wrapper import TappedDelayWrapper

_CALL = 2**16
"""Samples for each call of the kernel, between which Python can take an interrupt."""


class FilterSettings(NamedTuple):
    """The checked arguments of a `Filter`."""

    taps: int
    rule: Rule
    start: Samples | None
    """Channels × taps."""
    secondary_path: Samples | None


class FilterState:
    """A rule's learner on a delay line. Unlike a table model's state, it learns in place."""

    def __init__(self, settings: FilterSettings, spec: FilterSpec, names: list[str] | None) -> None:
        self.settings, self.spec, self.names = settings, spec, names
        self._build()

    def to_file(self) -> tuple[Header, Arrays]:
        """Return the header's `state`, and the arrays."""
        spec = self.spec
        header = {"channels": spec.channels, "dtype": spec.dtype.name, "capacity": spec.capacity}
        return header | {"names": self.names}, to_arrays(self._records())

    def restore(self, arrays: Arrays) -> None:
        """Fill a fresh state from the arrays of a model file."""
        fill(self._records(), arrays)
        self.learner.check_state()

    def copy(self, dtype: np.dtype[Any] | None = None) -> "FilterState":
        """Return a twin, which may have a wider type."""
        spec = replace(self.spec, dtype=dtype or self.spec.dtype)
        twin = FilterState(self.settings, spec, self.names)
        twin._take(self._arrays)
        return twin

    def set_capacity(self, capacity: int) -> None:
        """Take over the arrays that a fit has left larger."""
        arrays = self._gathered()
        self.spec = replace(self.spec, capacity=capacity)
        self._build()
        self._take(arrays)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.settings, self.spec, self.names, self._arrays

    def __setstate__(self, fields: tuple[Any, ...]) -> None:
        self.settings, self.spec, self.names, arrays = fields
        self._build()  # the arrays are views, which a pickle would part from their memory
        self._take(arrays)

    def learn(
        self, x: Samples, targets: Samples, sample_weights: Floats, history: bool
    ) -> tuple[Samples, Samples, Samples, Floats]:
        """Return the outputs, errors, trace and totals of these samples; or change nothing."""
        working, count, totals = self.learner.weights.dtype, len(x), self.line.totals
        outputs, errors = np.empty(count, working), np.empty(count, working)
        trace = np.empty((count * history, self.spec.width + 1), working)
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
                    stable = self.learner.stable_step(self.after_past(x), targets, sample_weights)
                    raise self.settings.rule.diverged(
                        start + done, stable, self._way_out(sample_weights)
                    )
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
        self.learner.check_targets(self._target)
        return self._output.item() if self._run_sample() else None

    def predict(self, x: Samples) -> Samples:
        if not len(x):
            return np.empty(0, self.spec.dtype)
        with self._scratch_lock:
            return self.learner.apply(self.after_past(x)).astype(self.spec.dtype, copy=False)

    def by_delay(self, weights: Samples) -> Samples:
        """Turn the learner's weights, on the last axis, into taps or channels × taps."""
        lines = weights.reshape(*weights.shape[:-1], self.spec.taps, self.spec.channels)
        lines = lines[..., ::-1, :].swapaxes(-1, -2).astype(self.spec.dtype, order="C")
        return lines[..., 0, :] if self.spec.channels == 1 else lines

    def after_past(self, x: Samples) -> Samples:
        """Return samples × channels, after as many earlier ones as the learner reads."""
        past = self.line.past.reshape(-1, self.spec.channels)
        return np.concatenate([past, x], dtype=np.result_type(past, x))

    def _way_out(self, sample_weights: Floats) -> str:
        """Name what would cure a divergence, other than a smaller step."""
        if (heaviest := sample_weights.max(initial=0)) > 1:
            return f"scale down `sample_weight`, which multiplies the step by up to {heaviest:g}"
        return "the default rule, which has no step size"

    def _is_plain(self, x: Any) -> bool:
        fits = type(x) is np.ndarray and x.shape == self._sample.shape
        return fits and x.dtype == self.spec.dtype and np.abs(x).max() <= self._largest

    def _build(self) -> None:
        _, rule, start, path = self.settings
        learner, start = (
            rule.start_filter(self.spec),
            None if start is None else start.T[::-1].ravel(),
        )
        if learner is not None and start is not None:
            learner.set_weights(start)
        self.learner: FilterLearner = learner or TappedDelayWrapper(self.spec, rule, start)
        if path is not None:
            self.learner.check_linear()
            self.learner = FilteredX(self.spec, self.learner, path)
        self.line = DelayLine(self.spec, self.learner)
        self._arrays = self._gathered()
        working = self.learner.weights.dtype
        self._sample = np.zeros(self.spec.channels, working)
        self._target, self._output, error = np.zeros((3, 1), working)
        no_trace = np.empty((0, self.spec.width), working)
        one = self._sample, self._target, UNWEIGHTED, self._output, error, no_trace
        self._run = Bound(learn_samples, self.learner, self.line)
        self._run_sample = Bound(learn_samples, self.learner, self.line, *one)
        self._largest = largest_sample(self.spec.dtype)
        self._numbers: Any = (float, int, np.float32, np.integer)
        self._numbers += (complex, np.complex64) * (working.kind == "c")
        self._scratch_lock = threading.Lock()

    def _records(self) -> dict[str, Record]:
        return {"filter": self.learner, "delay_line": self.line}

    def _gathered(self) -> dict[str, NDArray[Any]]:
        return learned_arrays(self.learner, "learner") | learned_arrays(self.line, "line")

    def _take(self, arrays: dict[str, NDArray[Any]]) -> None:
        for name, array in self._arrays.items():
            shared = tuple(map(slice, np.minimum(array.shape, arrays[name].shape)))
            array[shared] = arrays[name][shared]  # a wider type may have less SIMD padding


_STALLED = (
    "The fit stopped short of the optimal weights, because x is over 100 dB weaker at some"
    " frequencies than at others. Trust its outputs on such input, but not its weights. Use fewer"
    " taps or a lower sampling rate."
)


def fit_filter(state: FilterState, given: Signals) -> Result:
    """Take a fresh filter to the optimum. Leave the end of `x` in the line, and score the fit."""
    from widrow.rules.fir.fit import fit_weights  # SciPy is slow to import
    from widrow.rules.fir.wiener import MOST_WEIGHTS

    weights = given.sample_weights if len(given.sample_weights) else np.ones(len(given.x))
    weights = np.where(np.isnan(given.targets), 0.0, weights)
    if not weights.any():
        raise InputError("There is nothing to fit: no sample has a target.")
    (taps, rule, _, path), double = state.settings, state.spec.in_double().dtype
    x = inputs = given.x.astype(double, copy=False)
    targets = np.where(weights, given.targets, 0).astype(double, copy=False)
    outer = learner = state.learner
    if isinstance(outer, FilteredX):
        learner, inputs = outer.inner, outer.reference(state.after_past(x))
    unknown = taps - 1 + (0 if path is None else len(path) - 1)
    task = inputs, targets, weights, unknown, float(np.finfo(given.x.dtype).eps)
    if isinstance(learner, TappedDelayWrapper):
        if learner.is_convolution and state.spec.width <= MOST_WEIGHTS:
            weights = fit_weights(learner, *task)[1]
        rows = np.pad(inputs, [(taps - 1, 0), (0, 0)])
        steps = list(learner.fit(rule, rows, targets, weights))
        errors = targets - learner.apply(rows)
    else:
        solution, weights = fit_weights(learner, *task)
        learner.warm_start(solution, inputs, np.where(weights, targets, np.nan))
        errors, converged = solution.errors, solution.converged
        cost = float(weights @ squared(errors) / weights.sum() / 2)
        message = "Solved the Wiener-Hopf equations." if converged else _STALLED
        steps = [Progress(cost, converged, message, notice=not converged)]
    if steps[-1].notice:
        notify(steps[-1].message)
    if isinstance(outer, FilteredX):
        outer.resume_after(state.after_past(x))
    sizes = np.abs(errors[weights > 0])
    state.line.totals[:] = len(sizes), sizes.sum(), sizes @ sizes
    state.line.past[:] = state.after_past(x).ravel()[x.size :]
    point = state.by_delay(learner.weights)
    if isinstance(learner, TappedDelayWrapper):
        point = learner.learner.parameters() if isinstance(learner.learner, Nonlinear) else point
        state.set_capacity(learner.learner.capacity)
    costs = [step.cost for step in steps]
    return Result._of_fit(point, costs, steps[-1].converged, steps[-1].message)
