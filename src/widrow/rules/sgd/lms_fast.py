"""A fast path for `lms.py`, on one output and raw features.

It keeps the counters in registers, and fuses each dense row's update w ← w + η·e·x with the next
row's product w·x, so that the weights are read once a row.
"""

from widrow.activations import Identity, Sigmoid, Tanh
from widrow.jit import inline
from widrow.losses import Loss, Squared
from widrow.rules.core.rows import LARGEST, Batch, is_usable
from widrow.rules.sgd.descent import Descent


def has_continuous_gradient(loss: Loss) -> bool:
    """Whether -∂L/∂v is sure to be continuous in the score.

    This loop rounds a score in its own way, and differently at the start of a call. Whole-number
    rows often land right on a jump, where that would decide whether a step is taken at all.
    """
    if isinstance(loss, Squared):
        return isinstance(loss.activation, Identity | Sigmoid | Tanh)
    return not loss.has_kink


@inline
def learn_ordinary_rows(lms: Descent, batch: Batch, start: int) -> int:
    """Learn from `start` on. Return the first row that is unusable, weighs 0 or may diverge."""
    if lms.rows[0] == 0:
        return start
    bias, w, updates = lms.weights[0, 0], lms.weights[0, 1:], lms.updates[0]
    largest_target, largest_gain = lms.largest_target[0], lms.largest_gain[0]
    stop, pending, earlier = len(batch.scores), 0.0, batch.rows.row(start)
    if not is_usable(earlier):
        return start
    for i in range(start, len(batch.scores)):
        x, y, weight = batch.rows.row(i), batch.targets[i, 0], batch.weight(i)
        product, energy = x.dot_after_update(w, earlier, pending)
        score, length, pending = bias + product, lms.constant + energy, 0.0
        step = lms.schedule.at(updates) * weight * lms.loss.negative_gradient(score, y)
        limit = lms.runaway_floor + lms.runaway_factor * largest_target
        is_safe = abs(score) + abs(step) * length < limit
        if not (weight > 0 and length < LARGEST * LARGEST and is_safe):
            stop = i
            break
        batch.scores[i, 0] = score
        earlier, pending = x, x.defer_update(w, step)
        bias, updates = bias + step * lms.constant, updates + 1
        largest_target = max(largest_target, abs(y))
        largest_gain = max(largest_gain, weight * length)
    if pending:
        earlier.add_to(w, pending)
    lms.rows[0] += stop - start
    lms.weights[0, 0], lms.updates[0] = bias, updates
    lms.largest_target[0], lms.largest_gain[0] = largest_target, largest_gain
    return stop
