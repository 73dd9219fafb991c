"""Undoing a channel's echoes, given symbols that are known to begin the message."""

import copy
from typing import Any

import numpy as np

from widrow.errors import InputError, notify
from widrow.io.samples import as_samples
from widrow.jit.math import Samples, squared
from widrow.settings import whole
from widrow.signal.equalizer_loop import AHEAD, BEFORE, FORWARD, WIDTH, Loop, decide

MOST_POINTS = 2**16
MOST_DELAY = 2**24
_NEARLY_BEST = 0.7
_SIMILAR_POWER = 2.5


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
        self._loop = Loop.start(self._training, self._points)

    def _decide(self, samples: Samples, padding: int) -> Samples:
        loop, delay, scale = copy.deepcopy(self._loop), self._delay, self._scale
        if delay is None:
            delay, scale = self._find_training(samples)
            _check_scale(self._training, self._points)
            samples = np.pad(samples, (BEFORE, 0))[delay:]
        line, first = np.pad(samples * scale, (0, padding)), int(loop.count[0])
        choices = np.empty(max(len(line) - FORWARD + 1, 0), np.int64)
        decide(loop, line, choices)
        known, symbols = self._training[first : first + len(choices)], self._points[choices]
        missed = loop.misses[0] / max(len(self._training) - loop.judged_from, 1)
        if first < len(self._training) <= loop.count[0] and missed > 0.03:
            notify(
                f"The equaliser got {missed:.0%} of the later training symbols wrong, so it may"
                " lose its way. Check that there is one sample for each symbol, that `training`"
                " begins within `max_delay` samples, and that the carrier offset is small."
            )
        self._loop, self._delay, self._scale = loop, delay, scale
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
