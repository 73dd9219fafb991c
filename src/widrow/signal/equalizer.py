"""A decision-feedback equaliser (DFE), adapted by recursive least squares.

    y[n] = Σ f[k]·received[n + k] + Σ b[k]·symbol[n − k]

The target is the training symbol while there is one, and then the point nearest y[n].
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from widrow.arrays import Integers
from widrow.errors import InputError, notify
from widrow.io.samples import as_samples
from widrow.jit import Record, inline, kernel
from widrow.jit.math import Samples, squared
from widrow.linalg.udu import UDUStack, copy_row, padded_rows
from widrow.settings import whole

MOST_POINTS = 2**16
MOST_DELAY = 2**24
_NEARLY_BEST = 0.7
_SIMILAR_POWER = 2.5

BEFORE, AHEAD, _FEEDBACK = 4, 11, 8
"""A symbol's row: the samples before and after its own, and the symbols before it."""
FORWARD = BEFORE + 1 + AHEAD
WIDTH = FORWARD + _FEEDBACK
_SETTLING = WIDTH + 8
"""Until least squares has a few more rows than weights, errors are no sign of trouble."""
_FORGETTING = 0.99
_FLOOR = 0.01
"""Of the pivots, at unit power. A channel with no noise makes the row's entries dependent."""


def equalize(received: Any, training: Any, constellation: Any, *, max_delay: int = 4096) -> Samples:
    """Return the symbols that were sent, from the first of `training` on.

    `received` has one sample for each symbol, real or complex, at any level and phase. The
    known `training` symbols must begin within its first `max_delay` samples. Each later symbol
    is decided as the nearest point of `constellation`.

    >>> sent = np.random.default_rng(0).choice([-1, 1], 500)
    >>> received = np.convolve(sent, [0, 0, 0.4, 1, -0.7])
    >>> bool((equalize(received, sent[:100], [-1, 1])[:500] == sent).all())
    True
    """
    equalizer = Equalizer(training, constellation, max_delay=max_delay)
    return np.concatenate([equalizer.process(received), equalizer.flush()])


