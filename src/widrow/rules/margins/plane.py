"""The learner behind a linear `SVM`."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.display import figure
from widrow.errors import NoSuchPart
from widrow.jit import inline
from widrow.jit.math import copy
from widrow.persist.schema import Index, saved
from widrow.rules.core.learner import Learner
from widrow.rules.core.row import Row
from widrow.rules.core.scalers import Scaler
from widrow.rules.margins.critic import Critic


def _kept(svm: "Plane") -> Index:
    return np.s_[: svm.fitted + int(svm.later[0])]


@dataclass(kw_only=True)
class Plane(Learner):
    """Each row takes one step on the dual, from a belief that has a precision for each weight."""

    critic: Critic = field(metadata=saved("output"))
    scaler: Scaler = field(metadata=saved("scaler"))
    is_dense: bool
    weights: Floats = field(metadata=saved("weights"))
    """Outputs × (1 + features), on the standardised features."""
    precisions: Floats = field(metadata=saved("precisions"))
    vectors: Floats = field(metadata=saved("support_vectors", part=_kept))
    """The support vectors of a fit, and then a ring of the latest. Sparse rows are not kept."""
    fitted: int
    later: Integers = field(metadata=saved("online_support_count"))
    """How many rows have gone to the ring."""
    _scores: Floats

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        z = self.scaler.standardized(x)
        for k in range(len(scores)):
            scores[k] = self.score(z, k) * self.critic.sharpness[0]

    @inline
    def score(self, z: Row, k: int) -> float:
        return float(self.origin[k, 0] + self.weights[k, 0] + z.dot(self.weights[k, 1:]))

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        z, scores, is_support = self.scaler.standardized(x), self._scores, False
        for k in range(len(scores)):
            scores[k] = self.score(z, k)
        self.critic.observe(scores, targets)
        for k in range(len(scores)):
            excess = self.critic.excess(scores[k], targets[k])
            if excess != 0:
                self.step(z, self.weights[k], self.precisions[k], excess, weight)
                is_support = True
        if is_support and len(self.vectors):
            vector = self.vectors[self.fitted + self.later[0] % (len(self.vectors) - self.fitted)]
            vector[:] = 0.0
            x.add_to(vector, 1.0)
            self.later[0] += 1

    @inline
    def step(self, z: Row, w: Floats, precisions: Floats, excess: float, weight: float) -> None:
        variance = self.constant * _doubt(precisions[0])
        for entry in range(len(z.values)):
            variance += z.values[entry] ** 2 * _doubt(precisions[1 + z.feature(entry)])
        beta, precision = self.critic.pull(excess, variance, weight)
        w[0] += beta * self.constant * _doubt(precisions[0])
        precisions[0] += precision
        for entry in range(len(z.values)):
            j, value = 1 + z.feature(entry), z.values[entry]
            w[j] += beta * value * _doubt(precisions[j])
            precisions[j] += precision * value * value

    @inline
    def solve(self, k: int, w: Floats) -> None:
        copy(self.weights[k], w)
        self.scaler.unscale(w)
        self.scaler.unshift(w)

    def place(self, design: Any, betas: Floats, biases: Floats, vectors: Floats) -> None:
        """Stand at a solution of the dual, for these standardised rows."""
        self.origin[:, 0], self.weights[:, 1:] = biases, betas @ design
        added = self.critic.precision(np.abs(betas))
        self.precisions[:] = np.column_stack([added.sum(axis=1), added @ design**2])
        self.precisions **= 4 / 3  # a fit has allowed for the correlations, which `_doubt` can't
        if len(self.vectors):
            self.vectors, self.fitted = np.vstack([vectors, self.vectors]), len(vectors)

    def support_vectors(self) -> Floats:
        if not len(self.vectors):
            raise NoSuchPart("A linear SVM keeps no support vectors of sparse rows. Use `weights`.")
        return self.vectors[: self.fitted + self.later[0]].copy()

    def margins(self) -> Floats:
        with np.errstate(divide="ignore"):
            margins: Floats = 1 / np.linalg.norm(self.weights[:, 1:], axis=1)
        return margins

    @property
    def room(self) -> int:
        return self.fitted

    @property
    def dense_width(self) -> int:
        return self.weights.shape[1] - 1 if self.is_dense else -1

    @property
    def joint(self) -> bool:
        return True

    def mirror(self, k: int) -> None:
        super().mirror(k)
        self.weights[k] *= -1

    def welcome(self, k: int) -> None:
        self.origin[k, 0] = self.loss.negative  # as every row so far would have taught it

    def caveat(self) -> str:
        margin = f" Its margin is {figure(self.margins()[0])}." * (len(self.weights) == 1)
        return f"An SVM has no error bars.{margin}"

    def check_state(self) -> None:
        if self.later[0] < 0:
            raise ValueError("its count of support vectors is negative")


@inline
def _doubt(precision: float) -> float:
    """Return a weight's variance. Correlated features tell less than their precisions add up to."""
    return 1 / (1 + math.sqrt(precision * math.sqrt(precision)))
