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
_OPENING = 4
"""Updates. One sample is often tiny by chance, but so many in a row are not."""
_RISE = 4e5
"""A sample's power over the opening level, which is that of 2.5 samples: 60 dB."""
_TOO_LARGE = 4.0
"""An |output|², as a multiple of the largest that was expected."""
UPDATE, RESET, DIVERGED = range(3)
"""What to do about a sample: make its update, set the weights to zero, or report a divergence."""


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
    memory: float
    """In updates."""
    filling: float
    """The updates that it takes to fill the line."""
    projects: bool
    """Whether steps up to 2 are stable, however large the outputs."""
    divergence: float
    """An |output|² past this multiple of `max_output` can only come from an unstable step."""
    state: Floats = field(metadata=saved("state"))
    opening: Floats = field(metadata=saved("initial_power"))
    """The level of the first few updates. It is seldom read, so it takes no register."""

    def __init__(
        self, spec: FilterSpec, step_size: float | Schedule, loss: Loss, floor: float | None = None
    ) -> None:
        """A `floor` makes the rule a normalised one."""
        self.loss, self.schedule = loss, as_schedule(step_size)
        self.normalizes, self.floor = floor is not None, floor or 0.0
        self.silence = largest_sample(spec.dtype) ** -2 if self.normalizes else -1.0
        self.memory, self.filling = float(MEMORY), float(spec.taps)
        self.projects = self.normalizes and loss == Squared()
        self.divergence = 1e12 if math.isfinite(loss.runaway[0]) else math.inf
        self.state = np.zeros(len(StepState._fields))
        self.state[1], self.opening = self.schedule.at(0.0), np.zeros(1)

    @inline
    def load(self) -> StepState:
        s = self.state
        return StepState(s[0], s[1], s[2], s[3], s[4], s[5])

    @inline
    def store(self, state: StepState) -> None:
        s = self.state
        s[0], s[1], s[2], s[3], s[4], s[5] = state

    @inline
    def learns(self, weight: float, energy: float) -> bool:
        """Whether a sample counts. A normalised rule passes over silence."""
        return weight > 0 and energy > self.silence

    @inline
    def after_sample(self, state: StepState, target: Any, energy: float) -> StepState:
        """Take a sample's sizes into the maxima."""
        updates, step_size, mean_energy, max_energy, max_target, start_norm = state
        max_energy, max_target = max(max_energy, energy), max(max_target, squared(target))
        return StepState(updates, step_size, mean_energy, max_energy, max_target, start_norm)

    @inline
    def after_update(self, state: StepState, e: Any, energy: float) -> StepState:
        """Take an update's ‖x‖² into the mean, and move on to the next step size."""
        updates, mean_energy = state.updates + 1, state.mean_energy
        if self.normalizes:
            mean_energy += (energy - mean_energy) * (1 / min(updates, self.memory))
            if updates <= _OPENING:
                self.opening[0] = mean_energy
        step_size = self.schedule.following(updates, state.step_size, squared(e))
        return StepState(updates, step_size, mean_energy, state[3], state[4], state[5])

    @inline
    def gain(
        self, state: StepState, y: Any, target: Any, weight: float, energy: float
    ) -> tuple[Any, StepState, int]:
        """Return the multiple of conj(x) to add to w, the next state, and what to do."""
        e, mu = target - y, weight * state.step_size
        state = self.after_update(self.after_sample(state, target, energy), e, energy)
        # LMS: μ·e.   NLMS: μ·e / max(‖x‖², δ).   Another loss puts its influence in place of e.
        scale = mu / max(energy, self.floor * state.mean_energy) if self.normalizes else mu
        gain = scale * self.loss.influence(e)
        size = squared(y) + squared(gain * energy)
        if size <= _TOO_LARGE * state.max_output():  # one comparison settles nearly every sample
            return gain, state, UPDATE
        if not self.is_stable(state, size, mu):
            return gain, state, DIVERGED
        return gain, state, RESET if self.fits_noise(state, squared(y), energy, mu) else UPDATE

    @inline
    def is_stable(self, state: StepState, size: float, step_size: float) -> bool:
        """Whether an output, of which `size` is the square, can come from a stable step."""
        if size <= self.divergence * state.max_output():
            return True
        return self.cannot_diverge(step_size) and size < math.inf

    @inline
    def cannot_diverge(self, step_size: float) -> bool:
        return self.divergence == math.inf or (self.projects and step_size <= 2)

    @inline
    def fits_noise(self, state: StepState, size: float, energy: float, step_size: float) -> bool:
        """Heuristic: whether the weights have fitted the noise of a faint opening, as of a fade.

        The floor is no help there, since it follows the level so far. Such weights are reset.
        """
        return (
            size > _TOO_LARGE * state.max_output()
            and self.floor > 0
            and energy > _RISE * self.opening[0] * min(state.updates, self.filling)
            and self.cannot_diverge(step_size)  # or this would hide a divergence
        )


@dataclass(init=False)
class GradientFilter(FilterLearner):
    """The learner of a rule with a step size."""

    control: StepSizeControl = field(metadata=saved("step_control"))

    def __init__(self, spec: FilterSpec, control: StepSizeControl) -> None:
        super().__init__(spec)
        self.control = control

    def stable_step(self, x: Samples, targets: Samples, sample_weights: Floats) -> float:
        state, taps = self.control.load(), len(self.weights) // self.channels
        largest = np.fmax.reduce(np.abs(targets), initial=math.sqrt(state.max_target))
        heaviest = sample_weights.max() if len(sample_weights) else 1.0
        curvature = heaviest * self.control.loss.steepest(largest)
        if self.control.normalizes:
            return float(1 / curvature)
        energy = max(state.max_energy, window_energies(x, taps).max())
        return float(2 / self.lipschitz(curvature, energy))

    def lipschitz(self, curvature: float, energy: float) -> float:
        """Return the Lipschitz constant of a sample's gradient, given the loss's and ‖x‖²."""
        return curvature * energy

    def set_weights(self, weights: Samples) -> None:
        super().set_weights(weights)
        self.control.store(self.control.load()._replace(start_norm=squared(weights).sum()))


def window_energies(x: Samples, taps: int) -> Floats:
    """Return ‖x‖² after each of samples × channels, to the rounding of the loudest."""
    sums = np.cumsum(np.pad(squared(x).sum(axis=1), (taps, 0)))
    energies: Floats = sums[taps:] - sums[:-taps]
    return energies
