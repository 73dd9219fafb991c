"""Split conformal prediction: an interval from the ranks of earlier errors."""

import numpy as np

from widrow.arrays import Floats


def conformal_interval(errors: Floats, level: float) -> Floats:
    """Return the ends that hold one more such error with this chance. Too few give infinite ones.

    >>> conformal_interval(np.arange(1.0, 20), 0.75)
    array([ 2., 18.])
    """
    rank = int((1 - level) / 2 * (len(errors) + 1))
    ends: Floats = np.r_[-np.inf, np.sort(errors), np.inf][[rank, -1 - rank]]
    return ends
