"""Robust losses (M-estimators), minimised as iteratively reweighted least squares."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.settings import brief

Shape = Callable[[Floats], tuple[Floats, Floats, Floats]]
"""From z = u², gives the loss ρ(u), which is u² near 0; the weight ρ′/2u; the curvature ρ″/2."""


def _huber(z: Floats) -> tuple[Floats, Floats, Floats]:
    size = np.sqrt(np.maximum(z, 1))
    return np.where(z < 1, z, 2 * size - 1), 1 / size, np.where(z < 1, 1.0, 0.0)


def _soft_l1(z: Floats) -> tuple[Floats, Floats, Floats]:
    root = np.sqrt(1 + z)
    return 2 * z / (1 + root), 1 / root, root**-3


def _cauchy(z: Floats) -> tuple[Floats, Floats, Floats]:
    return np.log1p(z), 1 / (1 + z), (1 - z) / (1 + z) ** 2


def _arctan(z: Floats) -> tuple[Floats, Floats, Floats]:
    return np.arctan(z), 1 / (1 + z * z), (1 - 3 * z * z) / (1 + z * z) ** 2


def _correntropy(z: Floats) -> tuple[Floats, Floats, Floats]:
    weight = np.exp(-z / 2)
    return -2 * np.expm1(-z / 2), weight, (1 - z) * weight


_NAMED = {
    "huber": (_huber, 1.345),
    "soft_l1": (_soft_l1, 1.287),
    "cauchy": (_cauchy, 2.385),
    "arctan": (_arctan, 2.571),
}
"""Each with the scale, in standard deviations, at which it is 95% efficient on normal noise."""
_FEWEST_BEYOND = 2
"""Rows expected on the far side of a quantile, below which its error can't be told."""


@dataclass(frozen=True)
class RobustLoss:
    """A loss of the residual over `scale`."""

    name: str
    shape: Shape
    scale: float
    is_relative: bool = False
    """Whether `scale` is in standard deviations of the noise, which is yet to be measured."""
    quantile: float | None = None
    """For the pinball loss, which is a tilted `_soft_l1` whose scale goes to 0."""

    def reweigh(self, rows: Floats) -> float:
        """Turn slopes and residuals into those whose least squares is a Newton step.

        Return the cost, which is never negative. Where the loss is not convex, a row
        keeps a little weight.
        """
        residuals = rows[-1]
        costs, weights, curvatures = self.shape((residuals / self.scale) ** 2)
        tilt = 0 if self.quantile is None else (2 * self.quantile - 1) * self.scale
        cost = self.scale**2 * costs.sum() + 2 * tilt * residuals.sum()
        cost += 2 * len(residuals) * self.scale * (self.scale - math.sqrt(self.scale**2 - tilt**2))
        roots = np.sqrt(np.maximum(curvatures, 0.01 * weights) + 1e-200)
        rows[:-1] *= roots
        rows[-1] = (weights * residuals + tilt) / roots
        return float(cost)

    def cost_unit(self, residuals: Floats, noise: float) -> float:
        """Return the rise in cost that a move of one standard error makes."""
        if (q := self.quantile) is not None:
            return 2 * self.scale * math.sqrt(q * (1 - q)) * noise
        return float(noise**2 * self.shape((residuals / self.scale) ** 2)[2].mean())

    def noise(self, residuals: Floats, freedom: int) -> float:
        """Return what stands for the noise's standard deviation in the standard errors."""
        count = len(residuals)
        if (q := self.quantile) is not None:  # from the residuals' density at the quantile
            # The fit passes through a row for each parameter, which would add to that density.
            others = residuals[np.argsort(np.abs(residuals))[count - freedom :]]
            if min(q, 1 - q) * count < _FEWEST_BEYOND:
                return math.nan
            reach = min(count ** (-1 / 3) * (4 * q * (1 - q)) ** 0.75, q / 2, (1 - q) / 2)
            low, high = np.quantile(others, [q - reach, q + reach])
            return float(math.sqrt(q * (1 - q) * count / freedom) * (high - low) / (2 * reach))
        _, weights, curvatures = self.shape((residuals / self.scale) ** 2)
        is_narrow = (curvatures > 0.5).sum() < min(3 * (count - freedom), count / 2)
        if is_narrow and self.shape is _huber:  # so far below the noise, it gives the median
            return replace(self, quantile=0.5).noise(residuals, freedom)
        if is_narrow or (mean := curvatures.mean()) <= 0:
            return math.nan
        correction = 1 + (1 - freedom / count) * curvatures.var() / mean**2  # Huber's, for few rows
        return float(correction * np.linalg.norm(weights * residuals) / math.sqrt(freedom) / mean)


HUBER = RobustLoss("huber", *_NAMED["huber"], is_relative=True)


def robust_loss(loss: Any) -> RobustLoss | None:
    """Check a `loss`. None stands for least squares."""
    if isinstance(loss, str):
        if loss in ("linear", "squared"):
            return None
        if loss in _NAMED:
            return RobustLoss(loss, *_NAMED[loss], is_relative=True)
    from widrow.losses import Absolute, Correntropy, Huber, Quantile, Squared

    match loss:
        case Huber(delta):
            return RobustLoss(brief(loss), _huber, delta)
        case Correntropy(sigma):
            return RobustLoss(brief(loss), _correntropy, sigma)
        case Absolute() | Quantile():
            return RobustLoss(brief(loss), _soft_l1, 1e-6, True, getattr(loss, "q", 0.5))
        case Squared() if loss.in_target_units:
            return None
    raise InputError(
        '`loss` must be "huber", "soft_l1", "cauchy", "arctan", Huber(delta), Correntropy(sigma),'
        f" Absolute() or Quantile(q), not {loss!r}."
    )
