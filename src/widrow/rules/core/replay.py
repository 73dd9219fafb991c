"""Experience replay for rows that come sorted by class.

A gradient rule that sees one class for a long time forgets the others. This heuristic keeps a
uniform sample of the rows so far (reservoir sampling), and while the labels change far less often
than shuffled ones would, has the learner revisit some of them after each new row. Once the labels
have changed often, the sample is erased, and nothing is kept again.
"""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, elements, inline, noinline
from widrow.persist.schema import saved
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import DenseRow, Row

_ROWS, _MOST_FEATURES, _REPLAYS = 512, 1_024, 8
_CHANGES_PER_CLASS = 20
_MODULUS = 2**31 - 1


@dataclass
class Random(Record):
    """The Lehmer generator MINSTD, whose state is one number that a model file can hold."""

    state: Integers = field(metadata=saved("state"))

    @classmethod
    def start(cls, seed: int) -> "Random":
        return cls(np.random.default_rng(seed).integers(1, _MODULUS, 1))

    @inline
    def uniform(self) -> float:
        """Return a number in [0, 1), whatever the state."""
        self.state[0] = (self.state[0] & _MODULUS) * 48271 % _MODULUS
        return float(self.state[0] * (1 / _MODULUS))


@dataclass(init=False)
class ClassRuns(Record):
    """Counts how often the label changes, to tell rows that are sorted by class."""

    class_counts: Floats = field(metadata=saved("class_counts"))
    """One row, so that a new class is only a new column."""
    counters: Integers = field(metadata=saved("counters"))
    seen, changes, last_label = elements("counters", 3)
    flags: Integers = field(metadata=saved("is_open", default=0))
    is_open = Element[int]("flags", 0)
    """Whether the rows may yet be sorted. That is not so after a fit."""

    def __init__(self, problem: Problem) -> None:
        self.class_counts = np.zeros((1, max(problem.outputs, 2)))
        self.counters, self.flags = np.zeros(3, np.int64), np.ones(1, np.int64)

    @inline
    def count(self, targets: Floats, changes_per_class: int) -> float:
        """Count a row. Return the changes that shuffled rows would have, less 4 times those seen.

        That is positive on sorted rows. Past so many changes for each class, close and return 0.
        """
        label, counts = int(len(targets) == 1 and targets[0] > 0), self.class_counts[0]
        for k in range(1, len(targets)):
            label = k if targets[k] > 0 else label
        self.changes += self.seen > 0 and label != self.last_label
        self.seen, self.last_label = self.seen + 1, label
        counts[label] += 1
        classes, expected_changes = 0, float(self.seen)
        for k in range(len(counts)):
            classes += counts[k] > 0
            expected_changes -= counts[k] ** 2 / self.seen
        self.is_open = int(self.changes <= changes_per_class * classes)
        return float(expected_changes - 4 * self.changes) if self.is_open else 0.0

    def swap_classes(self) -> None:
        self.class_counts[:] = self.class_counts[:, ::-1]
        self.last_label ^= 1


@dataclass(init=False)
class SortedReplay(ClassRuns):
    """Call `observe` after learning a row, and then learn as many `draw`s as it asks for."""

    is_wanted: bool
    rows: Floats = field(metadata=saved("rows", part=lambda r: np.s_[: r.size[0]]))
    labels: Integers = field(metadata=saved("labels", part=lambda r: np.s_[: r.size[0]]))
    size: Integers = field(metadata=saved("size"))
    random: Random = field(metadata=saved("random"))
    _targets: Floats

    def __init__(self, problem: Problem, *, is_wanted: bool) -> None:
        super().__init__(problem)
        is_wanted = is_wanted and problem.classifies
        self.is_wanted = is_wanted and problem.features <= _MOST_FEATURES
        self.rows = np.zeros((_ROWS * is_wanted, min(problem.features, _MOST_FEATURES)))
        self.labels, self.size = np.zeros(len(self.rows), np.int64), np.zeros(1, np.int64)
        self.random, self._targets = Random.start(0), np.zeros(problem.outputs)

    @inline
    def observe(self, x: Row, targets: Floats) -> int:
        """Return how many rows to replay."""
        return self.remember(x, targets) if self.is_wanted and self.is_open else 0

    @noinline
    def remember(self, x: Row, targets: Floats) -> int:
        is_sorted = self.count(targets, _CHANGES_PER_CLASS) > 0
        place = self.size[0] if self.size[0] < _ROWS else int(self.seen * self.random.uniform())
        if place < _ROWS:
            self.rows[place, :], self.labels[place] = 0.0, self.last_label
            x.add_to(self.rows[place], 1.0)
            self.size[0] = max(self.size[0], place + 1)
        if not self.is_open:
            self.size[0], self.rows[:] = 0, 0.0
        return _REPLAYS if is_sorted else 0

    @inline
    def draw(self, negative: float) -> DenseRow:
        """Return a row of the sample, and write its targets to `_targets`."""
        place, targets = int(self.size[0] * self.random.uniform()), self._targets
        for k in range(len(targets)):
            targets[k] = 1.0 if self.labels[place] == k + (len(targets) == 1) else negative
        return DenseRow(self.rows[place])

    def negate_output(self) -> None:
        """Swap two classes. With more, the output was only a copy, and no label changes."""
        if len(self._targets) == 1:
            self.labels[: self.size[0]] ^= 1
            self.swap_classes()

    def check_state(self) -> None:
        if not (0 <= self.size[0] <= len(self.rows) and self.seen >= 0):
            raise ValueError("its sample of rows has the wrong size")
