"""Earlier targets as numeric columns."""

from dataclasses import dataclass, replace

import numpy as np

from widrow.arrays import Floats


@dataclass
class Lags:
    """The latest targets. Every row given to `learn` counts, whether or not it was learned."""

    steps: dict[str, int]
    """How many rows back each column looks."""
    ring: Floats
    """Row r's target is at r modulo the length. NaN is a target that is missing, or never was."""
    rows: int = 0
    forecasts: int = 0
    """How many of the latest targets are only the model's own forecasts."""

    @classmethod
    def start(cls, steps: tuple[int, ...]) -> "Lags":
        return cls({f"lag{k}": k for k in steps}, np.full(max(steps, default=0), np.nan))

    def __bool__(self) -> bool:
        return bool(self.steps)

    def copy(self) -> "Lags":
        return replace(self, ring=self.ring.copy())

    @property
    def rows_to_fill(self) -> int:
        """How many of the next rows have a lag that reaches back before the first."""
        return max(len(self.ring) - self.rows, 0)

    def columns(self, targets: Floats) -> dict[str, Floats]:
        """Return the lags of the next rows, which have these targets."""
        series = np.concatenate([np.roll(self.ring, -self.rows), targets])
        return {name: series[len(self.ring) - k : -k] for name, k in self.steps.items()}

    def back(self, step: int) -> float:
        """Return one lag of the next row."""
        return self.ring.item((self.rows - step) % len(self.ring))

    def append(self, target: float) -> None:
        self.ring[self.rows % len(self.ring)] = target
        self.rows += 1

    def extend(self, targets: Floats) -> None:
        kept = targets[-len(self.ring) :]
        self.rows += len(targets)
        self.ring[np.arange(self.rows - len(kept), self.rows) % len(self.ring)] = kept
