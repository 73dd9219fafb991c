"""The loss of many rows at once, for the fits that work on matrices."""

import math

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.neuron.loss import Loss


@kernel
def mean_loss(loss: Loss, joint: bool, scores: Floats, targets: Floats, shares: Floats) -> float:
    """Return the rows' losses, weighed by `shares`. Overwrite each score with the slope in it."""
    mean = 0.0
    for i in range(len(scores)):
        v, y, largest, total = scores[i], targets[i], -math.inf, 0.0
        if not joint:
            for k in range(len(v)):
                mean += shares[i] * loss.cost(v[k], y[k])
                v[k] = -shares[i] * loss.descent(v[k], y[k])
            continue
        for score in v:
            largest = max(largest, score)
        for k in range(len(v)):
            mean += shares[i] * y[k] * (largest - v[k])
            v[k] = math.exp(v[k] - largest)
            total += v[k]
        mean += shares[i] * math.log(total)
        for k in range(len(v)):
            v[k] = shares[i] * (v[k] / total - y[k])
    return mean
