"""The Wiener filter: the least-squares weights of some samples, from the Wiener-Hopf equations.

    R·w = p,   R = Σ conj(x)·xᵀ,   p = Σ conj(x)·d

The matrix of delayed samples is never built. R is near Toeplitz: delaying both inputs of a
correlation by a sample only shifts the sample weights, so R[i+1, j+1] - R[i, j] sums over the
samples where the weight changes, usually just the last. Its Cholesky factor then preconditions
conjugate gradients on the samples themselves, which recovers the digits that forming R loses.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.jit.math import Samples, squared
from widrow.memory import require_memory

MOST_WEIGHTS = 16_384
_EPSILON = float(np.finfo(float).eps)
_RIDGE = 1e-11
"""Lets dependent inputs be factored. Refinement takes its bias out again."""
_DEPENDENT = 1e-12
"""A blend of the inputs that is so much smaller than they are is taken for their rounding."""
_CONVERGED = 1e-14
"""A step that promises no more than this share of the cost is the last."""
_MOST_REFINEMENTS = 50
_CELLS = 2**20


class ConvolutionMatrix:
    """The matrix whose rows are the input vectors, newest first, as products by overlap-save."""

    def __init__(self, x: Samples, taps: int) -> None:
        self._taps, self._count = taps, len(x)
        self._size = 1 << (max(4 * taps, 4096) - 1).bit_length()
        self._hop = self._size - (taps - 1)
        is_complex = x.dtype.kind == "c"
        self._forward, self._inverse = (fft.fft, fft.ifft) if is_complex else (fft.rfft, fft.irfft)
        padded = np.pad(x.T, [(0, 0), (taps - 1, -len(x) % self._hop)])
        frames = sliding_window_view(padded, self._size, axis=1)[:, :: self._hop]
        self._spectra = self._forward(frames)  # channels × frames × bins

    def convolve(self, w: Samples) -> Samples:
        responses = self._forward(w.reshape(self._taps, -1).T, self._size)
        frames = self._inverse(np.einsum("cfb,cb->fb", self._spectra, responses))
        outputs: Samples = frames[:, self._taps - 1 :].ravel()[: self._count]
        return outputs

    def correlate(self, signal: Samples) -> Samples:
        """Return the sum over the rows of conj(row)·signal."""
        frames = np.pad(signal, (0, -self._count % self._hop)).reshape(-1, self._hop)
        spectra = self._forward(np.pad(frames, [(0, 0), (self._taps - 1, 0)]))
        lags = self._inverse(np.einsum("cfb,fb->cb", self._spectra, spectra.conj()).conj())
        sums: Samples = lags[:, : self._taps].T.ravel()
        return sums


class WienerHopf:
    """The factored equations of samples × channels under some weights, for any targets.

    The line starts empty. `precision` is the relative rounding of the type that `x` came in, and
    `ridge` is the factor of ‖w‖² beside Σ weight·|e|². Weights here have the newest input first.
    """

    def __init__(self, x: Samples, weights: Floats, taps: int, precision: float, ridge: float):
        channels, self._ridge = x.shape[1], ridge
        if (width := taps * channels) > MOST_WEIGHTS:
            raise InputError(
                f"fit takes up to {MOST_WEIGHTS:,} weights, and this filter has {width:,}."
                " Use learn with FrequencyLMS(), or fewer taps."
            )
        require_memory(width**2 * x.itemsize, f"A fit of {width:,} weights", "Use fewer taps.")
        x = _only_read(x, weights, taps)[:, ::-1]  # the line, reversed, has the last channel first
        self.matrix = ConvolutionMatrix(x, taps)
        gram = _gram(self.matrix, x, weights, taps)
        energies = np.tile(gram.diagonal().real.reshape(taps, channels).max(axis=0).clip(0), taps)
        totals = np.tile(weights.max() * squared(x).sum(axis=0), taps)  # what FFTs round against
        ridges = ridge + _RIDGE * energies + 8 * width * _EPSILON * totals
        gram[np.diag_indices_from(gram)] += ridges + np.finfo(float).tiny * 1e50
        self.lower = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        # Bounds on the length of each column, and on that of its rounding.
        self._sizes = np.sqrt(totals)
        self._roundings = np.maximum(precision * np.sqrt(energies), _DEPENDENT * self._sizes)

    def solve(self, targets: Samples, weights: Floats, start: Any = 0.0) -> tuple[Samples, bool]:
        """Return the weights, and whether they came as close as rounding lets them.

        This is preconditioned conjugate gradients, so `weights` may differ from the factor's.
        """
        matrix, ridge = self.matrix, self._ridge
        w, direction, last_step = np.zeros((3, len(self.lower)), targets.dtype)
        w += start
        errors, last_gain = targets - matrix.convolve(w) if w.any() else targets, np.inf
        for _ in range(_MOST_REFINEMENTS):
            slope = matrix.correlate(weights * errors) - ridge * w
            rss = weights @ squared(errors) + ridge * squared(w).sum()
            step = linalg.cho_solve((self.lower, True), slope.conj(), check_finite=False).conj()
            gain, rounding = np.vdot(step, slope).real, 4 * _EPSILON * linalg.norm(self._sizes * w)
            if gain <= _CONVERGED * rss or rss <= rounding**2:
                return w + step, True
            direction = step + max(np.vdot(step - last_step, slope).real / last_gain, 0) * direction
            last_step, last_gain = step, gain
            change = matrix.convolve(direction)
            curvature = weights @ squared(change) + ridge * squared(direction).sum()
            if np.sqrt(curvature) <= linalg.norm(self._roundings * direction):
                return w, True
            length = np.vdot(direction, slope).real / curvature
            w, errors = w + length * direction, errors - length * change
        return w, False


def _only_read(x: Samples, weights: Floats, taps: int) -> Samples:
    """Zero the samples that no weighted row holds: a loud one's rounding would reach the rest."""
    counts = np.cumsum(np.pad(weights > 0, (1, taps - 1)))
    is_read = counts[taps:] > counts[:-taps]
    return x if is_read.all() else x * is_read[:, None]


def correlation_matrix(x: Samples, taps: int) -> Samples:
    """Return the mean of conj(row)·rowᵀ once the line is full, on and above the diagonal."""
    weights = (np.arange(len(x)) >= taps - 1) / (len(x) - taps + 1)
    return _gram(ConvolutionMatrix(x, taps), x, weights, taps)


def _gram(matrix: ConvolutionMatrix, x: Samples, weights: Floats, taps: int) -> Samples:
    """Return the weighted sum of conj(row)·rowᵀ, on and above the diagonal."""
    channels, width = x.shape[1], taps * x.shape[1]
    gram = np.zeros((width, width), x.dtype)
    gram[:channels] = [matrix.correlate(weights * column).conj() for column in x.T]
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
