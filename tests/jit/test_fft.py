"""The kernels' Fourier transform is NumPy's."""

import numpy as np
import pytest

from widrow.jit import kernel
from widrow.jit.fft import fourier_for


@kernel
def forward_and_inverse(fourier, samples, spectrum, other_spectrum, other_samples):
    fourier.forward(samples, spectrum[0], spectrum[1])
    fourier.inverse(other_spectrum[0], other_spectrum[1], other_samples)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_transforms_match_numpy(dtype):
    random, precision = np.random.default_rng(0), np.finfo(dtype)
    is_real = np.dtype(dtype).kind == "f"
    fft, ifft = (np.fft.rfft, np.fft.irfft) if is_real else (np.fft.fft, np.fft.ifft)
    for size in 2 ** np.arange(2, 14):
        fourier = fourier_for(size, dtype)
        samples = random.normal(size=size * (2 - is_real)).astype(precision.dtype).view(dtype)
        given = random.normal(size=(2, fourier.bins)).astype(precision.dtype)
        spectrum, kept, back = np.empty_like(given), given.copy(), np.empty_like(samples)
        forward_and_inverse(fourier, samples, spectrum, given, back)

        close = 20 * precision.eps
        exact = fft(samples.astype(float if is_real else complex))
        np.testing.assert_allclose([1, 1j] @ spectrum, exact, rtol=0, atol=close * size**0.5)
        np.testing.assert_allclose(back, ifft([1, 1j] @ kept), rtol=0, atol=close / size**0.5)
        np.testing.assert_array_equal(given, kept)


@pytest.mark.parametrize("size", [0, 2, 12])
def test_other_sizes_are_refused(size):
    with pytest.raises(ValueError, match="power of two"):
        fourier_for(size, np.float32)
