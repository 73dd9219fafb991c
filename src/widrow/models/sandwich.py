"""Robust standard errors: the sandwich A⁻¹BA⁻¹, from a second pass over the rows of a fit.

A is the Hessian of the cost. Row i's score is s = weight·g·z, where g is the negative gradient of
its loss: the residual, for least squares. With n rows and a rank of p, the meat B is

    hc1       Σ ssᵀ, times n/(n − p) for least squares                 (White; MacKinnon and White)
    hc3       Σ ssᵀ/(1 − h)², where h is the row's leverage            (MacKinnon and White)
    hac       Σ (1 − |i − j|/(L + 1))·s[i]s[j]ᵀ over |i − j| ≤ L       (Newey and West)
    cluster   Σ SSᵀ over the G clusters' sums S, times G/(G − 1)·(n − 1)/(n − p)

The corrections and L = ⌊4·(n/100)^(2/9)⌋ are those of statsmodels. The rows are whitened, so that A
is the identity, and nearly dependent columns cost no digits.
"""

from collections.abc import Hashable

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.io.table import Coded
from widrow.models.residuals import derivatives
from widrow.models.state import State
from widrow.rules.core.rows import Batch, dense_parts
from widrow.rules.rls.covariance import Covariance

_BLOCK_ROWS = 4096


class Sandwich:
    """Sums the meat over batches that come in order, and then gives it to the state."""

    def __init__(self, state: State, covariance: Covariance) -> None:
        self._state, self._covariance, self._options = state, covariance, state.columns.options
        stats, width = covariance.stats.of(0), 1 + state.learner.dense_width
        self._rows = float(stats.weight_sum if self._options.frequency_weights else stats.row_count)
        self._lags = int(4 * (self._rows / 100) ** (2 / 9))
        self._meat = np.zeros((width, width))
        self._latest = np.zeros((self._lags, width))
        """The scores of the last L rows."""
        self._clusters: dict[Hashable, int] = {}
        self._cluster_sums, self._is_used = np.zeros((0, width)), np.zeros(0, np.bool_)

    def add(self, batch: Batch, clusters: Coded | None, place: int = 0) -> None:
        """The batch has the fitted learner's scores. Its first row is `clusters`' at `place`."""
        learner, numbers = self._state.learner, self._number(clusters)
        for first, dense in dense_parts(batch, learner.dense_width, 1):
            for start in range(0, len(dense.scores), _BLOCK_ROWS):
                part = dense.part(start, start + _BLOCK_ROWS)
                weights, gradients, curvatures = derivatives(learner.loss, part)
                kept = np.flatnonzero(weights)
                rows = np.insert(part.matrix[kept], 0, learner.constant, axis=1)
                z, weights = self._covariance.whiten(0, rows), weights[kept]
                scores = z * (weights * gradients[kept])[:, None]
                if numbers is not None:
                    self._add_to_clusters(scores, numbers[place + first + start + kept])
                elif self._options.errors == "hac":
                    self._add_autocovariances(scores)
                else:
                    self._add_squares(scores, weights, curvatures[kept] * (z * z).sum(axis=1))

    def finish(self) -> None:
        rows, rank = self._rows, self._covariance.stats.of(0).factor.rank()
        residuals, count = self._state.residuals, int(self._is_used.sum())
        correction = 1.0
        if self._options.cluster is not None:
            self._meat = self._cluster_sums.T @ self._cluster_sums
            correction = count / max(count - 1, 1) * (rows - 1) / max(rows - rank, 1)
        elif self._options.errors == "hc1" and self._covariance.has_noise:
            correction = rows / max(rows - rank, 1)
        residuals.meat[:] = correction * self._meat
        residuals.meat_rows, residuals.clusters = self._state.learner.rows[0], count

    def _add_squares(self, scores: Floats, weights: Floats, leverages: Floats) -> None:
        """`leverages` are for a weight of 1."""
        copies = weights if self._options.frequency_weights else np.ones(len(weights))
        shares = 1 / np.sqrt(copies)
        if self._options.errors == "hc3":  # a row of leverage 1 has no residual, and adds nothing
            left = 1 - leverages * weights / copies
            shares /= np.where(left > 1e-9, left, np.inf)
        scores *= shares[:, None]
        self._meat += scores.T @ scores

    def _add_autocovariances(self, scores: Floats) -> None:
        lags, line = self._lags, np.vstack([self._latest, scores])
        earlier = scores / 2
        for lag in range(1, lags + 1):
            earlier += (1 - lag / (lags + 1)) * line[lags - lag : len(line) - lag]
        half = scores.T @ earlier
        self._meat += half + half.T
        self._latest = line[len(line) - lags :]

    def _number(self, clusters: Coded | None) -> Integers | None:
        """Return each row's cluster, numbered across the batches."""
        if clusters is None:
            return None
        known = self._clusters
        numbers = np.array([known.setdefault(k, len(known)) for k in clusters.values], np.int64)
        if len(known) > len(self._is_used):
            more = max(len(known), 2 * len(self._is_used)) - len(self._is_used)
            self._cluster_sums = np.pad(self._cluster_sums, ((0, more), (0, 0)))
            self._is_used = np.pad(self._is_used, (0, more))
        return numbers.take(clusters.codes)

    def _add_to_clusters(self, scores: Floats, numbers: Integers) -> None:
        np.add.at(self._cluster_sums, numbers, scores)
        self._is_used[numbers] = True
