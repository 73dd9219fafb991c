"""A queue of samples, for streams whose blocks don't line up."""

import numpy as np

from widrow.jit.math import Samples


class Backlog:
    """Samples × channels, first in and first out."""

    def __init__(self, channels: int) -> None:
        self._blocks: list[Samples] = [np.zeros((0, channels))]

    def __len__(self) -> int:
        return sum(map(len, self._blocks))

    def add(self, block: Samples) -> None:
        self._blocks.append(block)

    def take(self, count: int) -> Samples:
        """Remove and return the oldest `count` samples, or all if there are fewer."""
        if not count:
            return self._blocks[0][:0]
        held = np.concatenate(self._blocks) if len(self._blocks) > 1 else self._blocks[0]
        self._blocks = [held[count:]]
        return held[:count]
