"""Averaged implicit SGD: stochastic proximal steps, with Polyak-Ruppert averaging.

    g = -L′(w·z + g·d·z);   w ← w + g·d;   d[j] = η[j]·(z[j] - mean[j])/s[j]²

z is the shifted row and s[j] a feature's scale. Plain SGD takes g at the old weights. Here it is
taken at the new ones, which is stable for any η. The model predicts with the average of the
weights, in which step t counts t². The step sizes, `Calibration` and `trust` are heuristics.
While rows come sorted by class, `diagonal_lda.py` writes the weights instead.
"""

import math
from collections.abc import Iterator
from copy import copy as shallow_copy
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np

from widrow.activations import softmax
from widrow.arrays import Floats, Mask
from widrow.jit import Element, Record, inline, kernel, noinline
from widrow.jit.math import copy
from widrow.losses import (
    LogLoss,
    Loss,
    check_multiclass,
    implicit_step,
    smooth_loss,
    to_negative_gradients,
)
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import Patience, Stepper, run_epochs
from widrow.rules.core.learner import Problem
from widrow.rules.core.newton_cg import NewtonCG, has_rare_features, held_out_ridge, minimize
from widrow.rules.core.objective import Cost
from widrow.rules.core.rows import Batch, Row, inner
from widrow.rules.core.scalers import Centred, PartlyCentred, Scaled, measure_all, unscale_all
from widrow.rules.sgd.diagonal_lda import DiagonalLDA, SortedClasses, StandIn
from widrow.settings import optional, validate

MAX_LEVERAGE = 25.0
"""A feature's weight is trusted on a value whose square is up to this many times all before it."""
_VAST = 2**23
"""Past this many features, centring and the guard for sorted rows would cost gigabytes."""


@dataclass(frozen=True)
class ImplicitSGD(Rule):
    """Gradient descent with no step size: the default past 1,000 features.

        w ← w + g·d,   g = -L′(the score after this step),   d[j] = η[j]·(x[j] - mean[j])/s[j]²

    Taking the slope after the step keeps any η stable, so η starts large and falls with
    each feature's count. The model uses a running mean of the weights, which trails a
    drifting stream. `fit` goes to the optimum by Newton-CG. Costs O(features) a row, and
    O(non-zeros) on sparse rows.

    Args:
        multiclass: "softmax", or "ovr" for each class against the rest. None is softmax under
            log loss.

    >>> x = np.random.default_rng(0).uniform(0, 1e6, 2000)
    >>> model = wd.Regressor(ImplicitSGD())
    >>> _ = model.learn(x, 3 * x + 7)
    >>> model.weights.round(3)
    array([3.])
    """

    loss: Loss | None = None
    _: KW_ONLY
    multiclass: str | None = None
    takes_start = True

    def __post_init__(self) -> None:
        validate(self, loss=optional(smooth_loss))
        check_multiclass(self.multiclass, self.loss)

    def start(self, problem: Problem) -> "AveragedImplicitSGD":
        return AveragedImplicitSGD(problem, problem.loss(self.loss), self.multiclass)

    def fit(
        self, learner: "AveragedImplicitSGD", batch: Batch, epochs: Epochs
    ) -> Iterator[Progress]:
        """Go to the optimum by Newton-CG, unless a number of epochs was asked for."""
        if epochs.count is not None:
            learner.stand_in.close()
            yield from run_epochs(self, learner, batch, epochs, Patience())
            return
        search, ridge = learner.prepare_fit(batch, epochs.seed)
        for progress in minimize(search, ridge):
            learner.set_weights(search.cost.weights(search.point))
            yield progress
        learner.resume(batch, search.cost, search.point, progress.converged)


class Knowledge(NamedTuple):
    """What another linear learner hands over: its weights, and the moments of its rows."""

    weights: Floats
    rows: int
    means: Floats
    variances: Floats
    noise: float
    """The variance of the errors, or 1 for log loss."""
    mean_weight: float
    classes: SortedClasses | None = None
    """If the rows have come sorted by class."""

    def counts(self) -> Floats:
        """Return how many rows had each feature: (Σx)²/Σx², which is exact for an indicator."""
        squares = self.variances + self.means**2
        return np.divide(self.rows * self.means**2, squares, out=0 * squares, where=squares > 0)


