"""The support vector machine (SVM): its settings, and its fit.

`online.py` has the update of `learn`. `fit` solves the problem of `dual.py`, by `smo.py` with a
kernel and by `dual_cd.py` without.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers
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


class _Machine(NamedTuple):
    """One machine at its optimum, in the targets' units."""

    rows: Any
    """The index of the rows that it learned from."""
    betas: Floats
    bias: float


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
        multiclass: "ovo" has a machine for each pair of classes, and "ovr" one for each class
            against the rest. None is "ovo", except with `hashed` columns.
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
    multiclass: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        fine = number("from 1e-12 to 1", lambda tolerance: 1e-12 <= tolerance <= 1)
        validate(self, C=_penalty, epsilon=not_negative, tolerance=optional(fine))
        if self.multiclass not in (None, "ovo", "ovr"):
            raise InputError(f'An SVM\'s `multiclass` is "ovo" or "ovr", not {self.multiclass!r}.')

    def start(self, problem: Problem) -> LinearSVM | KernelSVM:
        in_pairs = self.multiclass == "ovo" if self.multiclass else not problem.hashed
        hinge = Hinge(problem, self.C, self.epsilon, in_pairs=in_pairs)
        if self.kernel != "linear":
            return KernelSVM(problem, hinge, self)
        return LinearSVM(problem, hinge, self.budget)

    def fit(
        self, learner: LinearSVM | KernelSVM, batch: Batch, epochs: Epochs
    ) -> Iterator[Progress]:
        batch.scores[:], learner.replay.is_open = np.nan, 0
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
        machines, progress = self._solve(
            lambda rows: CoordinateDescent(design[rows], seed), learner, batch, places, weights
        )
        is_support = np.zeros(len(places), np.bool_)
        for m, (rows, betas, bias) in enumerate(machines):
            learner.set_machine(m, design[rows], betas, bias)
            is_support[rows] |= betas != 0
        if learner.is_dense:
            learner.set_support_vectors(given.matrix[places[is_support]])
        learner.origin[:, 0] -= learner.weights[:, 1:] @ means
        learner.rows[0] = len(places)
        return progress

    def _fit_kernel(self, learner: KernelSVM, batch: Batch) -> Progress:
        rows, weights, places = self.prepare_fit(learner, batch)
        if len(rows) > MOST_ROWS:
            raise InputError(
                f"An SVM with a kernel fits up to {MOST_ROWS:,} rows, not {len(rows):,}."
                " Fit a sample, and learn the rest."
            )
        machines, progress = self._solve(
            lambda own: SMO(learner.kernel, rows[own]), learner, batch, places, weights
        )
        learner.origin[:, 0], pairs = [machine.bias for machine in machines], learner.pairs()
        classes = batch.targets[places].argmax(axis=1) * bool(pairs)
        betas = np.zeros((learner.outputs, len(rows)))
        for m, (own, beta, _) in enumerate(machines):
            betas[sum(pairs[m]) - classes[own] if pairs else m, own] = beta
        learner.set_support_vectors(rows, betas, classes)
        return progress

    def _solve(
        self,
        solver_on: Callable[[Any], Solver],
        learner: LinearSVM | KernelSVM,
        batch: Batch,
        places: Integers,
        weights: Floats,
    ) -> tuple[list[_Machine], Progress]:
        """Solve each machine's dual, and set the learner's Platt scale or its targets' scale."""
        hinge, has_bias, pairs = learner.hinge, bool(learner.constant), learner.pairs()
        targets, mean = batch.targets[places], 0.0
        if not hinge.classifies:
            hinge.target_scaler.settle(targets, weights)
            mean = has_bias * hinge.target_scaler.mean()
        unit, count, converged, objective = hinge.unit(), len(learner.origin), True, 0.0
        machines, held_out, is_support = [], [], np.zeros(len(places), np.bool_)
        for m in range(count):
            rows = np.flatnonzero(targets[:, pairs[m]].max(axis=1) > 0) if pairs else slice(None)
            y = (targets[rows, pairs[m][1] if pairs else m] - mean) / unit
            if not len(y):  # both classes are listed, but have no rows
                machines.append(_Machine(rows, y, 0.0))
                continue
            solver, bound = solver_on(rows), self.C * weights[rows]
            low, high = (np.where(hinge.classifies & (s * y < 0), 0.0, s * bound) for s in (-1, 1))
            dual = Dual.start(y, low, high, hinge.epsilon, has_bias)
            work = (LEAST_WORK_LIMIT + solver.work_limit()) / (1 if converged else count)
            converged &= solver.solve(dual, self.tolerance or _USUAL_TOLERANCE, work)
            if converged and self.tolerance is None and len(y) <= 2_000:
                solver.solve(dual, _FINE_TOLERANCE, _POLISHING_WORK * min(10 / count, 1))
            machines.append(_Machine(rows, dual.beta * unit, dual.bias() * unit + mean))
            objective += dual.objective()
            is_support[rows] |= dual.beta != 0
            decisions = dual.targets - dual.residuals + dual.bias()
            if hinge.classifies:
                held_out.append((leave_one_out_scores(solver, dual, decisions), y, weights[rows]))
            if not pairs:
                batch.scores[places, m] = decisions * unit + mean

        if pairs:  # the pairs are pooled, as one problem of two classes
            scores, y, pooled = map(np.concatenate, zip(*held_out, strict=True))
            hinge.calibration[:] = fit_platt_scale(scores[:, None], y[:, None], pooled)
        elif hinge.classifies:
            scores = np.column_stack([own for own, *_ in held_out])
            hinge.calibration[:] = fit_platt_scale(scores, targets, weights)
        batch.scores *= hinge.platt_scale
        message = f"Solved the dual problem, with {is_support.sum():,} support vectors."
        message = message if converged else self._why_not_converged()
        return machines, Progress(
            objective, converged, message, notice=not converged, has_scored=not pairs
        )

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
