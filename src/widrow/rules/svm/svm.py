"""The support vector machine (SVM): its settings, and its fit.

`online.py` has the update of `learn`. `fit` solves the problem of `dual.py`, by `smo.py` with a
kernel and by `dual_cd.py` without.
"""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.rules.base import Epochs, Progress
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, as_dense
from widrow.rules.core.scalers import Centred, measure_all, standardized_rows
from widrow.rules.kernel_methods.learner import KernelRule
from widrow.rules.svm.calibration import fit_platt_scale, leave_one_out_scores
from widrow.rules.svm.dual import Dual, Solver
from widrow.rules.svm.dual_cd import CoordinateDescent
from widrow.rules.svm.online import Hinge, KernelSVM, LinearSVM
from widrow.rules.svm.smo import SMO
from widrow.settings import not_negative, number, optional, validate

MOST_ROWS = 1_000_000
"""For a kernel, whose fit takes time as the square of the rows."""
LEAST_WORK_LIMIT = 3e9
"""The work, in about nanoseconds, that even the smallest problem may take."""
_USUAL_TOLERANCE, _FINE_TOLERANCE, _POLISHING_WORK = 1e-3, 1e-10, 1e7


class _Solution(NamedTuple):
    """The optimum, in the targets' units."""

    betas: Floats
    """Outputs × rows."""
    biases: Floats
    scores: Floats
    """Rows × outputs, as the learner gives them."""
    progress: Progress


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
        hinge = Hinge(problem, self.C, self.epsilon)
        if self.kernel != "linear":
            return KernelSVM(problem, hinge, self)
        return LinearSVM(problem, hinge, self.budget)

    def fit(
        self, learner: LinearSVM | KernelSVM, batch: Batch, epochs: Epochs
    ) -> Iterator[Progress]:
        batch.scores[:] = np.nan
        if isinstance(learner, LinearSVM):
            yield self._fit_linear(learner, batch, epochs.seed)
        else:
            yield self._fit_kernel(learner, batch)

    def _fit_linear(self, learner: LinearSVM, batch: Batch, seed: int) -> Progress:
        features = learner.weights.shape[1] - 1
        given = as_dense(batch, features) if learner.is_dense else batch
        places, weights = given.learnable()
        if isinstance(learner.scaler, Centred):
            learner.scaler.settle(given.matrix[places], weights)
        else:
            measure_all(learner.scaler, given)
        design = standardized_rows(learner.scaler, given, places, features)
        means = np.zeros(features)
        if learner.constant and isinstance(design, np.ndarray):  # the same optimum, far sooner
            design -= (means := design.mean(axis=0))
        solver = CoordinateDescent(design, seed)
        solution = self._solve(solver, learner, batch.targets[places], weights)
        support = places[solution.betas.any(axis=0)]
        vectors = given.matrix[support] if learner.is_dense else np.empty(0)
        learner.set_weights(design, solution.betas, solution.biases, vectors)
        learner.origin[:, 0] -= learner.weights[:, 1:] @ means
        learner.rows[0], batch.scores[places] = len(places), solution.scores
        return solution.progress

    def _fit_kernel(self, learner: KernelSVM, batch: Batch) -> Progress:
        rows, weights, places = self.prepare_fit(learner, batch)
        if len(rows) > MOST_ROWS:
            raise InputError(
                f"An SVM with a kernel fits up to {MOST_ROWS:,} rows, not {len(rows):,}."
                " Fit a sample, and learn the rest."
            )
        solution = self._solve(SMO(learner.kernel, rows), learner, batch.targets[places], weights)
        learner.set_weights(rows, solution.betas, solution.biases)
        batch.scores[places] = solution.scores
        return solution.progress

    def _solve(
        self, solver: Solver, learner: LinearSVM | KernelSVM, targets: Floats, weights: Floats
    ) -> _Solution:
        """Solve each output's dual, and set the learner's Platt scale or its targets' scale."""
        hinge, has_bias, mean = learner.hinge, bool(learner.constant), 0.0
        if not hinge.classifies:
            hinge.target_scaler.settle(targets, weights)
            mean = has_bias * hinge.target_scaler.mean()
        unit, bounds, duals, converged = hinge.unit(), self.C * weights, [], True
        for y in np.ascontiguousarray((targets.T - mean) / unit):
            low, high = (np.where(hinge.classifies & (s * y < 0), 0.0, s * bounds) for s in (-1, 1))
            duals.append(dual := Dual.start(y, low, high, hinge.epsilon, has_bias))
            work = (LEAST_WORK_LIMIT + solver.work_limit()) / (1 if converged else len(targets.T))
            converged &= solver.solve(dual, self.tolerance or _USUAL_TOLERANCE, work)
            if converged and self.tolerance is None and len(y) <= 2_000:
                solver.solve(dual, _FINE_TOLERANCE, _POLISHING_WORK)

        biases = np.array([dual.bias() for dual in duals])
        scores = np.column_stack([dual.targets - dual.residuals for dual in duals]) + biases
        if hinge.classifies:
            held_out = [leave_one_out_scores(solver, *p) for p in zip(duals, scores.T, strict=True)]
            hinge.calibration[:] = fit_platt_scale(np.column_stack(held_out), targets, weights)
        betas = np.array([dual.beta for dual in duals]) * unit
        objective = sum(dual.objective() for dual in duals)
        message = f"Solved the dual problem, with {betas.any(axis=0).sum():,} support vectors."
        message = message if converged else self._why_not_converged()
        progress = Progress(objective, converged, message, notice=not converged, has_scored=True)
        scores = (scores * unit + mean) * hinge.platt_scale
        return _Solution(betas, biases * unit + mean, scores, progress)

    def _why_not_converged(self) -> str:
        if math.isinf(self.C):
            return (
                "The SVM did not converge: it found no hard margin, and there may be none with this"
                " kernel. Use a finite C, which lets rows fall inside the margin."
            )
        return (
            "The SVM did not converge, so it is short of the optimum. Leave `standardize` on,"
            " or lower C, gamma or the kernel's degree."
        )


def _penalty(name: str, value: Any) -> Any:
    is_hard = isinstance(value, float) and value == math.inf
    return math.inf if is_hard else number("above 0, or inf", lambda C: C > 0)(name, value)
