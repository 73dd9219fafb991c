"""What a model keeps of its residuals: sums for robust errors, and for diagnostics.

The diagnostics ask whether the residuals plainly break what the usual error bars assume. They use
an even sample of each call's rows, and their thresholds are heuristics: an effect must be both
large and far beyond chance. A residual here is Pearson's, r = g·√(weight/ρ), where g and ρ are the
loss's negative gradient and curvature. For least squares that is (y − ŷ)·√weight.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, elements, inline, kernel
from widrow.losses import Loss, Poisson
from widrow.persist.schema import saved
from widrow.rules.core.rows import Batch

_SAMPLE_ROWS = 2048


@dataclass
class Residuals(Record):
    """A width of 0 keeps nothing, for a learner that has no error bars."""

    meat: Floats = field(metadata=saved("robust_meat", default=0))
    """B of `sandwich.py`, on whitened rows. It is empty unless robust errors are wanted."""
    totals: Floats = field(metadata=saved("totals", default=0))
    sample_sums: Floats = field(metadata=saved("sample_sums", default=0))
    moments: Floats = field(metadata=saved("sample_moments", default=0))
    """For the fitted value and then each feature z, the sums of z to z⁴, of |r|·z and of |r|·z²."""
    _z: Floats

    # The learner's row count for which the meat holds, and the number of clusters in it. Likewise
    # the count for which Pearson's χ² and Poisson's log-likelihood hold.
    meat_rows, clusters, fit_rows, chi_square, log_likelihood = elements("totals", 5)
    # Over the sampled rows: their number, Σ|r|, Σr², and with the row before each, Σr′² and Σr·r′.
    count, absolutes, squares, earlier_squares, products, first_score = elements("sample_sums", 6)

    @classmethod
    def start(cls, width: int, *, is_robust: bool) -> "Residuals":
        meat = np.zeros((width * is_robust,) * 2)
        return cls(meat, np.zeros(5), np.zeros(6), np.zeros((width, 6)), np.zeros(width))

    def sample(self, loss: Loss, batch: Batch, shift: Floats, *, has_counts: bool) -> None:
        """Add some of a scored batch's rows to the diagnostics."""
        _sample(
            self, loss, batch, shift, not has_counts, -(-len(batch.scores) // _SAMPLE_ROWS) or 1
        )

    def add_fit(self, loss: Loss, batch: Batch) -> None:
        """Add a scored batch to Pearson's χ², and under Poisson loss to the log-likelihood."""
        weights, gradients, curvatures = derivatives(loss, batch)
        self.chi_square += weights @ (gradients**2 / np.maximum(curvatures, 1e-300))
        if isinstance(loss, Poisson):
            from scipy.special import gammaln

            y, scores = batch.targets[weights > 0, 0], batch.scores[weights > 0, 0]
            terms = y * scores - np.exp(scores) - gammaln(y + 1)
            self.log_likelihood += weights[weights > 0] @ terms

    def autocorrelation(self) -> float:
        """Return the correlation of each residual with the one before it, or 0 if it is slight."""
        size = math.sqrt(self.squares) * math.sqrt(self.earlier_squares)
        correlation = float(self.products / size) if size else 0.0
        return correlation if self._is_plain(correlation, 0.2) else 0.0

    @np.errstate(all="ignore")
    def unequal_by(self) -> int | None:
        """Return the row of `moments` whose z or z² most plainly goes with |r|, if any does.

        This is Glejser's test for heteroscedasticity, on one column at a time.
        """
        z1, z2, z3, z4, with_z, with_square = self.moments.T / self.count
        size, variance = self.absolutes / self.count, z2 - z1**2
        spread = np.sqrt(self.squares / self.count - size**2)
        linear = (with_z - size * z1) / np.sqrt(variance)
        kurtosis = z4 - 4 * z1 * z3 + 6 * z1**2 * z2 - 3 * z1**4
        centred = with_square - 2 * z1 * with_z + size * z1**2
        curved = (centred - size * variance) / np.sqrt(kurtosis - variance**2)
        # The square of a flag or of a rare value says nothing more, but for rounding and outliers.
        curved[~((1.01 * variance**2 < kurtosis) & (kurtosis < 30 * variance**2))] = 0.0
        linear[~(kurtosis < self.count / 10 * variance**2)] = 0.0
        correlations = np.nan_to_num(np.maximum(abs(linear), abs(curved)) / spread, posinf=0.0)
        # The fitted value takes the blame only if no feature does.
        for rows in slice(1, None), slice(1):
            if self._is_plain(correlations[rows].max(initial=0), 0.1):
                return int(correlations[rows].argmax()) + (rows.start or 0)
        return None

    def _is_plain(self, correlation: float, least: float) -> bool:
        return abs(correlation) > least and abs(correlation) * math.sqrt(self.count) > 4.5


def derivatives(loss: Loss, batch: Batch) -> tuple[Floats, Floats, Floats]:
    """Return each row's weight, g and ρ at its first score. All are 0 if it is not learned."""
    out = np.zeros((3, len(batch.scores)))
    _derivatives(loss, batch.targets, batch.row_weights, batch.scores, out)
    return out[0], out[1], out[2]


@kernel
def _derivatives(loss: Loss, targets: Floats, weights: Floats, scores: Floats, out: Floats) -> None:
    for i in range(len(scores)):
        if not math.isnan(scores[i, 0] + targets[i, 0]):
            out[0, i] = weights[i] if len(weights) else 1.0
            _, out[1, i], out[2, i] = loss.expanded(scores[i, 0], targets[i, 0])


@inline
def _pearson(loss: Loss, batch: Batch, i: int, is_precision: bool) -> float:
    """Return r, or NaN if the row is not learned."""
    _, g, rho = loss.expanded(batch.scores[i, 0], batch.targets[i, 0])
    weight = batch.weight(i) if is_precision else 1.0
    return g * np.sqrt(weight / rho) if batch.weight(i) > 0 else math.nan


@kernel
def _sample(
    sums: Residuals, loss: Loss, batch: Batch, shift: Floats, is_precision: bool, stride: int
) -> None:
    z = sums._z
    for i in range(1, len(batch.scores), stride):
        r, earlier = (
            _pearson(loss, batch, i, is_precision),
            _pearson(loss, batch, i - 1, is_precision),
        )
        if not math.isfinite(r + earlier):
            continue
        sums.first_score = sums.first_score if sums.count else batch.scores[i, 0]
        sums.count, sums.absolutes = sums.count + 1, sums.absolutes + abs(r)
        sums.squares, sums.products = sums.squares + r * r, sums.products + r * earlier
        sums.earlier_squares += earlier * earlier
        z[0] = batch.scores[i, 0] - sums.first_score
        batch.rows.row(i).minus(shift, z[1:])
        for j in range(len(z)):
            m, square = sums.moments[j], z[j] * z[j]
            m[0], m[1], m[2] = m[0] + z[j], m[1] + square, m[2] + square * z[j]
            m[3], m[4], m[5] = m[3] + square**2, m[4] + abs(r) * z[j], m[5] + abs(r) * square
