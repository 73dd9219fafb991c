"""Back-propagation for the multilayer perceptron, one row at a time.

    forward     v = b + w·x;   y = φ(v)                     `_sums`, `_outputs`
    backward    δ = −∂L/∂v at the outputs                   `_output_deltas`
                δ = φ′(v)·Σ w·δ of the layer above          `_deltas`
    update      w ← w + η·δ·x

The output layer is linear, and is rescaled to the target's units. An activation's `gain` is φ′.
With no step size, a heuristic like RMSprop gives each unit its own: η = 0.7/√(t·E‖δx‖²), where t
is the number of updates so far, with a head start.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.activations import Activation
from widrow.arrays import Floats, Integers, Mask
from widrow.jit import elements, inline, noinline
from widrow.losses import LogLoss, Loss, to_negative_gradients
from widrow.persist.schema import saved
from widrow.rules.core.learner import Nonlinear, Problem
from widrow.rules.core.replay import SortedReplay
from widrow.rules.core.rows import FEW_FEATURES, DenseRow, Row
from widrow.rules.core.scalers import Scaler, TargetScaler, scaler_for, unstandardize_all
from widrow.schedules import Schedule, as_schedule

INIT_ROWS = 32
"""The first layer begins as random blends of this many rows.

Unlike random numbers for each feature, these don't depend on how many features there will be,
or on the order in which they appear.
"""
_ADAPTIVE_STEP, _MEAN_SQUARE_MEMORY = 0.7, 1_000


def _is_unit(network: "Network") -> Mask:
    """Return hidden layers × the widest one's units: False where a layer is padded."""
    return np.arange(network.mean_squares.shape[1]) < network._widths[:, None]


def _is_weight(network: "Network") -> Mask:
    """Return the same for the cells of `hidden_layers`."""
    is_input = np.arange(network.hidden_layers.shape[2]) <= network._widths[:-1, None]
    return _is_unit(network)[1:, :, None] & is_input[:, None, :]


