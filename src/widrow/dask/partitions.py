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
from widrow.features.crosses import Cross
from widrow.features.dates import DateParts
from widrow.features.missing import notice_skips
from widrow.features.one_hot import SEES_ALL, Tally, add_levels, notice_lookalikes
from widrow.io.objects import as_column, as_table
from widrow.io.table import Table, no_such_column
from widrow.models.batch import EncodedBatch
from widrow.models.classifier import arrivals
from widrow.models.labels import Labels
from widrow.models.state import State
from widrow.models.tabular import Model
from widrow.rules.core.rows import Batch

_BOOLEANS = {"False": False, "True": True}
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
    levels: dict[str, dict[str, Tally]]
    """Those of each column that the state it started from has no feature for."""
    labels: list[Any]


@dataclass(frozen=True)
class Encoder:
    """Takes a partition through a model that has learned nothing, under the columns of `state`."""

    model: Model
    state: State
    target: Hashable
    weight: Hashable | None
    booleans: list[Hashable]
    """The columns of booleans with gaps, which dask has turned into text."""

    @classmethod
    def of(cls, model: Model, frame: Any, target: Hashable, weight: Hashable | None) -> "Encoder":
        roles = [target] if weight is None else [target, weight]
        for name in (name for name in roles if name not in frame.columns):
            raise no_such_column(str(name), map(str, frame.columns))
        blank = type(model)(**model.settings)
        samples = _samples(frame)
        booleans = [k for k, values in samples.items() if {*values} <= _BOOLEANS.keys()]
        samples |= {name: [False, True] for name in booleans}
        columns = dict(as_table(frame._meta.drop(columns=roles)).columns)
        for key, values in samples.items():
            if key not in roles:
                columns[str(key)] = as_column(np.fromiter(values, object), "X")[1]
        state = blank._new_state(Table(0, columns))
        state.target = str(target)
        return cls(blank, state, target, weight, booleans)

    def survey(self, part: Any) -> Survey | InputError:
        """An error is returned, because only the caller can tell its row in the whole frame."""
        token = SEES_ALL.set(False)
        try:
            feed, targets = self._feed(part)
            refused = feed.encoding.refused()
            gaps = feed.encoding.gaps(refused)
            labels = [label for _, label in arrivals(feed, targets)] if feed.state.labels else []
        except InputError as error:
            return error
        finally:
            SEES_ALL.reset(token)
        levels = {k: term.tally(feed.cells) for k, term in self.state.columns.categories.items()}
        teaches = bool(feed.learned.any())
        return Survey(feed.count, len(refused), gaps, teaches, feed.state.columns, levels, labels)

    def encode(self, part: Any) -> Batch:
        feed, targets = self._feed(part)
        return feed.batch(self.model._targets_to_fit(feed, targets))

    def _feed(self, part: Any) -> tuple[EncodedBatch, Any]:
        part = part.copy(deep=False)
        for name in self.booleans:
            part[name] = part[name].astype(object).map(lambda cell: _BOOLEANS.get(cell, cell))
        weights = None if self.weight is None else part[self.weight]
        X = part.drop(columns=list({self.target, self.weight} - {None}))
        table = replace(as_table(X), length=len(part))
        return self.model._feed(self.state, table, part[self.target], weights, is_fit=True)


def encoded(encoder: Encoder, frame: Any) -> tuple[State, Scattered, int]:
    """Return a fresh state that fits all the rows, the rows, and how many are skipped."""
    parts = frame.to_delayed()
    surveys = _surveys(encoder, parts)
    rows, skipped = sum(survey.rows for survey in surveys), sum(s.skipped for s in surveys)
    if skipped:
        notice_skips(skipped, rows, sum((Counter(s.gaps) for s in surveys), Counter[str]()))
    if not any(survey.teaches for survey in surveys):
        raise InputError("There is nothing to fit: no row has all its numbers and a target.")
    state = _settled(encoder.state, surveys)
    if crosses := state.columns.of_kind(Cross):  # their pairs depend on the levels' features
        for survey in _surveys(replace(encoder, state=state.copy()), parts):
            for cross, found in zip(crosses, survey.columns.of_kind(Cross), strict=True):
                cross.add(found.pairs, state.columns.space)
        state.resize()
    shared = whole(replace(encoder, state=state.copy()))
    teaching = (part for part, survey in zip(parts, surveys, strict=True) if survey.teaches)
    batches = dask.persist(*(dask.delayed(Encoder.encode)(shared, part) for part in teaching))
    return state, Scattered(batches), skipped


def _samples(frame: Any) -> dict[Hashable, list[Any]]:
    """Return some values of each column of text or objects, which its type doesn't describe."""
    samples, types = {}, frame.dtypes.items()
    unread = [name for name, dtype in types if dtype.kind in "OU" and dtype != "category"]
    parts, size = frame[list(unread)].to_delayed(), 1
    while unread and parts:  # the first partition seldom leaves a column without a value
        for found in dask.compute(*map(dask.delayed(_first_values), parts[:size])):
            for name in [name for name in unread if found[name]]:
                unread.remove(name)
                samples[name] = found[name]
        parts, size = parts[size:], 4 * size
    return samples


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
    """Take in the levels by their counts over all the partitions."""
    state, start = blank.copy(), 0
    columns, tallies = (
        state.columns,
        {name: dict[str, Tally]() for name in blank.columns.categories},
    )
    columns.numbers.centre = next(s.columns.numbers.centre for s in surveys if s.teaches)
    columns.absent_keys.readings = surveys[-1].columns.absent_keys.readings
    for survey in surveys:
        for name, found in survey.levels.items():
            for level, (first_row, rows) in found.items():
                earlier = tallies[name].get(level, Tally(start + first_row, 0))
                tallies[name][level] = Tally(earlier.first_row, earlier.rows + rows)
        start += survey.rows
        dates = zip(columns.of_kind(DateParts), survey.columns.of_kind(DateParts), strict=True)
        for ours, theirs in dates:
            ours.absorb(theirs, np.empty(0, np.int64), columns.space)
    add_levels([(term, tallies[k]) for k, term in columns.categories.items()], columns.space, None)
    if labels := [label for survey in surveys for label in survey.labels]:
        state.labels, spellings = Labels.of(labels), dict[str, str]()
        for label in (label for label in state.labels.places if isinstance(label, str)):
            notice_lookalikes("The target", label, spellings)
    state.resize()
    return state
