"""Diagonal linear discriminant analysis, which stands in for gradient steps on sorted rows.

Steps on one class undo what the others taught. The classes' means μ[k] don't depend on the order of
the rows, and cost only a row's non-zeros to keep. With the mean μ̄ and variances s² of all the rows,

    score[k] = a[k]·(u[k]·(z - μ̄) - D[k]/2)/T + log(share of class k),   u[k] = (μ[k] - μ̄)/s²

D[k] is the squared distance u[k]·(μ[k] - μ̄), less the part that chance gives it. a[k] is the share
of the distance that is left, which is James and Stein's shrinkage. Correlated features repeat their
evidence, so the temperature T is the scores' variance within a class, on rows that they have not
seen, over what independent features would give.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, elements, inline, noinline
from widrow.persist.schema import saved
from widrow.rules.core.learner import Problem
from widrow.rules.core.replay import ClassRuns
from widrow.rules.core.rows import Row
from widrow.rules.core.scalers import Scaled

_RIDGE = 4.0
"""A variance counts this many more non-zeros for each class, which holds back a rare word."""
_LEAST_SURPRISE = 8.0
"""Shuffled rows may start with a few short runs, so sorted ones must lack this many changes."""
_CHANGES_PER_CLASS = 2
"""Enough for two sorted files in a row. Steps do better on labels that keep coming in bursts."""
_MOST_GAP = 20.0
"""In log odds, between two classes' means. No score has been tried on the first class, which may
vary far more than the others, so the temperature is at least what keeps the usual gap to this."""
_GROWTH = 1 / 8
"""Writing the weights touches them all, so it waits for a class to grow by this share."""


class SortedClasses(NamedTuple):
    """What another learner knows of rows that have come in one run for each class."""

    counts: Floats
    weights: Floats
    means: Floats
    """Classes × features."""
    last: int


@dataclass
class StandIn(Record):
    """Never stands in. A loss other than log loss has this, and so compiles none of the rest."""

    @inline
    def is_open(self) -> bool:
        """Whether the rows may yet prove to be sorted."""
        return False

    @inline
    def observe(self, z: Row, targets: Floats, weight: float, scores: Floats) -> bool:
        """Take in a row and its scores. Return whether the rows are sorted, and need no step."""
        return False

    @inline
    def refresh(self, scaler: Scaled, weights: Floats, corrections: Floats) -> None:
        """Overwrite an averaged learner's weights, if that is due."""

    @inline
    def close(self) -> None:
        """Stop for good."""

    def take_over(self, known: SortedClasses, shift: Floats) -> None:
        """Go on from these rows, which are measured from `shift` from now on."""

    def negate_output(self) -> None:
        """Swap two classes."""

    def check_state(self) -> None:
        """Raise `ValueError` if a loaded index is out of range."""


