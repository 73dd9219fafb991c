"""Linear discriminant analysis (LDA), which stands in for logistic regression on sorted rows.

An online update forgets a class that it has not seen for long. The classes' means μ and their
pooled covariance S don't depend on the order of the rows, and they give scores of the same form:

    score[k] = (μ[k] - μ̄)ᵀS⁻¹(z - (μ[k] + μ̄)/2) + log(share of class k)

So for as long as a row's position tells its class, the posterior is set from these after each row.
Once the stream has proved mixed, they are dropped. The thresholds are heuristics.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, elements, inline, noinline
from widrow.linalg.udu import UDUStack, copy_factor, padded_rows
from widrow.persist.schema import saved
from widrow.rules.core.learner import Problem

_RIDGE = 2.0
"""S starts from this many rows in which the features are independent."""
_CURVATURE, _LEAST_CURVATURE = 0.1, 2.0
"""The ρ of a row where the classes overlap, and the least ρ of all the rows together."""


@dataclass(init=False)
class Discriminant(Record):
    means: Floats = field(metadata=saved("means"))
    """(1 + features) × classes."""
    by_class: Floats = field(metadata=saved("by_class"))
    """Each class's count of rows, their total weight, and their mean position in the stream."""
    scatter: UDUStack = field(metadata=saved("scatter"))
    """The rows' deviations from their own classes' means."""
    totals: Floats = field(metadata=saved("totals"))
    is_active, rows, weight_sum = elements("totals", 3)
    _scratch: Floats

    def __init__(self, problem: Problem, is_wanted: bool) -> None:
        classes, width = max(problem.outputs, 2), 1 + problem.features * is_wanted
        self.means, self.by_class = np.zeros((width, classes)), np.zeros((3, classes))
        self.scatter = UDUStack.start(1, width)
        self.totals = np.array([float(is_wanted), 0.0, 0.0])
        self._scratch = padded_rows(2, width)

    @inline
    def is_kept(self) -> bool:
        return bool(self.is_active != 0)

    @noinline
    def add(self, z: Floats, k: int, weight: float) -> None:
        """Take in a row of class k, by Welford's update."""
        counts, weights, positions = self.by_class[0], self.by_class[1], self.by_class[2]
        self.rows, self.weight_sum = self.rows + 1, self.weight_sum + weight
        counts[k], weights[k] = counts[k] + 1, weights[k] + weight
        positions[k] += (self.rows - positions[k]) / counts[k]
        deviation, share = self._scratch[0], weight / weights[k]
        deviation[:] = 0.0
        for j in range(1, len(self.means)):
            deviation[j] = z[j] - self.means[j, k]
            self.means[j, k] += share * deviation[j]
        if share < 1:
            self.scatter.of(0).update(deviation, deviation, 0.0, weight * (1 - share))

    @noinline
    def add_ridge(self, j: int, variance: float) -> None:
        z = self._scratch[0]
        z[:] = 0.0
        z[1 + j] = 1.0
        self.scatter.of(0).update(z, z, 0.0, _RIDGE * variance)

    @noinline
    def is_sorted(self) -> bool:
        """Judge by the Kruskal-Wallis statistic of the rows' positions. Stop if they are mixed.

        That is about the number of classes on shuffled rows, and `greatest` on sorted ones.
        """
        counts, positions, n = self.by_class[0], self.by_class[2], self.rows
        statistic, greatest, classes = 0.0, n, 0
        for k in range(len(counts)):
            statistic += 12 * counts[k] * (positions[k] - (n + 1) / 2) ** 2 / (n * (n + 1))
            greatest, classes = greatest - counts[k] ** 3 / n**2, classes + (counts[k] > 0)
        if greatest > 100 + 5 * classes and statistic < greatest / 4:
            self.drop()
        return bool(statistic > max(greatest / 2, 8.0 + 2 * classes))

    @noinline
    def write_posterior(self, factors: UDUStack) -> None:
        """Give each output the precision of rows that lie about its class, and LDA's weights."""
        scatter, weights = self.scatter.of(0), self.by_class[1]
        z, u, is_binary = self._scratch[0], self._scratch[1], len(factors.thetas) == 1
        freedom = _RIDGE + self.weight_sum * (1 - min(len(weights) / self.rows, 1.0))
        for k in range(len(factors.thetas)):
            factor = factors.of(k)
            copy_factor(scatter, factor)
            z[:] = 0.0
            for j in range(1, len(self.means)):
                means, centre = self.means[j], 0.0
                for other in range(len(means)):
                    centre += weights[other] * means[other] / self.weight_sum
                own = means[k] if weights[k] else centre
                z[j] = means[1] - means[0] if is_binary else own - centre
                factor.upper[0, j] = (means[0] + means[1]) / 2 if is_binary else own
            distance = freedom * scatter.forward_substitute(z, u)[1]  # Mahalanobis's, squared
            # θ = Uw, so θ[0] is the score at the point in U's first row.
            odds = (weights[k + is_binary] + 0.5) / (
                weights[0] + 0.5 if is_binary else self.weight_sum
            )
            factor.theta[0] = math.log(odds) + (0.0 if is_binary else distance / 2)
            # The rows' mean ρ falls as the classes part, as Bhattacharyya's bound does.
            curvature = _CURVATURE * math.exp(-distance / 8) / len(factors.thetas)
            curvature = max(curvature, _LEAST_CURVATURE / self.weight_sum)
            factor.diagonal[0] = curvature * self.weight_sum
            for j in range(1, len(self.means)):
                pivot = scatter.diagonal[j]
                factor.theta[j] = freedom * u[j] / pivot if pivot else 0.0
                factor.diagonal[j] = curvature * pivot

    @inline
    def drop(self) -> None:
        self.is_active = 0.0
        self.scatter.uppers[:] = 0.0  # zeros take no room in a model file

    def swap_classes(self) -> None:
        self.means[:], self.by_class[:] = self.means[:, ::-1].copy(), self.by_class[:, ::-1].copy()
