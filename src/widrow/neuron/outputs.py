"""A row's loss over all its outputs, which share a softmax if they are `joint`."""

import math

from widrow.arrays import Floats
from widrow.jit import inline
from widrow.neuron.activations import log_sum_exp
from widrow.neuron.loss import Loss


@inline
def row_cost(loss: Loss, joint: bool, scores: Floats, targets: Floats) -> float:
    cost = log_sum_exp(scores) if joint else 0.0
    for k in range(len(scores)):
        cost += -targets[k] * scores[k] if joint else loss.cost(scores[k], targets[k])
    return cost


@inline
def to_descents(loss: Loss, joint: bool, scores: Floats, targets: Floats, weight: float) -> None:
    """Overwrite each score v with -weight·∂L/∂v."""
    normalizer = log_sum_exp(scores) if joint else 0.0
    for k in range(len(scores)):
        v, y = scores[k], targets[k]
        scores[k] = weight * (y - math.exp(v - normalizer) if joint else loss.descent(v, y))