@dataclass(init=False)
class DiagonalLDA(StandIn):
    runs: ClassRuns = field(metadata=saved("runs"))
    sums: Floats = field(metadata=saved("sums"))
    """Classes × features: the weighted sum of each class's rows."""
    class_weights: Floats = field(metadata=saved("class_weights"))
    """One row, as `runs.class_counts` is."""
    last_scores: Floats = field(metadata=saved("last_scores"))
    totals: Floats = field(metadata=saved("totals"))
    age, temperature, independent_variance, observed, expected = elements("totals", 5)
    """`age` is 1 + the rows since the weights were written, or 0 while steps are moving them.
    `observed` and `expected` are the sums whose ratio is the next temperature."""
    _deviations: Floats
    _distances: Floats
    _shrinkages: Floats

    def __init__(self, problem: Problem, is_wanted: bool) -> None:
        classes = max(problem.outputs, 2)
        self.runs = ClassRuns(problem)
        self.runs.is_open = int(is_wanted)
        self.sums, self.class_weights = (
            np.zeros((classes, problem.features)),
            np.zeros((1, classes)),
        )
        self.last_scores, self.totals = np.zeros(problem.outputs), np.zeros(5)
        self._deviations, self._distances, self._shrinkages = np.zeros((3, classes))

    @inline
    def is_open(self) -> bool:
        return self.runs.is_open != 0

    @inline
    def observe(self, z: Row, targets: Floats, weight: float, scores: Floats) -> bool:
        if not self.runs.is_open:
            return False
        is_sorted = self.count(targets, weight, scores)
        z.add_to(self.sums[self.runs.last_label], weight * self.runs.is_open)
        return is_sorted

    @noinline
    def count(self, targets: Floats, weight: float, scores: Floats) -> bool:
        changes = self.runs.changes
        is_sorted = self.runs.count(targets, _CHANGES_PER_CLASS) > _LEAST_SURPRISE
        self.class_weights[0, self.runs.last_label] += weight
        # Half the squared difference of two rows of a class measures the variance within it.
        is_pair = self.age > 1 and changes == self.runs.changes
        for k in range(len(scores)):
            if is_pair:
                self.observed += (self.temperature * (scores[k] - self.last_scores[k])) ** 2 / 2
            self.last_scores[k] = scores[k]
        self.expected += is_pair * self.independent_variance
        self.age = self.age + 1 if is_sorted and self.age else 0.0
        if not self.runs.is_open:
            self.close()
        return is_sorted

    @noinline
    def refresh(self, scaler: Scaled, weights: Floats, corrections: Floats) -> None:
        count = self.runs.class_counts[0, self.runs.last_label]
        if count > 1 and 0 < self.age < 5 + _GROWTH * count:
            return
        self.age, self.observed, self.expected = 1.0, 0.8 * self.observed, 0.8 * self.expected
        gap = self.measure_distances(scaler)
        self.temperature = max((self.observed + 1) / (self.expected + 1), gap / _MOST_GAP)
        a, deviations, is_binary = self._shrinkages, self._deviations, len(weights) == 1
        self.independent_variance = 0.0
        for k in range(len(weights)):
            weights[k, 0] = self.bias(1) - self.bias(0) if is_binary else self.bias(k)
            corrections[k, 0] = 0.0
        for j in range(self.sums.shape[1]):
            if scaler.squares[j] > 1e-290:
                mean, variance, _ = self.moments(scaler, j)
                for k in range(len(weights)):
                    d = a[k] * deviations[k]
                    d = a[1] * deviations[1] - d if is_binary else d
                    self.independent_variance += d * d / variance
                    weights[k, 1 + j], corrections[k, 1 + j] = d / variance / self.temperature, 0.0
                    weights[k, 0] -= weights[k, 1 + j] * mean

    @inline
    def bias(self, k: int) -> float:
        """Return class k's score at the mean row. One that has not come counts as half a row."""
        last = self.runs.last_label
        row_weight = self.class_weights[0, last] / self.runs.class_counts[0, last]
        rows = self.class_weights[0, k] / row_weight if self.class_weights[0, k] else 0.5
        distance = self._shrinkages[k] * self._distances[k] / self.temperature
        return float(math.log(rows / self.runs.seen) - distance / 2)

    @inline
    def measure_distances(self, scaler: Scaled) -> float:
        """Write each class's D and a. Return the usual gap between two classes, if T were 1."""
        distances, counts, freedom = self._distances, self.runs.class_counts[0], 0.0
        for k in range(len(counts)):
            distances[k] = 0.0
        for j in range(self.sums.shape[1]):
            if scaler.squares[j] > 1e-290:
                _, variance, unridged = self.moments(scaler, j)
                freedom += unridged / variance
                for k in range(len(counts)):
                    distances[k] += self._deviations[k] ** 2 / variance
        total, classes = 0.0, 0
        for k in range(len(counts)):
            chance = freedom * (self.runs.seen / max(counts[k], 1.0) - 1) / (self.runs.seen - 1)
            # Chance varies by about this much, so a distance that is lost in it keeps a little.
            real = max(distances[k] - chance, min(distances[k], chance) / math.sqrt(1 + freedom))
            distances[k], self._shrinkages[k] = real, real / (distances[k] + 1e-300)
            total, classes = total + self._shrinkages[k] * real, classes + (counts[k] > 0)
        return 2 * total / (classes - 1)

    @noinline
    def moments(self, scaler: Scaled, j: int) -> tuple[float, float, float]:
        """Write feature j's μ[k] - μ̄. Return μ̄, and s² with its ridge and without."""
        counts, deviations, mean = self.runs.class_counts[0], self._deviations, 0.0
        for k in range(len(counts)):
            deviations[k] = self.sums[k, j] / self.class_weights[0, k] if counts[k] else 0.0
            mean += counts[k] * deviations[k] / self.runs.seen
        for k in range(len(counts)):
            deviations[k] -= mean if counts[k] else 0.0
        variance = max(scaler.squares[j] / self.runs.seen - (mean - scaler.mean_of(j)) ** 2, 0.0)
        ridge = _RIDGE * len(counts) * scaler.variance(j) / self.runs.seen
        return mean, variance + ridge, variance

    @noinline
    def close(self) -> None:
        self.runs.is_open = 0
        self.sums[:] = 0.0  # zeros take no room in a model file

    def take_over(self, known: SortedClasses, shift: Floats) -> None:
        runs = self.runs
        runs.class_counts[0], self.class_weights[0] = known.counts, known.weights
        runs.seen, runs.changes = known.counts.sum(), np.count_nonzero(known.counts) - 1
        runs.last_label, self.sums[:] = known.last, known.weights[:, None] * (known.means - shift)

    def negate_output(self) -> None:
        if len(self.last_scores) == 1:
            self.runs.swap_classes()
            self.sums[:], self.class_weights[:] = self.sums[::-1], self.class_weights[:, ::-1]

    def check_state(self) -> None:
        if self.runs.seen < 0 or not 0 <= self.runs.last_label < len(self.sums):
            raise ValueError("its count of the classes is out of range")
