"""Least squares over the latest rows, exact at every row.

Taking a row out of a factor would leave its rounding behind. So the window is cut in two:
the newer rows have a running factor, and the older ones a factor for each of their suffixes.
The window is one of those merged with the running one. When the older rows have all left,
the newer ones take their place.
"""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import inline, noinline
from widrow.persist.schema import Index, saved
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import DenseRow, Row
from widrow.rules.rls.base import RLSBase
from widrow.rules.rls.statistics import FRACTIONS, StatsStack
from widrow.rules.rls.udu import MOST_CELLS, check_size

_OLDEST, _NEXT, _CUT = range(3)
_ADDED, _IS_MERGED = range(2)
_UNBUILT = -1, False


def in_whole_ticks(span: float) -> int:
    return min(max(round(span), 1), 2**62)


def _slots(window: "Windowed") -> Integers:
    """Return the ring's slots for the rows in the window, the oldest first."""
    oldest, stop, length = int(window.ends[_OLDEST]), int(window.ends[_NEXT]), len(window.times)
    return (oldest + np.arange(length)[: stop - oldest]) % length


def _target_slots(window: "Windowed") -> Index:
    return np.s_[:, _slots(window)]


@dataclass(init=False)
class Windowed(RLSBase):
    """The rows are in a ring. Row number i is at i modulo its length."""

    span: int
    """In rows, or in the ticks that `elapse` is given."""
    is_timed: bool
    inputs: Floats = field(metadata=saved("window_inputs", part=_slots))
    targets: Floats = field(metadata=saved("window_targets", part=_target_slots))
    row_weights: Floats = field(metadata=saved("window_sample_weights", part=_slots))
    times: Integers = field(metadata=saved("window_times", part=_slots))
    ends: Integers = field(metadata=saved("window_bounds"))
    """The oldest row, the one to come, and the first of the newer ones."""
    clock: Integers = field(metadata=saved("clock"))
    fractions: Floats = field(metadata=saved("fractional_weights"))
    """How many rows have ever had a weight that was not whole, in the window or out."""
    _newer: StatsStack
    _suffixes: StatsStack
    _marks: Integers
    """The first row that `_newer` lacks, or -1 before it is built; whether `pile` holds."""

    def __init__(self, problem: Problem, span: int, is_timed: bool, l2: float) -> None:
        check_size(problem, "RLS")
        width = 1 + problem.features
        length = problem.most_rows if is_timed else min(span, problem.most_rows)
        if length * problem.outputs * (width + 2) ** 2 > MOST_CELLS:
            raise InputError(
                f"A window of {length:,} rows is too long for {problem.features:,} features, as"
                " each row holds a factor. Use a shorter one, or RLS(half_life=...)."
            )
        super().__init__(problem, "RLS", l2)
        self.span, self.is_timed = span, is_timed
        self.inputs = np.zeros((length, problem.features))
        self.targets = problem.zeros(length)
        self.row_weights = np.zeros(length)
        self.times = np.zeros(length, np.int64)
        self.ends = np.zeros(3, np.int64)
        self.clock = np.zeros(1, np.int64)
        self.fractions = np.zeros(1)
        self._newer = StatsStack.start(problem.outputs, width)
        self._suffixes = StatsStack.start(problem.outputs * length, width)
        self._marks = np.array(_UNBUILT)

    @inline
    def elapse(self, now: int) -> None:
        if self.is_timed:
            self.move_to(now)

    @inline
    def move_to(self, now: int) -> None:
        ends, self.clock[0] = self.ends, now
        while ends[_OLDEST] < ends[_NEXT]:
            if now - self.times[ends[_OLDEST] % len(self.times)] < self.span:
                break
            ends[_OLDEST], self._marks[_IS_MERGED] = ends[_OLDEST] + 1, False

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.move_to(self.clock[0] if self.is_timed else self.rows[0])
        slot = self.ends[_NEXT] % len(self.times)
        self.inputs[slot] = 0.0
        x.add_to(self.inputs[slot], 1.0)
        for k in range(len(targets)):
            self.targets[k, slot] = targets[k]
        self.fractions[0] += weight != np.floor(weight)
        self.row_weights[slot], self.times[slot] = weight, self.clock[0]
        self.ends[_NEXT], self._marks[_IS_MERGED] = self.ends[_NEXT] + 1, False

    @inline
    def refresh(self) -> None:
        if not self._marks[_IS_MERGED]:
            self.merge_parts()

    @noinline
    def merge_parts(self) -> None:
        ends, marks, length = self.ends, self._marks, len(self.times)
        is_stale = ends[_CUT] < ends[_OLDEST] or marks[_ADDED] < 0
        ends[_CUT] = ends[_NEXT] if ends[_CUT] < ends[_OLDEST] else ends[_CUT]
        oldest, stop, cut = ends[_OLDEST], ends[_NEXT], ends[_CUT]
        for k in range(len(self.targets)):
            if is_stale:
                self._newer.clear(k)
            for i in range(cut - 1, oldest - 1 if is_stale else cut, -1):
                entry = k * length + i % length
                if i + 1 < cut:
                    self._suffixes.put(entry, self._suffixes, k * length + (i + 1) % length)
                else:
                    self._suffixes.clear(entry)
                self.add_stored(self._suffixes, entry, k, i % length)
            for i in range(cut if is_stale else marks[_ADDED], stop):
                self.add_stored(self._newer, k, k, i % length)
            if oldest < cut:
                self.pile.put(k, self._suffixes, k * length + oldest % length)
                self.pile.of(k).absorb(self._newer.of(k))
            else:
                self.pile.put(k, self._newer, k)
            self.solved_at[k], self.pile.totals[k, FRACTIONS] = -1, self.fractions[0]
        marks[_ADDED], marks[_IS_MERGED] = stop, True

    @inline
    def add_stored(self, pile: StatsStack, entry: int, k: int, slot: int) -> None:
        x, weight = DenseRow(self.inputs[slot]), self.row_weights[slot]
        pile.of(entry).add(x, self.targets[k, slot], weight, self.constant, 1.0)

    def check_state(self) -> None:
        oldest, stop, cut = self.ends
        if not (0 <= oldest <= stop <= oldest + len(self.times) and 0 <= cut <= stop):
            raise ValueError("its window is out of range")

    def negate_output(self, k: int) -> None:
        self.targets[k] *= -1
        self._marks[:] = _UNBUILT

    def add_class(self, k: int) -> None:
        self.targets[k] = -1.0
        self._marks[:] = _UNBUILT
