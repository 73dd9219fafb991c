"""From a learner's scores to predictions, and their prequential metrics, in flat memory.

Each learned row is scored by the prediction made before it was learned, beside a baseline that
ignores the features. The first row had nothing to go by, so it is left out. The recent metrics
come from the last few *periods*: runs of rows that each add a fortieth to the count.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from widrow.activations import softmax, softplus
from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, elements, inline, kernel, noinline
from widrow.jit.math import log_one_plus
from widrow.losses import Loss
from widrow.persist.schema import learned_arrays, saved
from widrow.rules.core.rows import Batch

_MODEL, _BASELINE = 0, 1
_PERIODS = 5
"""The one in progress and four whole ones, which together are about the latest tenth."""
_AUC_BINS, _RECENT_AUC_BINS = 2048, 256


@dataclass
class Scorer(Record):
    """A subclass says what its sums are."""

    totals: Floats = field(metadata=saved("sums"))
    """Sums over the rows: the model's, and then the baseline's."""
    recent: Floats = field(metadata=saved("recent_sums", default=0))
    """The model's sums over each period, the latest first."""
    position: Integers = field(metadata=saved("position", default=0))

    # The latest period's number, and the row count at its end. A fit scores the first row too.
    period, period_end, scores_first_row = elements("position", 3)

    def respond(self, loss: Loss, batch: Batch, answers: Floats) -> None:
        """Write each row's answers, NaN if it has no score. Add the learned rows to the sums."""
        raise NotImplementedError

    def respond_early(self, loss: Loss, scores: Floats, truth: float, answer: Floats) -> None:
        """Answer a row that will be learned later, and score it unless its `truth` is NaN.

        That is its number or its class, or -1 for a label that has no class yet.
        """
        raise NotImplementedError

    def count(self, truth: float) -> None:
        """Count such a row as learned, which tells the baseline of it."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        raise NotImplementedError

    def baseline(self) -> dict[str, float]:
        raise NotImplementedError

    def recent_metrics(self) -> dict[str, float]:
        raise NotImplementedError

    def add_counts(self, other: Self, classes: list[int] | slice = slice(None)) -> None:
        """Count the other's rows as learned. Class k here is its `classes[k]`."""
        raise NotImplementedError

    @property
    def rows(self) -> int:
        """The number of rows learned."""
        raise NotImplementedError

    @property
    def answer_width(self) -> int:
        return 1

    def sums(self) -> list[Floats]:
        """Return the arrays that `metrics` and `baseline` read."""
        return [self.totals]

    @noinline
    def reach(self, row: int) -> None:
        """Move on to the period of this row, counted from 0."""
        while row >= self.period_end:
            end = max(self.period_end, 0)
            self.period, self.period_end = (
                self.period + 1,
                end + max(end // 40, min(end // 12, 6), 1),
            )
            for p in range(_PERIODS - 1, -1, -1):
                for j in range(self.recent.shape[1]):
                    self.recent[p, j] = self.recent[p - 1, j] if p else 0.0

    def add_sums(self, other: Self, *, is_latest: bool) -> None:
        """Add the sums of rows that are already counted. Unless latest, they keep their periods."""
        self.reach(self.rows - 1)
        for ours, theirs in zip(self.sums(), other.sums(), strict=True):
            ours += theirs
        age = 0 if is_latest else min(self.period - other.period, _PERIODS)
        self.recent[age:] += other.recent[: _PERIODS - age]

    def set_aside(self) -> list[Floats]:
        """Start `sums` from 0, so as to score some rows alone. Return them for `take_back`."""
        earlier = [sums.copy() for sums in self.sums()]
        for sums in self.sums():
            sums[:] = 0.0
        return earlier

    def take_back(self, earlier: list[Floats]) -> None:
        for sums, before in zip(self.sums(), earlier, strict=True):
            sums += before

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the rows that are learned meanwhile."""
        before = {name: array.copy() for name, array in learned_arrays(self, "").items()}
        yield
        for name, array in learned_arrays(self, "").items():
            array[:] = before[name]


@kernel
def respond(scorer: Scorer, loss: Loss, batch: Batch, answers: Floats) -> None:
    scorer.respond(loss, batch, answers)


def _mean(total: float, count: float) -> float:
    return float(total / count) if count else math.nan


@dataclass
class RegressionScorer(Scorer):
    """An answer is the prediction. The baseline is the mean of the targets so far.

    The sums are of the rows, their absolute errors and their squared errors.
    """

    target_count: Floats = field(metadata=saved("target_count"))
    target_sum: Floats = field(metadata=saved("target_sum"))

    @classmethod
    def start(cls) -> "RegressionScorer":
        sums = np.zeros((2, 3)), np.zeros((_PERIODS, 3))
        return cls(*sums, np.zeros(3, np.int64), np.zeros(1), np.zeros(1))

    @inline
    def respond(self, loss: Loss, batch: Batch, answers: Floats) -> None:
        i = 0
        while i < len(answers):
            i = self.respond_in_period(loss, batch, answers, i)
            if i < len(answers):
                self.reach(int(self.target_count[0]))

    @inline
    def respond_in_period(self, loss: Loss, batch: Batch, answers: Floats, start: int) -> int:
        """Return the first row that belongs to the next period, or the row count."""
        count, total, stop = self.target_count[0], self.target_sum[0], len(answers)
        first, end = count, float(self.period_end)
        absolute = squared = baseline_absolute = baseline_squared = 0.0
        for i in range(max(start, 0), stop):
            score, y = batch.scores[i, 0], batch.targets[i, 0]
            prediction = score if math.isnan(score) else loss.output(score)
            if batch.weight(i) > 0 and not math.isnan(score):
                if count >= end:
                    stop = i
                    break
                error, baseline_error = y - prediction, y - total / max(count, 1.0)
                absolute, squared = absolute + abs(error), squared + error * error
                baseline_absolute += abs(baseline_error)
                baseline_squared += baseline_error * baseline_error
                count, total = count + 1, total + y
            answers[i, 0] = prediction
        # The first row is a period of its own.
        if first > 0 or self.scores_first_row:
            _add_errors(self.totals[_MODEL], count - first, absolute, squared)
            _add_errors(self.recent[0], count - first, absolute, squared)
        if first > 0:
            _add_errors(self.totals[_BASELINE], count - first, baseline_absolute, baseline_squared)
        self.target_count[0], self.target_sum[0] = count, total
        return stop

    @inline
    def respond_early(self, loss: Loss, scores: Floats, truth: float, answer: Floats) -> None:
        answer[0] = scores[0] if math.isnan(scores[0]) else loss.output(scores[0])
        count = self.target_count[0]
        if count > 0 and not math.isnan(truth):
            self.reach(int(count))
            error, baseline_error = truth - answer[0], truth - self.target_sum[0] / count
            _add_errors(self.totals[_MODEL], 1.0, abs(error), error**2)
            _add_errors(self.recent[0], 1.0, abs(error), error**2)
            _add_errors(self.totals[_BASELINE], 1.0, abs(baseline_error), baseline_error**2)

    @inline
    def count(self, truth: float) -> None:
        self.target_count[0] += 1
        self.target_sum[0] += truth

    def metrics(self) -> dict[str, float]:
        return _errors(*self.totals[_MODEL])

    def baseline(self) -> dict[str, float]:
        return _errors(*self.totals[_BASELINE])

    def recent_metrics(self) -> dict[str, float]:
        return _errors(*self.recent.sum(axis=0))

    def add_counts(self, other: Self, classes: list[int] | slice = slice(None)) -> None:
        self.target_count += other.target_count
        self.target_sum += other.target_sum

    @property
    def rows(self) -> int:
        return int(self.target_count[0])


@inline
def _add_errors(sums: Floats, rows: float, absolute: float, squared: float) -> None:
    sums[0], sums[1], sums[2] = sums[0] + rows, sums[1] + absolute, sums[2] + squared


def _errors(rows: float, absolute: float, squared: float) -> dict[str, float]:
    return {"mae": _mean(absolute, rows), "rmse": math.sqrt(_mean(squared, rows))}


@dataclass
class ClassScorer(Scorer):
    """An answer is the chosen class and then, if the loss has them, the probabilities.

    The baseline is the classes' frequencies so far, each counted from 1. The sums are of the rows,
    those that were right, those whose class had a probability, and their log losses. In `recent`,
    a coarser `histogram` follows them.
    """

    counts: Floats = field(metadata=saved("class_counts"))
    """Rows learned of each class. There are always at least two places."""
    histogram: Floats = field(metadata=saved("score_histogram", default=0))
    """For the AUC of two classes: each one's rows, by `_bin` of their score."""
    is_alone: bool
    """Whether only class 0 is known, so that there is nothing else to answer."""
    log_odds: float
    joint: bool

    has_swapped = Element[bool]("position", 3)
    """Whether the classes have changed places since `set_aside`."""

    @classmethod
    def start(cls, classes: int, is_alone: bool, log_odds: float, joint: bool) -> "ClassScorer":
        sums = np.zeros((2, 4)), np.zeros((_PERIODS, 4 + 2 * _RECENT_AUC_BINS))
        counts, histogram = np.zeros(max(classes, 2)), np.zeros((2, _AUC_BINS))
        return cls(*sums, np.zeros(4, np.int64), counts, histogram, is_alone, log_odds, joint)

    @inline
    def respond(self, loss: Loss, batch: Batch, answers: Floats) -> None:
        for i in range(len(answers)):
            truth = _chosen(batch.targets[i], 0.5)
            if self.respond_to_row(batch.scores[i], truth, batch.weight(i) > 0, answers[i]):
                self.counts[truth] += 1

    @inline
    def respond_early(self, loss: Loss, scores: Floats, truth: float, answer: Floats) -> None:
        self.respond_to_row(scores, int(truth) if truth >= 0 else 0, truth >= 0, answer)
        if truth < 0:  # of two classes, it will be the one that has had no row
            self.add_unforeseen(int(self.counts[0] > 0))

    @inline
    def count(self, truth: float) -> None:
        self.counts[int(truth)] += 1

    @inline
    def respond_to_row(self, scores: Floats, truth: int, is_offered: bool, answer: Floats) -> bool:
        """Return whether the row was scored."""
        if math.isnan(scores[0]):
            answer[:] = math.nan
            return False
        answer[0] = chosen = 0 if self.is_alone else _chosen(scores, 0.0)
        log_chance = self.write_probabilities(scores, answer[1:], truth) if len(answer) > 1 else 0.0
        if is_offered:
            self.add_row(truth, chosen, log_chance, -math.inf if self.is_alone else scores[0])
        return is_offered

    @inline
    def write_probabilities(self, scores: Floats, chances: Floats, truth: int) -> float:
        """Return the logarithm of one of them, which is finite even where that rounds to 0."""
        if self.is_alone:
            chances[0], chances[1] = 1.0, 0.0
            return -math.inf if truth else 0.0
        if len(scores) == 1:
            odds = self.log_odds * scores[0]
            small, likelier = math.exp(-abs(odds)), int(odds > 0)
            chances[likelier], chances[1 - likelier] = 1 / (1 + small), small / (1 + small)
            return -log_one_plus(small) - (0.0 if truth == likelier else abs(odds))
        for k in range(len(chances)):
            chances[k] = scores[k] if self.joint else -softplus(-self.log_odds * scores[k])
        own = chances[truth]
        return float(own - softmax(chances))

    @inline
    def add_row(self, truth: int, chosen: int, log_chance: float, score: float) -> None:
        commonest, rows = 0, 0.0
        for k in range(len(self.counts)):
            commonest = k if self.counts[k] > self.counts[commonest] else commonest
            rows += self.counts[k]
        if rows >= self.period_end:
            self.reach(int(rows))
        if rows > 0 or self.scores_first_row:
            _add_verdict(self.totals[_MODEL], chosen == truth, log_chance)
            _add_verdict(self.recent[0], chosen == truth, log_chance)
            self.add_to_histograms(truth, score)
        if rows > 0:
            share = 1.0 if self.is_alone else (self.counts[truth] + 1) / (rows + len(self.counts))
            _add_verdict(self.totals[_BASELINE], commonest == truth, math.log(share))

    @inline
    def add_to_histograms(self, truth: int, score: float) -> None:
        if len(self.counts) == 2:
            place = _bin(score)
            self.histogram[truth, place] += 1
            self.recent[0, 4 + (truth * _AUC_BINS + place) // (_AUC_BINS // _RECENT_AUC_BINS)] += 1

    @inline
    def add_unforeseen(self, k: int) -> None:
        """Score a row that came before its class k, as wrong and with no probability."""
        rows = 0.0
        for count in self.counts:
            rows += count
        self.reach(int(rows))
        if rows > 0:
            self.totals[_MODEL, 0] += 1
            self.totals[_BASELINE, 0] += 1
            self.recent[0, 0] += 1
            self.add_to_histograms(k, -math.inf if k else math.inf)

    def take_back(self, earlier: list[Floats]) -> None:
        totals, histogram = earlier
        super().take_back([totals, histogram[::-1, ::-1] if self.has_swapped else histogram])
        self.has_swapped = False

    def swap_classes(self) -> None:
        """Let the two classes change places, which negates the scores."""
        self.has_swapped = True
        self.counts[:], self.histogram[:] = self.counts[::-1], self.histogram[::-1, ::-1]
        self.recent[:, 4:] = self.recent[:, :3:-1]

    def metrics(self) -> dict[str, float]:
        return self._metrics_of(self.totals[_MODEL], self.histogram)

    def baseline(self) -> dict[str, float]:
        """The baseline can't tell the rows apart, so they all share a bin."""
        has_auc = "auc" in self.metrics()
        auc = {"auc": area_under_roc(self.histogram.sum(axis=1, keepdims=True))} if has_auc else {}
        return self._metrics_of(self.totals[_BASELINE], None) | auc

    def recent_metrics(self) -> dict[str, float]:
        sums = self.recent.sum(axis=0)
        return self._metrics_of(sums[:4], sums[4:].reshape(2, -1))

    def _metrics_of(self, sums: Floats, histogram: Floats | None) -> dict[str, float]:
        rows, right, with_probability, log_loss = sums
        metrics = {"accuracy": _mean(right, rows)}
        if self.log_odds:
            metrics["log_loss"] = _mean(log_loss, with_probability)
        # An old file has no histogram of its rows.
        if len(self.counts) == 2 and histogram is not None and histogram.sum() == rows:
            metrics["auc"] = area_under_roc(histogram)
        return metrics

    def sums(self) -> list[Floats]:
        return [self.totals, self.histogram]

    def add_counts(self, other: Self, classes: list[int] | slice = slice(None)) -> None:
        self.counts += other.counts[classes]

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def answer_width(self) -> int:
        return 1 + len(self.counts) if self.log_odds else 1


@inline
def _chosen(scores: Floats, threshold: float) -> int:
    """Return the class that scores pick. A single score is that of the second class."""
    if len(scores) == 1:
        return 1 if scores[0] >= threshold else 0
    best = 0
    for k in range(len(scores)):
        best = k if scores[k] > scores[best] else best
    return best


@inline
def _add_verdict(sums: Floats, is_right: bool, log_probability: float) -> None:
    sums[0], sums[1] = sums[0] + 1, sums[1] + is_right
    sums[2], sums[3] = sums[2] + 1, sums[3] - log_probability


@inline
def _bin(score: float) -> int:
    """Return the bin of a score. Each doubling of |score| + 2⁻⁶ has 64, out to about ±1,000.

    A float's top 18 bits are its sign, its exponent, and which 64th of that doubling it is in.
    """
    bits = np.float64(min(abs(score), 1000.0) + 2.0**-6).view(np.int64)
    distance = int(bits >> 46) - (1023 - 6) * 64
    return _AUC_BINS // 2 + distance if score >= 0 else _AUC_BINS // 2 - 1 - distance


def area_under_roc(histogram: Floats) -> float:
    """Return the chance that a row of class 1 outscores one of class 0. A tie counts half."""
    negatives, positives = histogram
    wins = positives @ (np.cumsum(negatives) - negatives / 2)
    return _mean(wins, positives.sum() * negatives.sum())
