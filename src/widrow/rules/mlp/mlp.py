"""The multilayer perceptron (MLP). `backprop.py` has the update of `learn`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from widrow.activations import Activation, Step, Tanh
from widrow.errors import DivergenceError, InputError
from widrow.losses import Loss, any_loss
from widrow.memory import require_memory
from widrow.rules.base import Epochs, Progress
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch
from widrow.rules.mlp.backprop import Network
from widrow.rules.sgd.descent import StepRule
from widrow.schedules import Schedule, VariableStep, number_or_schedule
from widrow.settings import instance, not_negative, optional, validate, whole

MOST_LAYERS, MOST_UNITS, MOST_WEIGHTS = 16, 4_096, 50_000_000


@dataclass(frozen=True)
class MLP(StepRule):
    """Layers of neurons, each fed by the one before, which learn by back-propagation.

        δ = φ′(v)·Σ w·δ of the layer above;   w ← w + η·δ·x

    `fit` uses BFGS or L-BFGS, or Adam on many rows. Costs O(weights) a row.

    Args:
        hidden: The number of units in each hidden layer.
        step_size: For `learn`. With None, each unit finds its own.
        l2: `fit` adds l2·‖w‖²/2 to the sum of the losses. With None, held-out rows choose it.

    >>> corners, exclusive_or = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> wd.Classifier(MLP()).fit(corners, exclusive_or).predict(corners)
    array([0, 1, 1, 0])
    """

    hidden: tuple[int, ...] = (32,)
    seed: int = 0
    _: KW_ONLY
    activation: Activation = Tanh()
    loss: Loss | None = None
    step_size: float | Schedule | None = None  # type: ignore[assignment]
    l2: float | None = None

    takes_start = False
    takes_method = True

    def __post_init__(self) -> None:
        validate(
            self,
            hidden=_widths,
            seed=whole(0),
            activation=instance(Activation, "an activation, such as Tanh() or ReLU()"),
            loss=optional(any_loss),
            step_size=optional(number_or_schedule),
            l2=optional(not_negative),
        )
        if self.activation == Step():
            raise InputError("Step() has no slope to pass an error back through. Use Sigmoid().")

    def filter_only(self) -> str | None:
        return "VariableStep" if isinstance(self.step_size, VariableStep) else None

    def start(self, problem: Problem) -> Network:
        widths = self.hidden
        depth, widest = len(widths), max(widths)
        if (count := widths[0] * problem.features + (depth - 1) * widest**2) > MOST_WEIGHTS:
            raise InputError(
                f"An MLP may have up to {MOST_WEIGHTS:,} weights, not {count:,}."
                " Use fewer features, or fewer `hidden` units."
            )
        require_memory(8 * count, f"An MLP of {count:,} weights", "Use fewer `hidden` units.")
        loss = problem.loss(self.loss)
        return Network(problem, loss, widths, self.activation, self.step_size, self.seed)

    def fit(self, learner: Network, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        from widrow.rules.mlp.fit import fit

        return fit(learner, batch, epochs, self.l2, self.seed)

    def divergence(self, learner: Network, batch: Batch, row: int) -> DivergenceError:
        stable = math.nan if learner.adapts else learner.stable_step()
        return self.diverged(row, stable, "none, so that each unit finds its own")


def _widths(name: str, value: Any) -> tuple[int, ...]:
    given = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not 1 <= len(given) <= MOST_LAYERS:
        raise InputError(f"`{name}` must list from 1 to {MOST_LAYERS} layers, as in (32, 16).")
    return tuple(whole(1, MOST_UNITS)(name, width) for width in given)
