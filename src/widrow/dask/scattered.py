"""A fit's rows as batches that stay on dask's workers."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeVar

import dask
import numpy as np
from dask.sizeof import sizeof

from widrow.arrays import Floats
from widrow.persist.schema import learned_arrays
from widrow.rules.core.rows import Batch, DenseRows
from widrow.rules.core.scalers import Centred, Scaled, Scaler
from widrow.rules.core.shards import Whole, added, earlier
from widrow.rules.rls.batch import first_row

T = TypeVar("T")
_FAN_IN = 8


@dataclass(frozen=True)
class Scattered:
    """`Shards` on a cluster. dask makes a batch again if its worker dies."""

    batches: Sequence[Any]
    dense_width: int | None = None
    """Once measured. Batches are kept compact, and written out for each piece of work."""

    def each(self, work: Callable[[Any, Batch], T], extras: Iterable[Any]) -> list[T]:
        """Return what `work` makes of each extra with its batch."""
        shared, pairs = whole(work), zip(self.batches, extras, strict=True)
        tasks = [_visit(shared, self.dense_width, batch, whole(extra)) for batch, extra in pairs]
        return list(dask.compute(*tasks))

    def fold(self, work: Callable[[Batch], T], join: Callable[[T, T], T]) -> T:
        shared, joiner = whole(work), whole(join)
        tasks = [_visit(shared, self.dense_width, batch) for batch in self.batches]
        while len(tasks) > 1:  # in a fixed tree, so that the rounding doesn't depend on the workers
            groups = (tasks[i : i + _FAN_IN] for i in range(0, len(tasks), _FAN_IN))
            tasks = [dask.delayed(reduce)(joiner, group) for group in groups]
        result: T = tasks[0].compute()
        return result

    def measured(self, scaler: Scaler, features: int) -> "Scattered":
        rows, shift, means = replace(self, dense_width=features), *np.zeros((2, features))
        if isinstance(scaler, Centred):
            scaler.shift[:] = shift = rows.fold(partial(first_row, features), earlier)[0]
            count, sums, *_ = rows.fold(partial(_moments, shift, means), added)
            scaler.count[:], scaler.means[:] = count, (means := sums / count)
        if isinstance(scaler, Scaled):
            *_, scaler.squares[:], scaler.nonzeros[:] = rows.fold(
                partial(_moments, shift, means), added
            )
        return rows

    def sample(self, size: int) -> None:
        """No rows are brought together."""


def whole(value: Any) -> Any:
    """Put a value in the graph once, and keep dask from searching it."""
    return dask.delayed(value, traverse=False, pure=False)


def _visit(*arguments: Any) -> Any:
    return dask.delayed(_work_on)(*arguments)


def _work_on(work: Callable[..., T], dense_width: int | None, batch: Batch, *extra: Any) -> T:
    # Tasks share their inputs, which kernels write to; and arrays may come off the wire unaligned.
    work, batch, extra = deepcopy((work, batch, extra))
    if dense_width is not None:
        batch = Whole(batch, dense_width).measured(Scaler(), dense_width).batch
    return work(*extra, batch)


def _moments(shift: Floats, means: Floats, batch: Batch) -> Sequence[Floats]:
    """Return the rows' count and, of z = x - shift, its sum, Σ(z - means)² and its non-zeros."""
    assert isinstance(batch.rows, DenseRows)
    z = batch.rows.matrix[batch.row_weights > 0] - shift
    return [np.array(len(z)), z.sum(axis=0), ((z - means) ** 2).sum(axis=0), (z != 0).sum(axis=0)]


@sizeof.register(Batch)  # type: ignore[untyped-decorator]
def _size(batch: Batch) -> int:
    """By this dask knows to spill a batch to disk, and not to move it."""
    return sum(array.nbytes for array in learned_arrays(batch, "").values())
