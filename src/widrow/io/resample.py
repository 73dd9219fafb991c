"""Polyphase resampling of a stream, to read one sound file in step with another."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from widrow.errors import notify
from widrow.io.audio import Sound
from widrow.io.samples import SampleQueue
from widrow.jit.math import Samples

_STRETCH = 1 << 16


class Aligned:
    """`sound` at the rate of `leader`, and silent after its end. Both start at the same moment."""

    def __init__(self, sound: Sound, leader: Sound) -> None:
        self._without_bad_rows, self._leader = sound, leader
        self._blocks, self._held, self._padding = sound.blocks(), SampleQueue(sound.channels), 0
        if sound.rate != leader.rate:
            self._blocks = resampled(self._blocks, sound.rate, leader.rate)
            notify(
                f"{sound.name} is resampled from {sound.rate:,} Hz to the {leader.rate:,} Hz"
                f" of {leader.name}."
            )

    def take(self, count: int) -> Samples:
        samples = self._read(count)
        self._padding += count - len(samples)
        return np.pad(samples, ((0, count - len(samples)), (0, 0)))

    def finish(self) -> None:
        """Say so if the lengths differed by more than a change of rate can account for."""
        sound, leader = self._without_bad_rows, self._leader
        rounding = 0 if sound.rate == leader.rate else leader.rate // sound.rate + 1
        if self._padding > rounding:
            notify(
                f"{sound.name} ends {self._padding / leader.rate:.4g} s before {leader.name},"
                " so it is taken as silent from there."
            )
        elif len(self._read(rounding + 1)) > rounding:
            notify(f"{sound.name} is longer than {leader.name}, so its end is left out.")

    def _read(self, count: int) -> Samples:
        while len(self._held) < count and (block := next(self._blocks, None)) is not None:
            self._held.add(block)
        return self._held.take(count)


def resampled(blocks: Iterable[Samples], rate: int, new_rate: int) -> Iterator[Samples]:
    """Yield what `resample_poly` gives for the whole stream, so sample 0 keeps its time.

    Each stretch starts on a sample that both rates share, and is resampled with margins of
    its neighbours wider than the filter's reach.
    """
    from scipy.signal import resample_poly  # slow to import

    up, down = Fraction(new_rate, rate).as_integer_ratio()
    # These count periods of `down` samples in, and `up` out.
    margin, stretch = 10 // min(up, down) + 1, _STRETCH // max(up, down) + 1
    held = None
    for block in blocks:
        lead = np.zeros((margin * down, *block.shape[1:])) if held is None else held
        held = np.concatenate([lead, block])
        while len(held) >= (stretch + 2 * margin) * down:
            padded = resample_poly(held[: (stretch + 2 * margin) * down], up, down)
            yield padded[margin * up : -margin * up]
            held = held[stretch * down :]
    if held is not None:
        yield resample_poly(held, up, down)[margin * up :]
