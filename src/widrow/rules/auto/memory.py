"""The latest rows, kept raw so that each replay encodes them by the present quantiles."""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, inline
from widrow.jit.math import copy
from widrow.jit.simd import prefetch
from widrow.persist.schema import Index, saved
from widrow.rules.auto.numbers import Shorts

ROWS = 16_384
FIXED_POINT = 1_024
"""A number that is stored in 16 bits is first multiplied by this."""
RECENT_TARGETS = 3


def _in_use(memory: "Memory") -> Index:
    return np.s_[: max(min(int(memory.count), memory.capacity), 0)]


@dataclass(init=False)
class Memory(Record):
    """A ring of rows. One more slot, the last, holds the row that is being predicted."""

    capacity: int
    sizes: Integers = field(metadata=saved("count"))
    count = Element[int]("sizes", 0)
    """How many rows have been stored. Row n is in slot n % capacity."""
    numbers: Floats = field(metadata=saved("numbers", part=_in_use))
    codes: Shorts = field(metadata=saved("codes", part=_in_use))
    """The embedding of each number's exact value, or 0."""
    levels: Shorts = field(metadata=saved("levels", part=_in_use))
    """The embeddings of a row's levels and words, and then zeros."""
    amounts: Shorts = field(metadata=saved("amounts", part=_in_use))
    """What each of those is multiplied by."""
    deviations: Shorts = field(metadata=saved("deviations", part=_in_use))
    """How far each number's score was from that of its running mean."""
    recent_targets: Floats = field(metadata=saved("recent_targets", part=_in_use))
    """What was known of the targets when the row came: the last two, and a running mean."""
    targets: Floats = field(metadata=saved("targets", part=_in_use))
    """The number or the class, the row's weight, and the size of its error when it was new."""

    def __init__(self, capacity: int, numbers: int, levels: int) -> None:
        slots, self.capacity, self.sizes = capacity + 1, capacity, np.zeros(1, np.int64)
        self.numbers = np.zeros((slots, numbers))
        self.codes, self.deviations = (np.zeros((slots, numbers), np.int16) for _ in range(2))
        self.levels, self.amounts = (np.zeros((slots, levels), np.int16) for _ in range(2))
        self.recent_targets = np.zeros((slots, RECENT_TARGETS))
        self.targets = np.zeros((slots, 3))

    @inline
    def slot(self, age: int) -> int:
        """Return the slot of the row that came this many before the newest."""
        return (self.count - 1 - age) % self.capacity

    @inline
    def store(self) -> int:
        """Copy the row that is being predicted into the ring, and return its slot."""
        self.count += 1
        new, slot = self.capacity, self.slot(0)
        copy(self.numbers[new], self.numbers[slot])
        copy(self.codes[new], self.codes[slot])
        copy(self.deviations[new], self.deviations[slot])
        copy(self.levels[new], self.levels[slot])
        copy(self.amounts[new], self.amounts[slot])
        copy(self.recent_targets[new], self.recent_targets[slot])
        return slot

    @inline
    def prefetch(self, slot: int) -> None:
        """Start to bring a row into the processor's cache."""
        prefetch(self.numbers[slot], 0)
        prefetch(self.numbers[slot], 8)
        prefetch(self.codes[slot], 0)
        prefetch(self.deviations[slot], 0)
        prefetch(self.levels[slot], 0)
        prefetch(self.amounts[slot], 0)
        prefetch(self.recent_targets[slot], 0)
        prefetch(self.targets[slot], 0)

    def take(self, other: "Memory", slots: Integers) -> None:
        """Hold only these rows of another memory, or of this one."""
        for name, array in vars(other).items():
            if isinstance(array, np.ndarray) and array.ndim == 2:
                own, rows = getattr(self, name), array[slots]
                own[:] = 0
                own[: len(slots)] = rows
        self.count = len(slots)
