"""From a problem to its minimum: from the user's start, from a search, or from both."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from widrow.arrays import Floats
from widrow.curves.canonical import with_signs_of
from widrow.curves.problem import Covariance, CurveProblem
from widrow.curves.robust import HUBER, RobustLoss
from widrow.curves.search import Search, Start, find_start
from widrow.errors import InputError, quoted_list
from widrow.optimize.levenberg_marquardt import Minimum


class Misfit(NamedTuple):
    """The residuals' totals, over all the groups if they share parameters."""

    rss: float
    cost: float
    """What was minimised: the sum of squares, or a robust loss."""
    rows: int
    rank: int
    noise: float
    """The estimated standard deviation of a weighted residual."""

    @classmethod
    def of(cls, residuals: Floats, cost: float, rank: int, loss: RobustLoss | None) -> "Misfit":
        rss, freedom = float(residuals @ residuals), len(residuals) - rank
        if freedom <= 0:
            return cls(rss, cost, len(residuals), rank, math.nan)
        noise = loss.noise(residuals, freedom) if loss else math.sqrt(rss / freedom)
        return cls(rss, cost, len(residuals), rank, noise)


class Solution(NamedTuple):
    problem: CurveProblem
    """With the loss at the scale that it ended on."""
    minimum: Minimum
    covariance: Covariance
    misfit: Misfit
    profile: Callable[[str, float, Floats], tuple[float, Floats]]
    """As `CurveProblem.profile`."""
    start: Start
    left_start: bool = False
    """Whether the user's start led nowhere, and a search found this."""

    @classmethod
    def failed(cls, problem: CurveProblem, reason: str) -> "Solution":
        unknown = np.full(len(problem.low), np.nan)
        minimum = Minimum(unknown, math.nan, np.diag(unknown), False, reason)
        misfit = Misfit(math.nan, math.nan, len(problem.data), len(unknown), math.nan)
        covariance = Covariance.unknown(len(unknown))
        return cls(problem, minimum, covariance, misfit, problem.profile, Start(unknown))


def solve(
    problem: CurveProblem, given: Mapping[str, float], loss: RobustLoss | None, seed: int
) -> Solution:
    """Descend from what is `given`. If that ends nowhere in particular, see if a search does."""
    check_size(problem)

    def search(given: Mapping[str, float]) -> Solution:
        random = np.random.default_rng(seed)
        starts = [find_start(view, given, random) for view in views(problem, loss)]
        return descend(problem, loss, starts, seed)

    start = [given[name] for name in problem.curve.free if name in given]
    is_whole = len(start) == len(problem.curve.free)
    first = descend(problem, loss, [Start(np.array(start))], seed) if is_whole else search(given)
    if not start or (first.minimum.converged and not first.covariance.is_singular):
        return first
    try:
        second = search({})
    except InputError:
        return first
    to_beat = 0.999 * first.minimum.cost - (1e-12 * problem.size) ** 2
    is_better = second.minimum.converged and first.problem.cost(second.minimum.x) < to_beat
    return second._replace(left_start=True) if is_better else first


def check_size(problem: CurveProblem) -> None:
    if (rows := len(problem.data)) < len(names := problem.curve.free):
        raise InputError(
            f"There are fewer rows ({rows}) than parameters ({quoted_list(names)})."
            " Give more rows, or use `fixed`."
        )
    if problem.size and not 1e-130 < problem.size < 1e130:
        raise InputError("y, over any `sigma`, must be from 1e-130 to 1e130 in size. Rescale it.")


def views(problem: CurveProblem, loss: RobustLoss | None) -> list[CurveProblem]:
    """Return the least-squares problems on which to search for a start."""
    return [problem] if loss is None else [problem, _despiked(problem)]


def descend(
    problem: CurveProblem,
    loss: RobustLoss | None,
    starts: list[Start],
    seed: int,
    most_steps: int = 2000,
) -> Solution:
    """Descend from a start. Under a robust loss there may be one for each of the `views`."""
    start, points = starts[0], [start.point for start in starts]
    if jumps := problem.curve.jumps(start.point, problem.data.x):
        random = np.random.default_rng(seed)
        pairs = zip(views(problem, loss), points * 2, strict=False)
        points = [Search(view, random).scan(point, jumps) for view, point in pairs]
    if loss is None:
        minimum = problem.solve(points[0], most_steps)
    elif problem.cost(start.point) < math.inf:
        problem, minimum = _solve_robustly(problem, loss, points)
    else:
        raise _undefined(problem, start.point)
    if minimum.cost == math.inf:
        raise _undefined(problem, start.point)
    point, cost, triangle = with_signs_of(start.point, problem, minimum.x), *minimum[1:3]
    if loss is None and point is minimum.x:
        covariance = Covariance.at(problem, point, triangle, cost)
        freedom = len(problem.data) - covariance.rank
        noise = math.sqrt(cost / freedom) if freedom else math.nan
        misfit = Misfit(cost, cost, len(problem.data), covariance.rank, noise)
    else:
        residuals, triangle = problem.residuals(point), replace(problem, loss=None).triangle(point)
        covariance = Covariance.at(problem, point, triangle[:, :-1], float(residuals @ residuals))
        misfit = Misfit.of(residuals, cost, covariance.rank, problem.loss)
        minimum = minimum._replace(x=point)
    minimum = judged(problem, minimum, covariance)
    return Solution(problem, minimum, covariance, misfit, problem.profile, start)


def judged(problem: CurveProblem, minimum: Minimum, covariance: Covariance) -> Minimum:
    """Deny convergence where the descent stopped only because the parameters had run off."""
    if max(map(abs, minimum.x.tolist())) > 1e290:
        message = "A parameter overflowed. Measure x from nearer the data, as in x - 2000."
        return minimum._replace(converged=False, message=message)
    if covariance.is_singular:
        is_vast = np.abs(minimum.x) > 1e4 * problem.size * covariance.units
        if (is_vast & covariance.is_dependent & ~covariance.is_idle).any():
            message = "The parameters ran off to vast values that cancel."
            return minimum._replace(converged=False, message=message)
        if minimum.converged and _is_at_infinity(problem, minimum.x, covariance):
            message = "The parameters ran off to where the curve no longer depends on them all."
            return minimum._replace(converged=False, message=message)
    return minimum


def _is_at_infinity(problem: CurveProblem, point: Floats, covariance: Covariance) -> bool:
    """Whether parameters that are not estimable would be so, if only they were smaller."""
    plain, is_idle = replace(problem, loss=None), covariance.is_idle
    rss = plain.cost(point)
    for which in covariance.is_dependent & ~is_idle, *np.diag(is_idle)[is_idle]:
        for factor in 10.0 ** -np.array([1, 2, 4, 7, 10, 13, 16]) if which.any() else ():
            nearer = np.where(which, factor * point, point).clip(problem.low, problem.high)
            triangle = plain.triangle(nearer)[:, :-1]
            if (
                np.isfinite(triangle).all()
                and Covariance.at(plain, nearer, triangle, rss).rank > covariance.rank
            ):
                return True
    return False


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
