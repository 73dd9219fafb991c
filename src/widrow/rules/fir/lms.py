"""The LMS filter, with its normalised, leaky, sign-error and sign-data forms.

    y = w·x;   e = d - y;   w ← (1 - μ·l2)·w + g·conj(x)

    LMS    g = μ·e
    NLMS   g = μ·e/‖x‖²

`StepSizeControl.gain` gives g. This is the plain form, which takes a few samples at a time.
`lms_fast.py` has the same filter for longer runs.
"""

import math
from dataclasses import dataclass

from widrow.jit import inline
from widrow.jit.math import sign
from widrow.linalg.vectors import axpy, dot, vdot
from widrow.rules.fir.base import FilterSpec, Span
from widrow.rules.fir.step_control import GradientFilter, StepSizeControl


@dataclass(init=False)
class FirLMS(GradientFilter):
    sign_data: bool
    """Whether the update is along the signs of x, and not along x."""

    def __init__(
        self, spec: FilterSpec, control: StepSizeControl, l2: float = 0.0, sign_data: bool = False
    ) -> None:
        super().__init__(spec, control, l2)
        self.sign_data = sign_data

    @inline
    def step(self, span: Span, n: int) -> bool:
        w, x, weight = self.weights, span.window(n, len(self.weights)).values, span.weight(n)
        y = span.outputs[n] = dot(w, x)
        energy, before = vdot(x, x).real, self.control.load()
        if self.sign_data:
            energy = 0.0
            for t in range(len(x)):
                energy += abs(x[t].real) + abs(x[t].imag)
        if not self.control.learns(weight, energy):
            return True
        if self.control.must_reset(before, y, weight, energy):
            w[:] = y = span.outputs[n] = 0.0
        gain, state, is_stable = self.control.gain(before, y, span.targets[n], weight, energy)
        if not is_stable:
            return False
        self.control.store(state)
        if self.l2 or self.sign_data:
            for t in range(len(w)):
                direction = sign(x[t]) if self.sign_data else x[t]
                w[t] = (1 - before.step_size * self.l2) * w[t] + gain * direction.conjugate()
        else:
            axpy(gain, x, w)  # w ← w + g·conj(x)
        return True

    def lipschitz(self, curvature: float, energy: float) -> float:
        along = math.sqrt(2 * len(self.weights) * energy) if self.sign_data else energy
        return curvature * along + self.l2
