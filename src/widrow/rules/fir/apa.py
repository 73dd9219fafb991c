"""The affine projection algorithm (APA).

textbook   here
P          `order`
A          the last P windows of the line, newest first, which are never copied
AAᴴ        `gram`
d - Aw     `errors`, kept up to date after each step
δI         Δ, a diagonal that is only as large as each row needs
"""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import inline
from widrow.jit.math import Samples, squared
from widrow.linalg.vectors import axpy, dot, vdot
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span
from widrow.rules.fir.step_control import GradientFilter, StepSizeControl
from widrow.rules.sgd.descent import StepRule
from widrow.rules.sgd.nlms import PAUSE_FLOOR, normalized_step
from widrow.schedules import Schedule
from widrow.settings import not_negative, validate, whole

MOST_ORDER = 64
_ROUNDING = 1e-9


@dataclass(frozen=True)
class AffineProjection(StepRule):
    """Ozeki and Umeda's rule: NLMS on the last few samples at once, for coloured input.

        w ← w + step_size · Aᴴ(AAᴴ + Δ)⁻¹(d - Aw)

    The rows of A are the last `order` windows, and d has their targets. Δ is the least
    diagonal that leaves each row `floor` times the recent mean ‖x‖² apart from the newer ones:
    at order 1 this is `NLMS`. Costs O(order·taps + order³) a sample.

    >>> wd.Filter(2, AffineProjection(2, 1)).learn([1, 1, 2], [3, 4, 7]).error.round(6)
    array([3., 1., 0.])
    """

    order: int = 4
    step_size: float | Schedule = 0.5
    _: KW_ONLY
    floor: float = PAUSE_FLOOR

    def __post_init__(self) -> None:
        validate(self, order=whole(1, MOST_ORDER), step_size=normalized_step, floor=not_negative)

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        spec = spec.in_double()
        return FirAPA(
            spec, StepSizeControl(spec, self.step_size, Squared(), self.floor), self.order
        )


@dataclass(init=False)
class FirAPA(GradientFilter):
    """The row of A for a sample that was not learned counts as all zeros."""

    gram: Samples = field(metadata=saved("gram"))
    """AAᴴ, on and below the diagonal."""
    errors: Samples = field(metadata=saved("errors"))
    """d - Aw, under the present weights."""
    is_learned: Floats = field(metadata=saved("is_learned"))
    _lower: Samples
    _gains: Samples
    _ridges: Floats
    """The diagonal of Δ."""

    def __init__(self, spec: FilterSpec, control: StepSizeControl, order: int) -> None:
        super().__init__(spec, control)
        self.gram, self._lower = np.zeros((2, order, order), spec.dtype)
        self.errors, self._gains = np.zeros((2, order), spec.dtype)
        self.is_learned, self._ridges = np.zeros((2, order))

    @property
    def lookback(self) -> int:
        return super().lookback + len(self.errors) - 1

    @inline
    def step(self, span: Span, n: int) -> bool:
        w, x, weight = self.weights, span.window(n, len(self.weights)).values, span.weight(n)
        y = span.outputs[n] = dot(w, x)
        before, energy = self.control.load(), vdot(x, x).real
        if not self.control.learns(weight, energy):
            self.push(span, n, 0.0, 0.0)
            return True
        if self.control.must_reset(before, y, weight, energy):
            w[:] = self.gram[:] = self.errors[:] = self.is_learned[:] = y = span.outputs[n] = 0.0
        _, state, is_stable = self.control.gain(before, y, span.targets[n], weight, energy)
        if not is_stable:
            return False
        self.control.store(state)
        self.push(span, n, span.targets[n] - y, energy)
        self.solve_gains(self.control.floor * state.mean_energy)
        step_size = weight * before.step_size
        # w ← w + μ·Aᴴ·gains, which leaves the errors at e - μ·(e - Δ·gains).
        for i in range(len(self.errors)):
            axpy(step_size * self._gains[i], span.window(n - i, len(w)).values, w)
            self.errors[i] -= step_size * (self.errors[i] - self._ridges[i] * self._gains[i])
        return True

    @inline
    def push(self, span: Span, n: int, error: complex, energy: float) -> None:
        """Move the rows along, and put sample n first. It is left out if `energy` is 0."""
        x, gram = span.window(n, len(self.weights)).values, self.gram
        for i in range(len(gram) - 1, 0, -1):
            self.errors[i], self.is_learned[i] = self.errors[i - 1], self.is_learned[i - 1]
            for j in range(i, 0, -1):
                gram[i, j] = gram[i - 1, j - 1]
            both = energy > 0 and self.is_learned[i] > 0
            gram[i, 0] = vdot(x, span.window(n - i, len(x)).values) if both else 0.0
        gram[0, 0], self.errors[0], self.is_learned[0] = energy, error, energy > 0

    @inline
    def solve_gains(self, least: float) -> None:
        """Solve (AAᴴ + Δ)·gains = errors by a Cholesky factor with inverted pivots."""
        lower, gains = self._lower, self._gains
        for i in range(len(gains)):
            pivot, gain = self.gram[i, i].real, self.errors[i]
            for j in range(i):
                entry = self.gram[i, j]
                for k in range(j):
                    entry -= lower[i, k] * lower[j, k].conjugate()
                lower[i, j] = entry * lower[j, j]
                pivot, gain = pivot - squared(lower[i, j]), gain - lower[i, j] * gains[j]
            held = max(pivot, least, _ROUNDING * self.gram[i, i].real, self.control.silence)
            lower[i, i], self._ridges[i] = 1 / np.sqrt(held), held - pivot
            gains[i] = gain * lower[i, i]
        for i in range(len(gains) - 1, -1, -1):
            gains[i] *= lower[i, i]
            for j in range(i):
                gains[j] -= lower[i, j].conjugate() * gains[i]
