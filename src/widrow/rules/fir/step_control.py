"""Step-size control for the gradient filters: the schedule, normalisation, and divergence.

    textbook           here
    μ                  `step_size`, from the schedule
    ‖x‖²               `energy`
    δ, of ε-NLMS       `floor` times `mean_energy`, as a lower bound on ‖x‖² and not a term
    μ·e/‖x‖², or μ·e   `gain`, the multiple of conj(x) that is added to w

Tying δ to the input's level is a heuristic, which makes one setting suit any units.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline
from widrow.jit.math import Samples, largest_sample, squared
from widrow.losses import Loss, Squared
from widrow.persist.schema import saved
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.schedules import Schedule, as_schedule

MEMORY = 100_000
"""The mean of ‖x‖² is over about this many samples."""
ERROR_MEMORY = 300
"""Error powers are means over about this many samples."""
DIVERGENCE = 1e12
"""An |output|² of this many times the largest |target|² can only come from an unstable step."""
TOO_LARGE = 4.0
"""An |output|², as a multiple of the largest that was expected."""
RISE = 30.0
"""Input that stays under this multiple of its first ‖x‖² has had no quiet opening."""
OPENING = 64
"""Among fewer samples than this, the largest target is often small by chance."""


@inline
def is_spike(y: Any, max_target: float, samples: float, excess: float) -> bool:
    """Heuristic: whether an output comes from weights that have fitted only noise.

    After a quiet opening such weights are huge, and the floor is no help, since it follows the
    level so far. The sign is an output over twice the largest target, from a filter whose recent
    errors are not even 6 dB below its targets:
    `excess` is their power less a quarter of the targets'.
    """
    if squared(y) <= TOO_LARGE * max_target or excess <= 0:
        return False
    return bool(squared(y) > TOO_LARGE * max_target * (OPENING / (samples + 1.0)) ** 3)


class StepState(NamedTuple):
    """What the control has seen. A loop keeps it in registers, and stores it if all went well."""

    updates: float
    step_size: float
    mean_energy: float
    max_energy: float
    max_target: float
    """The largest |target|²."""
    start_norm: float
    """‖w‖² at the start, which may give outputs far from the targets."""
    excess: float
    """As for `is_spike`."""

    @inline
    def max_output(self) -> float:
        """Return the largest |output|² that the targets and the first weights account for."""
        return self.max_target + self.start_norm * self.max_energy


@dataclass(init=False)
class StepSizeControl(Record):
    """The settings of a gradient rule, and its `StepState`."""

    loss: Loss
    schedule: Schedule
    normalizes: bool
    floor: float
    silence: float
    """A sample whose ‖x‖² is no more than this is not learned."""
    block: float
    """The samples for each update."""
    projects: bool
    """Whether steps up to 2 are stable, however large the outputs."""
    divergence: float
    state: Floats = field(metadata=saved("state"))
    opening: Floats = field(metadata=saved("initial_power"))
    """The mean ‖x‖² of the first `OPENING` updates, or 0 until then."""

    def __init__(
        self, spec: FilterSpec, step_size: float | Schedule, loss: Loss, floor: float | None = None
    ) -> None:
        """A `floor` makes the rule a normalised one."""
        self.loss, self.schedule = loss, as_schedule(step_size)
        self.normalizes, self.floor = floor is not None, floor or 0.0
        self.silence = largest_sample(spec.dtype) ** -2 if self.normalizes else -1.0
        self.block = 1.0
        self.projects = self.normalizes and loss == Squared()
        self.divergence = DIVERGENCE if math.isfinite(loss.runaway[0]) else math.inf
        self.state = np.zeros(len(StepState._fields))
        self.state[1], self.opening = self.schedule.at(0.0), np.zeros(1)

    @inline
    def load(self) -> StepState:
        s = self.state
        return StepState(s[0], s[1], s[2], s[3], s[4], s[5], s[6])

    @inline
    def store(self, state: StepState) -> None:
        s = self.state
        s[0], s[1], s[2], s[3], s[4], s[5], s[6] = state

    @inline
    def learns(self, weight: float, energy: float) -> bool:
        """Whether a sample counts. A normalised rule passes over silence."""
        return weight > 0 and energy > self.silence

    @inline
    def must_reset(self, state: StepState, y: Any, weight: float, energy: float) -> bool:
        """Whether to zero the weights, and so the output y, before a sample is learned."""
        return (
            self.floor > 0
            and is_spike(y, state.max_output(), state.updates * self.block, state.excess)
            and energy > RISE * self.opening[0]
            and self.cannot_diverge(weight * state.step_size)  # or this would hide a divergence
        )

    @inline
    def after_sample(self, state: StepState, target: Any, e: Any, energy: float) -> StepState:
        """Take a sample's sizes into the maxima and the excess."""
        s, square = state, squared(target)
        max_energy, max_target = max(s.max_energy, energy), max(s.max_target, square)
        # The tiny term keeps a long run of exact zeros from making a slow subnormal number.
        excess = (1 - 1 / ERROR_MEMORY) * s.excess + (squared(e) - 0.25 * square - 1e-290)
        return StepState(s[0], s[1], s[2], max_energy, max_target, s[5], excess)

    @inline
    def after_update(self, state: StepState, e: Any, energy: float) -> StepState:
        """Take an update's ‖x‖² into the mean, and move on to the next step size."""
        updates, mean_energy = state.updates + 1, state.mean_energy
        if self.normalizes:
            mean_energy += (energy - mean_energy) * (
                1 / min(updates, max(MEMORY / self.block, 16.0))
            )
            if updates == OPENING:
                self.opening[0] = mean_energy
        step_size, s = self.schedule.following(updates, state.step_size, squared(e)), state
        return StepState(updates, step_size, mean_energy, s[3], s[4], s[5], s[6])

    @inline
    def gain(
        self, state: StepState, y: Any, target: Any, weight: float, energy: float
    ) -> tuple[Any, StepState, bool]:
        """Return the multiple of conj(x) to add to w, the next state, and whether it is stable."""
        e, mu = target - y, weight * state.step_size
        state = self.after_update(self.after_sample(state, target, e, energy), e, energy)
        # LMS: μ·e.   NLMS: μ·e / max(‖x‖², δ).   Another loss puts its influence in place of e.
        scale = mu / max(energy, self.floor * state.mean_energy) if self.normalizes else mu
        gain = scale * self.loss.influence(e)
        return gain, state, self.is_stable(state, squared(y) + squared(gain * energy), mu)

    @inline
    def is_stable(self, state: StepState, size: float, step_size: float) -> bool:
        """Whether an output, of which `size` is the square, can come from a stable step."""
        if size <= self.divergence * state.max_output():
            return True
        return self.cannot_diverge(step_size) and size < math.inf

    @inline
    def cannot_diverge(self, step_size: float) -> bool:
        return self.divergence == math.inf or (self.projects and step_size <= 2)


