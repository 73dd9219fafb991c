"""The RLS filter, in QRD form: each input vector is rotated into a factor of Σ λⁿ·conj(x)·xᵀ.

`linalg/udu.py` has the update and its symbols. Three heuristics keep it bounded:

- While a line fills, exact least squares deconvolves the signal's onset, and its outputs can be
  many powers of ten too large. So for a short while after each onset they come from a *guarded*
  copy of the factor, whose pivots have a high floor. The exact one learns on.
- A floor keeps the weights of its direction where they are. If the filter has so far fitted only
  noise, as in a faint opening, then for a while after an onset the floors pull them to zero
  instead, as a ridge penalty would, and an output that is a spike is replaced by 0.
- Against wind-up, forgetting takes no pivot below a small share of its channel's energy.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import elements, inline, noinline
from widrow.jit.math import Samples, copy, squared
from widrow.linalg.udu import UDU, copy_factor, padded_rows
from widrow.linalg.udu_blocked import BLOCK_ROWS, FadingBlock
from widrow.linalg.vectors import dot
from widrow.losses import Loss, Squared
from widrow.persist.schema import Index, saved
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span, WienerSolution
from widrow.rules.fir.step_control import is_spike

MOST_WEIGHTS = 2_500
_ONSET = 1e6
"""A sample with this many times the channel's recent energy is an onset."""
_GUARD = 1e-2
"""The guarded floor, as a share of the channel's power."""
_WIND_UP, _ROUNDING = 1e-7, 1e-10
"""The exact floor with forgetting and without, as a share of the channel's energy."""
_RISE_TIME = 256
"""Samples, within which a steeply filtered signal comes up from rest."""
_LEAST_PIVOT = 1e-250
_EXACT, _GUARDED = 0, 1


def _unpadded(fir: "FirRLS") -> Index:
    return np.s_[..., : fir.diagonals.shape[1]]


