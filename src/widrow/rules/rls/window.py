"""Least squares over a sliding window of the latest rows, by the two-stacks algorithm.

Downdating a factor would leave the rounding of each old row behind. So the window is cut in two:
the newer rows have running statistics, and the older rows have statistics for each of their
suffixes. The window's are those of one suffix merged with the running ones. When the older rows
have all left, the newer ones take their place.
"""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import elements, inline, noinline
from widrow.jit.simd import padded
from widrow.memory import require_memory
from widrow.persist.schema import Index, saved
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import DenseRow, Row
from widrow.rules.rls.base import MOST_CELLS, RLSBase, check_size
from widrow.rules.rls.statistics import StatsStack


def in_whole_ticks(span: float) -> int:
    return min(max(round(span), 1), 2**62)


def _slots(window: "SlidingWindow") -> Integers:
    """Return the ring's slots for the rows in the window, the oldest first."""
    oldest, stop, length = int(window.oldest), int(window.stop), len(window.times)
    return (oldest + np.arange(length)[: stop - oldest]) % length


def _target_slots(window: "SlidingWindow") -> Index:
    return np.s_[:, _slots(window)]


@dataclass(init=False)
class SlidingWindow(RLSBase):
    """The rows are in a ring buffer. Row number i is at i modulo its length."""

    span: int
    """In rows, or in the ticks that `elapse` is given."""
    is_timed: bool
    inputs: Floats = field(metadata=saved("window_inputs", part=_slots))
    targets: Floats = field(metadata=saved("window_targets", part=_target_slots))
    row_weights: Floats = field(metadata=saved("window_sample_weights", part=_slots))
    times: Integers = field(metadata=saved("window_times", part=_slots))
    bounds: Integers = field(metadata=saved("window_bounds"))
    clock: Integers = field(metadata=saved("clock"))
    _newer: StatsStack
    _suffixes: StatsStack
    _progress: Integers

    # The window has the rows numbered from `oldest` up to `stop`. The newer ones begin at `cut`.
    oldest, stop, cut = elements("bounds", 3)
    # Whether `_newer` and `_suffixes` are valid, the first row that `_newer` lacks, and whether
    # `stats` is up to date.
    is_built, newer_stop, is_merged = elements("_progress", 3)

    def __init__(self, problem: Problem, span: int, is_timed: bool, l2: float) -> None:
        check_size(problem, "RLS")
        width = 1 + problem.features
        length = problem.most_rows if is_timed else min(span, problem.most_rows)
        if length * problem.outputs * (width + 2) ** 2 > MOST_CELLS:
            raise InputError(
                f"A window of {length:,} rows is too long for {problem.features:,} features, as"
                " each row holds a factor. Use a shorter one, or RLS(half_life=...)."
            )
        cells = length * (problem.outputs * (width * (padded(width) + 4) + 6) + width + 2)
        require_memory(16 * cells, f"A window of {length:,} rows", "Use a shorter one.")
        super().__init__(problem, "RLS", l2)
        self.span, self.is_timed = span, is_timed
        self.inputs, self.targets = np.zeros((length, problem.features)), problem.zeros(length)
        self.row_weights, self.times = np.zeros(length), np.zeros(length, np.int64)
        self.bounds, self.clock = np.zeros(3, np.int64), np.zeros(1, np.int64)
        self._newer = StatsStack.start(problem.outputs, width)
        self._suffixes = StatsStack.start(problem.outputs * length, width)
        self._progress = np.zeros(3, np.int64)

    @inline
    def elapse(self, now: int) -> None:
        if self.is_timed:
            self.slide_to(now)

    @inline
    def slide_to(self, now: int) -> None:
        self.clock[0] = now
        while self.oldest < self.stop:
            if now - self.times[self.oldest % len(self.times)] < self.span:
                break
            self.oldest, self.is_merged = self.oldest + 1, False

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.slide_to(self.clock[0] if self.is_timed else self.rows[0])
        slot = self.stop % len(self.times)
        self.inputs[slot] = 0.0
        x.add_to(self.inputs[slot], 1.0)
        for k in range(len(targets)):
            self.targets[k, slot] = targets[k]
        self.row_weights[slot], self.times[slot] = weight, self.clock[0]
        self.stop, self.is_merged = self.stop + 1, False

    @inline
    def refresh(self) -> None:
        if not self.is_merged:
            self.merge_parts()

    @noinline
    def merge_parts(self) -> None:
        if self.cut < self.oldest:
            self.cut, self.is_built = self.stop, False
        length = len(self.times)
        for k in range(len(self.targets)):
            if not self.is_built:
                self.build_suffixes(k)
                self._newer.clear(k)
            for i in range(self.newer_stop if self.is_built else self.cut, self.stop):
                self.add_stored(self._newer, k, k, i % length)
            if self.oldest < self.cut:
                self.stats.put(k, self._suffixes, k * length + self.oldest % length)
                self.stats.of(k).merge(self._newer.of(k))
            else:
                self.stats.put(k, self._newer, k)
            self.solved_at[k] = -1
        self.is_built, self.newer_stop, self.is_merged = True, self.stop, True

    @inline
    def build_suffixes(self, k: int) -> None:
        length = len(self.times)
        for i in range(self.cut - 1, self.oldest - 1, -1):
            entry = k * length + i % length
            if i + 1 < self.cut:
                self._suffixes.put(entry, self._suffixes, k * length + (i + 1) % length)
            else:
                self._suffixes.clear(entry)
            self.add_stored(self._suffixes, entry, k, i % length)

    @inline
    def add_stored(self, stack: StatsStack, entry: int, k: int, slot: int) -> None:
        x, weight = DenseRow(self.inputs[slot]), self.row_weights[slot]
        stack.of(entry).add(x, self.targets[k, slot], weight, self.constant, 1.0)

    def check_state(self) -> None:
        oldest, stop, cut = self.bounds
        if not (0 <= oldest <= stop <= oldest + len(self.times) and 0 <= cut <= stop):
            raise ValueError("its window is out of range")

    def negate_output(self, k: int) -> None:
        self.targets[k] *= -1
        self.is_built = self.is_merged = False

    def add_class(self, k: int) -> None:
        self.targets[k] = -1.0
        self.is_built = self.is_merged = False