@dataclass(init=False)
class Network(Nonlinear):
    """A layer is a matrix with a row for each unit: its bias, and then its weights."""

    activation: Activation
    schedule: Schedule
    adapts: bool
    """Whether each unit finds its own step size, in place of the schedule's."""
    softmax: bool
    negative: float
    """The target of an output whose class the row is not."""
    scales_target: bool
    is_dense: bool
    scaler: Scaler = field(metadata=saved("scaler"))
    target_scaler: TargetScaler = field(metadata=saved("target_scaler"))
    """Of the targets, if the outputs are in their standard units."""
    input_layer: Floats = field(metadata=saved("input_layer"))
    hidden_layers: Floats = field(metadata=saved("hidden_layers", part=_is_weight))
    """The layers between, each padded to the widest."""
    output_layer: Floats = field(metadata=saved("output_layer"))
    init_blends: Floats = field(metadata=saved("seed_blends"))
    """Those rows × first units."""
    mean_squares: Floats = field(metadata=saved("hidden_squared_gradients", part=_is_unit))
    """For each hidden unit, a running mean of its squared gradient."""
    output_mean_squares: Floats = field(metadata=saved("output_squared_gradients"))
    counters: Floats = field(metadata=saved("counters"))
    init_rows_taken, updates, updates_of_fit, max_squared_norm, max_target = elements("counters", 5)
    replay: SortedReplay = field(metadata=saved("replay", default="fresh"))
    _widths: Integers
    _sums: Floats
    _outputs: Floats
    _deltas: Floats
    _output_deltas: Floats

    def __init__(
        self,
        problem: Problem,
        loss: Loss,
        widths: tuple[int, ...],
        activation: Activation,
        step_size: float | Schedule | None,
        seed: int,
    ) -> None:
        super().__init__(problem, loss, may_anchor=False)
        features, depth, widest = problem.features, len(widths), max(widths)
        random = np.random.default_rng(seed)
        self.activation, self.negative = activation, float(loss.negative)
        self.schedule, self.adapts = as_schedule(step_size or 1.0), step_size is None
        self.softmax = problem.outputs > 1 and loss == LogLoss()
        self.scales_target = problem.standardize and loss.in_target_units and not problem.classifies
        self.is_dense = not problem.sparse or features <= FEW_FEATURES
        self.scaler = scaler_for(features, scale=problem.standardize, centre=not problem.sparse)
        self.target_scaler = TargetScaler.start()
        self.input_layer = np.zeros((widths[0], 1 + features))
        self.input_layer[:, 0] = random.uniform(-1, 1, widths[0])
        self.hidden_layers = random.uniform(-1, 1, (depth - 1, widest, 1 + widest))
        self.hidden_layers *= np.sqrt(6 / (1 + np.array(widths[:-1])))[:, None, None]
        self.output_layer = problem.zeros(1 + widths[-1])
        self.init_blends = random.uniform(-1, 1, (INIT_ROWS, widths[0])) * math.sqrt(3 / INIT_ROWS)
        self.mean_squares = np.zeros((depth, widest))
        self.output_mean_squares = np.zeros(problem.outputs)
        self.counters = np.zeros(5)
        self.replay = SortedReplay(problem, is_wanted=self.adapts and not problem.hashed)
        self._widths = np.array(widths)
        self._sums, self._outputs, self._deltas = np.zeros((3, depth, widest))
        self._output_deltas = np.zeros(problem.outputs)

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.forward(self.scaler.standardized(x), scores)

    @noinline
    def forward(self, z: Row, scores: Floats) -> None:
        widths = self._widths
        _affine(self.input_layer, z, self._sums[0, : widths[0]])
        for layer in range(len(widths)):
            sums, outputs = self._sums[layer], DenseRow(self._outputs[layer, : widths[layer]])
            for h in range(widths[layer]):
                outputs.values[h] = self.activation.output(sums[h])
            if layer + 1 < len(widths):
                _affine(
                    self.hidden_layers[layer], outputs, self._sums[layer + 1, : widths[layer + 1]]
                )
        _affine(self.output_layer, DenseRow(self._outputs[-1, : widths[-1]]), scores)
        for k in range(len(scores)):
            scores[k] = self.level() + self.target_scaler.scale() * scores[k]

    @inline
    def level(self) -> float:
        """Return the score for an output of 0."""
        return self.constant * self.target_scaler.mean()

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        if self.scales_target:
            self.target_scaler.measure(DenseRow(targets))
        z = self.scaler.standardized(x)
        squared_norm = z.energy()
        if self.init_rows_taken < INIT_ROWS and squared_norm > 0:
            self.initialize_from(z, math.sqrt(squared_norm))
        for target in targets:
            self.max_target = max(self.max_target, abs(target))
        self.max_squared_norm = max(self.max_squared_norm, weight * (1 + squared_norm))
        self.train(z, targets, weight)
        for _ in range(self.replay.observe(x, targets)):  # none, unless the classes come sorted
            earlier = self.replay.draw(self.negative)
            self.train(self.scaler.standardized(earlier), self.replay._targets, weight)

    @inline
    def initialize_from(self, z: Row, norm: float) -> None:
        """Add a random multiple of the row to each first unit's weights: see `INIT_ROWS`."""
        blend = self.init_blends[int(self.init_rows_taken)]
        for h in range(len(blend)):
            z.add_to(self.input_layer[h, 1:], blend[h] / norm)
        self.init_rows_taken += 1

    @inline
    def train(self, z: Row, targets: Floats, weight: float) -> None:
        """One step of back-propagation."""
        scores = deltas = self._output_deltas  # the scores are overwritten with δ
        self.forward(z, scores)
        gradient_weight = weight / self.target_scaler.scale()
        to_negative_gradients(self.loss, self.softmax, scores, targets, gradient_weight)
        self.updates += 1
        self.backward(z, deltas)

    @noinline
    def backward(self, z: Row, deltas: Floats) -> None:
        """Pass the outputs' δ down the layers, and update each once its δ has been passed on."""
        widths, weights, mean_squares = self._widths, self.output_layer, self.output_mean_squares
        for layer in range(len(widths) - 1, -1, -1):
            inputs = DenseRow(self._outputs[layer, : widths[layer]])
            deltas_below = self._deltas[layer, : widths[layer]]
            deltas_below[:] = 0.0
            for h in range(len(deltas)):  # Σ w·δ
                DenseRow(weights[h, 1 : 1 + widths[layer]]).add_to(deltas_below, deltas[h])
            for h in range(len(deltas_below)):  # times φ′(v)
                deltas_below[h] *= self.activation.gain(self._sums[layer, h])
            constant = self.constant if layer == len(widths) - 1 else 1.0
            self.descend(weights, inputs, constant, deltas, mean_squares)
            weights = self.hidden_layers[layer - 1] if layer else self.input_layer
            deltas, mean_squares = deltas_below, self.mean_squares[layer]
        self.descend(weights, z, 1.0, deltas, mean_squares)

    @noinline
    def descend(
        self, layer: Floats, x: Row, constant: float, deltas: Floats, mean_squares: Floats
    ) -> None:
        """w ← w + η·δ·x, for each unit of a layer."""
        squared_norm, share = constant + x.energy(), 1 / min(self.updates, _MEAN_SQUARE_MEMORY)
        step_size = self.schedule.at(self.rows[0] - 1.0)
        t = INIT_ROWS + self.updates + self.updates_of_fit
        for h in range(len(deltas)):
            if self.adapts:
                mean_squares[h] += (deltas[h] * deltas[h] * squared_norm - mean_squares[h]) * share
                step_size = _ADAPTIVE_STEP / math.sqrt(mean_squares[h] * t + 1e-200)
            layer[h, 0] += step_size * deltas[h] * constant
            x.add_to(layer[h, 1:], step_size * deltas[h])

    @inline
    def is_diverging(self, x: Row, targets: Floats, gain: float, scores: Floats) -> bool:
        """Test the weights and not the scores, since one outlier makes a score huge too."""
        limit = 1e6 * (1 + max(self.max_target, abs(targets[0])) * (not self.scales_target))
        return not (self.adapts or DenseRow(self.output_layer[0]).energy() < limit * limit)

    def layers(self) -> list[Floats]:
        """Return views of the layers, from the first to the outputs."""
        pairs = zip(self.hidden_layers, self._widths[1:], self._widths, strict=False)
        return [
            self.input_layer,
            *(m[:units, : 1 + below] for m, units, below in pairs),
            self.output_layer,
        ]

    def raw_layers(self) -> list[Floats]:
        """Return copies that take the raw features, and give the scores."""
        layers = [layer.copy() for layer in self.layers()]
        unstandardize_all(self.scaler, layers[0])
        layers[-1] *= self.target_scaler.scale()
        layers[-1][:, 0] += self.level()
        return layers

    def parameters(self) -> Floats:
        return np.concatenate([layer.ravel() for layer in self.layers()])

    def set_weights(self, layers: list[Floats], columns: Integers | slice) -> None:
        """Take a fit's layers, of which the first has only these columns.

        Later steps are as small as after some passes over the rows.
        """
        self.input_layer[:, columns] = layers[0]
        for own, layer in zip(self.layers()[1:], layers[1:], strict=True):
            own[:] = layer
        self.init_rows_taken, self.updates_of_fit = INIT_ROWS, 30 * self.rows[0]
        self.replay.is_open = 0

    def stable_step(self) -> float:
        """Return a step size under which the rows so far would have been far from overshooting."""
        return float(0.25 / (self.max_squared_norm * self._widths.max()) / len(self._widths))

    @property
    def dense_width(self) -> int:
        return self.input_layer.shape[1] - 1 if self.is_dense else -1

    @property
    def joint(self) -> bool:
        return self.softmax

    def negate_output(self, k: int) -> None:
        self.output_layer[k] *= -1
        self.replay.negate_output()

    def add_class(self, k: int) -> None:
        if self.softmax and k == 2:  # scores of ∓v/2 keep the odds that v gave two classes
            self.output_layer[:2] /= 2

    def check_state(self) -> None:
        self.replay.check_state()
        if not self.init_rows_taken >= 0:
            raise ValueError("its count of seed rows is negative")

    def no_std_errors_reason(self) -> str:
        sizes = " → ".join(
            map(str, [self.input_layer.shape[1] - 1, *self._widths, len(self.output_layer)])
        )
        return f"The network has layers of {sizes} units."


@inline
def _affine(layer: Floats, z: Row, sums: Floats) -> None:
    for h in range(len(sums)):
        sums[h] = layer[h, 0] + z.dot(layer[h, 1:])
