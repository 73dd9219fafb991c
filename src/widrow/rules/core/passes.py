"""Taking a batch through a learner."""

from collections.abc import Iterable

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.rules.core.batch import Batch, dense_parts
from widrow.rules.core.learner import Learner


def learn_batch(learner: Learner, batch: Batch, trace: Floats | None = None) -> int:
    """Return the row that diverged, or the row count. `trace` takes each row's coefficients."""
    for start, part in _parts(learner, batch):
        count = len(part.scores)
        done = learn_rows(learner, part) if trace is None else _trace(learner, part, trace[start:])
        if done < count:
            return start + done
    return len(batch.scores)


def predict_batch(learner: Learner, batch: Batch) -> None:
    for _, part in _parts(learner, batch):
        predict_rows(learner, part)


def _parts(learner: Learner, batch: Batch) -> Iterable[tuple[int, Batch]]:
    return (
        dense_parts(batch, learner.dense_width, 128) if learner.dense_width >= 0 else [(0, batch)]
    )


@kernel
def solve_all(learner: Learner, out: Floats) -> None:
    """Write each output's bias and weights on the raw features."""
    learner.coefficients(out)


@kernel
def learn_rows(learner: Learner, batch: Batch) -> int:
    return learner.learn(batch)


@kernel
def _trace(learner: Learner, batch: Batch, trace: Floats) -> int:
    for i in range(len(batch.scores)):
        if not learner.visit(batch, i):
            return i
        learner.coefficients(trace[i])
    return len(batch.scores)


@kernel
def predict_rows(learner: Learner, batch: Batch) -> None:
    learner.predict_all(batch)
