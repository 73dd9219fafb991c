"""The learner behind `MLP`: back-propagation, one row at a time."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.activations import Activation
from widrow.arrays import Floats, Integers, Mask
from widrow.jit import inline, noinline
from widrow.losses import LogLoss, Loss, to_negative_gradients
from widrow.persist.schema import saved
from widrow.rules.core.learner import Nonlinear, Problem
from widrow.rules.core.rows import FEW_FEATURES, DenseRow, Row
from widrow.rules.core.scalers import Centred, Scaler, scaler_for, unstandardize_all
from widrow.schedules import Schedule, as_schedule

SEEDS = 32
"""The first layer begins as random blends of this many rows.

Unlike random numbers for each feature, these don't depend on how many features there will be,
or on the order in which they appear.
"""
_PACE, _MEMORY = 0.7, 1_000
_TAKEN, _UPDATES, _PRACTICE, _LONGEST, _LARGEST = range(5)


def _is_unit(network: "Network") -> Mask:
    """Return hidden layers × the widest one's units: False where a layer is padded."""
    return np.arange(network.energies.shape[1]) < network._widths[:, None]


def _is_weight(network: "Network") -> Mask:
    """Return the same for the cells of `middle`. A unit's inputs are the constant and a layer."""
    is_input = np.arange(network.middle.shape[2]) <= network._widths[:-1, None]
    return _is_unit(network)[1:, :, None] & is_input[:, None, :]


