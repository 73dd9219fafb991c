"""Kernel recursive least squares."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from widrow.rules.base import Epochs, Progress
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch
from widrow.rules.kernel_methods import ridge
from widrow.rules.kernel_methods.learner import KernelRule
from widrow.settings import not_negative, optional, positive, validate


@dataclass(frozen=True)
class KernelRLS(KernelRule):
    """Non-linear least squares on a stream: a sum of kernels on at most `budget` stored rows.

        f(x) = Σ α·k(row, x), which minimises Σ e² + l2·‖f‖²

    A full dictionary drops the row that the function needs least. `l2=None` follows the noise,
    and `drift` lets the function wander as `Kalman`'s weights do. The kernel's settings are those
    of `SVM`. Costs O(budget² + budget·features) a row.

    >>> x = np.random.default_rng(0).uniform(-3, 3, 300)
    >>> model = wd.Regressor(KernelRLS())
    >>> _ = model.learn(x, np.sin(x))
    >>> model.predict([1.0]).round(2)
    array([0.84])
    """

    kernel: str = "rbf"
    gamma: float | None = None
    _: KW_ONLY
    degree: int = 3
    coef0: float = 1.0
    budget: int = 200
    l2: float | None = None
    drift: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate(self, l2=optional(positive), drift=not_negative)

    def start(self, problem: Problem) -> ridge.Ridge:
        return ridge.Ridge(problem, self, self.l2 or 0.0, self.drift)

    def fit(self, learner: ridge.Ridge, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        rows, weights, places = self.settle(learner, batch)
        cost = ridge.fit(learner, rows, batch.targets[places], weights, epochs.seed)
        size = learner.dictionary.basis.size[0]
        yield Progress(cost, True, f"Solved least squares on a dictionary of {size:,} rows.")
