"""A stream of samples at another rate."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np
from scipy.signal import resample_poly

from widrow.jit.math import Samples

_STRETCH = 1 << 16


def resampled(blocks: Iterable[Samples], rate: int, new_rate: int) -> Iterator[Samples]:
    """Yield what `resample_poly` gives for the whole stream, so sample 0 keeps its time.

    Each stretch starts on a sample that both rates share, and is resampled with margins of
    its neighbours wider than the filter's reach.
    """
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