@dataclass(init=False)
class Network(Nonlinear):
    """A layer is a matrix with a row for each unit: its bias, and then its weights."""

    activation: Activation
    schedule: Schedule
    adapts: bool
    """Whether each unit finds its own step size, in place of the schedule's."""
    softmax: bool
    scales_target: bool
    is_dense: bool
    scaler: Scaler = field(metadata=saved("scaler"))
    spread: Centred = field(metadata=saved("target_scaler"))
    """Of the targets, if the outputs are in their standard units."""
    first: Floats = field(metadata=saved("input_layer"))
    middle: Floats = field(metadata=saved("hidden_layers", part=_is_weight))
    """The layers between, each padded to the widest."""
    last: Floats = field(metadata=saved("output_layer"))
    blends: Floats = field(metadata=saved("seed_blends"))
    """Seed rows × first units."""
    energies: Floats = field(metadata=saved("hidden_squared_gradients", part=_is_unit))
    """For each hidden unit, a running mean of its squared gradient."""
    last_energies: Floats = field(metadata=saved("output_squared_gradients"))
    counts: Floats = field(metadata=saved("counters"))
    """The seed rows taken, the updates made, and the updates that a fit was worth.

    Then the greatest ‖z‖² and target.
    """
    _widths: Integers
    _sums: Floats
    _outputs: Floats
    _deltas: Floats
    _g: Floats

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
        self.activation = activation
        self.schedule, self.adapts = as_schedule(step_size or 1.0), step_size is None
        self.softmax = problem.outputs > 1 and loss == LogLoss()
        self.scales_target = problem.standardize and loss.in_target_units and not problem.classifies
        self.is_dense = not problem.sparse or features <= FEW_FEATURES
        self.scaler = scaler_for(features, scale=problem.standardize, centre=not problem.sparse)
        self.spread = Centred.start(1)
        self.first = np.zeros((widths[0], 1 + features))
        self.first[:, 0] = random.uniform(-1, 1, widths[0])
        self.middle = random.uniform(-1, 1, (depth - 1, widest, 1 + widest))
        self.middle *= np.sqrt(6 / (1 + np.array(widths[:-1])))[:, None, None]
        self.last = problem.zeros(1 + widths[-1])
        self.blends = random.uniform(-1, 1, (SEEDS, widths[0])) * math.sqrt(3 / SEEDS)
        self.energies = np.zeros((depth, widest))
        self.last_energies = np.zeros(problem.outputs)
        self.counts = np.zeros(5)
        self._widths = np.array(widths)
        self._sums, self._outputs, self._deltas = np.zeros((3, depth, widest))
        self._g = np.zeros(problem.outputs)

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.forward(self.scaler.standardized(x), scores)

    @noinline
    def forward(self, z: Row, scores: Floats) -> None:
        widths = self._widths
        _weigh(self.first, z, self._sums[0, : widths[0]])
        for layer in range(len(widths)):
            sums, outputs = self._sums[layer], DenseRow(self._outputs[layer, : widths[layer]])
            for h in range(widths[layer]):
                outputs.values[h] = self.activation.output(sums[h])
            if layer + 1 < len(widths):
                _weigh(self.middle[layer], outputs, self._sums[layer + 1, : widths[layer + 1]])
        _weigh(self.last, DenseRow(self._outputs[-1, : widths[-1]]), scores)
        for k in range(len(scores)):
            scores[k] = self.level() + self.unit() * scores[k]

    @inline
    def level(self) -> float:
        return self.constant * (self.spread.shift_of(0) + self.spread.mean_of(0))

    @inline
    def unit(self) -> float:
        variance = self.spread.variance(0)
        return math.sqrt(variance) if variance > 0 else 1.0

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        if self.scales_target:
            self.spread.measure(DenseRow(targets))
        z, g, counts = self.scaler.standardized(x), self._g, self.counts
        length = z.energy()
        if counts[_TAKEN] < SEEDS and length > 0:
            for h in range(len(self.first)):
                z.add_to(self.first[h, 1:], self.blends[int(counts[_TAKEN]), h] / math.sqrt(length))
            counts[_TAKEN] += 1
        self.forward(z, g)
        to_negative_gradients(self.loss, self.softmax, g, targets, weight / self.unit())
        for target in targets:
            counts[_LARGEST] = max(counts[_LARGEST], abs(target))
        counts[_UPDATES], counts[_LONGEST] = (
            counts[_UPDATES] + 1,
            max(counts[_LONGEST], weight * (1 + length)),
        )
        self.backward(z, g)

    @noinline
    def backward(self, z: Row, g: Floats) -> None:
        """The delta rule, layer by layer. `g` is -∂L/∂v of each output."""
        widths, above, deltas, energies = self._widths, self.last, g, self.last_energies
        for layer in range(len(widths) - 1, -1, -1):
            inputs = DenseRow(self._outputs[layer, : widths[layer]])
            below = self._deltas[layer, : widths[layer]]
            below[:] = 0.0
            for h in range(len(deltas)):
                DenseRow(above[h, 1 : 1 + len(below)]).add_to(below, deltas[h])
            for h in range(len(below)):
                below[h] *= self.activation.gain(self._sums[layer, h])
            constant = self.constant if layer == len(widths) - 1 else 1.0
            self.descend(above, inputs, constant, deltas, energies)
            above = self.middle[layer - 1] if layer else self.first
            deltas, energies = below, self.energies[layer]
        self.descend(above, z, 1.0, deltas, energies)

    @noinline
    def descend(self, layer: Floats, z: Row, constant: float, g: Floats, energies: Floats) -> None:
        """With no step size, a unit's step is 1/√rows long, when its gradient is of usual size."""
        length, share = constant + z.energy(), 1 / min(self.counts[_UPDATES], _MEMORY)
        step_size = self.schedule.at(self.rows[0] - 1.0)
        age = SEEDS + self.counts[_UPDATES] + self.counts[_PRACTICE]
        for h in range(len(g)):
            if self.adapts:
                energies[h] += (g[h] * g[h] * length - energies[h]) * share
                step_size = _PACE / math.sqrt(energies[h] * age + 1e-200)
            layer[h, 0] += step_size * g[h] * constant
            z.add_to(layer[h, 1:], step_size * g[h])

    @inline
    def is_diverging(self, x: Row, targets: Floats, gain: float, scores: Floats) -> bool:
        """A wild feature gives a wild score too, so it is the weights that are judged."""
        limit = 1e6 * (1 + max(self.counts[_LARGEST], abs(targets[0])) * (not self.scales_target))
        return not (self.adapts or DenseRow(self.last[0]).energy() < limit * limit)

    def layers(self) -> list[Floats]:
        """Return views of the layers, from the first to the outputs."""
        pairs = zip(self.middle, self._widths[1:], self._widths, strict=False)
        return [self.first, *(m[:units, : 1 + below] for m, units, below in pairs), self.last]

    def raw_layers(self) -> list[Floats]:
        """Return copies that take the raw features, and give the scores."""
        layers = [layer.copy() for layer in self.layers()]
        unstandardize_all(self.scaler, layers[0])
        layers[-1] *= self.unit()
        layers[-1][:, 0] += self.level()
        return layers

    def parameters(self) -> Floats:
        return np.concatenate([layer.ravel() for layer in self.layers()])

    def set_weights(self, layers: list[Floats], columns: Integers | slice) -> None:
        """Take a fit's layers, of which the first has only these columns.

        Later steps are as small as after some passes over the rows.
        """
        self.first[:, columns] = layers[0]
        for own, layer in zip(self.layers()[1:], layers[1:], strict=True):
            own[:] = layer
        self.counts[_TAKEN], self.counts[_PRACTICE] = SEEDS, 30 * self.rows[0]

    def stable_step(self) -> float:
        """Return a step size under which the rows so far would have been far from overshooting."""
        return float(0.25 / (self.counts[_LONGEST] * self._widths.max()) / len(self._widths))

    @property
    def dense_width(self) -> int:
        return self.first.shape[1] - 1 if self.is_dense else -1

    @property
    def joint(self) -> bool:
        return self.softmax

    def negate_output(self, k: int) -> None:
        self.last[k] *= -1

    def add_class(self, k: int) -> None:
        if self.softmax and k == 2:  # scores of ∓v/2 keep the odds that v gave two classes
            self.last[:2] /= 2

    def check_state(self) -> None:
        if not self.counts[_TAKEN] >= 0:
            raise ValueError("its count of seed rows is negative")

    def no_std_errors_reason(self) -> str:
        sizes = " → ".join(map(str, [self.first.shape[1] - 1, *self._widths, len(self.last)]))
        return f"The network has layers of {sizes} units."


@inline
def _weigh(layer: Floats, z: Row, sums: Floats) -> None:
    for h in range(len(sums)):
        sums[h] = layer[h, 0] + z.dot(layer[h, 1:])
