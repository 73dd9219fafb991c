"""Whether a linear model's latest errors have a pattern that a non-linear rule could learn.

This is a heuristic. A pattern is a tenth of the errors' variance, beyond chance, that is explained
by the error before, by bins of the prediction or of one column, or by the product of two columns.
"""

from collections import deque
from itertools import combinations

import numpy as np

from widrow.arrays import Floats
from widrow.io.table import Table
from widrow.models.run import Run

ADVICE = "The errors have a pattern that this linear model misses. Try --rule auto."
_FEWEST, _MOST, _BINS, _COLUMNS, _CROSSED, _SHARE = 200, 3_000, 8, 100, 12, 0.1


class LatestErrors:
    def __init__(self) -> None:
        self._runs = deque[tuple[Table, Run]]()
        self._rows = 0

    def add(self, X: Table, run: Run) -> None:
        self._runs.append((X, run))
        self._rows += X.length
        while self._rows - self._runs[0][0].length >= _MOST:
            self._rows -= self._runs.popleft()[0].length

    def are_patterned(self, rows_learned: int) -> bool:
        """The first half of the rows is left out, since the weights were still settling."""
        if (count := min(_MOST, rows_learned // 2)) < _FEWEST or not self._runs:
            return False
        given = self._runs[0][0].columns
        names = [name for name in given if isinstance(given[name], np.ndarray)][:_COLUMNS]
        parts = [
            np.array([*_residuals(run), *(X.columns[name] for name in names)], float)[:, -count:]
            for X, run in self._runs
        ]
        table = np.hstack(parts)[:, -count:]
        errors, *columns = table[:, np.isfinite(table).all(axis=0)]
        if len(errors) < _FEWEST or not errors.std() > 1e-6 * columns[0].std():
            return False
        # Clipping keeps a few outliers from passing for a pattern.
        errors = _standardized(errors.clip(*np.quantile(errors, [0.01, 0.99])))
        shares = [np.mean(errors[1:] * errors[:-1]) ** 2]
        for x in columns:
            bins = np.searchsorted(np.quantile(x, np.arange(1, _BINS) / _BINS), x)
            shares.append(
                np.sum(np.bincount(bins, errors) ** 2 / np.bincount(bins).clip(1)) / len(x)
            )
        for a, b in combinations(map(_standardized, columns[1 : 1 + _CROSSED]), 2):
            shares.append(np.mean(errors * _standardized(a * b)) ** 2)
        return bool(max(shares) > _SHARE + 2 * _BINS / len(errors))


def _residuals(run: Run) -> tuple[Floats, Floats]:
    """Return the errors and the predictions: for classes, those of the first or the chosen one."""
    if run.error is not None:
        return run.error, run.prediction
    assert run.probability is not None
    chances = run.probability
    confidence = chances.max(axis=1)
    errors = 1 - run._misses() - confidence
    if chances.shape[1] == 2:
        return errors * np.where(chances[:, 0] > 0.5, 1, -1), chances[:, 0]
    return errors, confidence


def _standardized(values: Floats) -> Floats:
    return (values - values.mean()) / (values.std() or 1.0)  # type: ignore[no-any-return]
