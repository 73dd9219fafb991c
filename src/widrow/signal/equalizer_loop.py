"""RLS with decision feedback, a symbol at a time."""

from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, kernel
from widrow.jit.math import Samples, squared
from widrow.jit.simd import aligned_zeros, padded
from widrow.rules.filters.triangle import Stage, Triangle

BEFORE, AHEAD, _FEEDBACK = 4, 11, 8
"""A symbol's row: the samples before and after its own, and the symbols before it."""
FORWARD = BEFORE + 1 + AHEAD
WIDTH = FORWARD + _FEEDBACK
_SETTLING = WIDTH + 8
"""Until least squares has a few more rows than weights, misses are no sign of trouble."""
_FORGETTING = 0.99
_FLOOR = 0.01
"""Of the pivots, at unit power. A channel with no noise makes the row's entries dependent."""


@dataclass
class Loop(Record):
    """The least-squares factor, and the symbols at unit power."""

    training: Samples
    points: Samples
    upper: Samples
    diagonal: Floats
    theta: Samples
    fed_back: Samples
    count: Integers
    misses: Integers
    judged_from: int
    """The first training symbol that counts among the misses."""
    stage: Stage

    @classmethod
    def start(cls, training: Samples, points: Samples) -> "Loop":
        scale, stage = complex(squared(points).mean() ** -0.5), Stage.start(WIDTH, 1, complex)
        stage.row_weights[0], stage.forgetting[0], stage.floors[0] = 1.0, _FORGETTING, _FLOOR
        return cls(
            training=training.astype(complex) * scale,
            points=points.astype(complex) * scale,
            upper=aligned_zeros(WIDTH, padded(WIDTH, complex), complex),
            diagonal=np.zeros(WIDTH),
            theta=np.zeros(WIDTH, complex),
            fed_back=np.zeros(_FEEDBACK, complex),
            count=np.zeros(1, np.int64),
            misses=np.zeros(1, np.int64),
            judged_from=max(len(training) // 2, _SETTLING),
            stage=stage,
        )

    @inline
    def nearest(self, y: complex) -> int:
        best = 0
        for k in range(1, len(self.points)):
            best = k if squared(y - self.points[k]) < squared(y - self.points[best]) else best
        return best


@kernel
def decide(loop: Loop, line: Samples, choices: Integers) -> None:
    """Write the number of the nearest point, for each whole row of the line."""
    stage, triangle = loop.stage, Triangle(loop.upper, loop.diagonal, loop.theta)
    for n in range(len(choices)):
        for k in range(WIDTH):
            stage.rows[0, k] = line[n + k] if k < FORWARD else loop.fed_back[k - FORWARD]
        triangle.take_one(stage)  # with a target of 0, since the true one follows from the output
        choices[n], number = loop.nearest(stage.outputs[0]), loop.count[0]
        symbol = loop.training[number] if number < len(loop.training) else loop.points[choices[n]]
        if loop.judged_from <= number < len(loop.training):
            loop.misses[0] += choices[n] != loop.nearest(symbol)
        for k in range(WIDTH):
            loop.theta[k] += stage.gains[k] * symbol
        for k in range(_FEEDBACK - 1, 0, -1):
            loop.fed_back[k] = loop.fed_back[k - 1]
        loop.fed_back[0] = symbol
        loop.count[0] += 1
