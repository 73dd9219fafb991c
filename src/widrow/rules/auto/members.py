"""The five predictors that `Auto` mixes, and how they learn a remembered row.

    FAR_NETWORK      the averaged network, without the context
    LINEAR           Bayesian linear regression on the scores and the levels
    FAST_NETWORK     the present network, with the context
    SLOW_NETWORK     the averaged network, with the context and the present embeddings
    DRIFTING_LINEAR  a Kalman filter on the scores, their changes and the context

The first two know nothing of the latest rows. For numbers, all five work in standard units.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, inline, noinline
from widrow.jit.math import copy
from widrow.persist.schema import saved
from widrow.rules.auto.encoder import FIRST_NUMBER_ROW, ROWS_PER_NUMBER, Encoder
from widrow.rules.auto.kalman import BayesianLinear, moderation
from widrow.rules.auto.memory import FIXED_POINT, RECENT_TARGETS
from widrow.rules.auto.network import Network, decay_and_average
from widrow.rules.auto.numbers import Quantiles, squash
from widrow.rules.core.learner import Problem, RawLayout

FAR_NETWORK, LINEAR, FAST_NETWORK, SLOW_NETWORK, DRIFTING_LINEAR = range(5)
MEMBERS = 5
# The linear member's dense inputs are the constant, the first levels and the numbers. The drifting
# one's are the constant, the recent targets, the linear member's score, and three for each number.
_DENSE_LEVELS, _DRIFTING_NUMBERS = 32, 48
_DRIFTING_LEVEL = 0.3
"""The prior spread of a level's weight in the drifting member, whose levels are independent."""
_AFTER_LEVELS, _LINEAR_SCORE = 1 + _DENSE_LEVELS, 1 + RECENT_TARGETS
_DRIFT, _WEIGHT_DECAY, _EMBEDDINGS_PER_SWEEP = 1e-4, 1e-3, 256
_LINEAR_CLIP = 5.0
_MOST_SORTED = 4_096
"""Values sorted for one row, so that renewals are spread over rows and none stalls."""
_HUBER, _LINEAR_HUBER, _SIZE_WEIGHT = 3.0, 10.0, 0.5