class Equalizer:
    """`equalize` for a live stream: what `process` and `flush` return, joined, is its result.

    It gives nothing until it has `max_delay` samples more than `training`, among which to find
    that. From then on it holds back `latency` samples.
    """

    _held: int

    def __init__(self, training: Any, constellation: Any, *, max_delay: int = 4096) -> None:
        self._training = _one_channel("training", training).copy()
        self._points = np.unique(_one_channel("constellation", constellation))
        self._max_delay: int = whole(0, MOST_DELAY)("max_delay", max_delay)
        if not 2 <= len(self._points) <= MOST_POINTS:
            raise InputError(f"constellation must have from 2 to {MOST_POINTS:,} distinct points.")
        if len(self._training) < WIDTH or not self._training.any():
            raise InputError(f"training needs at least {WIDTH} symbols, and 100 are better.")
        self._none: Samples = np.empty(0, np.result_type(self._training, self._points))
        self._restart()

    @property
    def latency(self) -> int:
        """The samples that `process` holds back, once it has found `training`."""
        return AHEAD

    @property
    def delay(self) -> int | None:
        """The sample at which `training` was found, or None until then."""
        return self._delay

    def process(self, block: Any) -> Samples:
        """Take any number of samples. Return the symbols that can now be decided."""
        samples = _one_channel("received", block)
        held = self._held + len(samples)
        if self._delay is None and held < self._max_delay + len(self._training) + AHEAD:
            self._blocks.append(samples.copy())
            self._held = held
            return self._none
        return self._decide(np.concatenate([*self._blocks, samples]), 0)

    def flush(self) -> Samples:
        """End the stream, and return its last symbols. The next one must bring `training` again."""
        has_begun = len(self._blocks) > 1 or self._delay is not None
        symbols = self._decide(np.concatenate(self._blocks), AHEAD) if has_begun else self._none
        self._restart()
        return symbols

    def _restart(self) -> None:
        self._blocks: list[Samples] = [np.empty(0, complex)]
        self._held = 0
        self._scale = 1.0
        self._delay: int | None = None
        self._dfe = DFE.start(self._training, self._points)

    def _decide(self, samples: Samples, padding: int) -> Samples:
        dfe, delay, scale = copy.deepcopy(self._dfe), self._delay, self._scale
        if delay is None:
            delay, scale = self._find_training(samples)
            _check_scale(self._training, self._points)
            samples = np.pad(samples, (BEFORE, 0))[delay:]
        line, first = np.pad(samples * scale, (0, padding)), int(dfe.count[0])
        choices = np.empty(max(len(line) - FORWARD + 1, 0), np.int64)
        decide(dfe, line, choices)
        known, symbols = self._training[first : first + len(choices)], self._points[choices]
        error_rate = dfe.errors[0] / max(len(self._training) - dfe.judged_from, 1)
        if first < len(self._training) <= dfe.count[0] and error_rate > 0.03:
            notify(
                f"The equaliser got {error_rate:.0%} of the later training symbols wrong, so it may"
                " lose its way. Check that there is one sample for each symbol, that `training`"
                " begins within `max_delay` samples, and that the carrier offset is small."
            )
        self._dfe, self._delay, self._scale = dfe, delay, scale
        self._blocks = [samples[len(choices) :].copy()]
        return np.concatenate([known, symbols[len(known) :]])

    def _find_training(self, samples: Samples) -> tuple[int, float]:
        """Return the lag of the first good match, and the factor that gives it unit power."""
        count = len(self._training)
        if len(samples) < count:
            raise InputError(
                f"received has {len(samples):,} samples, fewer than the {count:,} of training."
                " Pass all that was received."
            )
        head = samples[: self._max_delay + count]
        spectrum = np.fft.fft(head) * np.fft.fft(self._training, len(head)).conj()
        match = np.abs(np.fft.ifft(spectrum)[: len(head) - count + 1])
        # Each frame may bring the training again, but no sooner than its own length.
        first = int(np.argmax(match >= _NEARLY_BEST * match.max()))
        delay = first + int(match[first : first + count].argmax())
        power = squared(head[delay : delay + count]).mean()
        if not power > 0:
            raise InputError("received is silent where training should be. Raise `max_delay`.")
        return delay, float(power**-0.5)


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
    """The QRD-RLS factor and the feedback filter's delay line. Symbols are at unit power."""

    training: Samples
    points: Samples
    factors: UDUStack
    fed_back: Samples
    count: Integers
    errors: Integers
    judged_from: int
    """The first training symbol that counts among the errors."""
    _rows: Samples

    @classmethod
    def start(cls, training: Samples, points: Samples) -> "DFE":
        scale = complex(squared(points).mean() ** -0.5)
        return cls(
            training=training.astype(complex) * scale,
            points=points.astype(complex) * scale,
            factors=UDUStack.start(1, WIDTH, complex),
            fed_back=np.zeros(_FEEDBACK, complex),
            count=np.zeros(1, np.int64),
            errors=np.zeros(1, np.int64),
            judged_from=max(len(training) // 2, _SETTLING),
            _rows=padded_rows(3, WIDTH, complex),
        )

    @inline
    def nearest(self, y: complex) -> int:
        best = 0
        for k in range(1, len(self.points)):
            best = k if squared(y - self.points[k]) < squared(y - self.points[best]) else best
        return best


@kernel
def decide(dfe: DFE, line: Samples, choices: Integers) -> None:
    """Write the number of the nearest point, for each whole row of the line."""
    factor, row, z, u = dfe.factors.of(0), dfe._rows[0], dfe._rows[1], dfe._rows[2]
    for n in range(len(choices)):
        for k in range(WIDTH):
            row[k] = line[n + k] if k < FORWARD else dfe.fed_back[k - FORWARD]
            factor.diagonal[k] = max(_FORGETTING * factor.diagonal[k], _FLOOR)
        copy_row(row, z)
        choices[n], number = dfe.nearest(factor.forward_substitute(z, u)[0]), dfe.count[0]
        symbol = dfe.training[number] if number < len(dfe.training) else dfe.points[choices[n]]
        if dfe.judged_from <= number < len(dfe.training):
            dfe.errors[0] += choices[n] != dfe.nearest(symbol)
        factor.update(row, u, symbol, 1.0)
        for k in range(_FEEDBACK - 1, 0, -1):
            dfe.fed_back[k] = dfe.fed_back[k - 1]
        dfe.fed_back[0] = symbol
        dfe.count[0] += 1
