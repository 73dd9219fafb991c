"""The Wiener solution: the least-squares filter for some samples, with no matrix of their delays.

Delaying both inputs of a correlation by a sample only moves the samples' weights along. So
R[i+1, j+1] - R[i, j] sums over the samples where the weight changes, usually just the last.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.jit.math import Samples, squared
from widrow.rules.fir.base import Wiener
from widrow.rules.fir.convolution import Delays

MOST_WEIGHTS = 16_384
_EPSILON = float(np.finfo(float).eps)
_RIDGE = 1e-11
"""Lets dependent inputs be factored. Refinement takes its bias out again."""
_DEPENDENT = 1e-12
"""A blend of the inputs that is so much smaller than they are is taken for their rounding."""
_SETTLED = 1e-14
"""A step that promises no more than this share of the cost is the last."""
_MOST_REFINEMENTS = 50
_CELLS = 2**20


def wiener(x: Samples, targets: Samples, weights: Floats, taps: int, precision: float) -> Wiener:
    """`x` is samples × channels, and a missing target is 0 and weighs 0. The line starts empty.

    `precision` is the relative rounding of the type that `x` came in.
    """
    channels = x.shape[1]
    if taps * channels > MOST_WEIGHTS:
        raise InputError(
            f"fit takes up to {MOST_WEIGHTS:,} weights, and this filter has {taps * channels:,}."
            " Use learn with FrequencyLMS(), or fewer taps."
        )
    x = _only_read(x, weights, taps)[:, ::-1]  # the line, reversed, has the last channel first
    delays = Delays(x, taps)
    gram = _gram(delays, x, weights, taps)
    energies = np.tile(gram.diagonal().real.reshape(taps, channels).max(axis=0).clip(0), taps)
    totals = np.tile(weights.max() * squared(x).sum(axis=0), taps)  # what transforms round against
    ridges = _RIDGE * energies + 8 * taps * channels * _EPSILON * totals
    gram[np.diag_indices_from(gram)] += ridges + np.finfo(float).tiny * 1e50
    lower = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    sizes = np.sqrt(totals)
    blurs = np.maximum(precision * np.sqrt(energies), _DEPENDENT * sizes)
    w, converged = _refined(delays, lower, targets, weights, sizes, blurs)
    learned = int(np.count_nonzero(weights))
    return Wiener(w[::-1], lower.T, learned, targets - delays.convolve(w), converged)


def _only_read(x: Samples, weights: Floats, taps: int) -> Samples:
    """Zero the samples that no weighted row holds: a loud one's rounding would reach the rest."""
    counts = np.cumsum(np.pad(weights > 0, (1, taps - 1)))
    is_read = counts[taps:] > counts[:-taps]
    return x if is_read.all() else x * is_read[:, None]


def _refined(
    delays: Delays,
    lower: Samples,
    targets: Samples,
    weights: Floats,
    sizes: Floats,
    blurs: Floats,
) -> tuple[Samples, bool]:
    """Run conjugate gradients on the samples themselves, with the factor as preconditioner.

    Return the weights, and whether they came as close as rounding lets them. `sizes` bounds
    the length of each column, and `blurs` that of its rounding.
    """
    w, direction, last_step = np.zeros((3, len(lower)), targets.dtype)
    errors, last_gain = targets, np.inf
    for _ in range(_MOST_REFINEMENTS):
        descent, misfit = delays.correlate(weights * errors), weights @ squared(errors)
        step = linalg.cho_solve((lower, True), descent.conj(), check_finite=False).conj()
        gain, rounding = np.vdot(step, descent).real, 4 * _EPSILON * linalg.norm(sizes * w)
        if gain <= _SETTLED * misfit or misfit <= rounding**2:
            return w + step, True
        direction = step + max(np.vdot(step - last_step, descent).real / last_gain, 0) * direction
        last_step, last_gain = step, gain
        change = delays.convolve(direction)
        curvature = weights @ squared(change)
        if np.sqrt(curvature) <= linalg.norm(blurs * direction):
            return w, True
        length = np.vdot(direction, descent).real / curvature
        w, errors = w + length * direction, errors - length * change
    return w, False


def correlation_matrix(x: Samples, taps: int) -> Samples:
    """Return the mean of conj(row)·rowᵀ once the line is full, on and above the diagonal."""
    weights = (np.arange(len(x)) >= taps - 1) / (len(x) - taps + 1)
    return _gram(Delays(x, taps), x, weights, taps)


def _gram(delays: Delays, x: Samples, weights: Floats, taps: int) -> Samples:
    """Return the weighted sum of conj(row)·rowᵀ, on and above the diagonal."""
    channels, width = x.shape[1], taps * x.shape[1]
    gram = np.zeros((width, width), x.dtype)
    gram[:channels] = [delays.correlate(weights * column).conj() for column in x.T]
    band = max(_CELLS // width, 1)
    for changes, rows in _changes(x, weights, taps):
        earlier = rows[:, :-channels]
        for k in range(0, width - channels, band):
            part = earlier[:, k : k + band].conj().T * changes
            gram[channels + k : channels + k + band, channels + k :] += part @ earlier[:, k:]
    for k in range(channels, width):
        gram[k, k:] += gram[k - channels, k - channels : -channels]
    return gram


def _changes(x: Samples, weights: Floats, taps: int) -> Iterator[tuple[Floats, Samples]]:
    """Yield each change from a sample's weight to the next one's, and its row, a few at a time."""
    changes = np.diff(weights, append=0.0)
    places, most = np.flatnonzero(changes), max(_CELLS // (taps * x.shape[1]), 64)
    for start in range(0, len(places), most):
        chosen = places[start : start + most]
        delayed = chosen[:, None] - np.arange(taps)
        rows = np.where(delayed[..., None] >= 0, x[np.maximum(delayed, 0)], 0)
        yield changes[chosen], rows.reshape(len(chosen), -1)
