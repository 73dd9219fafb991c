"""Averaged implicit SGD (stochastic proximal steps, with Polyak-Ruppert averaging).

    g = -L′(w·z + g·d·z);   w ← w + g·d;   d[j] = η[j]·(z[j] - mean[j])/s[j]²

z is the shifted row and s[j] a feature's scale. Plain SGD takes g at the old weights. Here it is
taken at the new ones, which is stable for any η. The model predicts with the average of the
weights, in which step t counts t². The step sizes and the calibration are heuristics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from widrow.activations import sigmoid
from widrow.arrays import Floats
from widrow.jit import inline
from widrow.losses import LogLoss, Loss, implicit_step, smooth_loss
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import Patience, Stepper, run_epochs
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row
from widrow.rules.core.scalers import Centred, Scaled, unscale_all
from widrow.settings import optional, validate


@dataclass(frozen=True)
class ImplicitSGD(Rule):
    """Gradient descent with no step size: the default for sparse or very wide input.

        w ← w + g·d,   g = -L′(the score after this step),   d[j] = η[j]·(x[j] - mean[j])/s[j]²

    Taking the slope after the step keeps any η stable, so η starts large and falls with
    each feature's count. The model uses a running mean of the weights, which corrections a
    drifting stream. Costs O(features) a row, and O(non-zeros) on sparse rows.

    >>> x = np.random.default_rng(0).uniform(0, 1e6, 2000)
    >>> model = wd.Regressor(ImplicitSGD())
    >>> _ = model.learn(x, 3 * x + 7)
    >>> model.weights.round(3)
    array([3.])
    """

    loss: Loss | None = None
    takes_start = True

    def __post_init__(self) -> None:
        validate(self, loss=optional(smooth_loss))

    def start(self, problem: Problem) -> "AveragedImplicitSGD":
        return AveragedImplicitSGD(problem, problem.loss(self.loss))

    def fit(self, learner: Stepper, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        return run_epochs(self, learner, batch, epochs, Patience())


@dataclass(init=False)
class AveragedImplicitSGD(Stepper):
    """The averaged weights are weights - corrections/total_weight, so sparse rows stay cheap."""

    scaler: Scaled = field(metadata=saved("scaler"))
    logistic: bool
    first_step: float
    plateau: float
    """With k inputs a row, a feature's nth step is first_step/(k·√(1 + n/(plateau·k)))."""
    corrections: Floats = field(metadata=saved("average_corrections"))
    total_weight: Floats = field(metadata=saved("average_weight_sum"))
    nonzero_inputs: Floats = field(metadata=saved("nonzero_inputs"))
    """The count of non-zero inputs in all rows, the constant included."""
    mean_weight: Floats = field(metadata=saved("mean_sample_weight"))
    scales: Floats = field(metadata=saved("calibration_scales"))
    """Large steps inflate logistic weights and averaging doesn't undo it. This factor does."""
    scale_curvatures: Floats = field(metadata=saved("calibration_curvatures"))
    _direction: Floats

    def __init__(self, problem: Problem, loss: Loss) -> None:
        super().__init__(problem, loss)
        centre = problem.standardize and problem.intercept and not problem.sparse
        self.scaler = (Centred if centre else Scaled).start(problem.features)
        self.logistic = loss == LogLoss()
        # Averaging calms large steps only for a feature that has many rows, and most IDs have few.
        usual = 8.0 if self.logistic else 4.0, 30.0
        self.first_step, self.plateau = (3.0, 3.0) if self.logistic and problem.hashed else usual
        self.weights, self.corrections = problem.zeros(), problem.zeros()
        self.total_weight, self.nonzero_inputs, self.mean_weight = (
            np.zeros(1),
            np.zeros(1),
            np.zeros(1),
        )
        self.scales, self.scale_curvatures = np.ones(problem.outputs), np.zeros(problem.outputs)
        self._direction = np.zeros(problem.features)

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        z = self.scaler.shifted(x)
        for k in range(len(scores)):
            w, correction = self.weights[k], self.corrections[k]
            mean = (
                w[0]
                + z.dot(w[1:])
                - (correction[0] + z.dot(correction[1:])) / max(self.total_weight[0], 1.0)
            )
            scores[k] = self.offset(x, k) + self.scales[k] * mean

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        t = float(self.rows[0])
        self.mean_weight[0] += (weight - self.mean_weight[0]) / t
        share = weight / self.mean_weight[0]  # only the ratios of sample weights matter
        self.scaler.measure(x)
        z = self.scaler.shifted(x)
        bias_step, score_change = self.write_direction(z)
        d = z.with_values(self._direction)
        for k in range(len(scores)):
            w, correction, offset = self.weights[k], self.corrections[k], self.offset(x, k)
            m = offset + w[0] + z.dot(w[1:])
            g = share * implicit_step(self.loss, m, share * score_change, targets[k])
            w[0] += g * bias_step
            correction[0] += self.total_weight[0] * g * bias_step
            d.add_to(w[1:], g)
            d.add_to(correction[1:], self.total_weight[0] * g)
            if self.logistic:
                self.calibrate(k, scores[k] - offset, sigmoid(scores[k]), targets[k], share)
        self.total_weight[0] += t * t

    @inline
    def write_direction(self, z: Row) -> tuple[float, float]:
        """Write the direction d. Return the bias's part of it, and how far it moves z's score."""
        self.nonzero_inputs[0] += self.constant
        count = 0
        for value in z.values:
            count += value != 0
        self.nonzero_inputs[0] += count
        per_row = max(self.nonzero_inputs[0], 1.0) / self.rows[0]
        initial, fall = self.first_step / per_row, 1 / (self.plateau * per_row)
        scaler, d = self.scaler, self._direction
        for entry in range(len(z.values)):
            j = int(z.feature(entry))
            n, squares = scaler.nonzeros[j], scaler.squares[j]
            step = initial * n / (squares * math.sqrt(1 + n * fall)) if squares > 0 else 0.0
            d[entry] = step * (z.values[entry] - scaler.mean_of(j))
        # Summing in the loop above would let the arrays' addresses decide the rounding.
        bias_step = score_change = self.constant * initial / math.sqrt(1 + self.rows[0] * fall)
        for entry in range(len(z.values)):
            mean = scaler.mean_of(int(z.feature(entry)))
            score_change += d[entry] * (z.values[entry] - mean)
            bias_step -= d[entry] * mean
        return bias_step, score_change

    @inline
    def calibrate(self, k: int, score: float, q: float, y: float, share: float) -> None:
        """Take a damped Newton step on the logarithm of the scale."""
        slope = share * (y - q) * score
        faded = self.scale_curvatures[k] * (1 - 1 / self.rows[0]) ** 4
        self.scale_curvatures[k] = faded + share * q * (1 - q) * score**2
        self.scales[k] *= math.exp(slope / (10 + self.scale_curvatures[k] + abs(slope)))

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        for j in range(len(w)):
            w[j] = self.scales[k] * (
                self.weights[k, j] - self.corrections[k, j] / max(self.total_weight[0], 1.0)
            )
        self.scaler.unshift(w)

    def set_weights(self, weights: Floats) -> None:
        super().set_weights(weights)
        unscale_all(self.scaler, self.weights)

    def warm_start(self, targets: Floats, scores: Floats, row_weights: Floats) -> None:
        super().warm_start(targets, scores, row_weights)
        count, chances = len(targets), sigmoid(scores)
        self.total_weight[0], self.mean_weight[0] = count**3 / 3, row_weights.mean()
        self.nonzero_inputs[0] = count * self.constant + self.scaler.nonzeros.sum()
        # Fading leaves a fifth of what the rows bring.
        self.scale_curvatures[:] = (chances * (1 - chances) * scores**2).sum(axis=0) / 5

    def negate_output(self, k: int) -> None:
        self.origin[k] *= -1
        self.weights[k] *= -1
        self.corrections[k] *= -1

    def add_class(self, k: int) -> None:
        """A new class starts from weights of 0."""
