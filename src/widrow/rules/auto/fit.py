"""Fitting `Auto` to rows in no order, with early stopping on held-out ones.

The held-out rows also train the relevance gates and the far mixer, and give the intervals. The
network then takes a few last epochs on all the rows.
"""

import math
from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from widrow.arrays import Integers
from widrow.jit import kernel
from widrow.memory import require_memory
from widrow.persist.schema import learned_arrays
from widrow.rules.auto.learner import AutoLearner
from widrow.rules.auto.members import LINEAR
from widrow.rules.auto.memory import Memory
from widrow.rules.base import Epochs, Progress
from widrow.rules.core.rows import Batch

_HELD_OUT, _MOST_HELD_OUT, _FEW_ROWS = 0.15, 10_000, 30
_LEAST_EPOCH, _MOST_EPOCHS, _PATIENCE = 1_000, 200, 6
_STEPS_PER_GATE_STEP, _STEPS_PER_AVERAGE, _AVERAGED_SHARE = 12, 64, 0.15
_CHUNK = 2**16
"""Steps between two chances for an interrupt."""


def fit(learner: AutoLearner, batch: Batch, epochs: Epochs, seed: int) -> Iterator[Progress]:
    """A count of `epochs` trains on all the rows, for that long."""
    members, encoder = learner.members, learner.members.encoder
    random, ring = np.random.default_rng([seed, epochs.seed]), encoder.memory
    count = _remember_all(learner, batch, random)
    held = min(int(_HELD_OUT * count), _MOST_HELD_OUT) * (count >= _FEW_ROWS and not epochs.count)
    validation, training = np.split(np.arange(count), [held])
    _learn_linear(learner, training)

    steps, least, best_epoch, best = 0, math.inf, 0, None
    for epoch in range(1, (epochs.count or (_MOST_EPOCHS if held else 2)) + 1):
        passes = 1 if epochs.count else -(-_LEAST_EPOCH // len(training))
        order = np.concatenate([random.permutation(training) for _ in range(passes)])
        steps = _epoch(learner, order, validation, steps)
        loss = _network_loss(learner, validation if held else training)
        yield Progress(loss)
        if held and loss < least * (1 - 1e-4):
            least, best_epoch, best = loss, epoch, deepcopy((members.network, encoder.gates))
        if held and epoch - best_epoch > _PATIENCE + best_epoch // 4:
            break

    if best:
        for name, array in learned_arrays(members.network, "").items():
            array[:] = learned_arrays(best[0], "")[name]
        encoder.gates[:], steps = best[1], steps * best_epoch // epoch
    _calibrate(learner, validation if held else training)
    if not held:  # errors on the training rows would make the intervals too narrow
        learner.horizons.error_count = 0
    if best:
        _learn_linear(learner, validation)
        for _ in range(-(-best_epoch // 4)):
            steps = _epoch(learner, random.permutation(count), validation[:0], steps)
    ring.take(encoder.memory, np.arange(count)[-ring.capacity :])
    encoder.memory, learner.rows[0], learner.fitted = ring, count, held
    learner.detector.since_change = count
    how = f"The {held:,} held-out rows were predicted best after epoch {best_epoch}."
    yield Progress(least if held else loss, True, how if held else "Trained on all the rows.")


def _remember_all(learner: AutoLearner, batch: Batch, random: np.random.Generator) -> int:
    """Put the rows, shuffled, in a memory with room for all. Return how many there are."""
    members, encoder, count = learner.members, learner.members.encoder, len(batch.scores)
    numbers, levels = encoder.memory.numbers.shape[1], encoder.memory.levels.shape[1]
    require_memory(
        count * (12 * numbers + 4 * levels + 64), f"Fitting {count:,} rows", "Use `learn`."
    )
    encoder.memory = memory = Memory(count, numbers, levels)
    order = random.permutation(count)
    for stores in False, True:  # the first pass finds the levels and codes
        _take_in(learner, batch, order, stores)
    count, memory.deviations[:], memory.recent_targets[:] = memory.count, 0, np.nan
    y, weights, _ = memory.targets[:count].T
    learner.targets.start_from(y, weights)
    weights /= weights.mean()
    encoder.quantiles.waits[:] = 0
    if not members.classifies:
        members.target.observe(0, y[0])
        members.target.observe(0, y[np.argmax(y != y[0])])
        members.target.counts[0] = count
    _renew_all(learner)
    return int(count)


def _epoch(learner: AutoLearner, order: Integers, validation: Integers, steps: int) -> int:
    for start in range(0, len(order), _CHUNK):
        _train(learner, order[start : start + _CHUNK], validation, steps + start)
    return steps + len(order)


@kernel
def _take_in(learner: AutoLearner, batch: Batch, order: Integers, stores: bool) -> None:
    encoder = learner.members.encoder
    for i in order:
        x = batch.rows.row(i)
        if batch.weight(i) > 0 and learner.accepts(x):
            encoder.load(x)
            if stores:
                learner.remember(batch.targets[i], batch.weight(i))
            else:
                encoder.admit(x, learner.members.network, learner.random)


@kernel
def _renew_all(learner: AutoLearner) -> None:
    members, memory = learner.members, learner.members.encoder.memory
    for _ in range(memory.numbers.shape[1]):
        members.renew_quantiles()
    if not members.classifies:
        members.renew_target(memory.slot(0), memory.count)


@kernel
def _train(learner: AutoLearner, order: Integers, validation: Integers, done: int) -> None:
    members, encoder = learner.members, learner.members.encoder
    for i in range(len(order)):
        members.recall(order[i], False)
        members.train_network(order[i], False)
        steps = done + i + 1
        if steps % _STEPS_PER_GATE_STEP == 0 and len(validation):
            slot = validation[steps // _STEPS_PER_GATE_STEP % len(validation)]
            members.recall(slot, False)
            members.back_propagate(slot)
            encoder.update_gates(members.network)
        if steps % _STEPS_PER_AVERAGE == 0 or steps < _STEPS_PER_AVERAGE:
            every = 1 if steps < _STEPS_PER_AVERAGE else _STEPS_PER_AVERAGE
            members.average(
                every, encoder.memory.count, min(every / (_AVERAGED_SHARE * steps), 1.0)
            )


@kernel
def _learn_linear(learner: AutoLearner, slots: Integers) -> None:
    members = learner.members
    for slot in slots:
        members.predict_far(slot)
        members.learn_linear(members.linear, members._scores[LINEAR], slot)


@kernel
def _network_loss(learner: AutoLearner, slots: Integers) -> float:
    total = mass = 0.0
    for slot in slots:
        weight = learner.members.encoder.memory.targets[slot, 1]
        total, mass = total + weight * learner.members.far_network_loss(slot), mass + weight
    return total / mass


@kernel
def _calibrate(learner: AutoLearner, slots: Integers) -> None:
    for slot in slots:
        learner.calibrate(slot)
