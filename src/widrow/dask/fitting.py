"""The fit itself: the rule's own, with its rows on a cluster."""

from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import numpy as np

from widrow.dask.partitions import Encoder, encoded
from widrow.dask.scattered import Scattered
from widrow.errors import InputError
from widrow.features.options import Options
from widrow.models.metrics import Scorer, respond
from widrow.models.state import State
from widrow.models.tabular import Model
from widrow.rules.base import Progress, Rule
from widrow.rules.core.learner import predict_batch
from widrow.rules.core.rows import Batch
from widrow.rules.core.shards import Shards
from widrow.settings import brief, instance

M = TypeVar("M", bound=Model)


def fit(model: M, frame: Any, target: Hashable, *, sample_weight: Hashable | None = None) -> M:
    """Do as `model.fit` does, on dask's scheduler or the current client. Return the model.

    Args:
        model: A `Regressor` or a `Classifier`, with `RLS` or `Newton`.
        frame: A dask data frame. Every column but the two below is a feature.
        target: The name of the target's column.
        sample_weight: The name of a column of weights.
    """
    instance(Model, "a Regressor or a Classifier")("model", model)
    if not (hasattr(frame, "to_delayed") and hasattr(frame, "columns")):
        raise InputError(
            f"`frame` must be a dask DataFrame, not {type(frame).__name__}."
            " For rows in memory, use the model's own fit."
        )
    for name, column in ("target", target), ("sample_weight", sample_weight):
        if not isinstance(column, str | int | np.integer | None):
            raise InputError(f"`{name}` must be the name of one of the frame's columns.")
    _check_options(model._options)
    encoder = Encoder.of(model, frame, target, sample_weight)
    solve = _solver(encoder.state.rule)
    state, rows, skipped = encoded(encoder, frame)
    steps = list(solve(state.learner, rows))
    _score(state, rows)
    model._keep_fit(state, skipped, [step.cost for step in steps], steps[-1], [])
    return model


def _check_options(options: Options) -> None:
    if options.is_robust or options.offset is not None:
        raise InputError(
            "`offset`, `errors` and `cluster` can't be fitted in parts. Use the model's own fit, or"
            " the command, which takes a file larger than memory."
        )
    if options.imputes:
        raise InputError(
            f'`missing="{options.missing}"` fills by the rows before, which other workers hold.'
            ' Fill the gaps first, or use `missing="skip"`.'
        )
    if options.lags:
        raise InputError(
            "`lags` come from the rows before, which other workers hold."
            " Make them columns first, with the frame's shift."
        )
    if options.hashes:
        raise InputError(
            "`hashed` and `text` make too many features to fit in parts."
            " Use `categorical`, or let one model learn the partitions in turn."
        )


def _solver(rule: Rule) -> Callable[[Any, Shards], Iterator[Progress]]:
    if solver := rule.shard_solver():
        return solver
    raise InputError(
        f"{brief(rule)} can't be fitted in parts. Give the model `rule=RLS()`, with no forgetting"
        " or window, or `rule=Newton()`, with any smooth loss."
    )


def _score(state: State, rows: Scattered) -> None:
    """Fill the head. Its baseline goes by the rows before, so a first pass counts those."""
    work, head, starts = partial(_scored, state), state.head, []
    head.scores_first_row = True
    for alone in rows.each(work, [head] * len(rows.batches)):
        starts.append(deepcopy(head))
        head.add_counts(alone)
    for scored in rows.each(work, starts):
        head.add_sums(scored, is_latest=False)


def _scored(state: State, head: Scorer, batch: Batch) -> Scorer:
    predict_batch(state.learner, batch)
    respond(head, state.learner.loss, batch, np.empty((len(batch.scores), head.answer_width)))
    return head
