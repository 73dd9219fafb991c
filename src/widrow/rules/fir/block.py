"""LMS that holds its weights for a block of samples."""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Integers
from widrow.jit import inline
from widrow.jit.math import Samples, squared
from widrow.persist.schema import saved
from widrow.rules.fir.base import FilterSpec, Span
from widrow.rules.fir.step_control import GradientFilter, StepSizeControl


@dataclass(kw_only=True)
class Blockwise(GradientFilter):
    """w ← w + step_size·(mean of g·conj(x) - l2·w), after each `size` learned samples."""

    size: int
    l2: float
    gathered: Samples = field(metadata=saved("batch_sum"))
    pending: Integers = field(metadata=saved("batch_rows"))

    @classmethod
    def start(
        cls, spec: FilterSpec, throttle: StepSizeControl, size: int, l2: float
    ) -> "Blockwise":
        gathered, pending = np.zeros(spec.width, spec.dtype), np.zeros(1, np.int64)
        common = spec.common()
        return cls(
            **common, throttle=throttle, size=size, l2=l2, gathered=gathered, pending=pending
        )

    def reaction(self, gain: float, energy: float) -> float:
        return gain * energy + self.l2

    @inline
    def step(self, span: Span, n: int) -> bool:
        w, x, weight = self.weights, span.window(n, len(self.weights)), span.weight(n)
        y = span.outputs[n] = x.times(w)
        if weight == 0:
            return True
        e, energy = span.targets[n] - y, x.correlation(x).real
        pace = self.throttle.noted(self.throttle.pace(), span.targets[n], energy)
        gain = weight * pace.step_size / self.size * self.throttle.loss.influence(e)
        if not self.throttle.is_safe(pace, squared(y) + squared(gain * energy), pace.step_size):
            return False
        x.pull(self.gathered, gain)
        self.pending[0] += 1
        if self.pending[0] == self.size:
            for t in range(len(w)):
                w[t] = (1 - pace.step_size * self.l2) * w[t] + self.gathered[t]
            self.gathered[:], self.pending[0] = 0, 0
            pace = self.throttle.advanced(pace, e, energy)
        self.throttle.keep(pace)
        return True
