"""Taking a fresh filter to the optimum over some samples."""

import numpy as np

from widrow.errors import InputError, notify
from widrow.jit.math import squared
from widrow.models.filters.signals import Signals
from widrow.models.filters.state import FilterState
from widrow.optimize.result import Result
from widrow.rules.base import Progress
from widrow.rules.core.learner import Nonlinear
from widrow.rules.filters.tabular import Tabular

_STALLED = (
    "The fit stopped short of the least-squares weights, because x is over 100 dB weaker at some"
    " frequencies than at others. Trust its outputs on such input, but not its weights. Take any"
    " offset out of x, or use fewer taps or a lower sampling rate."
)


def fit_filter(state: FilterState, given: Signals) -> Result:
    """Leave the end of `x` in the line, and the optimum's errors in the totals."""
    from widrow.rules.filters.wiener import wiener  # SciPy's transforms are slow to import

    sample_weights = given.sample_weights if len(given.sample_weights) else np.ones(len(given.x))
    sample_weights = np.where(np.isnan(given.targets), 0.0, sample_weights)
    if not sample_weights.any():
        raise InputError("There is nothing to fit: no sample has a target.")
    double, adapter = state.wiring.in_double().dtype, state.adapter
    x, targets = given.x.astype(double, copy=False), np.where(sample_weights, given.targets, 0)
    targets = targets.astype(double, copy=False)
    if isinstance(adapter, Tabular):
        steps = list(adapter.fit(state.rule, state.after_past(x), targets, sample_weights))
        errors = targets - adapter.apply(state.after_past(x))
    else:
        precision = float(np.finfo(given.x.dtype).eps)
        solution = wiener(x, targets, sample_weights, state.wiring.taps, precision)
        adapter.adopt(solution)
        errors = solution.errors
        cost = float(sample_weights @ squared(errors) / sample_weights.sum() / 2)
        message = "Solved the Wiener-Hopf equations." if solution.converged else _STALLED
        steps = [Progress(cost, solution.converged, message, notice=not solution.converged)]
    if steps[-1].notice:
        notify(steps[-1].message)
    sizes, past = np.abs(errors[sample_weights > 0]), state.line.past
    state.line.totals[:] = len(sizes), sizes.sum(), sizes @ sizes
    past[:] = state.after_past(x).ravel()[x.size :]
    point = state.presented(adapter.weights)
    if isinstance(adapter, Tabular):
        point = adapter.learner.parameters() if isinstance(adapter.learner, Nonlinear) else point
        state.make_room(adapter.learner.room)
    return Result._of_fit(
        point, [step.cost for step in steps], steps[-1].converged, steps[-1].message
    )
