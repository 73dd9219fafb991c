"""From a problem to its minimum: from the user's start, from a search, or from both."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from widrow.arrays import Floats
from widrow.curves.canonical import with_signs_of
from widrow.curves.problem import Covariance, CurveProblem
from widrow.curves.robust import HUBER, RobustLoss
from widrow.curves.search import find_start
from widrow.errors import InputError, notify
from widrow.optimize.levenberg_marquardt import Minimum


class CurveSolution(NamedTuple):
    problem: CurveProblem
    """With the loss at the scale that it ended on."""
    minimum: Minimum
    covariance: Covariance


def solve(
    problem: CurveProblem, given: dict[str, float], loss: RobustLoss | None, seed: int
) -> CurveSolution:
    """Descend from what is `given`. If that ends nowhere in particular, see if a search does."""

    def search(given: dict[str, float]) -> CurveSolution:
        random = np.random.default_rng(seed)
        views = [problem] if loss is None else [problem, _despiked(problem)]
        return _descend(problem, loss, [find_start(view, given, random) for view in views])

    start = [given[name] for name in problem.curve.free if name in given]
    is_whole = len(start) == len(problem.curve.free)
    first = _descend(problem, loss, [np.array(start)]) if is_whole else search(given)
    if not start or (first.minimum.converged and not first.covariance.is_dependent.any()):
        return first
    try:
        second = search({})
    except InputError:
        return first
    to_beat = 0.999 * first.minimum.local.cost - (1e-12 * problem.size) ** 2
    if not second.minimum.converged or first.problem.linearise(second.minimum.x).cost >= to_beat:
        return first
    notify("`start` led to no clear minimum, so the fit is from a search for a better one.")
    return second


def _descend(problem: CurveProblem, loss: RobustLoss | None, starts: list[Floats]) -> CurveSolution:
    start = starts[0]
    if loss is None:
        minimum = problem.solve(start)
    elif math.isfinite(problem.linearise(start).cost):
        problem, minimum = _solve_robustly(problem, loss, starts)
    else:
        raise _undefined(problem, start)
    if minimum.local.cost == math.inf:
        raise _undefined(problem, start)
    if (point := with_signs_of(start, problem, minimum.x)) is not minimum.x:
        minimum = minimum._replace(x=point, local=problem.linearise(point))
    covariance = Covariance.at(problem, minimum)
    is_vast = np.abs(minimum.x) * minimum.local.norms > 1e4 * problem.size
    if (is_vast & covariance.is_dependent).any():
        message = "The parameters ran off to vast values that cancel."
        minimum = minimum._replace(converged=False, message=message)
    if (np.abs(minimum.x) > 1e290).any():
        message = "A parameter overflowed. Measure x from nearer the data, as in x - 2000."
        minimum = minimum._replace(converged=False, message=message)
    return CurveSolution(problem, minimum, covariance)


def _undefined(problem: CurveProblem, start: Floats) -> InputError:
    values = ", ".join(f"{k}={v:g}" for k, v in zip(problem.curve.free, start, strict=True))
    return InputError(
        f"The curve is undefined or too large here, for {values}.{problem.curve.why_undefined()}"
        " Change `start`, or check the row.",
        row=int(np.abs(problem.residuals(start)).argmax()),  # the first NaN, if there is one
    )


def _solve_robustly(
    problem: CurveProblem, loss: RobustLoss, starts: list[Floats]
) -> tuple[CurveProblem, Minimum]:
    """Return the minimum, and the problem with the scale that its loss ended on.

    A loss that is blind to far rows would be blind to all from a poor start. So fit a gentle
    one first, whose scale follows the noise down until that settles.
    """
    params, noise = min((_huber_fit(problem, start) for start in starts), key=lambda pair: pair[1])
    scale = loss.scale * (noise if loss.is_relative else 1)
    for decade in range(math.floor(math.log10(noise / scale)), 0, -1):
        wider = replace(loss, scale=scale * 10**decade)
        params = replace(problem, loss=wider).solve(params, most_steps=100).x
    problem = replace(problem, loss=replace(loss, scale=scale, is_relative=False))
    return problem, problem.solve(params)


def _despiked(problem: CurveProblem) -> CurveProblem:
    """Return the problem with each target replaced by the median of its neighbours in x."""
    data = problem.data
    order, y = np.lexsort(list(data.x.values())), np.empty(len(data))
    y[order] = ndimage.median_filter(data.y[order], 5, mode="mirror")
    return replace(problem, data=replace(data, y=y))


def _huber_fit(problem: CurveProblem, params: Floats) -> tuple[Floats, float]:
    noise = _robust_noise(problem, params)
    for _ in range(30):
        gentle = replace(HUBER, scale=HUBER.scale * noise, is_relative=False)
        params = replace(problem, loss=gentle).solve(params, most_steps=100).x
        before, noise = noise, _robust_noise(problem, params)
        if abs(noise - before) < 1e-3 * before:
            break
    return params, noise


def _robust_noise(problem: CurveProblem, params: Floats) -> float:
    """Estimate the noise from the median residual, bar those that the fit can bring to 0."""
    sizes = np.sort(np.abs(problem.residuals(params)))[len(params) - 1 :]
    least = (
        1e-9 * float(np.median(np.abs(problem.data.weighted(problem.data.y))))
        or 1e-9 * problem.size
    )
    return max(float(np.median(sizes) / special.ndtri(0.75)), least) or 1.0
