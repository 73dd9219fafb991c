"""The canceller's inputs without their offsets, and the spectra of what was played."""

from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline
from widrow.jit.fft import RealFourier

_MEMORY_SECONDS = 2.0
_CHANCE = 0.01  # a mean with less than this share of the variance is hardly taken for an offset


@dataclass
class Offsets(Record):
    """Each channel's running mean. No sound carries it, and it would swamp the energies."""

    memory: float
    """In blocks."""
    moments: Floats
    """Channels × (blocks seen, mean, mean square)."""

    @classmethod
    def start(cls, seconds: float, channels: int) -> "Offsets":
        return cls(_MEMORY_SECONDS / seconds, np.zeros((channels, 3)))

    @inline
    def centre_block(self, c: int, samples: Floats, to: Floats) -> None:
        """Copy a block less its offset, and fill up with zeros. A constant block is silence."""
        total, energy, repeats = 0.0, 0.0, 0
        for n in range(len(samples)):
            total += samples[n]
            energy += samples[n] ** 2
            repeats += samples[n] == samples[0]
        to[:] = 0.0
        if repeats == len(samples) > 1:
            return
        moments = self.moments[c]
        moments[0] = min(moments[0] + 1, self.memory)
        moments[1] += (total / len(samples) - moments[1]) / moments[0]
        moments[2] += (energy / len(samples) - moments[2]) / moments[0]
        steady = moments[1] ** 2
        chance = _CHANCE * abs(moments[2] - steady)
        offset = moments[1] * (steady / (steady + chance)) if steady else 0.0
        for n in range(len(samples)):
            to[n] = samples[n] - offset


@dataclass
class Playback(Record):
    """A ring with an entry for each block: the spectrum of the window that ends with it."""

    block: int
    offsets: Offsets
    windows: Floats
    """Each loudspeaker's last samples."""
    products: Floats
    """Fading sums of each loudspeaker's samples times each one's."""
    spectra: Floats
    """Loudspeakers × the ring × (real, imaginary) × bins."""
    energies: Floats
    """For each entry, the energy of an average block in its window, over all loudspeakers."""
    count: Integers

    @classmethod
    def start(cls, rate: float, block: int, size: int, ring: int, loudspeakers: int) -> "Playback":
        return cls(
            block,
            Offsets.start(block / rate, loudspeakers),
            windows=np.zeros((loudspeakers, size)),
            products=np.zeros((loudspeakers, loudspeakers)),
            spectra=np.zeros((loudspeakers, ring, 2, size // 2 + 1)),
            energies=np.zeros(ring),
            count=np.zeros(1, np.int64),
        )

    @inline
    def entry(self, blocks_ago: int) -> int:
        return int(self.count[0] - blocks_ago) % len(self.energies)

    @inline
    def play(self, fourier: RealFourier, reference: Floats, start: int) -> None:
        """Take the block at `start` of loudspeakers × samples."""
        self.count[0] += 1
        newest, block, energy = self.entry(0), self.block, 0.0
        for c in range(len(self.windows)):
            window, spectrum = self.windows[c], self.spectra[c, newest]
            _drop_oldest(window, block)
            self.offsets.centre_block(c, reference[c][start : start + block], window[-block:])
            fourier.forward(window, spectrum[0], spectrum[1])
            energy += dot(window, window)
        self.energies[newest] = energy * block / self.windows.shape[1]
        if energy > 0:
            for a, b in np.ndindex(self.products.shape):
                product = dot(self.windows[a][-block:], self.windows[b][-block:])
                self.products[a, b] += product - self.products[a, b] / self.offsets.memory

    @inline
    def copies_of(self, c: int) -> float:
        """Return how many loudspeakers play what this one does: 1 alone, and 2 in dual mono."""
        products, copies = self.products, 1.0
        for other in range(len(products)):
            if other != c and products[c, c] > 0 and products[other, other] > 0:
                both = products[c, other]
                copies += min((both / products[c, c]) * (both / products[other, other]), 1.0)
        return copies


@inline
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@inline
def _drop_oldest(window: Floats, block: int) -> None:
    for start in range(0, len(window) - block, block):
        older, newer = window[start:], window[start + block :]
        for n in range(block):
            older[n] = newer[n]
