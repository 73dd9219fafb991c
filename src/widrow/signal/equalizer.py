"""A decision-feedback equaliser (DFE), adapted by RLS, with a second-order PLL on the carrier.

    y[n] = exp(−iθ)·Σ f[k]·received[n + k] + Σ b[k]·symbol[n − k]

The target is the training symbol while there is one, and then the point nearest y[n]. With more
than one sample for each symbol, the forward taps f are half a symbol apart.
"""

import cmath
import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError, notify
from widrow.io.samples import as_samples
from widrow.jit import Record, elements, inline, kernel
from widrow.jit.math import Samples, squared
from widrow.linalg.udu import UDUStack, copy_row, padded_rows
from widrow.settings import whole

MOST_POINTS = 2**16
MOST_DELAY = 2**24
_MOST_SAMPLES_PER_SYMBOL = 64
_NEARLY_BEST = 0.7
_SIMILAR_POWER = 2.5
_MOST_OFFSET = 0.006  # cycles a symbol
_MATCHED_SYMBOLS = 4096

_BEFORE, _AHEAD, _FEEDBACK = 4, 11, 8
"""A symbol's row: the symbol periods before and after its own, and the decisions before it."""
_SPAN = _BEFORE + 1 + _AHEAD
_MEMORY = 100 / 24  # symbols for each weight, which makes the forgetting factor 0.99 for 24
_FLOOR = 0.01
"""Of the pivots, at unit power. A channel with no noise makes the row's entries dependent."""
_PHASE_GAIN, _FREQUENCY_GAIN = 0.02, 2e-4
_MOST_DOUBT, _LEAST_BURST, _LEAST_EXPLAINED = 0.2, 0.12, 0.3


def equalize(
    received: Any,
    training: Any,
    constellation: Any,
    *,
    max_delay: int = 4096,
    samples_per_symbol: int = 1,
) -> Samples:
    """Return the symbols that were sent, from the first of `training` on.

    `received` is real or complex, at any level and phase, and its carrier may be off by 0.5% of
    the symbol rate. The known `training` symbols must begin within its first `max_delay`
    samples. Each later symbol is decided as the nearest point of `constellation`.

    >>> sent = np.random.default_rng(0).choice([-1, 1], 500)
    >>> received = np.convolve(sent, [0, 0, 0.4, 1, -0.7])
    >>> bool((equalize(received, sent[:100], [-1, 1])[:500] == sent).all())
    True
    """
    equalizer = Equalizer(
        training, constellation, max_delay=max_delay, samples_per_symbol=samples_per_symbol
    )
    return np.concatenate([equalizer.process(received), equalizer.flush()])


