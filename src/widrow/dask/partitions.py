"""Encoding every partition alike, though each has its own levels and classes."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask
import numpy as np

from widrow.dask.scattered import Scattered, whole
from widrow.errors import InputError
from widrow.features.columns import Columns
from widrow.features.levels import SEES_ALL, notice_lookalikes
from widrow.features.missing import notice_skips
from widrow.io.objects import as_column, as_table
from widrow.io.table import Coded, Table, no_such_column
from widrow.models.batch import EncodedBatch
from widrow.models.classifier import arrivals
from widrow.models.labels import Labels
from widrow.models.state import State
from widrow.models.tabular import Model
from widrow.rules.core.rows import Batch

_VALUES = 100
"""Of a column of text or objects: as many as it takes to tell its kind."""


class Survey(NamedTuple):
    """What one partition holds."""

    rows: int
    skipped: int
    gaps: dict[str, int]
    teaches: bool
    """Whether it has a row to learn."""
    columns: Columns
    labels: list[Any]


@dataclass(frozen=True)
class Encoder:
    """Takes a partition through a model that has learned nothing, under the columns of `state`."""

    model: Model
    state: State
    target: Hashable
    weight: Hashable | None

    @classmethod
    def of(cls, model: Model, frame: Any, target: Hashable, weight: Hashable | None) -> "Encoder":
        roles = [target] if weight is None else [target, weight]
        for name in (name for name in roles if name not in frame.columns):
            raise no_such_column(str(name), map(str, frame.columns))
        blank = type(model)(**model.settings)
        state = blank._new_state(_outline(frame.drop(columns=roles)))
        state.target = str(target)
        return cls(blank, state, target, weight)

    def survey(self, part: Any) -> Survey | InputError:
        """An error is returned, because only the caller can tell its row in the whole frame."""
        token = SEES_ALL.set(False)
        try:
            feed, targets = self._feed(part)
            refused = feed.refused()
            gaps = feed.gaps(refused)
            labels = [label for _, label in arrivals(feed, targets)] if feed.state.labels else []
        except InputError as error:
            return error
        finally:
            SEES_ALL.reset(token)
        return Survey(
            feed.count, len(refused), gaps, bool(feed.learned.any()), feed.state.columns, labels
        )

    def encode(self, part: Any) -> Batch:
        feed, targets = self._feed(part)
        return feed.batch(self.model._targets_to_fit(feed, targets))

    def _feed(self, part: Any) -> tuple[EncodedBatch, Any]:
        weights = None if self.weight is None else part[self.weight]
        X = part.drop(columns=list({self.target, self.weight} - {None}))
        table = replace(as_table(X), length=len(part))
        return self.model._feed(self.state, table, part[self.target], weights)


def encoded(encoder: Encoder, frame: Any) -> tuple[State, Scattered, int]:
    """Return a fresh state that fits all the rows, the rows, and how many are skipped."""
    parts = frame.to_delayed()
    surveys = _surveys(encoder, parts)
    rows, skipped = sum(survey.rows for survey in surveys), sum(s.skipped for s in surveys)
    if skipped > rows / 2:
        notice_skips(skipped, rows, sum((Counter(s.gaps) for s in surveys), Counter[str]()))
    if not any(survey.teaches for survey in surveys):
        raise InputError("There is nothing to fit: no row has all its numbers and a target.")
    state = _settled(encoder.state, surveys)
    if state.columns.crosses():  # which pairs occur can be asked only once the levels are settled
        for survey in _surveys(replace(encoder, state=state.copy()), parts):
            state.columns.cross(survey.columns.crossed)
        state.resize()
    shared = whole(replace(encoder, state=state.copy()))
    teaching = (part for part, survey in zip(parts, surveys, strict=True) if survey.teaches)
    batches = dask.persist(*(dask.delayed(Encoder.encode)(shared, part) for part in teaching))
    return state, Scattered(batches), skipped


def _outline(frame: Any) -> Table:
    """Return a table whose columns are of the frame's kinds. Text may be categories, or dates."""
    columns, types = dict(as_table(frame._meta).columns), frame.dtypes.items()
    unread = [name for name, dtype in types if dtype.kind in "OU" and dtype != "category"]
    parts, size = frame[list(unread)].to_delayed(), 1
    while unread and parts:  # the first partition seldom leaves a column without a value
        for found in dask.compute(*map(dask.delayed(_first_values), parts[:size])):
            for name in [name for name in unread if found[name]]:
                unread.remove(name)
                columns[str(name)] = as_column(np.fromiter(found[name], object), "X")[1]
        parts, size = parts[size:], 4 * size
    return Table(0, columns)


def _first_values(part: Any) -> dict[Hashable, list[Any]]:
    return {
        name: cells.dropna().drop_duplicates().iloc[:_VALUES].tolist()
        for name, cells in part.items()
    }


def _surveys(encoder: Encoder, parts: list[Any]) -> list[Survey]:
    """Raise the error that is first in the whole frame, if there is one."""
    shared, surveys = whole(encoder), list[Survey]()
    for result in dask.compute(*(dask.delayed(Encoder.survey)(shared, part) for part in parts)):
        if isinstance(result, InputError):
            if result.row is not None:
                result.row += sum(survey.rows for survey in surveys)
            raise result
        surveys.append(result)
    return surveys


def _settled(blank: State, surveys: list[Survey]) -> State:
    """Take in the levels in the partitions' order, which settles those that share a weight."""
    state = blank.copy()
    columns = state.columns
    columns.centre = next(survey.columns.centre for survey in surveys if survey.teaches)
    for name, levels in columns.categories.items():
        met = list(dict.fromkeys(k for s in surveys for k in s.columns.categories[name].features))
        coded, spellings = Coded(np.arange(len(met)), met), dict[str, str]()
        every = np.ones(len(met), np.bool_)
        for _, level in list(levels.arrivals(coded, every, columns.options.max_levels)):
            levels.add(name, level, columns.next_feature(), spellings)
    for name in columns.dates:
        for orders in filter(None, (survey.columns.dates[name] for survey in surveys)):
            columns.dates[name] = [k for k in columns.dates[name] or orders if k in orders]
            if not columns.dates[name]:
                problem = "Its partitions put day, month and year in different orders."
                raise InputError(f"{problem} Write dates as 2024-01-31.", column=name)
    if labels := [label for survey in surveys for label in survey.labels]:
        state.labels, spellings = Labels.of(labels), {}
        for label in (label for label in state.labels.places if isinstance(label, str)):
            notice_lookalikes("The target", label, spellings)
    state.resize()
    return state
