"""Signal tasks that need no tuning: each is a function, and an object for a live stream."""

from widrow.errors import InputError
from widrow.jit.math import Samples


def check_same_channels(name: str, block: Samples, earlier: Samples) -> None:
    if block.shape[1:] != earlier.shape[1:]:
        expected = f"(n, {earlier.shape[1]})" if earlier.ndim == 2 else "(n,)"
        raise InputError(
            f"This block of {name} has shape {block.shape}, but earlier ones had shape {expected}."
            " Give each the same channels, or call flush() to start a new stream."
        )
