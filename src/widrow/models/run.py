"""What a call to `learn` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.io.table import Coded

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widrow.plot.learning import Tally

_BLOCK = 1 << 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """What was predicted for each row before it was learned, and how good that was.

    Each array has an entry for every input row: NaN or None where there is no prediction.
    """

    metrics: dict[str, float]
    """Over this call's learned rows: `mae` and `rmse`, or `accuracy` and `log_loss`."""
    skipped: int
    """The number of rows that were left out for a missing number."""
    skipped_by_column: dict[str, int] = field(repr=False)
    """How many of those each column was missing from, the most first."""
    prediction: NDArray[Any] = field(repr=False)
    error: Floats | None = field(default=None, repr=False)
    """A regressor's target minus its prediction."""
    probability: Floats | None = field(default=None, repr=False)
    """Rows × the classifier's classes at the end of the call, if its loss gives probabilities."""
    weights: Floats | None = field(default=None, repr=False)
    """With `history`, the weights after each row."""
    bias: Floats | None = field(default=None, repr=False)
    _labels: Coded | None = field(default=None, repr=False)
    """A classifier's targets."""
    _is_first: bool = field(default=False, repr=False)
    """Whether a table's model had learned nothing before this call."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the mean absolute error, or the share of wrong labels, along the rows.

        One line averages each stretch of rows, and the other all rows so far. Returns the axes.
        """
        return self._tallied().draw(ax)

    def _tallied(self, tally: "Tally | None" = None) -> "Tally":
        """Return the tally of earlier runs, if there is one, with this run's rows added."""
        from widrow.plot.learning import Tally

        classifies = self._labels is not None  # a classifier's first row has no prediction
        tally = tally or Tally(classifies=classifies, skips_first=self._is_first and not classifies)
        for start in range(0, len(self.prediction), _BLOCK):
            tally.add(self._misses(slice(start, start + _BLOCK)))
        return tally

    def _misses(self, rows: slice = slice(None)) -> Floats:
        """Return |error|, or 1 for a wrong label. NaN where a prediction or target is missing."""
        if self._labels is None:
            assert self.error is not None
            return np.abs(self.error[rows])
        given = np.fromiter(self._labels.values, object)[self._labels.codes[rows]]
        said, none = self.prediction[rows].astype(object), np.array(None)
        return np.where((said != said) | (said == none) | (given == none), np.nan, said != given)