@dataclass
class Calibration(Record):
    """Online Platt scaling: an output's score is scale·v + bias, where v is the averaged model's.

    While there are fewer rows than weights, v is mostly noise, and the scale falls toward 0,
    which predicts the mean. It also undoes the way that large steps inflate logistic weights.
    Both numbers take damped Newton steps, from sums in which row t counts t⁴.
    """

    scales: Floats = field(metadata=saved("scales"))
    scale_curvatures: Floats = field(metadata=saved("scale_curvatures"))
    biases: Floats = field(metadata=saved("biases", default=0))
    bias_curvatures: Floats = field(metadata=saved("bias_curvatures", default=0))
    means: Floats = field(metadata=saved("means", default=0))
    """Of v, weighted by the curvature. The scale turns about this point."""
    squared_gradients: Floats = field(metadata=saved("squared_gradients", default=0))

    @classmethod
    def start(cls, outputs: int) -> "Calibration":
        return cls(np.ones(outputs), *np.zeros((5, outputs)))

    @inline
    def restart(self, rows: float) -> None:
        """Leave the logistic scores as they are, for weights that stand on so many rows."""
        for k in range(len(self.scales)):
            self.scales[k], self.biases[k], self.means[k] = 1.0, 0.0, 0.0
            self.scale_curvatures[k] = self.bias_curvatures[k] = rows / 50

    @inline
    def rescale(self, k: int, slope: float, curvature: float, kept: float) -> None:
        """Step log(scale), given the loss's negative gradient and curvature in it."""
        self.scale_curvatures[k] = kept * self.scale_curvatures[k] + curvature
        earlier = self.scales[k]
        self.scales[k] *= math.exp(slope / (10 + self.scale_curvatures[k] + abs(slope)))
        self.biases[k] += (earlier - self.scales[k]) * self.means[k]

    @inline
    def rebias(self, k: int, v: float, g: float, rho: float, kept: float, damps: bool) -> None:
        """Step the bias, given the same in the score. If it `damps`, no step is over 1."""
        total = self.bias_curvatures[k] = kept * self.bias_curvatures[k] + rho + 1e-300
        self.biases[k] += g / (total + (1 + abs(g) if damps else 0.0))
        self.means[k] += (v - self.means[k]) * rho / total


