"""The rows of a direct fit, wherever they are held. Work goes to them, and summaries come back."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, reduce
from importlib import import_module
from typing import Any, Protocol, TypeVar

import numpy as np

from widrow.arrays import Floats
from widrow.rules.core.rows import Batch, DenseRows, SingleRows, as_dense, dense_parts
from widrow.rules.core.scalers import Scaler, measure_all
from widrow.threads import in_order

T = TypeVar("T")
_SHARE_CELLS = 2**22
"""The least work of a task. The cuts don't depend on the cores, so neither does the rounding."""
_MOST_DENSE_CELLS = 2**26


class Shards(Protocol):
    """Batches in order. At least one has a row to learn."""

    def fold(self, work: Callable[[Batch], T], join: Callable[[T, T], T]) -> T:
        """Join what `work` makes of each batch, the earlier on the left. Both must pickle."""

    def measured(self, scaler: Scaler, features: int) -> "Shards":
        """Take the rows into a fresh scaler. Return them dense, those to leave out weighing 0."""

    def sample(self, size: int) -> "tuple[Shards, float] | None":
        """Return some measured rows and how many each stands for, if they would save time."""


@dataclass(frozen=True)
class Whole:
    """One batch, in this process, whose shares go to every core."""

    batch: Batch
    features: int
    is_compact: bool = False
    """Whether measured rows were too many to hold dense, and are written out for each task."""

    def fold(self, work: Callable[[Batch], T], join: Callable[[T, T], T]) -> T:
        count, least = len(self.batch.scores), _SHARE_CELLS // (1 + self.features)
        doublings = (count // max(least, 16 * self.features) or 1).bit_length() - 1
        size = -(-count >> doublings)  # a power of two of equal shares suits most machines
        starts = range(0, count, size)

        def task(start: int) -> T:
            part = self.batch.part(start, start + size)
            return work(as_dense(part, self.features) if self.is_compact else part)

        return reduce(join, in_order(task, starts))

    def measured(self, scaler: Scaler, features: int) -> "Whole":
        batch = self.batch
        if len(batch.scores) * features > _MOST_DENSE_CELLS and not isinstance(
            batch.rows, DenseRows | SingleRows
        ):
            parts = [measure_all(scaler, part) for _, part in dense_parts(batch, features, 1)]
            return Whole(replace(batch, row_weights=np.concatenate(parts)), features, True)
        batch = as_dense(batch, features)
        return Whole(replace(batch, row_weights=measure_all(scaler, batch)), features)

    def sample(self, size: int) -> "tuple[Whole, float] | None":
        batch, count = self.batch, len(self.batch.scores)
        if count < 10 * size or self.is_compact:
            return None
        chosen = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
        return replace(self, batch=batch.take(chosen)), count / size


def added(first: Sequence[Floats], second: Sequence[Floats]) -> Sequence[Floats]:
    """Join two lists of sums."""
    return [a + b for a, b in zip(first, second, strict=True)]


def earlier(first: T, second: T) -> T:
    """Join by keeping the first that is not empty."""
    return first or second


def tally(weights: Floats) -> Floats:
    """Return the totals of `SufficientStats` from `weight_sum` on, for rows of these weights."""
    logs = np.log(weights[(weights != 0) & (weights != 1)])
    return np.array([weights.sum(), np.count_nonzero(weights), logs.sum()])


_limiting = threading.Lock()


@cache
def _blas() -> Any:
    import_module("scipy.linalg")  # the controller finds only the libraries that are loaded
    return import_module("threadpoolctl").ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread while widrow's own threads share the rows, or it would spin.

    The limit may be the whole process's, and only the thread that set it can lift it. So while one
    thread holds it, the others leave it alone.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.release()
