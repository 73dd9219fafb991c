"""What `Auto` keeps of its targets and errors: the inputs of its mixer, and of its intervals."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, elements, inline, noinline
from widrow.persist.schema import saved
from widrow.rules.core.conformal import conformal_interval

RATES = 1.0, 0.3, 0.05, 0.005
"""Of the running means of the members' error."""
_LONG_MEMORY, _MEAN_RATE, _POWER_MEMORY, _SCALE_MEMORY = 5_000, 0.05, 50, 30
FIRST_TARGETS = 5
"""So many come before any can be told to be wild."""
_RECENT_ROWS, _USUAL_ROWS = 200, 2_000
_LAGS, _ERRORS = 9, 2_000
_RING = 2**_LAGS


@dataclass(init=False)
class Targets(Record):
    """The targets so far. A class's target is its number."""

    values: Floats = field(metadata=saved("values"))
    count, last, before_last, recent_mean, mean = elements("values", 5)
    extent: Floats = field(metadata=saved("extent"))
    low, high, mean_weight = elements("extent", 3)
    order: Floats = field(metadata=saved("order"))
    autocovariance, variance, changes = elements("order", 3)
    """`changes` counts the rows whose target differed from the one before."""
    class_shares: Floats = field(metadata=saved("class_shares"))
    """One row, so that a new class is only a new column."""

    def __init__(self, classes: int) -> None:
        self.values, self.extent, self.order = np.zeros(5), np.zeros(3), np.zeros(3)
        self.class_shares = np.zeros((1, classes))

    def start_from(self, y: Floats, weights: Floats) -> None:
        """Take the targets of a fit, which have no order."""
        self.count, self.mean_weight, self.low, self.high = len(y), weights.mean(), y.min(), y.max()
        self.mean = self.recent_mean = self.last = self.before_last = np.average(y, weights=weights)
        self.changes = len(y)
        if (classes := self.class_shares.shape[1]) > 1:
            self.class_shares[0] = np.bincount(y.astype(int), minlength=classes) / len(y)
        self.variance = 1 - np.square(self.class_shares).sum() if classes > 1 else y.var()

    @inline
    def winsorize(self, y: float) -> float:
        """Hold a target within three ranges of the range so far, which slowly narrows again.

        This heuristic keeps one wild target from spoiling the next rows. After a true jump the
        range grows fourfold each row, and so soon catches up.
        """
        width = self.high - self.low
        if width > 0 and self.count >= FIRST_TARGETS:
            y = max(min(y, self.high + 3 * width), self.low - 3 * width)
        low, high = (self.low, self.high) if self.count else (y, y)
        self.low = min(low + (self.mean - low) * 1e-3 * (self.count > 0), y)
        self.high = max(high + (self.mean - high) * 1e-3 * (self.count > 0), y)
        return y

    @inline
    def relative_weight(self, weight: float) -> float:
        self.mean_weight += (weight - self.mean_weight) / min(self.count + 1, _LONG_MEMORY)
        return float(weight / self.mean_weight)

    @noinline
    def observe(self, y: float, earlier: float) -> None:
        """`earlier` is the last target that was known when this row came, or NaN."""
        self.count, self.changes = self.count + 1, self.changes + (y != self.last)
        share, shares = 1 / min(self.count, _LONG_MEMORY), self.class_shares[0]
        self.mean += (y - self.mean) * share
        self.recent_mean += (y - self.recent_mean) * max(_MEAN_RATE, share)
        self.before_last, self.last = self.last if self.count > 1 else y, y
        product, square = (y - self.mean) * (earlier - self.mean), (y - self.mean) ** 2
        if len(shares) > 1:
            chance = 0.0
            for k in range(len(shares)):
                shares[k] += ((k == y) - shares[k]) * share
                chance += shares[k] ** 2
            product, square = (y == earlier) - chance, 1 - chance
        if not math.isnan(earlier):
            self.autocovariance += (product - self.autocovariance) * share
            self.variance += (square - self.variance) * share

    @inline
    def are_sorted(self) -> bool:
        """Whether the rows have come sorted by class, so that their order means nothing."""
        classes = self.class_shares.shape[1]
        return bool(classes > 1 and self.changes < 2 * classes + 4)

    @inline
    def persistence(self) -> float:
        """Return from 0, if the targets show no autocorrelation, to 1 if that is clear."""
        if not self.variance > 0:
            return 0.0
        excess = abs(self.autocovariance) / self.variance
        return float(
            max(min(5 * (excess - 3 / math.sqrt(min(self.count, _LONG_MEMORY))), 1.0), 0.0)
        )


@dataclass(init=False)
class ChangeDetector(Record):
    """An EWMA control chart on the network's squared error on new rows.

    When the recent mean is both well above the long-run mean and significantly so, the function
    has changed, and rows from before then should no longer be replayed.
    """

    least_rise: float
    """As a share of the long-run mean."""
    state: Floats = field(metadata=saved("state"))
    count, recent, usual, variance, since_change = elements("state", 5)

    def __init__(self, least_rise: float) -> None:
        self.least_rise, self.state = least_rise, np.zeros(5)

    @inline
    def observe(self, loss: float) -> None:
        self.count, self.since_change = self.count + 1, self.since_change + 1
        share = 1 / min(self.count, _USUAL_ROWS)
        self.recent += (loss - self.recent) / min(self.count, _RECENT_ROWS)
        self.usual += (loss - self.usual) * share
        self.variance += ((loss - self.usual) ** 2 - self.variance) * share
        limit = max(
            self.least_rise * self.usual, 3.5 * math.sqrt(self.variance / (2 * _RECENT_ROWS))
        )
        if (
            self.recent > self.usual + limit
            and min(self.since_change, self.count) > 2 * _RECENT_ROWS
        ):
            self.usual, self.since_change = self.recent, _RECENT_ROWS // 2


