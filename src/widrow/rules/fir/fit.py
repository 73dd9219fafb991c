"""Fitting a filter to all of a signal: which samples count, the offset, and the rule's loss.

The first outputs depend on inputs from before the signal. If the system was at rest, those were
zero, and the first samples are as good as any: for an impulse they are all that there is (the
prewindowed method). If the signal is an excerpt, they must be left out (the covariance method).
An F test chooses between the two.
"""

import math
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.jit.math import Samples, squared
from widrow.losses import Loss, Squared
from widrow.rules.fir.base import FilterLearner, WienerSolution
from widrow.rules.fir.wiener import WienerHopf

_SIGNIFICANCE = 1e-4
_MOST_ROUNDS = 200
_MEDIAN_ROUNDS = 5
"""The first rounds of IRLS go toward the median fit, which outliers can't capture."""


def fit_weights(
    learner: FilterLearner,
    x: Samples,
    targets: Samples,
    weights: Floats,
    unknown: int,
    precision: float,
) -> tuple[WienerSolution, Floats]:
    """Return the optimum, and the sample weights that it took.

    `x` is samples × channels, and a missing target is 0 and weighs 0. The first `unknown` outputs
    depend on what came before the signal. `precision` is as for `WienerHopf`.
    """
    taps, (loss, mean_l2, l2) = len(learner.weights) // learner.channels, learner.objective

    def solve(weights: Floats, loss: Loss, ridge: float) -> WienerSolution:
        # Where no output that counts reads the empty line, centring x only moves the bias.
        is_centred = learner.learns_bias and not weights[:unknown].any()
        means = np.average(x, 0, weights) if is_centred else np.zeros(x.shape[1])
        equations = WienerHopf(x - means if is_centred else x, weights, taps, precision, ridge)
        w, bias, converged = _least_squares(equations, targets, weights, learner.learns_bias)
        if loss != Squared():
            w, converged = _irls(equations, loss, targets, weights, ridge, w)
        errors, w = targets - bias - equations.matrix.convolve(w), w[::-1]
        bias -= w.reshape(taps, -1).sum(axis=0) @ means
        return WienerSolution(w, bias, equations.lower.T, errors, converged)

    solution = solve(weights, Squared(), 0.0)
    later, opening = np.where(np.arange(len(x)) < unknown, 0.0, weights), weights[:unknown]
    freedom = np.count_nonzero(later) - len(learner.weights) - learner.learns_bias
    rss = weights @ squared(solution.errors)
    is_exact = rss <= (100 * precision) ** 2 * (weights @ squared(targets))
    if opening.any() and freedom > 0 and not is_exact:
        excerpt = solve(later, Squared(), 0.0)
        if _is_significant(
            rss, later @ squared(excerpt.errors), np.count_nonzero(opening), freedom
        ):
            solution, weights = excerpt, later
    if (ridge := l2 + mean_l2 * weights.sum()) or loss != Squared():
        solution = solve(weights, loss, ridge)
    return solution, weights


def _is_significant(rss: float, rss_without: float, left_out: Any, freedom: Any) -> bool:
    """Whether leaving out some samples lowers the RSS by more than noise would: Chow's test."""
    from scipy.special import fdtri

    critical = fdtri(left_out, freedom, 1 - _SIGNIFICANCE)
    return bool((rss - rss_without) / left_out > critical * rss_without / freedom)


def _least_squares(
    equations: WienerHopf, targets: Samples, weights: Floats, has_bias: bool
) -> tuple[Samples, complex, bool]:
    """Return the weights, the bias, and whether they converged."""
    if not has_bias:
        w, converged = equations.solve(targets, weights)
        return w, 0.0, converged
    # By Frisch and Waugh's theorem, the bias fits what x leaves of the targets to what it leaves
    # of the constant. If it leaves nothing, as a step does, the weights alone will do.
    ones, mean = np.ones_like(targets), np.average(targets, weights=weights)
    of_ones, _ = equations.solve(ones, weights)
    rest = ones - equations.matrix.convolve(of_ones)
    if (energy := weights @ squared(rest)) <= 1e-12 * weights.sum():
        return _least_squares(equations, targets, weights, has_bias=False)
    w, converged = equations.solve(targets - mean, weights)
    change = np.vdot(weights * rest, targets - mean - equations.matrix.convolve(w)) / energy
    return w - change * of_ones, mean + change, converged


def _irls(
    equations: WienerHopf, loss: Loss, targets: Samples, weights: Floats, ridge: float, w: Samples
) -> tuple[Samples, bool]:
    """Minimise Σ weight·loss(e) + ½·ridge·‖w‖² by iteratively reweighted least squares."""
    from scipy.optimize import brentq

    convolve, influences = equations.matrix.convolve, np.empty_like(targets)

    def slope(t: float, e: Samples, change: Samples, w: Samples, step: Samples) -> float:
        _influences(loss, e - t * change, influences)
        return float(
            (ridge * np.vdot(step, w + t * step) - np.vdot(weights * change, influences)).real
        )

    for round_ in range(_MOST_ROUNDS):
        e = targets - convolve(w)
        sizes = np.abs(e)
        if not (typical := float(np.median(sizes[weights > 0]))):
            return w, True
        if round_ < _MEDIAN_ROUNDS:
            w = equations.solve(targets, weights / np.maximum(sizes / typical, 1), w)[0]
            continue
        # The quadratic that touches the loss at e has the curvature |ψ(e)|/|e|.
        _influences(loss, e, influences)
        curvatures = np.maximum(np.abs(influences), 1e-300) / np.maximum(sizes, 1e-4 * typical)
        working = targets - e + influences / curvatures
        step = equations.solve(working, weights * curvatures, w)[0] - w
        along, longest = (e, convolve(step), w, step), 1.0
        if slope(0.0, *along) >= 0:
            return w, True
        while slope(longest, *along) < 0 and longest < 1e3:
            longest *= 2
        t = brentq(slope, 0, longest, along, xtol=1e-6) if longest < 1e3 else longest
        w = w + t * step
        if t * math.sqrt(np.average(squared(along[1]), weights=weights)) <= 1e-6 * typical:
            return w, True
    return w, False


@kernel
def _influences(loss: Loss, errors: Samples, out: Samples) -> None:
    for n in range(len(errors)):
        out[n] = loss.influence(errors[n])
