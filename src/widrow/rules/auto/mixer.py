"""One neuron over the members' predictions and their recent errors, learned by a Kalman filter.

Its inputs are a matrix z of inputs × classes, or × 1 for a number, and it scores w·z. So the
classes share their weights, and a new class needs none.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, elements, inline, noinline
from widrow.persist.schema import saved
from widrow.rules.auto.kalman import Covariance, add_scaled

_DRIFT, _CLASS_DRIFT, _HUBER, _NOISE_MEMORY = 1e-6, 3e-6, 4.0, 500
_OUTER_PRODUCT = 0.2
"""This share of the Hessian is the gradient's outer product, which damps a confident mistake."""


@inline
def log_softmax(scores: Floats) -> None:
    """Turn scores into log probabilities, in place."""
    top, total = scores[0], 0.0
    for k in range(len(scores)):
        top = max(top, scores[k])
    for k in range(len(scores)):
        total += math.exp(scores[k] - top) if scores[k] < top else 1.0
    normalizer = top + math.log(total)
    for k in range(len(scores)):
        scores[k] -= normalizer


@dataclass(init=False)
class Mixer(Record):
    """It reads the first rows of z, as many as it has weights."""

    weights: Floats = field(metadata=saved("weights", part=lambda m: np.s_[: m.size]))
    covariance: Covariance = field(metadata=saved("covariance"))
    totals: Floats = field(metadata=saved("totals"))
    rows, loss_sum, noise, noise_rows = elements("totals", 4)
    """The losses are squared errors or log losses. The noise is a running mean square."""
    size: int
    _u: Floats
    _mean: Floats
    _gradient: Floats

    def __init__(self, weights: list[float], variances: list[float]) -> None:
        self.size, self.totals = len(weights), np.zeros(4)
        self.weights, self._u, self._mean, self._gradient = Covariance.vectors(4, self.size)
        self.weights[: self.size], self.covariance = weights, Covariance(np.array(variances))

    @noinline
    def predict(self, z: Floats, scores: Floats) -> None:
        for k in range(len(scores)):
            score = 0.0
            for i in range(self.size):
                score += self.weights[i] * z[i, k]
            scores[k] = score
        if len(scores) > 1:
            log_softmax(scores)

    @noinline
    def learn_number(self, z: Floats, y: float, weight: float) -> None:
        """An error past 4σ counts as in Huber's loss, by an inflated noise."""
        self.rows, self.noise_rows, error = self.rows + 1, self.noise_rows + 1, y
        for i in range(self.size):
            self._u[i], error = z[i, 0], error - self.weights[i] * z[i, 0]
        is_settled = self.noise_rows > 10 and self.noise > 0
        square = min(error**2, 25 * self.noise) if is_settled else error**2
        self.noise += (square - self.noise) / min(self.noise_rows, _NOISE_MEMORY)
        noise = max(self.noise, abs(error) * math.sqrt(self.noise) / _HUBER) / weight
        if noise > 1e-280:
            self.step(error / noise, 1 / noise, _DRIFT)

    @noinline
    def step(self, gradient: float, curvature: float, drift: float) -> None:
        """Learn the inputs in `_u`, given the loss's negative slope and curvature in w·u."""
        variance = self.covariance.project(self._u)
        add_scaled(gradient / (1 + curvature * variance), self.covariance._gain, self.weights)
        self.covariance.shrink(curvature, variance, drift)

    @noinline
    def learn_class(self, z: Floats, label: int, weight: float, probabilities: Floats) -> None:
        """A Newton step. The Hessian Σ p·(z − z̄)(z − z̄)ᵀ is taken in one class at a time."""
        self.rows += 1
        if len(probabilities) == 2:
            self.learn_one_of_two(z, label, weight)
            return
        self.predict(z, probabilities)
        for k in range(len(probabilities)):
            probabilities[k] = math.exp(probabilities[k])
        for i in range(self.size):
            self._mean[i] = 0.0
            for k in range(len(probabilities)):
                self._mean[i] += probabilities[k] * z[i, k]
            self._gradient[i] = z[i, label] - self._mean[i]
        for k in range(len(probabilities)):
            curvature = weight * (
                (1 - _OUTER_PRODUCT) * probabilities[k] + _OUTER_PRODUCT * (k == label)
            )
            if curvature > 1e-3:
                for i in range(self.size):
                    self._u[i] = z[i, k] - self._mean[i]
                self.step(0.0, curvature, _CLASS_DRIFT * (k == label))
        self.covariance.project(self._gradient)
        add_scaled(weight, self.covariance._gain, self.weights)

    @inline
    def learn_one_of_two(self, z: Floats, label: int, weight: float) -> None:
        """A fast path for two classes, whose z − z̄ both lie along the difference of their z."""
        logit = 0.0
        for i in range(self.size):
            self._u[i] = z[i, label] - z[i, 1 - label]
            logit += self.weights[i] * self._u[i]
        miss = 1 / (1 + math.exp(min(logit, 500.0)))
        curvature = miss * ((1 - _OUTER_PRODUCT) * (1 - miss) + _OUTER_PRODUCT * miss)
        self.step(weight * miss, weight * curvature, _CLASS_DRIFT)
