"""Solving each output's dual problem, whichever the solver."""

import math
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.rules.base import Progress
from widrow.rules.svm.calibration import left_out_scores, sharpness
from widrow.rules.svm.dual import Dual, Solver
from widrow.rules.svm.online import Critic

USUAL_TOLERANCE = 1e-3
LEAST_PATIENCE = 3e9
"""The work that even the smallest problem is given."""
_FINE_TOLERANCE, _LITTLE_WORK = 1e-10, 1e7


class Solution(NamedTuple):
    """In the targets' units."""

    betas: Floats
    """Outputs × rows."""
    biases: Floats
    scores: Floats
    """Rows × outputs, as the learner gives them."""
    ending: Progress


def solve(
    solver: Solver,
    critic: Critic,
    targets: Floats,
    weights: Floats,
    has_bias: bool,
    tolerance: float | None,
) -> Solution:
    """Solve one class against the rest, or for one number. Leave the critic ready to go on."""
    level = 0.0
    if not critic.classifies:
        critic.spread.settle(targets, weights)
        level = has_bias * float(critic.spread.shift[0] + critic.spread.means[0])
    unit, bounds, duals, converged = critic.unit(), critic.C * weights, [], True
    for y in np.ascontiguousarray((targets.T - level) / unit):
        low, high = (np.where(critic.classifies & (s * y < 0), 0.0, s * bounds) for s in (-1, 1))
        duals.append(dual := Dual.start(y, low, high, critic.epsilon, has_bias))
        patience = (LEAST_PATIENCE + solver.patience()) / (1 if converged else len(targets.T))
        converged &= solver.improve(dual, tolerance or USUAL_TOLERANCE, patience)
        if converged and tolerance is None and len(y) <= 2_000:
            solver.improve(dual, _FINE_TOLERANCE, _LITTLE_WORK)

    biases = np.array([dual.bias() for dual in duals])
    scores = np.column_stack([dual.targets - dual.residuals for dual in duals]) + biases
    if critic.classifies:
        honest = [left_out_scores(solver, *pair) for pair in zip(duals, scores.T, strict=True)]
        critic.sharpness[:] = sharpness(np.column_stack(honest), targets, weights)
    betas = np.array([dual.beta for dual in duals]) * unit
    objective = sum(dual.objective() for dual in duals)
    message = f"Solved the dual problem, with {betas.any(axis=0).sum():,} support vectors."
    message = message if converged else _why_not(critic)
    ending = Progress(objective, converged, message, notice=not converged, has_scored=True)
    scores = (scores * unit + level) * critic.sharpness[0]
    return Solution(betas, biases * unit + level, scores, ending)


def _why_not(critic: Critic) -> str:
    if math.isinf(critic.C):
        return (
            "The SVM did not converge: it found no hard margin, and there may be none with this"
            " kernel. Use a finite C, which lets rows fall inside the margin."
        )
    return (
        "The SVM did not converge, so it is short of the optimum. Leave `standardize` on,"
        " or lower C, gamma or the kernel's degree."
    )
