"""Subtracting a path's echo block by block, as far as the microphone bears it out."""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel
from widrow.signal.echo_inputs import Offsets, dot
from widrow.signal.echo_path import EchoPath

_SILENCE = 1e-100  # a block with less energy is silent, which keeps ratios of energies finite
_CHANGE_SECONDS = 0.1
# Proof is decibels removed, times seconds. A chance likeness of two voices earns a little.
_LEAST_PROOF, _SOME_PROOF, _FULL_PROOF, _MOST_PROOF = -1.0, 0.4, 0.7, 4.0
_DROPOUT = 300  # an estimate so much stronger than what is heard is a glitch, while proof lasts


@dataclass
class EchoFilter(Record):
    """A path, and how well its estimates y have matched the microphone's samples d."""

    path: EchoPath
    offsets: Offsets
    proof: Floats
    recent: Floats
    """Fading sums of d·d, d·y and y·y."""
    _centred: Floats

    @classmethod
    def start(cls, rate: float, block: int, taps: int, loudspeakers: int) -> "EchoFilter":
        path = EchoPath.start(rate, block, taps, loudspeakers)
        return cls(path, Offsets.start(path.seconds, 1), np.zeros(1), np.zeros(3), np.zeros(block))

    @inline
    def trust(self) -> float:
        """Return the share of the estimate to subtract: none, until it has proved right."""
        return min(max(float(self.proof[0] - _SOME_PROOF) / (_FULL_PROOF - _SOME_PROOF), 0.0), 1.0)

    @inline
    def cancel_block(self, samples: Floats, played: Floats, start: int) -> None:
        """Take the echo out of `samples`, and learn from them unless the block is short."""
        path, d, y = self.path, self._centred[: len(samples)], self.path.echo[: len(samples)]
        path.playback.play(path.fourier, played, start)
        self.offsets.centre_block(0, samples, d)
        dd = dot(d, d)
        if min(dd, path.excitation()) < _SILENCE:  # a muted microphone says nothing of the room
            return
        path.estimate_echo()
        dy, yy = dot(d, y), dot(y, y)
        ee, before = dd - 2 * dy + yy, self.trust()
        self.weigh_proof(dd, ee)
        if ee < 2 * dd:
            slope = (self.trust() - before) / path.block
            for n in range(len(samples)):
                samples[n] -= (before + slope * (n + 1)) * y[n]
        is_dropout = before > 0 and yy > _DROPOUT * dd
        if len(samples) == path.block and not is_dropout:
            self.watch_for_change(dd, dy, yy)
            path.learn_echo(d, dd)

    @inline
    def weigh_proof(self, dd: float, ee: float) -> None:
        removed = -10 * math.log10(min(max(ee / dd, 1e-3), 4.0))  # no one block decides
        proof = self.proof[0] + self.path.seconds * removed
        self.proof[0] = min(max(proof, _LEAST_PROOF), _MOST_PROOF)

    @inline
    def watch_for_change(self, dd: float, dy: float, yy: float) -> None:
        """Start over if the error follows y, or outgrows d. A near talker causes neither."""
        sums, fading = self.recent, math.exp(-self.path.seconds / _CHANGE_SECONDS)
        dd, dy, yy = fading * sums[0] + dd, fading * sums[1] + dy, fading * sums[2] + yy
        ee = max(dd - 2 * dy + yy, 0.0)
        if abs(dy - yy) > math.sqrt(0.4 * yy) * math.sqrt(ee) or ee > 1.2 * dd:
            factor = min(max(dy / yy, 0.0), 2.0)  # what still fits, as after a turn of the volume
            self.path.doubt_path(factor)
            self.proof[0] = min(self.proof[0], factor * _MOST_PROOF)
            dy, yy = factor * dy, factor**2 * yy
        sums[0], sums[1], sums[2] = dd, dy, yy


@kernel
def cancel_blocks(echo: EchoFilter, samples: Floats, played: Floats) -> None:
    """Clean `samples` in place. `played` is loudspeakers × as many samples."""
    for start in range(0, len(samples), echo.path.block):
        echo.cancel_block(samples[start : start + echo.path.block], played, start)
