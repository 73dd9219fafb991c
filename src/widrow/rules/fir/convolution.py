"""The matrix of a signal's delayed samples, which is never built."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from widrow.jit.math import Samples


class Delays:
    """Products with the matrix whose rows are the line, newest first, by Fourier transforms."""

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
