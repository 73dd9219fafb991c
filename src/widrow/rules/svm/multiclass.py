"""Many classes from machines that each tell two apart: one-vs-one, or one-vs-rest.

In one-vs-one, machine j·(j − 1)/2 + i scores class j against class i < j, so a new class adds
machines only at the end. A class's score is its worst margin against any rival, or 0 if it beats
them all. That class also wins the usual vote; and if the margins are log odds, these scores are
the log probabilities, up to a constant.
"""

from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline
from widrow.jit.math import copy


@inline
def machine_of(a: int, b: int) -> int:
    """Return the machine that tells two classes apart."""
    return max(a, b) * (max(a, b) - 1) // 2 + min(a, b)


@dataclass(init=False)
class Coding(Record):
    """Which classes each machine tells apart. A number, or two classes, need only one machine."""

    in_pairs: bool
    _positive: Integers
    _negative: Integers

    def __init__(self, outputs: int, *, in_pairs: bool) -> None:
        self.in_pairs = in_pairs and outputs > 1
        self._positive, self._negative = np.tril_indices(outputs * self.in_pairs, -1)
        self._positive, self._negative = self._positive.copy(), self._negative.copy()

    def pairs(self) -> list[tuple[int, int]]:
        """Return each machine's negative and positive class. One-vs-rest has none."""
        return list(zip(self._negative.tolist(), self._positive.tolist(), strict=True))

    @inline
    def target(self, m: int, targets: Floats) -> float:
        """Return machine m's target, which is 0 for a row of neither of its classes."""
        if self.in_pairs:
            return float(targets[self._positive[m]] - targets[self._negative[m]]) / 2
        return float(targets[m])

    @inline
    def decode(self, decisions: Floats, scale: float, scores: Floats) -> None:
        """Turn the machines' decision values into a score for each output."""
        mean = 0.0
        if self.in_pairs:
            scores[:] = 0.0
            for m in range(len(decisions)):
                loser = self._negative[m] if decisions[m] > 0 else self._positive[m]
                scores[loser] = min(scores[loser], -abs(decisions[m]))
            for k in range(len(scores)):
                mean += scores[k] / len(scores)
        else:
            copy(decisions, scores)
        for k in range(len(scores)):
            scores[k] = (scores[k] - mean) * scale