@dataclass(init=False)
class AveragedImplicitSGD(Stepper):
    """The averaged weights are weights - corrections/total_weight, so sparse rows stay cheap."""

    scaler: Scaled = field(metadata=saved("scaler"))
    logistic: bool
    softmax: bool
    in_target_units: bool
    hashed: bool
    first_step: float
    plateau: float
    """With k inputs a row, a feature's nth step is first_step/(k·√(1 + n/(plateau·k)))."""
    corrections: Floats = field(metadata=saved("average_corrections"))
    total_weight: Floats = field(metadata=saved("average_weight_sum"))
    weight_before: Floats = field(metadata=saved("average_weight_before", default=0))
    """For each class, `total_weight` when it came. Its average leaves out those steps."""
    nonzero_inputs: Floats = field(metadata=saved("nonzero_inputs"))
    """The count of non-zero inputs in all rows, the constant included."""
    mean_weight: Floats = field(metadata=saved("mean_sample_weight"))
    calibration: Calibration = field(metadata=saved("calibration"))
    stand_in: StandIn = field(metadata=saved("stand_in", default=0))
    safeguards: Floats = field(metadata=saved("safeguards", default=0))
    is_guarded = Element[float]("safeguards", 0)
    """0 in a model from a file of format 1, which calibrates only a logistic scale."""
    fitted_at = Element[float]("safeguards", 1)
    """The row count for as long as the weights are a fit's, which are trusted on any row."""
    _offset: Floats
    _direction: Floats
    _averaged: Floats
    """The last row's scores, before calibration."""
    _steps: Floats
    _errors: Floats
    _probabilities: Floats

    def __init__(self, problem: Problem, loss: Loss, multiclass: str | None) -> None:
        super().__init__(problem, loss)
        is_vast = problem.features > _VAST
        centred = (Scaled if is_vast else PartlyCentred) if problem.sparse else Centred
        may_centre = problem.standardize and problem.intercept
        self.scaler = (centred if may_centre else Scaled).start(problem.features)
        self.logistic, self.softmax = loss == LogLoss(), problem.shares_softmax(loss, multiclass)
        self.in_target_units, self.hashed = loss.in_target_units, problem.hashed
        # Averaging calms large steps only for a feature that has many rows, and most IDs have few.
        usual = 8.0 if self.logistic else 4.0, 30.0
        self.first_step, self.plateau = (3.0, 3.0) if self.logistic and problem.hashed else usual
        self.weights, self.corrections = problem.zeros(), problem.zeros()
        self.total_weight, self.nonzero_inputs, self.mean_weight = np.zeros((3, 1))
        self.weight_before = np.zeros(problem.outputs)
        self.calibration = Calibration.start(problem.outputs)
        is_free = problem.classifies and problem.intercept and problem.start is None
        is_wanted = is_free and multiclass != "ovr"
        self.stand_in = (
            DiagonalLDA(problem, is_wanted) if self.logistic and not is_vast else StandIn()
        )
        self.safeguards = np.array([1.0, 0.0])
        self._offset, self._direction = np.zeros(1), np.zeros(problem.features)
        self._averaged, self._steps, self._errors, self._probabilities = np.zeros(
            (4, problem.outputs)
        )

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        z, calibration = self.scaler.shifted(x), self.calibration
        for k in range(len(scores)):
            w, correction, share = self.weights[k], self.corrections[k], self.inverse_total(k)
            self._averaged[k] = (
                w[0] + z.dot(w[1:]) - (correction[0] + z.dot(correction[1:])) * share
            )
        if self.is_guarded and self.fitted_at != self.rows[0] and self.has_outlier(z):
            self.discount_outliers(z)
        for k in range(len(scores)):
            calibrated = calibration.scales[k] * self._averaged[k] + calibration.biases[k]
            scores[k] = self.offset(x, k) + self._offset[0] + calibrated

    @property
    def takes_offsets(self) -> bool:
        return not self.in_target_units

    @inline
    def set_offset(self, offset: float) -> None:
        self._offset[0] = offset

    @inline
    def inverse_total(self, k: int) -> float:
        return float(1 / max(self.total_weight[0] - self.weight_before[k], 1.0))

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        t = float(self.rows[0])
        self.mean_weight[0] += (weight - self.mean_weight[0]) / t
        share = weight / self.mean_weight[0]  # only the ratios of sample weights matter
        z = self.scaler.shifted(x)
        if self.is_guarded and self.has_outlier(z):
            self.shrink_outlying_weights(z)
        self.scaler.measure(x)
        z, g = self.scaler.shifted(x), self._steps
        bias_step, score_change = self.write_direction(z)
        if self._offset[0] and self.stand_in.is_open():  # it has no place for an offset
            self.stand_in.close()
        if self.stand_in.observe(z, targets, weight, self._averaged):
            self.stand_in.refresh(self.scaler, self.weights, self.corrections)
            self.calibration.restart(t)
            self.total_weight[0] += t * t
            return
        for k in range(len(g)):  # g holds the scores, until it is solved for
            g[k] = (
                self.offset(x, k)
                + self._offset[0]
                + self.weights[k, 0]
                + z.dot(self.weights[k, 1:])
            )
            if not self.softmax:
                g[k] = implicit_step(self.loss, g[k], share * score_change, targets[k])
        if self.softmax:
            self.solve_softmax_step(g, share * score_change, targets)
        d = z.with_values(self._direction)
        for k in range(len(g)):  # w ← w + g·d
            w, correction, step = self.weights[k], self.corrections[k], share * g[k]
            total = self.total_weight[0] - self.weight_before[k]
            w[0] += step * bias_step
            correction[0] += total * step * bias_step
            d.add_to(w[1:], step)
            d.add_to(correction[1:], total * step)
        self.total_weight[0] += t * t
        if t > 1:
            self.calibrate(scores, targets, share)

    @noinline
    def solve_softmax_step(self, m: Floats, v: float, y: Floats) -> None:
        """Overwrite the scores m with the implicit step along e = y - softmax(m).

        That is α·e, where α·e·e = e·(y - softmax(m + v·α·e)). Newton's method finds α in (0, 1].
        """
        e, p = self._errors, self._probabilities
        copy(m, e)
        to_negative_gradients(self.loss, True, e, y, 1.0)
        length, alpha, low, high = inner(e, e), 0.0, 0.0, 1.0
        for _ in range(50 if length > 1e-200 else 0):
            for k in range(len(p)):
                p[k] = m[k] + v * alpha * e[k]
            softmax(p)
            mean, variance, excess = inner(e, p), 0.0, -alpha * length
            for k in range(len(p)):
                variance, excess = (
                    variance + p[k] * (e[k] - mean) ** 2,
                    excess + e[k] * (y[k] - p[k]),
                )
            low, high = (alpha, high) if excess > 0 else (low, alpha)
            step = excess / (length + v * variance)
            alpha = alpha + step if low <= alpha + step <= high else (low + high) / 2
            if abs(step) < 1e-7 * alpha:
                break
        for k in range(len(m)):
            m[k] = alpha * e[k]

    @inline
    def write_direction(self, z: Row) -> tuple[float, float]:
        """Write the direction d. Return the bias's part of it, and how far it moves z's score."""
        count = 0
        for value in z.values:
            count += value != 0
        self.nonzero_inputs[0] += self.constant + count
        per_row = max(self.nonzero_inputs[0], 1.0) / self.rows[0]
        initial, fall = self.first_step / per_row, 1 / (self.plateau * per_row)
        scaler, d = self.scaler, self._direction
        for entry in range(len(z.values)):
            j = int(z.feature(entry))
            n, squares = scaler.nonzeros[j], scaler.squares[j]
            step = initial * n / (squares * math.sqrt(1 + n * fall)) if squares > 1e-290 else 0.0
            d[entry] = step * (z.values[entry] - scaler.mean_of(j))
        # Summing in the loop above would let the arrays' addresses decide the rounding.
        bias_step = score_change = self.constant * initial / math.sqrt(1 + self.rows[0] * fall)
        for entry in range(len(z.values)):
            mean = scaler.mean_of(int(z.feature(entry)))
            score_change += d[entry] * (z.values[entry] - mean)
            bias_step -= d[entry] * mean
        return bias_step, score_change

    @noinline
    def calibrate(self, scores: Floats, targets: Floats, share: float) -> None:
        """Correct the calibration, from scores that had not seen their targets."""
        calibration, kept, p = self.calibration, (1 - 1 / self.rows[0]) ** 4, self._probabilities
        mean = 0.0
        if self.softmax:
            for k in range(len(p)):
                p[k] = scores[k]
            softmax(p)
            for k in range(len(p)):
                mean += p[k] * calibration.scales[k] * (self._averaged[k] - calibration.means[k])
        slope = curvature = 0.0
        for k in range(len(scores) if self.logistic or self.is_guarded else 0):
            v, y = self._averaged[k], targets[k]
            g = share * (y - p[k] if self.softmax else self.loss.negative_gradient(scores[k], y))
            rho = share * (p[k] if self.softmax else self.loss.curvature(scores[k], y))
            spread = calibration.scales[k] * (v - calibration.means[k]) - mean
            if self.is_guarded and self.constant:
                own = rho * (1 - p[k]) if self.softmax else rho
                calibration.rebias(k, v, g, own, kept, not self.in_target_units)
            if self.softmax:  # the classes share a scale
                slope, curvature = slope + g * spread, curvature + rho * spread**2
                continue
            noise = 1.0 if self.logistic else self.dispersion(k, g, rho, kept)
            calibration.rescale(k, g * spread / noise, rho * spread**2 / noise, kept)
        for k in range(len(scores) if self.softmax else 0):
            calibration.rescale(k, slope, curvature, kept)

    @inline
    def dispersion(self, k: int, g: float, rho: float, kept: float) -> float:
        """Count a row in, and return Σg²/Σρ, which for squared loss is the errors' variance."""
        sums, curvatures = self.calibration.squared_gradients, self.calibration.bias_curvatures
        sums[k] = kept * sums[k] + g * g
        if not self.constant:  # there is no bias to keep this sum
            curvatures[k] = kept * curvatures[k] + rho + 1e-300
        return float(sums[k] / curvatures[k] + 1e-200)

    # A weight that was learned on tiny values is huge. When a far larger value comes, the weight
    # is scaled down to suit it, first in the prediction and then for good.

    @inline
    def trust(self, z: Row, entry: int) -> float:
        """Return the factor on this entry's weight: min(1, MAX_LEVERAGE/leverage)."""
        j = int(z.feature(entry))
        limit = MAX_LEVERAGE * self.scaler.squares[j]
        square = (z.values[entry] - self.scaler.mean_of(j)) ** 2
        return float(limit / square) if 0 < limit < square else 1.0

    @inline
    def has_outlier(self, z: Row) -> bool:
        count = 0
        for entry in range(len(z.values)):
            j = int(z.feature(entry))
            limit = MAX_LEVERAGE * self.scaler.squares[j]
            count += (limit > 0) & (limit < (z.values[entry] - self.scaler.mean_of(j)) ** 2)
        return count > 0

    @noinline
    def discount_outliers(self, z: Row) -> None:
        """Work out the averaged scores again, with each deviation from its mean times `trust`."""
        for k in range(len(self._averaged)):
            w, correction, share = self.weights[k], self.corrections[k], self.inverse_total(k)
            self._averaged[k] = w[0] - correction[0] * share
            for entry in range(len(z.values)):
                j = int(z.feature(entry))
                mean = self.scaler.mean_of(j)
                value = mean + self.trust(z, entry) * (z.values[entry] - mean)
                self._averaged[k] += value * (w[1 + j] - correction[1 + j] * share)

    @noinline
    def shrink_outlying_weights(self, z: Row) -> None:
        """Multiply each weight by `trust`, and keep the score of the mean row."""
        for entry in range(len(z.values)):
            j, trust = int(z.feature(entry)), self.trust(z, entry)
            for k in range(len(self.weights) if trust < 1 else 0):
                for w in self.weights[k], self.corrections[k]:
                    w[0] += (1 - trust) * w[1 + j] * self.scaler.mean_of(j)
                    w[1 + j] *= trust

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        share = self.inverse_total(k)
        for j in range(len(w)):
            w[j] = self.calibration.scales[k] * (
                self.weights[k, j] - self.corrections[k, j] * share
            )
        w[0] += self.calibration.biases[k]
        self.scaler.unshift(w)

    @property
    def joint(self) -> bool:
        return self.softmax

    def check_state(self) -> None:
        self.stand_in.check_state()
        if isinstance(self.scaler, PartlyCentred):
            self.scaler.check_state()

    def unshrunk(self) -> "AveragedImplicitSGD":
        view = shallow_copy(self)
        view.safeguards = np.zeros(2)
        return view

    def prepare_fit(self, batch: Batch, seed: int) -> tuple[NewtonCG, float]:
        """Measure the rows. Return the search for their optimum, and the ridge that it needs."""
        features = self.weights.shape[1] - 1
        measure_all(self.scaler, batch)
        search = NewtonCG(cost := Cost(self, self.scaler, batch, features))
        # Classes can be separated by chance with fewer than twice as many rows as features.
        is_short = len(cost.targets) < (2 if self.logistic else 1) * len(cost.scales)
        needs_ridge = self.hashed or is_short or has_rare_features(batch, features)
        return search, held_out_ridge(search, seed) if needs_ridge else 0.0

    def take_over(self, known: Knowledge, is_dense: Mask) -> None:
        """Go on from another learner. `is_dense` marks the features that every row has."""
        rows, scaler = known.rows, self.scaler
        # A heuristic. These steps can't move a class against a softmax's huge scores, so those
        # shrink to a spread of 1. The calibration gives some back now, and more as it proves right.
        spread = math.sqrt(np.mean(known.weights[:, 1:] ** 2 @ known.variances))
        scale = max(spread, 1.0) if self.softmax else 1.0
        self.calibration.scales[:] = min(scale, 1.5)
        self.weights[:], squares = known.weights / scale, known.variances + known.means**2
        mean_scores = self.weights[:, 0] + self.weights[:, 1:] @ known.means
        if isinstance(scaler, Centred):
            scaler.shift[:], scaler.count[0], self.weights[:, 0] = known.means, rows, mean_scores
            squares, is_dense = known.variances, np.ones(len(squares), np.bool_)
        scaler.squares[:] = rows * squares
        scaler.nonzeros[:] = np.where(is_dense, rows, known.counts().clip(1)) * (squares > 0)
        if isinstance(scaler, PartlyCentred):
            scaler.take_over(rows, known.means, known.variances)
        if known.classes:
            self.stand_in.take_over(known.classes, known.means * isinstance(scaler, Centred))
        else:
            self.stand_in.close()
        self._count_rows(rows, known.mean_weight)
        calibration = self.calibration
        calibration.means[:], calibration.scale_curvatures[:] = mean_scores, rows / 50
        calibration.bias_curvatures[:] = rows / (50 if self.logistic else 5)
        calibration.squared_gradients[:] = known.noise * calibration.bias_curvatures

    def _count_rows(self, rows: int, mean_weight: float) -> None:
        self.rows[0], self.total_weight[0], self.mean_weight[0] = rows, rows**3 / 3, mean_weight
        self.nonzero_inputs[0] = rows * self.constant + self.scaler.nonzeros.sum()

    def set_weights(self, weights: Floats) -> None:
        super().set_weights(weights)
        unscale_all(self.scaler, self.weights)

    def warm_start(self, targets: Floats, scores: Floats, row_weights: Floats) -> None:
        self._count_rows(len(targets), float(row_weights.mean()))
        self.fitted_at = len(targets)
        self.stand_in.close()
        _replay_calibration(self, scores, targets)
        # A fitted bias needs no correction yet. This factor has faded once the rows have doubled.
        self.calibration.bias_curvatures[:] *= 2**4
        self.calibration.squared_gradients[:] *= 2**4

    def _signed_state(self) -> list[Floats]:
        calibration = self.calibration
        return [self.origin, self.weights, self.corrections, calibration.biases, calibration.means]

    def negate_output(self, k: int) -> None:
        for array in self._signed_state():
            array[k] *= -1
        self.stand_in.negate_output()

    def add_class(self, k: int) -> None:
        self.weight_before[k] = self.total_weight[0] * self.is_guarded
        if self.softmax:
            for shared in self.calibration.scales, self.calibration.scale_curvatures:
                shared[k] = shared[0]
            for array in self._signed_state() if k == 2 else ():
                array[:2] /= 2  # scores of ∓v/2 keep the odds that v gave two classes


@kernel
def _replay_calibration(learner: AveragedImplicitSGD, scores: Floats, targets: Floats) -> None:
    """Fill the calibration's sums from these rows, and leave the scores as they are."""
    calibration = learner.calibration
    for i in range(len(scores)):
        for k in range(scores.shape[1]):
            learner._averaged[k] = scores[i, k] - learner.origin[k, 0]
        learner.calibrate(scores[i], targets[i], 1.0)
        calibration.scales[:], calibration.biases[:] = 1.0, 0.0
