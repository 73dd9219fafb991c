"""The support vector machine."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from widrow.rules.base import Epochs, Progress
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch
from widrow.rules.core.scalers import Centred
from widrow.rules.kernel_methods.learner import KernelRule
from widrow.rules.svm.online import USUAL_SHARPNESS, Critic, KernelSVM, LinearSVM
from widrow.settings import not_negative, number, optional, validate


@dataclass(frozen=True)
class SVM(KernelRule):
    """The boundary of greatest margin; or for numbers, the flattest function within `epsilon`.

        minimise ½‖w‖² + C·Σ max(0, 1 - y·f(x)),  or  ½‖w‖² + C·Σ max(0, |y - f(x)| - epsilon)

    `fit` solves the dual exactly, to `tolerance`, and `C=inf` is the hard margin. `learn` keeps up
    to `budget` support vectors, and costs O(budget²) a row, or O(non-zeros) if linear.

    Args:
        kernel: "linear", "polynomial" for (gamma·dot + coef0)^degree, "rbf" for
            exp(-gamma·distance²), or a formula in dot, distance and gamma.
        gamma: None is one over the rows' total variance: 1/features, once they are standardised.
        epsilon: Like C, it is in standard deviations of the target, unless `standardize=False`.
        tolerance: None is 1e-3, and then as fine as a few milliseconds more can reach.

    >>> model = wd.Classifier(SVM(C=np.inf), standardize=False)
    >>> _ = model.fit([[0, 0], [0, 1], [4, 1], [9, 9]], ["a", "a", "b", "b"])
    >>> round(model.margin, 6)
    2.0
    """

    C: float = 1.0
    kernel: str = "linear"
    gamma: float | None = None
    _: KW_ONLY
    degree: int = 3
    coef0: float = 1.0
    epsilon: float = 0.1
    budget: int = 200
    tolerance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        fine = number("from 1e-12 to 1", lambda tolerance: 1e-12 <= tolerance <= 1)
        validate(self, C=_penalty, epsilon=not_negative, tolerance=optional(fine))

    def start(self, problem: Problem) -> LinearSVM | KernelSVM:
        classifies = problem.classifies
        critic = Critic(
            C=self.C,
            epsilon=0.0 if classifies else self.epsilon,
            classifies=classifies,
            scales_target=problem.standardize and not classifies,
            spread=Centred.start(1),
            sharpness=np.array([USUAL_SHARPNESS if classifies else 1.0, 0.0]),
        )
        if self.kernel != "linear":
            return KernelSVM(problem, critic, self)
        return LinearSVM(problem, critic, self.budget)

    def fit(
        self, learner: LinearSVM | KernelSVM, batch: Batch, epochs: Epochs
    ) -> Iterator[Progress]:
        from widrow.rules.svm import fits  # LAPACK is slow to import

        if isinstance(learner, LinearSVM):
            yield fits.fit_plane(learner, batch, self.tolerance, epochs.seed)
        else:
            yield fits.fit_surface(learner, batch, self.tolerance, *self.settle(learner, batch))


def _penalty(name: str, value: Any) -> Any:
    is_hard = isinstance(value, float) and value == math.inf
    return math.inf if is_hard else number("above 0, or inf", lambda C: C > 0)(name, value)
