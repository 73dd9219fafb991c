"""How far each sample may move the weights: the step size, the floor for pauses, and divergence."""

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
"""The level is the mean ‖x‖² over about this many samples."""
_OPENING = 4
"""Updates. One sample is often tiny by chance, but so many in a row are not."""
_RISE = 4e5
"""A sample's power over the opening level, which is that of 2.5 samples: 60 dB."""
_TOO_LARGE = 4.0
"""An |output|², as a multiple of the largest that was expected."""
LEARN, DROP, FAIL = range(3)
"""What to do about a sample: make its update, set the weights to zero, or report a divergence."""


class StepSizeState(NamedTuple):
    """What a throttle has learned. A loop keeps it in registers, and stores it if all went well."""

    updates: float
    step_size: float
    level: float
    loudest: float
    """The largest ‖x‖²."""
    largest: float
    """The largest |target|²."""
    head_start: float
    """‖w‖² at the start, which may give outputs far from the targets."""

    @inline
    def expected(self) -> float:
        """Return the largest |output|² that the targets and the first weights account for."""
        return self.largest + self.head_start * self.loudest


@dataclass
class StepSizeControl(Record):
    """The settings of a gradient rule, and its `StepSizeState`."""

    loss: Loss
    schedule: Schedule
    normalizes: bool
    floor: float
    """The share of the level below which a normalised rule's ‖x‖² doesn't fall."""
    silence: float
    memory: float
    """In updates."""
    filling: float
    """The updates that it takes to fill the line."""
    projects: bool
    """Whether steps up to 2 are stable, however large the outputs."""
    runaway: float
    state: Floats = field(metadata=saved("state"))
    opening: Floats = field(metadata=saved("initial_power"))
    """The level of the first few updates. It is seldom read, so it takes no register."""

    @classmethod
    def start(
        cls, spec: FilterSpec, step_size: float | Schedule, loss: Loss, floor: float | None = None
    ) -> "StepSizeControl":
        """A `floor` makes the rule a normalised one."""
        schedule, normalizes = as_schedule(step_size), floor is not None
        return cls(
            loss=loss,
            schedule=schedule,
            normalizes=normalizes,
            floor=floor or 0.0,
            silence=largest_sample(spec.dtype) ** -2 if normalizes else -1.0,
            memory=float(MEMORY),
            filling=float(spec.taps),
            projects=normalizes and loss == Squared(),
            runaway=1e12 if math.isfinite(loss.runaway[0]) else math.inf,
            state=np.array(StepSizeState(0.0, schedule.at(0.0), 0.0, 0.0, 0.0, 0.0)),
            opening=np.zeros(1),
        )

    @inline
    def pace(self) -> StepSizeState:
        state = self.state
        return StepSizeState(state[0], state[1], state[2], state[3], state[4], state[5])

    @inline
    def keep(self, pace: StepSizeState) -> None:
        state = self.state
        state[0], state[1], state[2], state[3], state[4], state[5] = pace

    @inline
    def learns(self, weight: float, energy: float) -> bool:
        """Whether a sample counts. A normalised rule passes over silence."""
        return weight > 0 and energy > self.silence

    @inline
    def noted(self, pace: StepSizeState, target: Any, energy: float) -> StepSizeState:
        """Take a sample's sizes into the extremes."""
        loudest, largest = max(pace.loudest, energy), max(pace.largest, squared(target))
        return StepSizeState(
            pace.updates, pace.step_size, pace.level, loudest, largest, pace.head_start
        )

    @inline
    def advanced(self, pace: StepSizeState, e: Any, energy: float) -> StepSizeState:
        """Count an update: the level takes in its ‖x‖², and the step size is the next one's."""
        updates, level = pace.updates + 1, pace.level
        if self.normalizes:
            level += (energy - level) * (1 / min(updates, self.memory))
            if updates <= _OPENING:
                self.opening[0] = level
        step_size = self.schedule.following(updates, pace.step_size, squared(e))
        return StepSizeState(updates, step_size, level, pace.loudest, pace.largest, pace.head_start)

    @inline
    def gain_for(
        self, pace: StepSizeState, y: Any, target: Any, weight: float, energy: float
    ) -> tuple[Any, StepSizeState, int]:
        """Return the multiple of conj(x) to add to w, the next pace, and what to do."""
        e, step_size = target - y, weight * pace.step_size
        pace = self.advanced(self.noted(pace, target, energy), e, energy)
        scale = step_size / max(energy, self.floor * pace.level) if self.normalizes else step_size
        gain = scale * self.loss.influence(e)
        size = squared(y) + squared(gain * energy)
        if size <= _TOO_LARGE * pace.expected():  # one comparison settles nearly every sample
            return gain, pace, LEARN
        if not self.is_safe(pace, size, step_size):
            return gain, pace, FAIL
        return gain, pace, DROP if self.is_misled(pace, squared(y), energy, step_size) else LEARN

    @inline
    def is_safe(self, pace: StepSizeState, size: float, step_size: float) -> bool:
        """Whether an output, of which `size` is the square, can come from a stable step."""
        if size <= self.runaway * pace.expected():
            return True
        return self.cannot_run(step_size) and size < math.inf

    @inline
    def cannot_run(self, step_size: float) -> bool:
        return self.runaway == math.inf or (self.projects and step_size <= 2)

    @inline
    def is_misled(self, pace: StepSizeState, size: float, energy: float, step_size: float) -> bool:
        """Whether the weights are noise that was learned from a faint opening, as of a fade.

        The floor is no help there, since it follows the level so far. Such weights are dropped.
        """
        return (
            size > _TOO_LARGE * pace.expected()
            and self.floor > 0
            and energy > _RISE * self.opening[0] * min(pace.updates, self.filling)
            and self.cannot_run(step_size)  # or this would hide a divergence
        )


@dataclass(kw_only=True)
class GradientFilter(FilterLearner):
    """The adapter of a rule with a step size."""

    throttle: StepSizeControl = field(metadata=saved("step_control"))

    def stable_step(self, x: Samples, targets: Samples, row_weights: Floats) -> float:
        pace, taps = self.throttle.pace(), len(self.weights) // self.channels
        largest = np.fmax.reduce(np.abs(targets), initial=math.sqrt(pace.largest))
        gain = (row_weights.max() if len(row_weights) else 1.0) * self.throttle.loss.steepest(
            largest
        )
        if self.throttle.normalizes:
            return float(1 / gain)
        return float(2 / self.reaction(gain, max(pace.loudest, window_energies(x, taps).max())))

    def reaction(self, gain: float, energy: float) -> float:
        """Return how much of a sample's error a unit step takes away, at most."""
        return gain * energy

    def begin_at(self, weights: Samples) -> None:
        super().begin_at(weights)
        self.throttle.keep(self.throttle.pace()._replace(head_start=squared(weights).sum()))


def window_energies(x: Samples, taps: int) -> Floats:
    """Return ‖x‖² after each of samples × channels, to the rounding of the loudest."""
    sums = np.cumsum(np.pad(squared(x).sum(axis=1), (taps, 0)))
    energies: Floats = sums[taps:] - sums[:-taps]
    return energies
