"""Intervals for any model with lags, from a rolling-origin backtest on its latest rows.

From each origin the model forecasts the rows that followed, each from the forecasts before it.
An error is divided by its series' scale at the origin, so that series and seasons of any size
share their quantiles, and each horizon's interval is the conformal one of those ratios.
"""

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.features.encode import ExpandedRows
from widrow.features.terms import Timeline
from widrow.models.forecast import FAR, forecast
from widrow.models.state import State
from widrow.rules.core.conformal import conformal_interval
from widrow.rules.core.rows import Batch

_ORIGINS, _LONGEST_HORIZON, _CHUNK_CELLS = 1_024, 512, 1 << 20


class Backtest:
    def __init__(self, state: State) -> None:
        assert state.recent_rows
        self._state = state
        self._numbers, self._levels, outcomes = state.recent_rows.by_series()
        series, self._targets, self._scales = outcomes.T
        self._ends: Integers = np.searchsorted(series, series, side="right")
        origins = np.flatnonzero((self._scales > 0) & ~np.isnan(self._targets))
        self.origins = np.random.default_rng(0).permutation(origins)[:_ORIGINS]
        """The first rows of the forecasts. A regular grid of them might beat with a season."""

    def quantiles(self, response: Floats, level: float) -> Floats:
        """Return horizons × (low, high), in units of the scale, for each horizon of `response`.

        Past those that the rows can show, the interval grows as that impulse response has it.
        """
        ends = np.tile([-np.inf, np.inf], (len(response), 1))
        if not len(self.origins):
            return ends
        reach = int(np.median(self._ends[self.origins] - self.origins))
        horizons = min(len(response), _LONGEST_HORIZON, reach, 1 + len(self._targets) // 8)
        size = 1 + _CHUNK_CELLS // (horizons * (self._numbers.shape[1] + self._levels.shape[1]))
        chunks = np.split(self.origins, range(size, len(self.origins), size))
        ratios, last = np.vstack([self._ratios(origins, horizons) for origins in chunks]), 0
        for h, column in enumerate(ratios.T):
            ends[h] = conformal_interval(column[~np.isnan(column)], level)
            if not np.isfinite(ends[h]).all():
                break
            last = h
        growth = np.sqrt(np.cumsum(response**2))
        ends[last:] = np.outer(growth[last:] / growth[last], ends[last])
        # The model has learned these rows. Its first errors were 1 on average when they were new.
        ends /= np.clip(np.nanmean(np.abs(ratios[:, 0])), 1e-9, 1.0)
        return ends

    def _ratios(self, origins: Integers, horizons: int) -> Floats:
        """Return origins × horizons, with NaN where there is no target."""
        state, count, none = self._state, len(origins) * horizons, np.arange(0)
        wanted, ends = origins[:, None] + np.arange(horizons), self._ends[origins, None]
        taken = np.minimum(wanted, ends - 1).ravel()
        levels = np.ascontiguousarray(self._levels[taken])
        rows = ExpandedRows.over(state.columns, self._numbers[taken], levels, none, none)
        batch = Batch(rows, np.full((count, 1), np.nan), np.empty(0), np.empty((count, 1)))
        # Each origin is a series whose past is blank, so that its lags there keep their values.
        ranks = np.arange(count) % horizons
        places, blank = 2 * np.arange(count) - ranks + horizons, np.full(2 * count, np.nan)
        forecast(state, batch, Timeline(blank, blank, places, none, ranks), FAR, horizons)
        errors = np.where(
            np.isnan(batch.scores[:, 0]), np.nan, self._targets[taken] - blank[places]
        )
        ratios = errors.reshape(-1, horizons) / self._scales[origins, None]
        return np.where(wanted < ends, ratios, np.nan)