@dataclass(init=False)
class Horizons(Record):
    """How the gain from the latest rows fades, and how large errors are, at each horizon.

    A row's *correction* c is the next-row mixer's score less the far mixer's. A row that is h
    further on gets the far score plus ρ(h)·c, where ρ is the autocorrelation of the corrections,
    measured at lags of 1, 2, 4 … 256.
    """

    corrections: Floats = field(metadata=saved("corrections"))
    products: Floats = field(metadata=saved("lag_products"))
    """Running means of c·c, and then of its products at each lag."""
    errors: Floats = field(metadata=saved("errors"))
    """A regression's latest rows: the far error, c, and the likely error size."""
    counts: Integers = field(metadata=saved("counts"))
    correction_count, error_count = elements("counts", 2)
    power: Floats = field(metadata=saved("correction_power"))
    correction_power = Element[float]("power", 0)
    """A running mean of c·c."""

    def __init__(self, width: int, *, keeps_errors: bool) -> None:
        self.corrections, self.products = np.zeros((_RING, width)), np.zeros(1 + _LAGS)
        self.errors, self.counts = np.zeros((_ERRORS * keeps_errors, 3)), np.zeros(2, np.int64)
        self.power = np.zeros(1)

    @noinline
    def add_correction(self, correction: Floats) -> None:
        self.correction_count += 1
        ring, now = self.corrections, self.correction_count
        square = 0.0
        for k in range(len(correction)):
            square += correction[k] ** 2
        self.correction_power += (square - self.correction_power) / min(now, _POWER_MEMORY)
        size, latest = math.sqrt(square + self.correction_power) + 1e-150, ring[now % _RING]
        for k in range(len(correction)):  # bounded, so that a few wild rows don't decide ρ
            latest[k] = correction[k] / size
        share = 1 / min(now, _LONG_MEMORY)
        for i in range(1 + _LAGS):
            earlier, product = ring[(now - (1 << i) // 2) % _RING], 0.0
            for k in range(len(correction)):
                product += latest[k] * earlier[k]
            self.products[i] += (product - self.products[i]) * share

    @noinline
    def fade(self, horizon: int) -> float:
        """Return ρ, made to fall steadily from 1 to 0."""
        if not self.products[0] > 0:
            return 0.0 if horizon else 1.0
        rho, lag = 1.0, 0
        for i in range(_LAGS):
            following = max(min(self.products[1 + i] / self.products[0], rho), 0.0)
            if horizon <= 1 << i:
                return float(rho + (following - rho) * (horizon - lag) / ((1 << i) - lag))
            rho, lag = following, 1 << i
        return float(min(rho, 0.9) ** (horizon / lag))

    @inline
    def add_error(self, far_error: float, correction: float, size: float) -> None:
        if size > 0:
            row = self.errors[self.error_count % _ERRORS]
            row[0], row[1], row[2] = far_error, correction, size
            self.error_count += 1

    def error_quantiles(self, count: int, level: float, delay: int = 0) -> Floats:
        """Return rows × (low, high): each horizon's interval, in units of its likely error size.

        They come from the errors that the latest rows would have had at that horizon. With too
        few rows they are infinite.
        """
        held = min(self.error_count, _ERRORS)
        far, corrections, sizes = self.errors[(self.error_count + np.arange(-held, 0)) % _ERRORS].T
        horizons = [h for h in (0, *2 ** np.arange(_LAGS)) if h < 2 * count and h <= held // 4]
        ends = np.empty((len(horizons), 2))
        for i, h in enumerate(horizons):
            errors = (far[h:] - self.fade(h) * corrections[: held - h]) / sizes[h:]
            if self.correction_count:  # a stream's first quarter is a warm-up, unlike the rest
                errors = _at_present_scale(errors, h + delay)[-(self.error_count * 3 // 4) :]
            ends[i] = conformal_interval(errors, level)
        if np.isinf(ends).any():
            return np.tile([-np.inf, np.inf], (count, 1))
        return np.column_stack([np.interp(range(count), horizons, end) for end in ends.T])


def _at_present_scale(errors: Floats, horizon: int) -> Floats:
    """Multiply each by the running mean of |error| now, over that when its row was predicted.

    The further ahead the mean has to hold, the longer is its memory.
    """
    if (count := len(errors) - horizon - 1) < 1:
        return errors[:0]
    sizes, weights = np.abs(errors), np.exp(np.arange(len(errors)) / (_SCALE_MEMORY + 2 * horizon))
    sizes = np.minimum(sizes, 10 * np.sort(sizes)[len(sizes) * 9 // 10]) + 1e-12  # tames outliers
    scales = np.cumsum(weights * sizes) / np.cumsum(weights)
    return np.asarray(errors[-count:] * (scales[-1] / scales[:count]))