@dataclass(init=False)
class Members(Record):
    """A regression's network has a second output, which predicts the size of the error."""

    classifies: bool
    encoder: Encoder = field(metadata=saved("encoder"))
    network: Network = field(metadata=saved("network"))
    linear: BayesianLinear = field(metadata=saved("linear"))
    drifting: BayesianLinear = field(metadata=saved("drifting_linear"))
    target: Quantiles = field(metadata=saved("target"))
    sweep: Integers = field(metadata=saved("next_embedding"))
    next_embedding = Element[int]("sweep", 0)
    _recent: Floats
    _errors: Floats
    _scores: Floats
    """Members × outputs."""
    _size: Floats

    def __init__(self, problem: Problem, layout: RawLayout, capacity: int, seed: int) -> None:
        self.classifies, outputs = problem.classifies, problem.outputs
        self.encoder = encoder = Encoder(layout, capacity)
        curvature = 0.25 if self.classifies else 1.0
        self.network = encoder.new_network(outputs + (not self.classifies), seed, curvature)
        numbers, entries = len(encoder._scores), layout.indicators_per_row
        levels = len(encoder.gate_of) - encoder.most_codes
        self.linear = BayesianLinear(outputs, _AFTER_LEVELS + numbers, levels, entries, 1e-9)
        drifting = _LINEAR_SCORE + 1 + 3 * min(numbers, _DRIFTING_NUMBERS)
        self.drifting = BayesianLinear(outputs, drifting, _DENSE_LEVELS, entries, _DRIFT)
        self.target, self.sweep = Quantiles(1), np.zeros(1, np.int64)
        self._recent, self._errors = np.zeros(RECENT_TARGETS), np.zeros(outputs)
        self._scores, self._size = np.zeros((MEMBERS, outputs)), np.zeros(1)

    @inline
    def unit(self) -> float:
        """Return the target's spread, which may have either sign."""
        return float(1 / self.target.scale[0]) if self.target.scale[0] else 0.0

    @inline
    def in_target_units(self, member: int) -> float:
        score = self.target.centre[0] + self._scores[member, 0] * self.unit()
        return float(self.target.origin[0] + score)

    @noinline
    def predict_far(self, slot: int) -> None:
        """Write the first two members' scores, and a regression's likely error."""
        network = self.network
        self.encoder.encode(slot, network)
        network.forward(network.average)
        copy(network._outputs[: len(self._errors)], self._scores[FAR_NETWORK])
        self._size[0] = max(network._outputs[-1], 0.0) * abs(self.unit())
        self.set_linear_inputs(slot)
        self.linear.predict(self._scores[LINEAR])

    @noinline
    def predict_next(self, slot: int, previous: Floats, with_context: bool) -> None:
        """Write the others' scores, after `predict_far`. All are then ready to learn the row."""
        network, outputs = self.network, self.network._outputs[: len(self._errors)]
        has_past = self.standardize_recent(slot)
        self.set_drifting_inputs(slot, previous)
        self.drifting.predict(self._scores[DRIFTING_LINEAR])
        bases, sums, plain = network.bases, network._sums, network.bases.count
        if with_context and has_past:
            self.encoder.add_context(slot, self._recent, network)
        bases.add_up(network.average.bases, plain, sums[0])  # on top of the far network's sum
        network.embedded.add_up(network.current.embeddings, 0, sums[1])
        network.finish(network.average)
        copy(outputs, self._scores[SLOW_NETWORK])
        bases.add_up(network.current.bases, 0, sums[0])
        network.finish(network.current)
        copy(outputs, self._scores[FAST_NETWORK])

    @noinline
    def standardize_recent(self, slot: int) -> bool:
        """Write the last target, its change and their mean to `_recent`, if the row had any."""
        raw, recent = self.encoder.memory.recent_targets[slot], self._recent
        for i in range(RECENT_TARGETS):
            score = raw[i] if self.classifies else self.target.score(0, raw[i])
            recent[i] = 0.0 if math.isnan(raw[i]) else max(min(score, 8.0), -8.0)
        recent[1] = recent[0] - recent[1]
        return not math.isnan(raw[0])

    @noinline
    def set_linear_inputs(self, slot: int) -> None:
        """Take them, and the drifting member's levels, from the row that has just been encoded."""
        encoder, linear, z, count = self.encoder, self.linear, self.linear._z, 0
        z[0], z[1:_AFTER_LEVELS], drifting, dense = 1.0, 0.0, self.drifting, 0
        for i in range(encoder.memory.levels.shape[1]):
            if encoder.memory.levels[slot, i] == 0:
                break
            level = encoder.level_of[encoder.memory.levels[slot, i]]
            amount = encoder.memory.amounts[slot, i] / FIXED_POINT
            if level < _DENSE_LEVELS:
                z[1 + level] += amount
                drifting._indices[dense], drifting._values[dense] = level, _DRIFTING_LEVEL * amount
                dense += 1
            else:
                linear._indices[count], linear._values[count], count = level, amount, count + 1
        linear.count, drifting.count = count, dense
        for j in range(len(encoder._scores)):  # not squashed, so that a linear law is met exactly
            z[_AFTER_LEVELS + j] = max(min(encoder._plain_scores[j], _LINEAR_CLIP), -_LINEAR_CLIP)

    @noinline
    def set_drifting_inputs(self, slot: int, previous: Floats) -> None:
        """Take them from the row that has just been encoded, and from the one before it."""
        encoder, z = self.encoder, self.drifting._z
        z[0], z[_LINEAR_SCORE] = 1.0, self._scores[LINEAR, 0] * (len(self._errors) == 1)
        copy(self._recent, z[1:])
        for j in range(min(len(encoder._scores), _DRIFTING_NUMBERS)):
            i, before = _LINEAR_SCORE + 1 + 3 * j, previous[j]
            z[i], z[i + 1], z[i + 2] = encoder._scores[j], encoder.deviation(slot, j), 0.0
            if not math.isnan(before + encoder.memory.numbers[slot, j]):
                z[i + 2] = z[i] - squash(encoder.quantiles.score(j, before))

    @noinline
    def to_errors(self, scores: Floats, y: float, limit: float) -> None:
        """Replace scores by the negative gradient of Huber's loss, or of the log loss."""
        if not self.classifies:
            scores[0] = max(min(self.target.score(0, y) - scores[0], limit), -limit)
            return
        to_probabilities(scores)
        for k in range(len(scores)):
            scores[k] = (y == k + (len(scores) == 1)) - scores[k]

    @noinline
    def learn_linear(self, member: BayesianLinear, scores: Floats, slot: int) -> None:
        """Learn the row that it has just scored. For classes this is an extended Kalman filter."""
        errors, targets = self._errors, self.encoder.memory.targets
        y, weight = targets[slot, 0], targets[slot, 1]
        variance, curvature = member.variance(), 1.0
        factor = moderation(variance) if self.classifies else 1.0
        for k in range(len(errors)):
            errors[k] = scores[k] * factor
        self.to_errors(errors, y, _LINEAR_HUBER)
        if self.classifies:  # Σ p·(1 − p); as a heuristic, many classes share a part of that
            curvature, others = 0.0, len(errors) - 1
            for k in range(len(errors)):
                curvature += abs(errors[k]) * (1 - abs(errors[k]))
            curvature *= factor**2 * (0.5 / math.sqrt(others) if others else 1.0)
        for k in range(len(errors)):
            errors[k] *= factor * weight
        member.update(errors, curvature * weight, variance)

    @noinline
    def back_propagate(self, slot: int) -> tuple[float, float]:
        """Take a row's error back through the present network, after its forward pass."""
        network, targets = self.network, self.encoder.memory.targets[slot]
        outputs = network._outputs
        self.to_errors(outputs[: len(self._errors)], targets[0], _HUBER)
        if not self.classifies:  # the rows of a fit were never new, so their present error serves
            size = targets[2] * abs(self.target.scale[0]) if targets[2] else abs(outputs[0])
            size = min(size, _HUBER)
            outputs[1] = _SIZE_WEIGHT * (size - outputs[1])
        return network.backward()

    @inline
    def far_network_loss(self, slot: int) -> float:
        """Return Huber's loss in standard units, or the log loss."""
        self.predict_far(slot)
        errors, y = self._scores[FAR_NETWORK], self.encoder.memory.targets[slot, 0]
        self.to_errors(errors, y, math.inf)
        size = abs(errors[int(y) if len(errors) > 1 else 0])
        if self.classifies:
            return -math.log(1 - size + 1e-3)
        return float(size**2 - max(size - _HUBER, 0.0) ** 2) / 2

    @noinline
    def recall(self, slot: int, with_context: bool) -> None:
        """Take a remembered row forward through the present network."""
        self.encoder.encode(slot, self.network)
        if with_context and self.standardize_recent(slot):
            self.encoder.add_context(slot, self._recent, self.network)
        self.network.forward(self.network.current)

    @noinline
    def train_network(self, slot: int, trains_gates: bool) -> float:
        """Take a step on the row that has just gone forward, and return its squared error.

        Only a row that the network has not yet learned may train the gates.
        """
        power, gradient = self.back_propagate(slot)
        if trains_gates:
            self.encoder.update_gates(self.network)
        self.network.descend(power, gradient, self.encoder.memory.targets[slot, 1])
        return power

    @noinline
    def average(self, steps: int, rows: int, share: float) -> None:
        """Decay the network for so many steps on so many rows, and update its average.

        Only some embeddings are averaged each time, in turn, by a larger share.
        """
        network, kept = self.network, math.exp(-_WEIGHT_DECAY * steps / math.sqrt(rows + 50))
        current, average = network.current, network.average
        network.average_upper_layers(kept, share)
        for j in range(-1, len(self.encoder._scores)):
            stop = FIRST_NUMBER_ROW + ROWS_PER_NUMBER * (j + 1)
            start = max(stop - ROWS_PER_NUMBER, 0)
            if j < 0 or self.encoder.quantiles.counts[j]:
                decay_and_average(current.bases[start:stop], average.bases[start:stop], kept, share)
        used = current.used[0]
        start = self.next_embedding if 0 <= self.next_embedding < used else 0
        stop = self.next_embedding = min(start + _EMBEDDINGS_PER_SWEEP, used)
        share = min(share * ((used - 1) // _EMBEDDINGS_PER_SWEEP + 1), 1.0)
        decay_and_average(
            current.embeddings[start:stop], average.embeddings[start:stop], 1.0, share
        )

    @noinline
    def renew_quantiles(self) -> None:
        """Renew those that are due, and restate the linear member in their new units."""
        memory, quantiles, work = self.encoder.memory, self.encoder.quantiles, 0
        for j in range(len(quantiles.waits)):
            if quantiles.waits[j] <= 0 < quantiles.counts[j] and work < _MOST_SORTED:
                origin, centre, scale = quantiles.origin[j], quantiles.centre[j], quantiles.scale[j]
                column, count = (
                    memory.numbers[: memory.capacity, j],
                    min(memory.count, memory.capacity),
                )
                work += quantiles.renew(j, column, memory.slot(0), count)
                gain = quantiles.scale[j] / scale if scale else 0.0
                if 0.5 < gain < 2:
                    shift = float(quantiles.score(j, origin, centre))
                    self.linear.change_input(_AFTER_LEVELS + j, gain, shift)

    @noinline
    def renew_target(self, newest: int, count: int) -> None:
        """Renew the target's units, and keep the members' functions unless those shrank tenfold."""
        target, memory = self.target, self.encoder.memory
        origin, centre, scale = target.origin[0], target.centre[0], target.scale[0]
        target.renew(0, memory.targets[: memory.capacity, 0], newest, count)
        gain, shift = (
            target.scale[0] / scale if scale else 0.0,
            float(target.score(0, origin, centre)),
        )
        if not 0 < gain < 10:
            return
        _rescale(self.linear.weights, gain)
        _rescale(self.linear.sparse_weights, gain)
        self.linear.weights[0, 0] += shift
        # The recent targets and the linear score are in the new units too, so their weights stay.
        w = self.drifting.weights
        _rescale(self.drifting.sparse_weights, gain)
        _rescale(w[:, _LINEAR_SCORE + 1 :], gain)
        w[0, 0] = gain * w[0, 0] + shift * (1 - w[0, 1] - w[0, 3] - w[0, _LINEAR_SCORE])
        if count > 30:
            self.network.current.rescale(gain, shift)
            self.network.average.rescale(gain, shift)

    def scale_outputs(self, outputs: slice | int, factor: float) -> None:
        for weights in self.network.current, self.network.average:
            weights.output[outputs] *= factor
            weights.output_bias[outputs] *= factor
        for member in self.linear, self.drifting:
            member.weights[outputs] *= factor
            member.sparse_weights[outputs] *= factor
        self.drifting.weights[outputs, _LINEAR_SCORE] *= np.sign(factor)  # its input is negated too


@inline
def _rescale(matrix: Floats, gain: float) -> None:
    for j in range(matrix.shape[1]):
        matrix[0, j] *= gain


@inline
def to_probabilities(scores: Floats) -> None:
    """The softmax, in place; or for one score, the probability of the second class."""
    if len(scores) == 1:
        scores[0] = 1 / (1 + math.exp(min(-scores[0], 500.0)))
        return
    top, total = scores[0], 0.0
    for k in range(len(scores)):
        top = max(top, scores[k])
    for k in range(len(scores)):
        scores[k] = math.exp(scores[k] - top) if scores[k] > top - 20 else 0.0
        total += scores[k]
    for k in range(len(scores)):
        scores[k] *= 1 / total