@dataclass(init=False)
class FirRLS(FilterLearner):
    """The newest input is the first column, so the columns that an onset leaves empty come last."""

    forgetting: float
    l2: float
    uppers: Samples = field(metadata=saved("upper", part=_unpadded))
    diagonals: Floats = field(metadata=saved("diagonal"))
    thetas: Samples = field(metadata=saved("theta"))
    energies: Floats = field(metadata=saved("input_energies"))
    """Each channel's weighted sum of |x|². It fades only on samples that are not zero."""
    counts: Floats = field(metadata=saved("input_counts"))
    """The same sum of 1."""
    recent_energies: Floats = field(metadata=saved("recent_energies"))
    """The same sum of |x|², which fades by `_ONSET` over the length of the line."""
    fade: float
    onset: float
    """Infinite under a penalty, which is the textbook's guard."""
    guarded_for: Integers = field(metadata=saved("guarded_for"))
    """How many more learned samples get their outputs from the guarded factor."""
    history: Floats = field(metadata=saved("history", default=0))
    learned, error_energy, target_energy, max_target, shrinks_for = elements("history", 5)
    """Over all learned samples; and for how many more the floors pull the weights to zero."""
    _floors: Floats
    """Each staged sample's least pivots, for each factor."""
    _block: FadingBlock

    def __init__(self, spec: FilterSpec, forgetting: float, l2: float) -> None:
        spec = spec.in_double()
        width, channels, dtype = spec.width, spec.channels, spec.dtype
        if width > MOST_WEIGHTS:
            raise InputError(
                f"RLS takes up to {MOST_WEIGHTS:,} weights, as its cost grows with their square,"
                f" and this filter has {width:,}. Use FrequencyLMS() or AffineProjection()."
            )
        super().__init__(spec)
        self.forgetting, self.l2, self.fade = forgetting, l2, _ONSET ** (-1 / spec.taps)
        self.uppers = padded_rows(2 * width, width, dtype).reshape(2, width, -1)
        self.diagonals, self.thetas = np.full((2, width), l2), np.zeros((2, width), dtype)
        self.energies, self.counts, self.recent_energies = np.zeros((3, channels))
        self.onset, self.guarded_for = np.inf if l2 else _ONSET, np.zeros(1, np.int64)
        self.history = np.zeros(5)
        self._floors = np.zeros((2, BLOCK_ROWS, channels))
        self._block = FadingBlock(width, channels, dtype, has_empty=False)

    @property
    def objective(self) -> tuple[Loss, float, float]:
        return Squared(), 0.0, self.l2

    def warm_start(self, solution: WienerSolution, x: Samples, targets: Samples) -> None:
        super().warm_start(solution, x, targets)
        learned = np.count_nonzero(is_learned := ~np.isnan(targets))
        roots, width = solution.upper.diagonal().real, len(self.weights)
        self.uppers[_EXACT, :, :width] = unit = solution.upper / roots[:, None]
        self.thetas[_EXACT] = unit @ solution.weights[::-1]
        self.counts[:] = 1 / max(1 - self.forgetting, 1 / learned)
        share = self.counts[0] / learned  # no more is remembered than learning would
        self.diagonals[_EXACT] = share * roots**2
        self.energies[:] = share * squared(solution.upper[:, : self.channels]).sum(axis=0)
        self.recent_energies[:] = self.energies / self.counts
        sizes, errors = squared(targets[is_learned]), squared(solution.errors[is_learned])
        self.history[:4] = learned, errors.sum(), sizes.sum(), sizes.max()

    @inline
    def adapt(self, span: Span) -> int:
        count, first = len(span.outputs), 0
        while first < count and span.weight(first) == 0:  # the weights serve, and cost less
            span.outputs[first] = dot(self.weights, span.window(first, len(self.weights)).values)
            first += 1
        while first < count:
            taken, learned = self.plan_block(span, first)
            unshrunk = self.output(span, first) if self.shrinks_for else 0.0
            for which in range(1 + (self.guarded_for[0] > 0)):
                self.stage(span, first, taken, which)
                if self.shrinks_for:
                    self.shrink(self.factor(which))
                self._block.update(self.factor(which), taken)
            if self.shrinks_for:  # the block is this one sample
                self._block.predictions[0] = unshrunk
            done = self.write_outputs(span, first, taken)
            if done < first + taken:
                return done
            self.guarded_for[0] = max(self.guarded_for[0] - learned, 0)
            self.shrinks_for = max(self.shrinks_for - learned, 0)
            first += taken
        self.solve()
        return count

    @noinline
    def solve(self) -> None:
        """Bring `weights` up to date."""
        newest_first = self._block.rows[0, : len(self.weights)]
        self.factor(int(self.guarded_for[0] > 0)).back_substitute(newest_first)
        copy(newest_first[::-1], self.weights)

    @inline
    def output(self, span: Span, n: int) -> Any:
        self.solve()
        return dot(self.weights, span.window(n, len(self.weights)).values)

    @inline
    def plan_block(self, span: Span, first: int) -> tuple[int, int]:
        """Set the floors for a block of samples, which ends where the guard changes.

        Return how many samples it has, and how many of them are learned.
        """
        taken = learned = 0
        for r in range(min(BLOCK_ROWS, len(span.outputs) - first)):
            newest, weight = span.window(first + r, self.channels).values, span.weight(first + r)
            is_onset = weight > 0 and self.guarded_for[0] == 0 and self.has_onset(newest)
            if r > 0 and (is_onset or self.shrinks_for > 0 or 0 < self.guarded_for[0] == learned):
                break
            if is_onset:
                self.guard()
            taken += 1
            if weight > 0:
                learned += 1
                self.measure(newest, weight, r)
        return taken, learned

    @inline
    def has_onset(self, newest: Samples) -> bool:
        found = False
        for c in range(len(newest)):
            found |= squared(newest[-1 - c]) > self.onset * self.recent_energies[c]
        return found

    @inline
    def guard(self) -> None:
        self.guarded_for[0] = 2 * len(self.weights)
        copy_factor(self.factor(_EXACT), self.factor(_GUARDED))
        if self.error_energy >= self.target_energy / 4:
            self.shrinks_for = self.guarded_for[0] + _RISE_TIME

    @inline
    def shrink(self, factor: UDU) -> None:
        """Raise each pivot to the staged sample's floor, by an equation whose target is 0."""
        for k in range(len(factor.diagonal)):
            floor = self._block.floors[0, k % self.channels]
            if factor.diagonal[k] < floor:
                factor.theta[k] *= factor.diagonal[k] / floor
                factor.diagonal[k] = floor

    @inline
    def write_outputs(self, span: Span, first: int, taken: int) -> int:
        """Write the block's outputs, with 0 for a spike. Return where that stopped."""
        learned, largest = self.learned, self.max_target
        errors, targets = self.error_energy, self.target_energy
        for n in range(first, first + taken):
            y, d = self._block.predictions[np.uint64(n - first)], span.targets[np.uint64(n)]
            if not squared(y) < np.inf:
                return n
            if span.weight(n) > 0 and not self.l2:
                y = 0 * y if is_spike(y, largest, learned, errors - targets / 4) else y
                learned, largest = learned + 1, max(largest, squared(d))
                errors, targets = errors + squared(d - y), targets + squared(d)
            span.outputs[np.uint64(n)] = y
        self.learned, self.max_target = learned, largest
        self.error_energy, self.target_energy = errors, targets
        return first + taken

    @inline
    def measure(self, newest: Samples, weight: float, r: int) -> None:
        """Take a learned sample into its channels' sums, and set the floors of row r."""
        may_wind_up = self.forgetting < 1 and self.guarded_for[0] == 0
        for c in range(len(newest)):
            power = squared(newest[-1 - c])
            self.recent_energies[c] = max(self.fade * self.recent_energies[c] + power, 1e-250)
            if power > 0:
                self.energies[c] = self.forgetting * self.energies[c] + weight * power
                self.counts[c] = self.forgetting * self.counts[c] + 1
            self._floors[_EXACT, r, c] = (_WIND_UP if may_wind_up else _ROUNDING) * self.energies[c]
            if self.guarded_for[0]:
                self._floors[_GUARDED, r, c] = _GUARD * self.energies[c] / max(self.counts[c], 1.0)

    @inline
    def stage(self, span: Span, first: int, taken: int, which: int) -> None:
        block, width = self._block, len(self.weights)
        for r in range(taken):
            x, z, weight = (
                span.window(first + r, width).values,
                block.rows[r],
                span.weight(first + r),
            )
            for k in range(width):
                z[k] = x[width - 1 - k]
            block.weights[r], block.forgetting[r] = weight, self.forgetting if weight else 1.0
            block.targets[r] = span.targets[first + r] if weight else 0.0
            for c in range(self.channels):
                block.floors[r, c] = _LEAST_PIVOT + (self._floors[which, r, c] if weight else 0.0)

    @inline
    def factor(self, which: int) -> UDU:
        return UDU(self.uppers[which], self.diagonals[which], self.thetas[which])
