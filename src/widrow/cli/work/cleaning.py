"""What dehum and cancel share: passing a sound file through a remover, and measuring the change."""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np

from widrow.cli.progress import progress_bar
from widrow.io.audio.backlog import Backlog
from widrow.io.audio.sound import Sound
from widrow.io.audio.sound_writer import writing_sound
from widrow.jit.math import Samples


class Metered:
    """A remover whose output is compared with its input. Constant offsets don't count as power."""

    def __init__(
        self, process: Callable[[Samples], Samples], flush: Callable[[], Samples], channels: int
    ) -> None:
        self._process, self._flush, self._inputs = process, flush, Backlog(channels)
        self.samples = 0
        # A row each for the input, the output and their difference.
        self._means, self._squares = np.zeros((2, 3, channels))

    def process(self, block: Samples) -> Samples:
        self._inputs.add(block)
        return self._measured(self._process(block))

    def flush(self) -> Samples:
        return self._measured(self._flush())

    def figures(self) -> dict[str, Any]:
        """Return the fall in level, and the level of what was taken out against what is left."""
        before, after, taken = self._squares.sum(axis=1).tolist()
        after = max(after, 1e-30 * before)
        has_changed = taken > 0 and before > 0
        return {
            "removed_db": 10 * math.log10(before / after) if has_changed else 0.0,
            "relative_db": 10 * math.log10(taken / after) if has_changed else None,
            "samples": self.samples,
        }

    def _measured(self, output: Samples) -> Samples:
        if count := len(output):
            given, left = self._inputs.take(count).T, output.T
            signals = np.array([given, left, given - left])
            shift, self.samples = signals.mean(axis=2) - self._means, self.samples + count
            self._means += shift * count / self.samples
            self._squares += count * (signals.var(axis=2) + shift**2 * (1 - count / self.samples))
        return output


def clean_sound(
    sound: Sound, remover: Metered, output: str, *, as_float: bool, doing: str
) -> dict[str, Any]:
    """Write the cleaned sound, and return the figures to report."""
    with writing_sound(output, sound, as_float=as_float) as writer, progress_bar(doing) as show:
        for block in sound.blocks():
            writer.write(remover.process(block))
            share = sound.position / sound.length if sound.length else None
            show(share, f"{timedelta(seconds=sound.position // sound.rate)} of sound")
        writer.write(remover.flush())
    shape = {"channels": sound.channels, "rate": sound.rate, "clipped": writer.clipped}
    return remover.figures() | shape


def in_words(figures: dict[str, Any]) -> str:
    removed, relative = figures["removed_db"], figures["relative_db"]
    change = f"{'rose' if removed < 0 else 'fell'} by {abs(removed):.1f} dB"
    return (
        f"The overall level {change if abs(removed) >= 0.1 else 'changed by under 0.1 dB'}."
        f"\nWhat was taken out is {abs(relative):.1f} dB {'weaker' if relative < 0 else 'stronger'}"
        " than what is left."
    )
