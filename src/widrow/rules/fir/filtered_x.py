"""Filtered-x adaptation, for a filter whose output reaches the error through a secondary path.

    textbook   here
    s          `path`, such as a loudspeaker, the air and a microphone in active noise control
    y = w·x    the filter's own output, which drives that path
    e          d - s∗y
    x′ = s∗x   the filtered reference, which takes the place of x in the update

A gradient rule learns from e itself, which is the textbook's FxLMS: w ← w + μ·e·conj(x′). The
other rules assume that an error comes from the present weights, so they learn from d - w·x′, as
in modified FxLMS.
"""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import elements, inline
from widrow.jit.math import Samples, copy, squared
from widrow.linalg.vectors import dot
from widrow.persist.schema import saved
from widrow.rules.fir.base import DelayLine, FilterLearner, FilterSpec, Span, convolve
from widrow.rules.fir.lms import FirLMS
from widrow.rules.fir.step_control import DIVERGENCE


@dataclass(init=False)
class FilteredX(FilterLearner):
    inner: FilterLearner = field(metadata=saved("inner"))
    """The rule's own learner, whose weights and bias these are."""
    filtered: DelayLine = field(metadata=saved("filtered_reference"))
    drive: Samples = field(metadata=saved("outputs"))
    """The latest y, oldest first."""
    maxima: Floats = field(metadata=saved("max_target"))
    (max_target,) = elements("maxima", 1)
    """The largest |d|². The inner learner can't tell a divergence, since its targets grow too."""
    uses_error: bool
    _path: Samples
    """Oldest first, like `drive`."""
    _sample: Samples
    """x′ for each channel, and then the inner learner's target and output."""

    def __init__(self, spec: FilterSpec, inner: FilterLearner, path: Samples) -> None:
        self.inner, self.filtered, self.channels = inner, DelayLine(spec, inner), spec.channels
        self.weights, self.offsets, self._padded = inner.weights, inner.offsets, inner._padded
        dtype, self.uses_error = inner.weights.dtype, isinstance(inner, FirLMS)
        self._path, self.drive = path[::-1].astype(dtype), np.zeros(len(path), dtype)
        self.maxima = np.zeros(1)
        self._sample = np.zeros(spec.channels + 2, dtype)

    @property
    def lookback(self) -> int:
        return max(super().lookback, len(self._path) - 1)

    @inline
    def step(self, span: Span, n: int) -> bool:
        w, s, y, channels = self.weights, self._path, self.drive, self.channels
        newest = dot(w, span.window(n, len(w)).values)
        span.outputs[n] = dot(s[:-1], y[1:]) + s[-1] * newest + self.bias
        largest = max(self.max_target, squared(span.targets[n]) if span.weight(n) else 0.0)
        if (
            self.uses_error
            and span.weight(n)
            and squared(span.outputs[n]) > DIVERGENCE * largest > 0
        ):
            return False
        recent, sample = span.window(n, len(s) * channels).values, self._sample
        sample[:] = 0
        for k in range(len(s)):
            for c in range(channels):
                sample[c] += s[k] * recent[np.uint64(k * channels + c)]
        target, output, weight = sample[-2:-1], sample[-1:], span.sample_weights[n : n + 1]
        one = self.filtered.push(sample[:channels], target, weight, output)
        target[0] = span.targets[n]
        if self.uses_error:  # the target that leaves the inner learner with the error e
            target[0] += dot(w, one.window(0, len(w)).values) - span.outputs[n]
        if not self.inner.adapt(one):
            return False
        self.filtered.advance(one)
        copy(y[1:], y)
        y[-1], self.max_target = newest, largest
        return True

    def reference(self, x: Samples) -> Samples:
        """Return x′ for samples × channels that begin with the past."""
        x = x[self.lookback + 1 - len(self._path) :]
        return np.column_stack([convolve(channel, self._path[::-1]) for channel in x.T])

    def apply(self, x: Samples) -> Samples:
        y = np.concatenate([self.drive[1:], super().apply(x) - self.bias])
        outputs: Samples = convolve(y, self._path[::-1]) + self.bias
        return outputs

    def resume_after(self, x: Samples) -> None:
        """Fill the lines as if the present weights had filtered `x`, which begins with the past."""
        y = np.concatenate([self.drive, super().apply(x) - self.bias])
        filtered = np.concatenate([self.filtered.past, self.reference(x).ravel()])
        self.drive[:] = y[-len(self.drive) :]
        self.filtered.past[:] = filtered[len(filtered) - len(self.filtered.past) :]

    def check_state(self) -> None:
        self.inner.check_state()

    def check_targets(self, targets: Samples) -> None:
        self.inner.check_targets(targets)

    def stable_step(self, x: Samples, targets: Samples, sample_weights: Floats) -> float:
        """An error that arrives late divides the stable step by the length of the delay."""
        step = self.inner.stable_step(self.reference(x), targets, sample_weights)
        return step / len(self._path) if self.uses_error else step