class Equalizer:
    """`equalize` for a live stream: what `process` and `flush` return, joined, is its result.

    It gives nothing until it has `max_delay` samples more than `training` takes, among which to
    find that. From then on it holds back `latency` samples.
    """

    _held: int

    def __init__(
        self,
        training: Any,
        constellation: Any,
        *,
        max_delay: int = 4096,
        samples_per_symbol: int = 1,
    ) -> None:
        self._training = _one_channel("training", training).copy()
        self._points = np.unique(_one_channel("constellation", constellation))
        self._max_delay: int = whole(0, MOST_DELAY)("max_delay", max_delay)
        self._period: int = whole(1, _MOST_SAMPLES_PER_SYMBOL)(
            "samples_per_symbol", samples_per_symbol
        )
        self._cuts = sorted({0, self._period // 2})
        """Where in a symbol's samples each tap's sum of them starts."""
        self._width = _SPAN * len(self._cuts) + _FEEDBACK
        if not 2 <= len(self._points) <= MOST_POINTS:
            raise InputError(f"constellation must have from 2 to {MOST_POINTS:,} distinct points.")
        if len(self._training) < self._width or not self._training.any():
            raise InputError(f"training needs at least {self._width} symbols, and 100 are better.")
        self._none: Samples = np.empty(0, np.result_type(self._training, self._points))
        self._restart()

    @property
    def latency(self) -> int:
        """The most samples that `process` holds back, once it has found `training`."""
        return (_AHEAD + 1) * self._period - 1

    @property
    def delay(self) -> int | None:
        """The sample at which `training` was found, or None until then."""
        return self._delay

    def process(self, block: Any) -> Samples:
        """Take any number of samples. Return the symbols that can now be decided."""
        samples = _one_channel("received", block)
        held = self._held + len(samples)
        searched = self._max_delay + len(self._training) * self._period + self.latency
        if self._delay is None and held < searched:
            self._blocks.append(samples.copy())
            self._held = held
            return self._none
        return self._decide(np.concatenate([*self._blocks, samples]), 0)

    def flush(self) -> Samples:
        """End the stream, and return its last symbols. The next one must bring `training` again."""
        symbols = self._none
        if len(self._blocks) > 1 or self._delay is not None:
            symbols = self._decide(np.concatenate(self._blocks), self.latency)
        self._restart()
        return symbols

    def _restart(self) -> None:
        self._blocks: list[Samples] = [np.empty(0, complex)]
        self._held = 0
        self._scale = 1.0
        self._delay: int | None = None
        self._dfe = DFE.start(self._training, self._points, self._width)

    def _decide(self, samples: Samples, padding: int) -> Samples:
        dfe, delay, scale = copy.deepcopy(self._dfe), self._delay, self._scale
        if delay is None:
            delay, scale, dfe.frequency = self._acquire(samples)
            _check_scale(self._training, self._points)
            samples = np.pad(samples, (_BEFORE * self._period, 0))[delay:]
        line, first = self._taps(np.pad(samples * scale, (0, padding))), dfe.count
        choices = np.empty(max(len(line) - _SPAN + 1, 0), np.int64)
        decide(dfe, line.ravel(), choices)
        known, symbols = self._training[first : first + len(choices)], self._points[choices]
        self._report(dfe)
        self._dfe, self._delay, self._scale = dfe, delay, scale
        self._blocks = [samples[len(choices) * self._period :].copy()]
        return np.concatenate([known, symbols[len(known) :]])

    def _taps(self, samples: Samples) -> Samples:
        """Return a row for each whole symbol period: its sample, or the sums of its two halves."""
        periods = samples[: len(samples) - len(samples) % self._period].reshape(-1, self._period)
        return np.add.reduceat(periods, self._cuts, axis=1)

    def _report(self, dfe: "DFE") -> None:
        """Give a notice at the first sign of trouble in a stream."""
        error_rate = dfe.errors / max(len(self._training) - dfe.judged_from, 1)
        if error_rate > 0.03:
            if self._dfe.count < len(self._training) <= dfe.count:
                notify(
                    f"The equaliser got {error_rate:.0%} of the later training symbols wrong, so"
                    " it may lose lock. Check `samples_per_symbol`, that `training` begins within"
                    " `max_delay` samples, and that the carrier is off by under 0.5% of the"
                    " symbol rate."
                )
        elif dfe.has_lost_lock() and not self._dfe.has_lost_lock():
            notify(
                f"The equaliser lost lock shortly before symbol {dfe.lost_at:,}, so the rest may"
                " be wrong. The signal faded, ended or changed too fast. Start again at the next"
                " `training`."
            )

    def _acquire(self, samples: Samples) -> tuple[int, float, float]:
        """Return the lag of `training`, the factor for unit power, and the carrier's offset."""
        length = len(self._training) * self._period
        if len(samples) < length - self._period + 1:
            raise InputError(
                f"received has {len(samples):,} samples, fewer than the {length:,} of training."
                " Pass all that was received."
            )
        training = self._training[:_MATCHED_SYMBOLS]
        head = np.pad(samples, (0, self._period - 1))[: self._max_delay + length]
        lags, length = len(head) - length + 1, len(training) * self._period
        # An offset of one cycle in the training would cancel the correlation, so several are tried.
        reach = round(2 * _MOST_OFFSET * len(training))
        offsets = np.arange(-reach, reach + 1) * math.pi / len(training)
        spectrum, pulses = np.fft.fft(head), np.zeros(len(head), complex)
        match, best = np.zeros(lags), np.zeros(lags)
        for offset in offsets:
            pulses[: length : self._period] = training * np.exp(
                1j * offset * np.arange(len(training))
            )
            heights = np.abs(np.fft.ifft(spectrum * np.fft.fft(pulses).conj())[:lags])
            best[heights > match], match = offset, np.maximum(match, heights)
        # Each frame may bring the training again, but no sooner than its own length.
        first = int(np.argmax(match >= _NEARLY_BEST * match.max()))
        delay = first + int(match[first : first + length].argmax())
        taps = self._taps(head[delay : delay + length])
        if not (power := squared(taps).mean()) > 0:
            raise InputError("received is silent where training should be. Raise `max_delay`.")
        return delay, float(power**-0.5), _carrier_offset(taps, training, best[delay])


def _carrier_offset(received: Samples, training: Samples, near: float) -> float:
    """Return the radians a symbol at which a short channel fits best: the maximum likelihood.

    An offset that fits hardly better than none is taken for chance.
    """
    count, lags = len(training), min(len(training) // 4, _SPAN)
    padded = np.pad(training.astype(complex), (lags - 1 - lags // 4, lags // 4))
    basis = np.linalg.qr(np.lib.stride_tricks.sliding_window_view(padded, lags))[0]
    offsets = np.r_[0, near + np.linspace(-1, 1, 201) * math.pi / count]
    turns = np.exp(-1j * offsets[:, None] * np.arange(count))
    fits = sum(squared((turns * phase) @ basis.conj()).sum(axis=1) for phase in received.T)
    errors = squared(received).sum() - np.asarray(fits)
    return float(offsets[errors.argmin()]) if errors[0] > errors.min() * (1 + 8 / count) else 0.0


def _check_scale(training: Samples, points: Samples) -> None:
    """Training sets the outputs' scale. It may use some of the points, or others of like power."""
    power = squared(points).mean()
    ratio = squared(training).mean() / power
    if 1 / _SIMILAR_POWER <= ratio <= _SIMILAR_POWER:
        return
    if any(squared(points - symbol).min() > 1e-4 * power for symbol in np.unique(training)):
        notify(
            f"training is not among the constellation's points, and has {ratio:.3g} times their"
            " power, so the decisions may be wrong. Give both on the same scale."
        )


def _one_channel(name: str, signal: Any) -> Samples:
    samples = as_samples(name, signal)
    if samples.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{name} has shape {samples.shape}. Pass one channel, complex for I and Q."
        )
    return samples.ravel()


@dataclass
class DFE(Record):
    """The QRD-RLS factor, the feedback filter's delay line and the PLL. Symbols have unit power."""

    training: Samples
    points: Samples
    factors: UDUStack
    fed_back: Samples
    loop: Floats
    phase, frequency, doubt, burst, usual = elements("loop", 5)
    """θ and its change in a symbol; then the running means that `check_lock` keeps."""
    counts: Integers
    count, errors, lost_at = elements("counts", 3)
    """Symbols so far, wrong decisions in training, and the symbol at which lock was lost, or 0."""
    judged_from: int
    """The first training symbol that counts among the errors."""
    _rows: Samples

    @classmethod
    def start(cls, training: Samples, points: Samples, width: int) -> Self:
        scale = complex(squared(points).mean() ** -0.5)
        return cls(
            training=training.astype(complex) * scale,
            points=points.astype(complex) * scale,
            factors=UDUStack.start(1, width, complex),
            fed_back=np.zeros(_FEEDBACK, complex),
            loop=np.array([0, 0, 0, 0, 0.05]),
            counts=np.zeros(3, np.int64),
            # Until least squares has a few more rows than weights, errors are no sign of trouble.
            judged_from=max(len(training) // 2, width + 8),
            _rows=padded_rows(3, width, complex),
        )

    def has_lost_lock(self) -> bool:
        """The last few outputs don't count, since a channel rings on after the message ends."""
        return bool(0 < self.lost_at < self.count - 3 * _SPAN)

    @inline
    def nearest(self, y: complex, but: int) -> int:
        """Return the index of the point nearest y, other than `but`."""
        best, least = 0, math.inf
        for k in range(len(self.points)):
            if k != but and squared(y - self.points[k]) < least:
                best, least = k, squared(y - self.points[k])
        return best

    @inline
    def check_lock(self, y: complex, choice: int) -> None:
        """Note the first of three heuristic signs that the decisions can't be trusted.

        Many outputs lie near a decision boundary; their errors leap; or the received samples
        explain little of the symbols, since the feedback predicts its own decisions.
        """
        a, b = self.points[choice], self.points[self.nearest(y, choice)]
        error, rival = squared(y - a) / squared(a - b), squared(y - b) / squared(a - b)
        self.doubt += 0.015 * ((rival - error < 0.25) - self.doubt)
        self.burst += 0.15 * (min(error, 0.5) - self.burst)
        self.usual += 0.005 * (min(error, 0.5) - self.usual)
        factor, forward, total = self.factors.of(0), 0.0, 0.0
        for k in range(len(factor.diagonal) if self.count % 16 == 0 else 0):
            total += factor.diagonal[k] * squared(factor.theta[k])
            forward = total if k < len(factor.diagonal) - _FEEDBACK else forward
        has_leapt = self.burst > max(_LEAST_BURST, 6 * self.usual)
        if self.doubt > _MOST_DOUBT or has_leapt or forward < _LEAST_EXPLAINED * total:
            self.lost_at = self.count


@kernel
def decide(dfe: DFE, line: Samples, choices: Integers) -> None:
    """Write the index of the nearest point, for each symbol whose row the line holds."""
    factor, row, z, u = dfe.factors.of(0), dfe._rows[0], dfe._rows[1], dfe._rows[2]
    width = len(factor.diagonal)
    forward, forgetting = width - _FEEDBACK, 1 - 1 / (_MEMORY * width)
    for n in range(len(choices)):
        taps, turn = line[n * (forward // _SPAN) :], cmath.exp(-1j * dfe.phase)
        for k in range(width):
            row[k] = taps[k] * turn if k < forward else dfe.fed_back[k - forward]
            factor.diagonal[k] = max(forgetting * factor.diagonal[k], _FLOOR)
        copy_row(row, z)
        y = factor.forward_substitute(z, u)[0]
        choices[n] = dfe.nearest(y, -1)
        is_training = dfe.count < len(dfe.training)
        symbol = dfe.training[dfe.count] if is_training else dfe.points[choices[n]]
        if is_training and dfe.count >= dfe.judged_from:
            dfe.errors += choices[n] != dfe.nearest(symbol, -1)
        elif not (is_training or dfe.lost_at) and dfe.count >= dfe.judged_from:
            dfe.check_lock(y, choices[n])
        factor.update(row, u, symbol, 1.0)
        # φ = Im(y·conj(symbol)),   ω ← ω + k₂·φ,   θ ← θ + ω + k₁·φ
        error = min(max((y * symbol.conjugate()).imag, -1.0), 1.0) if dfe.count > width else 0.0
        dfe.frequency += _FREQUENCY_GAIN * error
        dfe.phase = (dfe.phase + dfe.frequency + _PHASE_GAIN * error) % math.tau
        for k in range(_FEEDBACK - 1, 0, -1):
            dfe.fed_back[k] = dfe.fed_back[k - 1]
        dfe.fed_back[0] = symbol
        dfe.count += 1
