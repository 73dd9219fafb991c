"""The objective of an MLP's fit, and its gradient by back-propagation through matrices."""

import copy
import math
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.losses import LogLoss, Poisson
from widrow.rules.core.objective import mean_loss
from widrow.rules.mlp.backprop import Network


class NetworkObjective:
    """The weighted mean loss, plus l2·‖weights‖²/2 over the rows' total weight.

    A point is `Network.parameters`, less the weights of features that sparse rows never use.
    The layers compute in the precision of `design`.

    If the model standardises, a loss on numbers is measured against that of guessing their mean,
    so that `l2` means the same in any units. For squared error that standardises the targets.
    """

    def __init__(self, network: Network, design: Any, targets: Floats, weights: Floats) -> None:
        self._columns: Any = slice(None)
        if not isinstance(design, np.ndarray):
            used = np.unique(design.indices)
            design, self._columns = design[:, used], np.append(0, 1 + used)
        self._network, self._design, self._targets = network, design, targets
        self._row_shares, self._total_weight = weights / weights.sum(), float(weights.sum())
        self._shapes = [layer.shape for layer in self._used_layers()]
        self._ends = np.cumsum([0, *map(math.prod, self._shapes)]).tolist()
        self._is_weight = np.ones(self._ends[-1])
        for layer in self.layers(self._is_weight):
            layer[:, 0] = 0.0
        self._level, self._unit, self._point = (
            network.level(),
            network.target_scaler.scale(),
            np.empty(0),
        )
        blank = targets, targets, weights
        self._mean_loss = mean_loss.bind(network.loss, network.softmax, then=blank)
        self._least_loss, self._bias, self._scale, self.l2 = 0.0, 0.0, 1.0, 0.0
        mean, scales = network.target_scaler.mean(), network.scales_target
        if isinstance(network.loss, Poisson):  # its least is not 0, nor are its scores centred
            self._least_loss = self._mean_loss(np.log(targets + 1e-300), targets, self._row_shares)
            mean, scales = (
                math.log(self._row_shares @ targets[:, 0] or 1.0),
                network.scaler.adapts(),
            )
            self._bias = network.constant * mean
        if scales and np.ptp(targets):
            guess = self._mean_loss(np.full(targets.shape, mean), targets, self._row_shares)
            self._scale = 2 * max(guess - self._least_loss, 1e-12 * abs(guess)) or 1.0

    def __len__(self) -> int:
        return len(self._targets)

    def part(self, places: Integers) -> "NetworkObjective":
        """Return the cost as these rows estimate it."""
        part, shares = copy.copy(self), self._row_shares[places]
        part._design, part._targets = self._design[places], self._targets[places]
        part._row_shares, part._point = shares / shares.sum(), np.empty(0)
        return part

    def sample(self, places: Integers) -> "NetworkObjective":
        """Return the objective of a fit to these rows alone, in which the penalty weighs more."""
        part = self.part(places)
        part._total_weight *= float(self._row_shares[places].sum())
        return part

    def layers(self, point: Floats) -> list[Floats]:
        """Return views of the point."""
        spans = zip(self._ends, self._ends[1:], self._shapes, strict=False)
        return [point[start:stop].reshape(shape) for start, stop, shape in spans]

    def random_point(self, random: np.random.Generator) -> Floats:
        """Give each unit's sum a spread of about 1. The layers between have that from the start."""
        point = np.concatenate([layer.ravel() for layer in self._used_layers()])
        (first, *_, last), typical = self.layers(point), np.sqrt(self._row_shares @ self._design**2)
        for layer, length in (first, np.linalg.norm(typical)), (last, math.sqrt(last.shape[1])):
            layer[:, 1:] = random.normal(size=layer[:, 1:].shape) / (length or 1.0)
        first[:, 1:] *= typical > 0
        # Nguyen and Widrow's start: on few features the units are steeper, and are spread over the
        # rows. Otherwise they are all nearly linear there, and the fit begins on a plateau.
        units = min(len(first), len(self) / 10)
        if (steepness := 0.4 * units ** (1 / max(int(np.count_nonzero(typical)), 1))) > 1:
            first[:, 1:] *= (
                steepness / np.linalg.norm(first[:, 1:] * typical + 1e-9, axis=1)[:, None]
            )
            centres = self._design[random.integers(len(self), size=len(first))]
            first[:, 0] = -(centres * first[:, 1:]).sum(axis=1)
        last[:, 0] = self._bias
        return point

    def place(self, point: Floats) -> None:
        """Put the network at a point."""
        self._network.set_weights(self.layers(point), self._columns)

    def value(self, point: Floats) -> float:
        self._forward(point)
        penalty = self.l2 / self._total_weight / 2 * float(point * self._is_weight @ point)
        return self._loss + penalty

    def gradient(self, point: Floats) -> Floats:
        self._forward(point)
        gradient: Floats = self.l2 / self._total_weight * self._is_weight * point
        deltas, slopes = self._slopes * (self._unit / self._scale), self.layers(gradient)
        deltas[np.abs(deltas) < 1e-25] = 0.0  # or they reach denormals, which are slow
        deltas = deltas.astype(self._design.dtype)
        for k in reversed(range(len(slopes))):
            slopes[k][:, 0] = np.ones(len(deltas), deltas.dtype) @ deltas
            slopes[k][:, 1:] += deltas.T @ self._inputs[k]
            if k:
                deltas = deltas @ self._layers[k][:, 1:]
                deltas *= self._network.activation._slope_at(self._sums[k - 1], self._inputs[k])
        slopes[-1][:, 0] *= self._network.constant
        return gradient

    def error(self, point: Floats) -> float:
        """Return a mean loss with no penalty, by which to judge rows that were held out.

        For probabilities that is their squared error: under log loss, one bold mistake would
        outweigh many right answers.
        """
        self._forward(point)
        if isinstance(self._network.loss, LogLoss):
            return float(np.square(self._slopes).sum(axis=1) @ (1 / self._row_shares))
        return self._loss

    def excess(self, value: float) -> float:
        """Return how far a cost or an error is above that of a perfect fit."""
        return max(value - self._least_loss / self._scale, 0.0)

    def baseline_error(self) -> float:
        """Return the `error` of a network that has learned nothing from the features."""
        point = np.zeros(self._ends[-1])
        self.layers(point)[-1][:, 0] = self._bias
        return self.error(point)

    def _used_layers(self) -> list[Floats]:
        first, *rest = self._network.layers()
        return [first[:, self._columns], *rest]

    def _forward(self, point: Floats) -> None:
        if np.array_equal(point, self._point):
            return
        self._point, self._layers = point, self.layers(point.astype(self._design.dtype))
        self._inputs = [self._design]
        self._sums: list[Floats] = []
        for layer in self._layers:
            if self._sums:
                self._inputs.append(self._network.activation(self._sums[-1]))
            self._sums.append(self._inputs[-1] @ np.ascontiguousarray(layer[:, 1:].T))
            self._sums[-1] += layer[:, 0]
        self._slopes = self._level + self._unit * self._sums[-1].astype(float, order="C")
        loss = self._mean_loss(self._slopes, self._targets, self._row_shares)
        self._loss = loss / self._scale if math.isfinite(loss) else math.inf