@dataclass(init=False)
class GradientFilter(FilterLearner):
    """The learner of a rule with a step size."""

    control: StepSizeControl = field(metadata=saved("step_control"))
    l2: float

    def __init__(self, spec: FilterSpec, control: StepSizeControl, l2: float = 0.0) -> None:
        super().__init__(spec)
        self.control, self.l2 = control, l2

    def stable_step(self, x: Samples, targets: Samples, sample_weights: Floats) -> float:
        state, taps = self.control.load(), len(self.weights) // self.channels
        largest = np.fmax.reduce(np.abs(targets), initial=math.sqrt(state.max_target))
        heaviest = sample_weights.max() if len(sample_weights) else 1.0
        curvature = heaviest * self.control.loss.steepest(largest)
        if self.control.normalizes:
            return float(1 / curvature)
        energy = max(state.max_energy, window_energies(x, taps).max())
        return float(2 / self.lipschitz(curvature, energy))

    @property
    def objective(self) -> tuple[Loss, float, float]:
        return self.control.loss, self.l2, 0.0

    def lipschitz(self, curvature: float, energy: float) -> float:
        """Return the Lipschitz constant of a sample's gradient, given the loss's and ‖x‖²."""
        return curvature * energy + self.l2

    def set_weights(self, weights: Samples) -> None:
        super().set_weights(weights)
        self.control.store(self.control.load()._replace(start_norm=squared(weights).sum()))


def window_energies(x: Samples, taps: int) -> Floats:
    """Return ‖x‖² after each of samples × channels, to the rounding of the loudest."""
    sums = np.cumsum(np.pad(squared(x).sum(axis=1), (taps, 0)))
    energies: Floats = sums[taps:] - sums[:-taps]
    return energies
