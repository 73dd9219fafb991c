"""Choosing a file's features and target, and inferring the task from the target."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from widrow.cli.messages import say
from widrow.errors import InputError, quoted
from widrow.io.reader import Known, Reader
from widrow.io.table import SAMPLE_ROWS, Coded, Table, as_coded, coded_from, is_number
from widrow.io.values import Kind, as_label
from widrow.models.load import Notes
from widrow.models.tabular import Model, at_model_width, takes_matrix

_PAIRS: tuple[set[Any], ...] = ({0, 1}, {-1, 1})


def kinds_for(model: Model) -> dict[str, Kind]:
    """Return how to read the columns that a model already has."""
    kinds: dict[str, Kind] = {"numeric": "number", "offset": "number", "date": "date"}
    return {name: kinds.get(use, "text") for name, use in model.input_columns.items()}


def known_to(model: Model, notes: Notes) -> Known:
    """Return what a saved model has settled about the columns of its files."""
    uses = {} if takes_matrix(model) else model.input_columns
    levels = {name: model._levels(name) for name in uses if uses[name] == "categorical"}
    exact = [name for name in uses if name not in levels]
    return Known(levels, exact, notes.units or {}, has_dates="date" in uses.values())


def choose_features(
    reader: Reader,
    taken: list[str],
    features: list[str],
    ignore: list[str],
    declared: dict[str, Kind],
) -> dict[str, Kind]:
    """Return how to read the features. `taken` are the columns with another role."""
    if features and ignore:
        raise InputError("Pass `features` or `ignore`, not both.")
    features, ignore = ([reader.find(name) for name in names] for names in (features, ignore))
    excluded = {*taken, *ignore}
    for name in excluded.intersection([*features, *declared]):
        raise InputError(
            "This can't be a feature if it is also the target, the weight or ignored."
            ' To take the target for labels, pass `task="classify"`.',
            column=name,
        )
    names = [*features, *declared] if features else [*reader.kinds]
    kinds = {name: reader.kinds[name] for name in names if name not in excluded}
    return kinds | declared


@dataclass
class Target:
    """A file's target column, as the task needs it."""

    name: str
    task: str
    is_guess: bool = False
    """Whether numbers were taken for labels only because there were two of them."""
    keeps_text: bool = False
    """Whether labels stay as written, for a model that learned "1" and not 1."""
    seen: set[Any] = field(default_factory=set)
    runs: list[Any] | None = field(default_factory=list)
    """The labels so far, in order, for as long as none has come back."""
    rows: int = 0

    @property
    def is_sorted(self) -> bool:
        """Whether the labels came one class after another, for longer than chance would have it."""
        return self.runs is not None and len(self.runs) > 1 and self.rows >= 5 * len(self.runs) + 5

    @classmethod
    def guess(cls, name: str, kind: Kind, first: Table) -> "Target":
        """Choose the task from the first rows, and say which it is."""
        if kind == "empty":
            raise InputError("The target is empty in the first rows. Pass `task`.", column=name)
        column = as_coded(first.columns[name], name)
        values = {column.values[code] for code in np.unique(column.codes[:SAMPLE_ROWS])} - {None}
        is_pair = bool(values) and any(values <= pair for pair in _PAIRS)
        if kind == "number" and not is_pair:
            say(f'Regressing: {quoted(name)} holds numbers. For labels, pass `task="classify"`.')
            return cls(name, "regress")
        if kind == "number":
            shown = " and ".join(f"{value:g}" for value in sorted(values))
            say(f'Classifying: {quoted(name)} holds only {shown}. Else pass `task="regress"`.')
        else:
            say(f"Classifying: {quoted(name)} holds labels.")
        return cls(name, "classify", is_guess=kind != "text")

    def follow(self, classes: list[Any], *, is_told: bool) -> None:
        """Read labels as the classifier with these classes did."""
        self.keeps_text = any(isinstance(c, str) and as_label(c) != c for c in classes)
        self.is_guess = not is_told and {*classes} in _PAIRS

    def read(self, table: Table) -> Table:
        """Return the column under its name, as `learn` takes it."""
        if self.task == "regress":
            return table.select([self.name])
        column = as_coded(table.columns[self.name], self.name)
        labels = coded_from([self._label(value) for value in column.values])
        coded = Coded(labels.codes[column.codes], labels.values)
        if self.is_guess:
            self._check_pair(coded)
        self._note_runs(coded)
        return Table(table.length, {self.name: coded})

    def _note_runs(self, column: Coded) -> None:
        if self.runs is not None:
            codes = column.codes[
                np.array([v is not None for v in column.values], bool)[column.codes]
            ]
            starts = codes[np.diff(codes, prepend=-1) != 0][: len(column.values) + 1]
            runs = [
                label for label, _ in groupby([*self.runs, *(column.values[k] for k in starts)])
            ]
            self.runs, self.rows = (
                runs if len(set(runs)) == len(runs) else None,
                self.rows + len(codes),
            )

    def _label(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if self.keeps_text else as_label(value)
        is_whole = isinstance(value, float) and value.is_integer()
        return int(value) if is_whole else value

    def _check_pair(self, column: Coded) -> None:
        first = column.first_rows()
        for code in np.argsort(first):
            label = column.values[code]
            if label is None or first[code] == len(column):
                continue
            if not any({*self.seen, label} <= pair for pair in _PAIRS):
                shown = f"{label:g}" if is_number(label) else quoted(label)
                raise InputError(
                    f"The target was taken for two classes, but here it is {shown}. Fix the cell,"
                    ' or pass `task="regress"` or `task="classify"`.',
                    row=first[code],
                    column=self.name,
                )
            self.seen.add(label)


@dataclass(frozen=True)
class Roles:
    features: list[str]
    target: Target
    weight: str | None
    asked: Collection[str]
    """Every column that was asked of the reader. Any other is a feature that appeared late."""

    def features_in(self, table: Table) -> list[str]:
        late = (name for name in table.columns if name not in self.asked)
        return [*(name for name in self.features if name in table.columns), *late]

    def of(self, table: Table, model: Model) -> tuple[Table, Table, Table | None]:
        """Return X, y and the sample weights."""
        weights = table.select([self.weight]) if self.weight else None
        X = (
            at_model_width(model, table, grows=True)
            if table.is_sparse
            else table.select(self.features_in(table))
        )
        return X, self.target.read(table), weights
