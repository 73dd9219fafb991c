"""Profile-likelihood intervals, inverse prediction and the AIC, for a fitted curve.

With one parameter held at θ and the others refitted, the profile t statistic is

    τ(θ) = √(S(θ) - S(θ̂)) / s,  for the sum of squares S and the noise s.

The interval is where τ is below Student's t. For a linear model it is the symmetric one.
"""

import math
from collections.abc import Callable

import numpy as np

from widrow.arrays import Floats
from widrow.curves.solve import Solution

_LOPSIDED = 1.2
"""A symmetric interval misleads if τ at one of its ends is off by this factor. A heuristic."""


def aic(rss: float, rows: int, rank: int) -> float:
    return (
        rows * math.log(rss / rows) + 2 * rank if rss > 0 else -math.inf if rss == 0 else math.nan
    )


class Profile:
    def __init__(self, solution: Solution, noise: float, quantile: float) -> None:
        self._solution, self._problem, self._point = solution, solution.problem, solution.minimum.x
        self._quantile, self._reach = quantile, quantile * noise * solution.covariance.errors
        self._unit = noise**2
        if (loss := self._problem.loss) is not None:
            self._unit = loss.cost_unit(self._problem.residuals(self._point), noise)

    @np.errstate(all="ignore")
    def interval(self, k: int) -> tuple[float, float]:
        if not (self._unit >= 0 and self._quantile > 0):
            return math.nan, math.nan
        return self._limit(k, -1), self._limit(k, 1)

    @np.errstate(all="ignore")
    def is_lopsided(self, k: int) -> bool:
        problem, loss, is_alone = self._problem, self._problem.loss, self._is_alone
        is_exact = not self._unit > (1e-9 * problem.size) ** 2
        if is_exact or not self._reach[k] > 0 or (loss and loss.quantile is not None):
            return False
        for side in -1, 1:
            value = self._point[k] + side * self._reach[k]
            if not problem.low[k] <= value <= problem.high[k]:
                return bool(problem.low[k] < self._point[k] < problem.high[k])
            # If the linear approximation's own path has the right cost, no refit is needed.
            guess = self._predicted(k, value, self._point)
            if is_alone and abs(self._tau(problem.cost(guess)) - 1) < 0.05:
                continue
            if not 1 / _LOPSIDED < self._at(k, value, self._point)[0] < _LOPSIDED:
                return True
        return False

    @property
    def _is_alone(self) -> bool:
        return self._solution.misfit.rows == len(self._problem.data)

    def _limit(self, k: int, side: int) -> float:
        """Walk outward until τ passes the quantile, and then find where it does."""
        from scipy.optimize import brentq

        inside, centre = self._point, float(self._point[k])
        bound = float(self._problem.low[k] if side < 0 else self._problem.high[k])
        step = self._reach[k] / 3 if self._reach[k] >= 0 else 1e-4 * (abs(centre) or 1)
        step = min(step, abs(centre) / 2) if step > abs(centre) > 1e-3 * step else step
        if centre + side * step == centre:
            return centre
        for count in range(45):
            value = inside[k] + side * step
            value = max(value, bound) if side < 0 else min(value, bound)
            tau, point = self._at(k, value, inside)
            if tau > 1:
                break
            if value == bound:
                return bound
            inside, step = point, step * (2 if count > 2 else 1.2)
        else:
            return bound

        def excess(value: float) -> float:
            nonlocal inside
            tau, point = self._at(k, value, inside)
            inside = point if tau <= 1 else inside
            return min(tau, 10) - 1

        return float(brentq(excess, inside[k], value, xtol=1e-8 * step, disp=False))

    def _at(self, k: int, value: float, near: Floats) -> tuple[float, Floats]:
        """Return τ over the quantile, and the point that has it."""
        plain = near.copy()
        plain[k] = value
        start = min(self._predicted(k, value, near), plain, key=self._problem.cost)
        cost, point = self._solution.profile(self._problem.curve.free[k], value, start)
        return self._tau(cost), point

    def _predicted(self, k: int, value: float, near: Floats) -> Floats:
        """Move one parameter, and the others as their covariances with it imply."""
        root = self._solution.covariance.root
        point = near + np.nan_to_num(root @ root[k] / (root[k] @ root[k])) * (value - near[k])
        point[k] = value
        return np.asarray(point.clip(self._problem.low, self._problem.high))

    def _tau(self, cost: float) -> float:
        rise = max(cost - self._solution.misfit.cost, 0)
        return float(np.sqrt(rise / np.float64(self._unit)) / self._quantile) if rise else 0.0


def crossings(f: Callable[[Floats], Floats], target: float, x: Floats) -> list[float]:
    """Return where f equals the target within the range of x, or else the nearest place outside."""
    from scipy.optimize import brentq

    low, high, near = x.min(), x.max(), np.geomspace(1e-12, 1, 400)
    span, far = high - low or abs(high) or 1.0, np.geomspace(1e-3, 1e9, 400)
    within = np.concatenate([np.linspace(low, high, 1000), low + (high - low) * near])
    beyond = np.concatenate([low - span * far, high + span * far, low * near, high * near])

    def excess(at: float) -> float:
        return float(f(np.array([at]))[0]) - target

    def roots(grid: Floats) -> list[float]:
        misses = f(grid) - target
        grid, misses = grid[~np.isnan(misses)], misses[~np.isnan(misses)]
        signs, found = np.sign(misses), []
        for i in np.flatnonzero((signs[:-1] != signs[1:]) & (signs[:-1] * signs[1:] < 0))[:100]:
            root = brentq(
                lambda at: np.nan_to_num(excess(at)), *grid[i : i + 2], xtol=1e-300, disp=False
            )
            found += [root] * bool(
                abs(excess(root)) <= 1e-3 * np.abs(misses[i : i + 2]).max()
            )  # or a pole
        is_alone = np.convolve(signs == 0, [1, 1, 1], "same") == 1 if len(grid) > 2 else False
        return sorted([*found, *grid[(signs == 0) & is_alone]])

    if found := roots(np.unique(within)):
        return found
    outside = roots(np.unique(np.append(beyond, [low, high])))
    return sorted(outside, key=lambda root: abs(root - low / 2 - high / 2))[:1]
