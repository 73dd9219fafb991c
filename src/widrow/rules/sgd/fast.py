"""The textbook loop at full speed: one output, raw features and no options."""

from dataclasses import dataclass

from widrow.activations import Identity, Sigmoid, Tanh
from widrow.jit import inline
from widrow.losses import Loss, Squared
from widrow.rules.core.rows import LARGEST, Batch, is_usable
from widrow.rules.sgd.descent import Descent


def suits(loss: Loss) -> bool:
    """Whether the descent is sure to be continuous in the score.

    This loop rounds a score in its own way, and differently at the start of a call. Whole-number
    rows often land right on a jump, where that would decide whether a step is taken at all.
    """
    if isinstance(loss, Squared):
        return isinstance(loss.activation, Identity | Sigmoid | Tanh)
    return not loss.has_kink


@dataclass(init=False)
class PlainDescent(Descent):
    """`Descent`, with its counters in registers for as long as the rows are ordinary."""

    @inline
    def learn(self, batch: Batch) -> int:
        count, i = len(batch.scores), 0
        while i < count:
            i = self.learn_ordinary(batch, i)
            if i < count and not self.step(batch, i):
                return i
            i += 1
        return count

    @inline
    def learn_ordinary(self, batch: Batch, start: int) -> int:
        """Return the first row that is unusable, not to be learned, or close to running away."""
        if self.rows[0] == 0:
            return start
        bias, w, updates = self.weights[0, 0], self.weights[0, 1:], self.updates[0]
        largest_target, largest_gain = self.largest_target[0], self.largest_gain[0]
        stop, owed, earlier = len(batch.scores), 0.0, batch.rows.row(start)
        if not is_usable(earlier):
            return start
        for i in range(start, len(batch.scores)):
            x, y, weight = batch.rows.row(i), batch.targets[i, 0], batch.weight(i)
            product, energy = x.settle(w, earlier, owed)
            score, length, owed = bias + product, self.constant + energy, 0.0
            step = self.schedule.at(updates) * weight * self.loss.negative_gradient(score, y)
            limit = self.runaway_floor + self.runaway_factor * largest_target
            is_safe = abs(score) + abs(step) * length < limit
            if not (weight > 0 and length < LARGEST * LARGEST and is_safe):
                stop = i
                break
            batch.scores[i, 0] = score
            earlier, owed = x, x.promise(w, step)
            bias, updates = bias + step * self.constant, updates + 1
            largest_target = max(largest_target, abs(y))
            largest_gain = max(largest_gain, weight * length)
        if owed:
            earlier.add_to(w, owed)
        self.rows[0] += stop - start
        self.weights[0, 0], self.updates[0] = bias, updates
        self.largest_target[0], self.largest_gain[0] = largest_target, largest_gain
        return stop
