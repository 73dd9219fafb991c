"""The rows that a model with a `delay` has predicted, and whose targets it doesn't yet know."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.jit import Element, inline
from widrow.memory import require_memory
from widrow.persist.schema import saved
from widrow.rules.core.rows import Row, Rows, SparseRow


@dataclass(init=False)
class Backlog(Rows):
    """A ring of encoded rows, with a slot for each row of the delay and one for the next to come.

    As `Rows` it has a single row, that of the slot at `cursor`.
    """

    values: Floats = field(metadata=saved("values"))
    features: NDArray[np.uint32] = field(metadata=saved("features"))
    """Slots × the most entries that a row has had."""
    lengths: Integers = field(metadata=saved("lengths"))
    targets: Floats = field(metadata=saved("targets"))
    """A number, or a label's place in `State.backlog_labels`."""
    weights: Floats = field(metadata=saved("weights"))
    """0 in a slot that has nothing to be learned."""
    offsets: Floats = field(metadata=saved("offsets"))
    position: Integers = field(metadata=saved("position"))
    _cursor: Integers

    head = Element[int]("position", 0)
    """The slot of the next row to come. The oldest row is in the one after it."""
    cursor = Element[int]("_cursor", 0)

    def __init__(self, delay: int, room: int) -> None:
        slots = delay + 1
        require_memory(slots * (32 + 12 * room), f"A delay of {delay:,} rows", "Use a shorter one.")
        self.values, self.features = np.zeros((slots, room)), np.zeros((slots, room), np.uint32)
        self.targets, self.weights, self.offsets = (np.zeros(slots) for _ in range(3))
        self.lengths = np.zeros(slots, np.int64)
        self.position, self._cursor = np.zeros(1, np.int64), np.zeros(1, np.int64)

    @inline
    def row(self, i: int) -> SparseRow:
        slot, length = self.cursor, self.lengths[self.cursor]
        return SparseRow(self.values[slot, :length], self.features[slot, :length])

    @inline
    def store(self, x: Row) -> bool:
        """Copy a row to the head's slot, and put the cursor there. Return whether it had room."""
        if len(x.values) > self.values.shape[1]:
            return False
        self.cursor = slot = self.head
        self.lengths[slot] = len(x.values)
        for entry in range(len(x.values)):
            self.values[slot, entry], self.features[slot, entry] = x.values[entry], x.feature(entry)
        return True

    def waiting(self) -> Floats:
        """Return the targets from the oldest on, with NaN for each row that won't be learned."""
        return np.roll(np.where(self.weights > 0, self.targets, np.nan), -self.head)[1:]

    def check_state(self, features: int, labels: int | None) -> None:
        """Raise `ValueError` if a loaded number that serves as an index is out of range."""
        slots, room = self.values.shape
        codes = self.targets[self.weights > 0]
        is_sound = (
            0 <= self.head < slots
            and self.weights[self.head] == 0
            and ((self.lengths >= 0) & (self.lengths <= room)).all()
            and (self.features < max(features, 1)).all()
            and (labels is None or ((codes >= 0) & (codes < labels)).all())
        )
        if not is_sound:
            raise ValueError("its delayed rows are out of range")
