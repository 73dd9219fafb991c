"""A Fourier transform for kernels, which can neither allocate nor call SciPy.

Sizes are powers of two, and a spectrum is two arrays: its real and its imaginary parts.
The passes are Pease's, each the same loop over whole halves of the data, so all of them
vectorise. Every call is compiled in place: a kernel that makes few of them builds sooner.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from widrow.jit import Record, inline

Parts = NDArray[np.floating[Any]]
"""Real numbers, in the precision of the transform."""


@dataclass
class Butterflies(Record):
    """An unscaled complex transform. Swapping the parts, in and out, reverses it."""

    twiddles: Parts
    """Passes × (real, imaginary) × half the size."""
    order: NDArray[np.uint32]
    """Each index with its bits reversed."""
    _buffers: Parts
    """Two × (real, imaginary) × the size and a margin. The passes go from one to the other."""

    @classmethod
    def start(cls, size: int, precision: np.dtype[Any]) -> "Butterflies":
        bits = np.arange(size.bit_length() - 1)[::-1, None]
        turns = np.exp(-2j * np.pi / size * (np.arange(size // 2) >> bits << bits))
        order = ((np.arange(size) >> bits & 1) << bits[::-1]).sum(axis=0)
        twiddles = np.stack([turns.real, turns.imag], axis=1).astype(precision)
        return cls(twiddles, order.astype(np.uint32), np.zeros((2, 2, size + 16), precision))

    @inline
    def transform(self, re: Parts, im: Parts) -> None:
        """Leave the transform of `re` and `im` in `_buffers[0]`."""
        buffers, side = self._buffers, len(self.twiddles) & 1
        first = buffers[side]
        for n in range(len(self.order)):
            first[0, n], first[1, n] = re[self.order[n]], im[self.order[n]]
        for step in range(len(self.twiddles)):
            _one_pass(buffers[side], self.twiddles[step], buffers[1 - side])
            side = 1 - side


@inline
def _one_pass(source: Parts, turns: Parts, to: Parts) -> None:
    half = np.uint64(turns.shape[1])
    for j in range(turns.shape[1]):
        a, b, c, d = source[0, 2 * j], source[1, 2 * j], source[0, 2 * j + 1], source[1, 2 * j + 1]
        cos, sin, far = turns[0, j], turns[1, j], np.uint64(j) + half
        c, d = c * cos - d * sin, c * sin + d * cos
        to[0, j], to[1, j], to[0, far], to[1, far] = a + c, b + d, a - c, b - d


@dataclass
class ComplexFourier(Record):
    """NumPy's `fft` and `ifft`."""

    bins: int
    butterflies: Butterflies
    scale: np.floating[Any]

    @inline
    def forward(self, samples: NDArray[Any], re: Parts, im: Parts) -> None:
        self.butterflies.transform(samples.real, samples.imag)
        z = self.butterflies._buffers[0]
        for k in range(self.bins):
            re[k], im[k] = z[0, k], z[1, k]

    @inline
    def inverse(self, re: Parts, im: Parts, samples: NDArray[Any]) -> None:
        self.butterflies.transform(im, re)
        z = self.butterflies._buffers[0]
        for n in range(self.bins):
            samples[n] = complex(self.scale * z[1, n], self.scale * z[0, n])


@dataclass
class RealFourier(Record):
    """NumPy's `rfft` and `irfft`, by a complex transform of the even and the odd samples."""

    bins: int
    butterflies: Butterflies
    scale: np.floating[Any]
    half: np.floating[Any]
    turns: Parts
    """(Real, imaginary) × bins: the delay of one sample, from the even ones to the odd."""
    _packed: Parts

    @inline
    def forward(self, samples: NDArray[Any], re: Parts, im: Parts) -> None:
        self.butterflies.transform(samples[::2], samples[1::2])
        z, size = self.butterflies._buffers[0], self.bins - 1
        z[0, size], z[1, size] = z[0, 0], z[1, 0]
        for k in range(size):
            mirror = np.uint64(size - k)
            a, b, c, d = z[0, k], z[1, k], z[0, mirror], z[1, mirror]
            cos, sin = self.turns[0, k], self.turns[1, k]
            re[k] = self.half * (a + c + (b + d) * cos + (a - c) * sin)
            im[k] = self.half * (b - d + (b + d) * sin - (a - c) * cos)
        re[size], im[size] = z[0, 0] - z[1, 0], 0

    @inline
    def inverse(self, re: Parts, im: Parts, samples: NDArray[Any]) -> None:
        z, size = self._packed, self.bins - 1
        for k in range(size):
            mirror = np.uint64(size - k)
            a, b, c, d = re[k], im[k], re[mirror], im[mirror]
            cos, sin = self.turns[0, k], self.turns[1, k]
            z[0, k] = a + c - (b + d) * cos + (a - c) * sin
            z[1, k] = b - d + (b + d) * sin + (a - c) * cos
        # A real signal has no imaginary part in the first bin or the last, so none is read.
        z[0, 0], z[1, 0] = re[0] + re[size], re[0] - re[size]
        self.butterflies.transform(z[1], z[0])
        z = self.butterflies._buffers[0]
        for n in range(size):
            samples[2 * n], samples[2 * n + 1] = self.scale * z[1, n], self.scale * z[0, n]


Fourier = RealFourier | ComplexFourier


def fourier_for(size: int, dtype: DTypeLike) -> Fourier:
    """Return the transform of `size` samples of this type, with scratch space of its own."""
    if np.dtype(dtype).kind != "c":
        return real_fourier(size, dtype)
    precision = np.zeros(0, dtype).real.dtype
    butterflies = Butterflies.start(_checked(size), precision)
    return ComplexFourier(int(size), butterflies, precision.type(1 / size))


def real_fourier(size: int, dtype: DTypeLike) -> RealFourier:
    """Return the transform of `size` real samples."""
    precision, half = np.zeros(0, dtype).dtype, _checked(size) // 2
    turns = np.exp(-1j * np.pi / half * np.arange(half))
    return RealFourier(
        bins=half + 1,
        butterflies=Butterflies.start(half, precision),
        scale=precision.type(1 / size),
        half=precision.type(0.5),
        turns=np.array([turns.real, turns.imag], precision),
        _packed=np.zeros((2, half), precision),
    )


def _checked(size: int) -> int:
    if size < 4 or size & (size - 1):
        raise ValueError(f"A transform's size must be a power of two from 4 up, not {size}.")
    return int(size)
