"""One sound file, read in step with another."""

import numpy as np

from widrow.errors import notify
from widrow.io.audio.backlog import Backlog
from widrow.io.audio.sound import Sound
from widrow.jit.math import Samples


class Aligned:
    """`sound` at the rate of `leader`, and silent after its end. Both start at the same moment."""

    def __init__(self, sound: Sound, leader: Sound) -> None:
        self._sound, self._leader = sound, leader
        self._blocks, self._held, self._padding = sound.blocks(), Backlog(sound.channels), 0
        if sound.rate != leader.rate:
            from widrow.io.audio.resampling import resampled  # scipy.signal is slow to import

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
        sound, leader = self._sound, self._leader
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
