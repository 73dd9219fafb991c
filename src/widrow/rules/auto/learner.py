"""`Auto` on a stream: members that learn with experience replay, under two mixers.

For each row, the members predict, and a mixer blends them with their recent errors. The row then
joins the memory. When its target is known, the mixers and the linear members learn it once, and
the network learns it and a few remembered rows.

The *next* mixer is for the row that follows the learned ones. The *far* mixer has only the members
that know nothing of the latest rows. It is for rows far ahead, and for rows in no order.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.display import figure
from widrow.jit import elements, inline, kernel, noinline
from widrow.jit.math import copy
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.auto.history import FIRST_TARGETS, RATES, ChangeDetector, Horizons, Targets
from widrow.rules.auto.members import (
    DRIFTING_LINEAR,
    FAR_NETWORK,
    LINEAR,
    MEMBERS,
    Members,
    to_probabilities,
)
from widrow.rules.auto.memory import ROWS
from widrow.rules.auto.mixer import Mixer
from widrow.rules.core.learner import Nonlinear, Problem, RawLayout
from widrow.rules.core.replay import Random
from widrow.rules.core.rows import LARGEST, Batch, Row

_MOST_REPLAYS, _LEAST_REPLAYS, _WARM_UP_ROWS = 12, 1, 1_000
"""Replays matter least where the latest targets foretell the next, once the network is warm."""
_RECENT_SHARE, _CONTEXT_SHARE = 0.25, 0.75
"""The share of replays whose age is log-uniform and not uniform; and that have their context."""
_AVERAGE_EVERY, _AVERAGE_OVER = 32, 1_000
_LEAST_PROBABILITY = 1e-3
_IMPORTANCE_ROWS = 1_000

# The rows of a prediction's record. The mixers' inputs come first: the members, the running means
# of their error, and the last two targets. The rest are for numbers, each measured from
# FAR_NETWORK's prediction, in whose place stands the targets' mean.
_ERRORS, _LAST, _BEFORE_LAST = MEMBERS, MEMBERS + len(RATES), MEMBERS + len(RATES) + 1
_ERROR_BEFORE, _FAR_ERROR, _OWN_ERROR, _RESIZED_ERROR = range(_BEFORE_LAST + 1, _BEFORE_LAST + 5)
# Then what the mixers made of them, and what else learning the row will need.
_NEXT, _FAR, _CONSENSUS, _BASE, _SIZE, _EARLIER, _RECORD = range(
    _RESIZED_ERROR + 1, _RESIZED_ERROR + 8
)


@dataclass(init=False)
class AutoLearner(Nonlinear):
    """With a `delay`, it holds each row with what it predicted then, for the mixers to learn."""

    delay: int
    allows_gaps: bool
    members: Members = field(metadata=saved("members"))
    next_mixer: Mixer = field(metadata=saved("next_mixer"))
    far_mixer: Mixer = field(metadata=saved("far_mixer"))
    targets: Targets = field(metadata=saved("targets"))
    detector: ChangeDetector = field(metadata=saved("change_detector"))
    horizons: Horizons = field(metadata=saved("horizons"))
    errors: Floats = field(metadata=saved("recent_errors"))
    """Rates × classes: running means of the error of the members' consensus."""
    last_row: Floats = field(metadata=saved("last_errors"))
    error_before, far_error, own_error, last_size = elements("last_row", 4)
    pending: Floats = field(metadata=saved("pending"))
    """A ring of the records of the rows whose targets are not yet known."""
    counts: Integers = field(metadata=saved("counts"))
    streamed, waiting, fitted = elements("counts", 3)
    """The rows that have come one by one, those still pending, and those that a fit held out."""
    random: Random = field(metadata=saved("random"))
    kept_importances: Floats = field(metadata=saved("importances"))
    """Of each column's gates, as they were when the remembered rows were erased."""
    _record: Floats
    _correction: Floats
    _scratch: Floats
    _replays: Integers
    _with_context: Mask
    """Only some replays have their context, so that the network can also do without."""

    def __init__(self, problem: Problem, layout: RawLayout, seed: int) -> None:
        super().__init__(problem, problem.loss(None), may_anchor=False)
        self.delay, self.allows_gaps = problem.delay, layout.allows_gaps
        self.members = Members(problem, layout, ROWS + self.delay, seed)
        width, even = max(problem.outputs, 1 + problem.classifies), [1 / MEMBERS] * MEMBERS
        if problem.classifies:
            terms = _ERROR_BEFORE - MEMBERS
            self.next_mixer = Mixer(even + [0] * terms, [0.03] * MEMBERS + [4] * terms)
            self.far_mixer = Mixer([0.5, 0.5], [0.03, 0.03])
        else:
            terms = _NEXT - MEMBERS
            self.next_mixer = Mixer([0, *even[1:]] + [0] * terms, [0.03] * MEMBERS + [0.05] * terms)
            self.far_mixer = Mixer([0, 0.5], [0.03, 0.03])
        self.targets, self.detector = (
            Targets(width),
            ChangeDetector(0.5 if problem.classifies else 1.0),
        )
        self.horizons = Horizons(width, keeps_errors=not problem.classifies)
        self.errors, self.last_row = np.zeros((len(RATES), width)), np.zeros(4)
        self.pending, self.counts = (
            np.zeros((self.delay + 1, _RECORD, width)),
            np.zeros(3, np.int64),
        )
        self.random = Random.start(seed)
        self.kept_importances = np.zeros(len(self.members.encoder.gates))
        self._record = np.zeros((_RECORD, width))
        self._replays, self._with_context = (np.zeros(_MOST_REPLAYS, t) for t in (np.int64, bool))
        self._correction, self._scratch = np.zeros((2, width))

    @inline
    def accepts(self, x: Row) -> bool:
        """Whether the row is free of infinity and absurd values, and of gaps if those are out."""
        is_sound = True
        for entry in range(len(x.values)):
            value = x.values[entry]
            is_sound &= abs(value) < LARGEST or (self.allows_gaps and math.isnan(value))
        return is_sound

    @inline
    def step(self, batch: Batch, i: int) -> bool:
        x = batch.rows.row(i)
        if not self.accepts(x):
            batch.scores[i, :] = math.nan
            return True
        self.predict(x, batch.scores[i])
        if batch.weight(i) > 0:
            self.rows[0] += 1
            self.update(x, batch.targets[i], batch.weight(i), batch.scores[i])
        return True

    @inline
    def predict_all(self, batch: Batch) -> None:
        """Take the rows for those that come next."""
        self._correction[:] = 0.0
        for i in range(len(batch.scores)):
            x = batch.rows.row(i)
            if self.accepts(x):
                self.predict_ahead(x, i, batch.scores[i])
            else:
                batch.scores[i, :] = math.nan

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.predict_ahead(x, 0, scores)

    @inline
    def predict_ahead(self, x: Row, horizon: int, scores: Floats) -> None:
        self.members.encoder.load(x)
        self.score_loaded(horizon, scores)

    @noinline
    def score_loaded(self, horizon: int, scores: Floats) -> None:
        """The first row sets the correction, which the rows after it take a fading share of."""
        record, blend = self._record, self._scratch
        self.mix_far(self.members.encoder.memory.capacity)
        if horizon == 0:
            self.mix_next()
        share = self.horizons.fade(horizon) if horizon else 1.0
        for k in range(len(blend)):
            blend[k] = record[_FAR, k] + share * self._correction[k]
        if horizon and self.targets.are_sorted():  # only replay is proof against that order
            copy(record[FAR_NETWORK], blend)
        if not self.members.classifies:
            scores[0] = record[_BASE, 0] + blend[0]
        elif len(scores) == 1:
            scores[0] = blend[1] - blend[0]
        else:
            copy(blend, scores)

    @noinline
    def mix_far(self, slot: int) -> None:
        members, z = self.members, self._record
        members.predict_far(slot)
        if members.classifies:
            self.put_member(FAR_NETWORK)
        else:
            z[_BASE, 0] = members.in_target_units(FAR_NETWORK)
            z[FAR_NETWORK, 0] = self.targets.mean - z[_BASE, 0]
            z[_SIZE, 0] = members._size[0] + 0.3 * math.sqrt(self.next_mixer.noise)
        self.put_member(LINEAR)
        self.far_mixer.predict(z, z[_FAR])

    @noinline
    def put_member(self, member: int) -> None:
        """Write a member's input to the mixers: its prediction, or its log probabilities."""
        z, scores = self._record[member], self.members._scores[member]
        if not self.members.classifies:
            z[0] = (scores[0] - self.members._scores[FAR_NETWORK, 0]) * self.members.unit()
            return
        copy(scores, z)
        to_probabilities(z[: len(scores)])
        if len(scores) == 1:
            z[0], z[1] = 1 - z[0], z[0]
        for k in range(len(z)):
            z[k] = math.log(z[k] + _LEAST_PROBABILITY) if z[k] else math.log(_LEAST_PROBABILITY)

    @noinline
    def mix_next(self) -> None:
        members, memory, targets, z = (
            self.members,
            self.members.encoder.memory,
            self.targets,
            self._record,
        )
        has_past, recent = self.streamed > self.waiting, memory.recent_targets[memory.capacity]
        recent[0], recent[1], recent[2] = targets.last, targets.before_last, targets.recent_mean
        for i in range(len(recent)):
            if not has_past or z.shape[1] > 2:  # the numbers of many classes have no order
                recent[i] = math.nan if not has_past else 0.0
            elif members.classifies:
                recent[i] -= targets.mean
        members.predict_next(
            memory.capacity, members.encoder.last_values, targets.persistence() > 0
        )
        for member in range(LINEAR + 1, MEMBERS):
            self.put_member(member)
        z[_CONSENSUS, :], z[_EARLIER, 0] = 0.0, targets.last if has_past else math.nan
        for k in range(z.shape[1]):
            for member in range(0 if members.classifies else 1, MEMBERS):
                z[_CONSENSUS, k] += z[member, k] / MEMBERS
            for i in range(len(RATES)):
                z[_ERRORS + i, k] = self.errors[i, k]
            z[_LAST, k] = has_past and targets.last == k
            z[_BEFORE_LAST, k] = has_past and targets.before_last == k
        if not members.classifies:
            z[_LAST, 0] = has_past * (targets.last - z[_BASE, 0] - z[_CONSENSUS, 0])
            z[_BEFORE_LAST, 0] = has_past * (targets.last - targets.before_last)
            z[_ERROR_BEFORE, 0], z[_FAR_ERROR, 0] = self.error_before, self.far_error
            z[_OWN_ERROR, 0] = self.own_error
            growth = min(z[_SIZE, 0] / self.last_size, 3.0) if self.last_size > 0 else 1.0
            z[_RESIZED_ERROR, 0] = self.errors[0, 0] * (growth - 1)
        self.next_mixer.predict(z, z[_NEXT])
        if not has_past:
            copy(z[_FAR], z[_NEXT])
        mean = 0.0
        for k in range(z.shape[1] * members.classifies):
            mean += (z[_NEXT, k] - z[_FAR, k]) / z.shape[1]
        for k in range(z.shape[1]):
            self._correction[k] = z[_NEXT, k] - z[_FAR, k] - mean

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        has_new_level = self.members.encoder.admit(x, self.members.network, self.random)
        self.enqueue()
        self.reveal(targets, weight, not has_new_level)
        self.members.renew_quantiles()

    @inline
    def hold(self, x: Row) -> None:
        self.members.encoder.admit(x, self.members.network, self.random)
        self.enqueue()
        self.members.renew_quantiles()

    @inline
    def learn_held(self, batch: Batch, i: int) -> bool:
        self.rows[0] += 1
        self.reveal(batch.targets[i], batch.weight(i), False)
        return True

    @inline
    def remember(self, targets: Floats, weight: float) -> None:
        self.store_target(self.members.encoder.memory.store(), targets, weight)

    @noinline
    def store_target(self, slot: int, targets: Floats, weight: float) -> None:
        memory, y = self.members.encoder.memory, targets[0]
        if self.members.classifies:
            y = 1.0 if len(targets) == 1 and targets[0] > 0 else 0.0
            for k in range(1, len(targets)):
                y = k if targets[k] > 0 else y
        memory.targets[slot, 0], memory.targets[slot, 1] = y, weight

    @noinline
    def enqueue(self) -> None:
        """Keep the row that was just predicted, and its record, until its target is known."""
        self.members.encoder.memory.store()
        record = self.pending[self.streamed % len(self.pending)]
        for k in range(record.shape[1]):
            for i in range(_RECORD):
                record[i, k] = self._record[i, k]
        self.streamed, self.waiting = self.streamed + 1, self.waiting + 1
        self.horizons.add_correction(self._correction)

    @noinline
    def reveal(self, targets: Floats, weight: float, is_ready: bool) -> None:
        """Learn the oldest waiting row. It `is_ready` if the members have just predicted it."""
        record = self.pending[(self.streamed - self.waiting) % len(self.pending)]
        self.waiting -= 1
        self.store_target(self.members.encoder.memory.slot(self.waiting), targets, weight)
        self.learn_revealed(record, is_ready)

    @noinline
    def learn_revealed(self, record: Floats, is_ready: bool) -> None:
        members, memory = self.members, self.members.encoder.memory
        slot, known = memory.slot(self.waiting), min(memory.count - self.waiting, ROWS)
        known = int(min(self.detector.since_change + 1, known))
        replays = self.choose_replays(known)
        row = memory.targets[slot]
        row[1] = self.targets.relative_weight(row[1])
        if members.classifies:
            self.learn_mixers_on_class(record, int(row[0]), row[1])
        else:
            y, row[0] = row[0], self.targets.winsorize(row[0])
            row[2] = abs(row[0] - record[_BASE, 0]) if self.targets.count else 0.0
            if self.targets.count >= FIRST_TARGETS:
                self.learn_mixers_on_number(record, y, row[0], row[1])
        self.targets.observe(row[0], record[_EARLIER, 0])
        if not is_ready:
            previous = memory.numbers[memory.slot(min(self.waiting + 1, memory.count - 1))]
            members.predict_far(slot)
            members.predict_next(slot, previous, self.targets.persistence() > 0)
        members.learn_linear(members.linear, members._scores[LINEAR], slot)
        members.learn_linear(members.drifting, members._scores[DRIFTING_LINEAR], slot)
        self.detector.observe(members.train_network(slot, self.streamed % 2 == 0))
        if self.targets.are_sorted():
            self.detector.since_change = self.targets.count
        if not members.classifies:
            members.target.observe(0, row[0])
            if self.targets.count == known == FIRST_TARGETS:
                self.tame_first_targets()
            if members.target.waits[0] <= 0:
                members.renew_target(slot, known)
        self.replay(replays, known)

    @noinline
    def tame_first_targets(self) -> None:
        """Pull in one of them that is a thousand times further out than the rest are apart."""
        y, targets = self.members.encoder.memory.targets[:FIRST_TARGETS, 0], self.targets
        low, high = targets.high, targets.low
        for i in range(FIRST_TARGETS):
            for j in range(i):
                low, high = min(low, max(y[i], y[j])), max(high, min(y[i], y[j]))
        if targets.high - targets.low > 1_000 * (high - low) > 0:
            targets.values[:], targets.order[:], targets.low, targets.high = 0.0, 0.0, low, high
            for i in range(FIRST_TARGETS):
                y[i] = max(min(y[i], high), low)
                targets.observe(y[i], math.nan)
            self.members.target.waits[0] = 0

    @noinline
    def choose_replays(self, known: int) -> int:
        """Draw some of the latest `known` rows, in good time to fetch them. Return how many."""
        memory, random, is_sorted = (
            self.members.encoder.memory,
            self.random,
            self.targets.are_sorted(),
        )
        persistence = 0.0 if is_sorted else self.targets.persistence()
        relief = persistence * min(known / _WARM_UP_ROWS, 1.0)
        count = int(_MOST_REPLAYS + 0.5 - (_MOST_REPLAYS - _LEAST_REPLAYS) * relief)
        for i in range(count):
            u, is_recent = random.uniform(), random.uniform() < _RECENT_SHARE and not is_sorted
            age = int((known + 1.0) ** u - 1 if is_recent else known * u)
            self._replays[i] = memory.slot(self.waiting + min(age, known - 1))
            self._with_context[i] = random.uniform() < _CONTEXT_SHARE * persistence
            memory.prefetch(self._replays[i])
        return count

    @noinline
    def replay(self, replays: int, known: int) -> None:
        """Train the network on the chosen rows, and now and then average it."""
        members = self.members
        for i in range(replays):
            members.recall(self._replays[i], self._with_context[i])
            members.train_network(self._replays[i], False)

        rows = int(self.detector.since_change)
        every = 1 if rows < 64 else _AVERAGE_EVERY
        if rows % every == 0:
            share = min(every / (1 + min(rows / 10, _AVERAGE_OVER)), 1.0)
            members.average(every * (1 + replays), known, share)

    @noinline
    def learn_mixers_on_number(self, z: Floats, y: float, held: float, weight: float) -> None:
        """`held` is the target after winsorising."""
        error, offset = y - z[_BASE, 0], held - z[_BASE, 0]
        self.next_mixer.loss_sum += (error - z[_NEXT, 0]) ** 2
        self.far_mixer.loss_sum += (error - z[_FAR, 0]) ** 2
        correction = z[_NEXT, 0] - z[_FAR, 0]
        self.horizons.add_error(error - z[_FAR, 0], correction, z[_SIZE, 0])
        self.far_mixer.learn_number(z, offset, weight)
        self.next_mixer.learn_number(z, offset, weight)
        self.error_before, self.far_error = self.errors[0, 0], offset
        self.own_error, self.last_size = offset - z[_NEXT, 0], z[_SIZE, 0]
        for i in range(len(RATES)):
            self.errors[i, 0] += RATES[i] * (offset - z[_CONSENSUS, 0] - self.errors[i, 0])

    @noinline
    def learn_mixers_on_class(self, z: Floats, label: int, weight: float) -> None:
        self.next_mixer.loss_sum -= z[_NEXT, label]
        self.far_mixer.loss_sum -= z[_FAR, label]
        self.far_mixer.learn_class(z, label, weight, self._scratch)
        self.next_mixer.learn_class(z, label, weight, self._scratch)
        to_probabilities(z[_CONSENSUS])
        for i in range(len(RATES)):
            for k in range(z.shape[1]):
                self.errors[i, k] += RATES[i] * (
                    (k == label) - z[_CONSENSUS, k] - self.errors[i, k]
                )

    @noinline
    def calibrate(self, slot: int) -> None:
        """Score a held-out row of a fit, and let the far mixer learn it."""
        z, row = self._record, self.members.encoder.memory.targets[slot]
        self.mix_far(slot)
        if self.members.classifies:
            self.far_mixer.loss_sum -= z[_FAR, int(row[0])]
            self.far_mixer.learn_class(z, int(row[0]), row[1], self._scratch)
        else:
            error = row[0] - z[_BASE, 0] - z[_FAR, 0]
            self.far_mixer.loss_sum += error**2
            self.far_mixer.learn_number(z, row[0] - z[_BASE, 0], row[1])
            self.horizons.add_error(error, 0.0, z[_SIZE, 0])
            self.next_mixer.noise = self.far_mixer.noise
            self.next_mixer.noise_rows = self.far_mixer.noise_rows
        self.next_mixer.weights[:MEMBERS] = 0.0
        copy(self.far_mixer.weights[: LINEAR + 1], self.next_mixer.weights)

    @property
    def joint(self) -> bool:
        return True

    def for_kernels(self) -> Self:
        """Its own methods never read `loss`, so a classifier can use a regressor's kernels."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), loss=Squared())
        return twin

    def assign_spare(self, feature: int, sibling: int) -> None:
        roles = self.members.encoder._roles
        roles[feature] = roles[sibling]

    def negate_output(self, k: int) -> None:
        self.members.scale_outputs(k, -1)
        if self.outputs == 1:  # the two classes have changed places
            for by_class in self.errors, self.targets.class_shares, self.horizons.corrections:
                by_class[:] = by_class[:, ::-1]
            self.pending[:, :_BASE] = self.pending[:, :_BASE, ::-1]
            labels = self.members.encoder.memory.targets[:, 0], self.pending[:, _EARLIER]
            for numbers in *labels, self.targets.values[1:]:
                numbers[:] = 1 - numbers

    def add_class(self, k: int) -> None:
        if k == 2:  # scores of ∓v/2 keep the odds that v gave two classes
            self.members.scale_outputs(slice(2), 0.5)
        unforeseen = [*range(MEMBERS), _NEXT, _FAR, _CONSENSUS]
        self.pending[:, unforeseen, k] = math.log(_LEAST_PROBABILITY)

    def parameters(self) -> Floats:
        return self.members.network.average.output.astype(float).ravel()

    def check_state(self) -> None:
        members, memory = self.members, self.members.encoder.memory
        members.encoder.check_state(members.linear.sparse_weights.shape[1])
        labels = memory.targets[:, 0] * members.classifies
        is_sound = (
            1 <= members.network.current.used[0] <= len(members.encoder.gate_of)
            and 0 <= self.waiting <= min(self.delay, memory.count)
            and ((labels >= 0) & (labels < self.errors.shape[1])).all()
        )
        if not is_sound:
            raise ValueError("its counts or its remembered labels are out of range")

    def no_std_errors_reason(self) -> str:
        name = "Log loss" if self.members.classifies else "RMSE"
        near, far = map(figure, self.scores_by_horizon())
        if not self.next_mixer.rows:
            return f"{name} {far} on held-out rows." if self.fitted else ""
        row = f"a row whose target is {self.delay:,} late" if self.delay else "the next row"
        return (
            f"{name} {near} for {row}, and {far} for rows far ahead, where the latest targets"
            " can't help."
        )

    def scores_by_horizon(self) -> list[float]:
        """Return the RMSE or the log loss, for the next row and for rows far ahead."""
        means = (
            m.loss_sum / m.rows if m.rows else math.nan for m in (self.next_mixer, self.far_mixer)
        )
        return [float(mean if self.members.classifies else math.sqrt(mean)) for mean in means]

    def interval_offsets(self, batch: Batch, level: float) -> Floats:
        """Return rows × (low, high), as distances from the predictions."""
        sizes = np.empty(len(batch.scores))
        _error_sizes(self.for_kernels(), batch, sizes)
        quantiles = self.horizons.error_quantiles(len(sizes), level, self.delay)
        return np.where(np.isinf(quantiles), 1.0, sizes[:, None]) * quantiles

    def importances(self, groups: list[Integers]) -> Floats:
        """Return the RMS change in the far predictions when each group of features is shuffled."""
        encoder, memory = self.members.encoder, self.members.encoder.memory
        held, random = min(memory.count, memory.capacity), np.random.default_rng(0)
        slots = random.permutation(held)[:_IMPORTANCE_ROWS]
        changes = np.zeros(len(groups))
        for g, features in enumerate(groups):
            is_shuffled = np.isin(np.arange(len(encoder.gates)), encoder.gates_of(features))
            if held < _IMPORTANCE_ROWS and self.kept_importances.any():
                changes[g] = self.kept_importances[is_shuffled].max(initial=0)
            elif held:
                total = _shuffled_change(self.for_kernels(), slots, is_shuffled)
                changes[g] = math.sqrt(total / len(slots))
        changes[changes < 1e-6 * changes.max(initial=0)] = 0.0  # that is only rounding
        return changes

    def remembered(self) -> tuple[Floats, Floats]:
        """Once the rows are erased, each number's centre and spread stand in for them."""
        encoder, memory = self.members.encoder, self.members.encoder.memory
        held, quantiles = min(memory.count, memory.capacity), encoder.quantiles
        counts = np.bincount(memory.levels[:held].ravel(), minlength=len(encoder.gate_of))
        counts[0] = 0
        spreads = np.outer([-1, 0, 1], 1 / np.where(quantiles.scale, quantiles.scale, np.inf))
        numbers = memory.numbers[:held] if held else quantiles.origin + quantiles.centre + spreads
        return numbers, counts[encoder.embedding_of] / max(held, 1)

    def erase_rows(self, groups: list[Integers]) -> None:
        """Forget the remembered rows, but not how important each group of features was in them.

        The next prediction still needs the last row's numbers and the last two targets.
        """
        encoder, memory = self.members.encoder, self.members.encoder.memory
        for features, importance in zip(groups, self.importances(groups), strict=True):
            self.kept_importances[encoder.gates_of(features)] = importance
        memory.take(memory, np.empty(0, np.int64))
        self.waiting, self.pending[:] = 0, 0.0


@kernel
def _error_sizes(learner: AutoLearner, batch: Batch, sizes: Floats) -> None:
    for i in range(len(sizes)):
        learner.members.encoder.load(batch.rows.row(i))
        learner.mix_far(learner.members.encoder.memory.capacity)
        sizes[i] = learner._record[_SIZE, 0]


@kernel
def _shuffled_change(learner: AutoLearner, slots: Integers, is_shuffled: Mask) -> float:
    """Sum the squared change of each row's prediction when some of its inputs are another's."""
    encoder, z, before, total = learner.members.encoder, learner._record, learner._scratch, 0.0
    for i in range(len(slots)):
        learner.mix_far(slots[i])
        copy(z[_FAR], before)
        base = z[_BASE, 0]
        encoder.load_blend(slots[i], slots[i - 1], is_shuffled)
        learner.mix_far(encoder.memory.capacity)
        for k in range(len(before)):
            if learner.members.classifies:
                total += (math.exp(z[_FAR, k]) - math.exp(before[k])) ** 2
            else:
                total += ((z[_BASE, 0] - base) + (z[_FAR, 0] - before[0])) ** 2
    return total
