"""The Kalman filter of a local linear trend, with a fixed-lag smoother.

    value ← value + T·slope        slope ← damping·slope        measurement = value + noise

On a phase or a delay, it is a second-order phase-locked loop (PLL) that sets its own bandwidth.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.jit import Record, inline


@dataclass
class TrendKalman(Record):
    """Several filters, by index k. Each measurement also improves the last `lag` values."""

    value: NDArray[Any]
    slope: NDArray[Any]
    variance: Floats
    covariance: Floats
    slope_variance: Floats
    past: NDArray[Any]
    """Filters × earlier values, the oldest first."""
    with_value: Floats
    with_slope: Floats
    """The covariances of each earlier value with the present value and slope."""

    @classmethod
    def zeros(cls, count: int, lag: int, dtype: type) -> Self:
        return cls(
            value=np.zeros(count, dtype),
            slope=np.zeros(count, dtype),
            variance=np.zeros(count),
            covariance=np.zeros(count),
            slope_variance=np.zeros(count),
            past=np.zeros((count, lag), dtype),
            with_value=np.zeros((count, lag)),
            with_slope=np.zeros((count, lag)),
        )

    @inline
    def time_update(self, k: int, T: float, damping: float) -> None:
        """Move filter k on by T seconds. The caller then adds the process noise."""
        past, to_value, to_slope = self.past[k], self.with_value[k], self.with_slope[k]
        for j in range(len(past)):
            if j + 1 < len(past):
                past[j], v, s = past[j + 1], to_value[j + 1], to_slope[j + 1]
            else:
                past[j], v, s = self.value[k], self.variance[k], self.covariance[k]
            to_value[j], to_slope[j] = v + T * s, damping * s
        self.value[k] += T * self.slope[k]
        self.slope[k] *= damping
        self.variance[k] += T * (2 * self.covariance[k] + T * self.slope_variance[k])
        self.covariance[k] = damping * (self.covariance[k] + T * self.slope_variance[k])
        self.slope_variance[k] *= damping**2

    @inline
    def measurement_update(self, k: int, innovation: complex, noise: float) -> None:
        """Take in a measurement that differs from the value by `innovation`."""
        weight = 1 / (self.variance[k] + noise)
        past, to_value, to_slope = self.past[k], self.with_value[k], self.with_slope[k]
        for j in range(len(past)):
            past[j] += weight * to_value[j] * innovation
            to_slope[j] -= weight * to_value[j] * self.covariance[k]
            to_value[j] *= weight * noise
        self.value[k] += weight * self.variance[k] * innovation
        self.slope[k] += weight * self.covariance[k] * innovation
        self.slope_variance[k] -= weight * self.covariance[k] ** 2
        self.covariance[k] *= weight * noise
        self.variance[k] *= weight * noise
