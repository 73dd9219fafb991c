"""Heads: a learner's scores become answers, and the answers are scored.

`respond` writes a row of `answers` for each row of the batch, NaN where it has no score.
It adds the rows that were learned to `totals`, beside a baseline that ignores the features.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.activations import softmax, softplus
from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel
from widrow.jit.math import log_one_plus
from widrow.losses import Loss
from widrow.persist.schema import saved
from widrow.rules.core.rows import Batch

_MODEL, _BASELINE = 0, 1
_ROWS, _ABSOLUTE, _SQUARED = range(3)
_JUDGED, _RIGHT, _FORESEEN, _LOG_LOSS = range(4)


@dataclass
class Scorer(Record):
    """Base of the heads."""

    totals: Floats = field(metadata=saved("sums"))
    """Sums over rows, for the model and then for the baseline."""

    def respond(self, loss: Loss, batch: Batch, answers: Floats) -> None:
        raise NotImplementedError

    def scores_of(self, totals: Floats) -> dict[str, float]:
        """Return the metrics for one row of `totals`."""
        raise NotImplementedError

    @property
    def rows(self) -> int:
        """The number of rows learned."""
        raise NotImplementedError

    @property
    def answer_width(self) -> int:
        return 1

    def metrics(self) -> dict[str, float]:
        return self.scores_of(self.totals[_MODEL])

    def baseline(self) -> dict[str, float]:
        return self.scores_of(self.totals[_BASELINE])


@kernel
def respond(head: Scorer, loss: Loss, batch: Batch, answers: Floats) -> None:
    head.respond(loss, batch, answers)


def _mean(total: float, count: float) -> float:
    return float(total / count) if count else math.nan


@dataclass
class RegressionScorer(Scorer):
    """An answer is the prediction. The baseline is the mean of the targets so far."""

    target_count: Floats = field(metadata=saved("target_count"))
    target_sum: Floats = field(metadata=saved("target_sum"))

    @classmethod
    def start(cls) -> "RegressionScorer":
        return cls(np.zeros((2, 3)), np.zeros(1), np.zeros(1))

    @inline
    def respond(self, loss: Loss, batch: Batch, answers: Floats) -> None:
        count, total = self.target_count[0], self.target_sum[0]
        absolute = squared = baseline_absolute = baseline_squared = 0.0
        for i in range(len(answers)):
            score, y = batch.scores[i, 0], batch.targets[i, 0]
            answers[i, 0] = prediction = score if math.isnan(score) else loss.output(score)
            if batch.weight(i) > 0 and not math.isnan(score):
                error, baseline_error = y - prediction, y - total / max(count, 1.0)
                absolute, squared = absolute + abs(error), squared + error * error
                baseline_absolute += abs(baseline_error)
                baseline_squared += baseline_error * baseline_error
                count, total = count + 1, total + y
        rows = count - self.target_count[0]
        _add_errors(self.totals[_MODEL], rows, absolute, squared)
        _add_errors(self.totals[_BASELINE], rows, baseline_absolute, baseline_squared)
        self.target_count[0], self.target_sum[0] = count, total

    def scores_of(self, totals: Floats) -> dict[str, float]:
        mae, mse = (_mean(totals[place], totals[_ROWS]) for place in (_ABSOLUTE, _SQUARED))
        return {"mae": mae, "rmse": math.sqrt(mse)}

    @property
    def rows(self) -> int:
        return int(self.target_count[0])


@inline
def _add_errors(totals: Floats, rows: float, absolute: float, squared: float) -> None:
    totals[_ROWS] += rows
    totals[_ABSOLUTE] += absolute
    totals[_SQUARED] += squared


@dataclass
class ClassScorer(Scorer):
    """An answer is the chosen class and then, if the loss has them, the probabilities.

    The baseline is the classes' frequencies so far, each counted from 1.
    """

    counts: Floats = field(metadata=saved("class_counts"))
    """Rows learned of each class. There are always at least two places."""
    is_alone: bool
    """Whether only class 0 is known, so that there is nothing else to answer."""
    log_odds: float
    joint: bool

    @inline
    def respond(self, loss: Loss, batch: Batch, answers: Floats) -> None:
        for i in range(len(answers)):
            scores, answer, chances = batch.scores[i], answers[i], answers[i, 1:]
            if math.isnan(scores[0]):
                answer[:] = math.nan
                continue
            chosen, truth = _chosen(scores, 0.0), _chosen(batch.targets[i], 0.5)
            answer[0] = chosen = 0 if self.is_alone else chosen
            log_chance = self.write_probabilities(scores, chances, truth) if len(chances) else 0.0
            if batch.weight(i) > 0:
                self.judge(chosen, log_chance, truth)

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
    def judge(self, chosen: int, log_chance: float, truth: int) -> None:
        commonest, total = 0, 0.0
        for k in range(len(self.counts)):
            commonest = k if self.counts[k] > self.counts[commonest] else commonest
            total += self.counts[k] + 1
        share = 1.0 if self.is_alone else (self.counts[truth] + 1) / total
        _add_verdict(self.totals[_MODEL], chosen == truth, log_chance)
        _add_verdict(self.totals[_BASELINE], commonest == truth, math.log(share))
        self.counts[truth] += 1

    def count_surprise(self, k: int, *, was_answered: bool) -> None:
        """Count the first row of class k. It was answered wrongly, with no probability at all."""
        self.totals[:, _JUDGED] += was_answered
        self.counts[k] += 1

    def scores_of(self, totals: Floats) -> dict[str, float]:
        metrics = {"accuracy": _mean(totals[_RIGHT], totals[_JUDGED])}
        if self.log_odds:
            metrics["log_loss"] = _mean(totals[_LOG_LOSS], totals[_FORESEEN])
        return metrics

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
def _add_verdict(totals: Floats, is_right: bool, log_probability: float) -> None:
    totals[_JUDGED] += 1
    totals[_RIGHT] += is_right
    totals[_FORESEEN] += 1
    totals[_LOG_LOSS] -= log_probability
