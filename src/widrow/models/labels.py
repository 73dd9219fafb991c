"""A classifier's labels, as they turn up in a stream."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.one_hot import level_name
from widrow.io.table import Coded, coded_from, is_number

MOST_CLASSES = 1_000


@dataclass
class Labels:
    """The label of each class. The first two are in sorted order, and later ones follow.

    One neuron starts by telling the first label from any other. Until another comes, its
    place is `vacant`, and holds a guess (1 for 0, True for False) or None.
    """

    places: list[Any] = field(default_factory=list)
    vacant: int | None = None
    is_closed: bool = False
    """Whether the user listed the classes, so that any other label is a mistake."""

    @classmethod
    def of(cls, labels: Iterable[Any], *, is_closed: bool = False) -> "Labels":
        places = sorted(set(labels), key=_rank)
        check_count(len(places))
        if len(places) != 1:
            return cls(places, is_closed=is_closed)
        (label,) = places
        if not is_number(label) or label not in (-1, 0, 1):
            return cls([label, None], vacant=1)
        other = type(label)(0 if label == 1 else 1)
        return cls([other, label], vacant=0) if label == 1 else cls([label, other], vacant=1)

    @property
    def outputs(self) -> int:
        return len(self.places) if len(self.places) > 2 else 1

    @property
    def is_alone(self) -> bool:
        return None in self.places

    def seen(self) -> dict[Any, int]:
        """Return the place of each label that has been learned or listed."""
        return {label: k for k, label in enumerate(self.places) if k != self.vacant}

    def respelled(self, column: Coded) -> Coded:
        """Return labels in which 1, "1" and "1.0" are one, spelled as the first to come was."""
        known = self.seen().keys()
        if (
            len({isinstance(label, str) for label in (*known, *column.values) if label is not None})
            < 2
        ):
            return column
        spellings: dict[str, Any] = {}
        for label in (*known, *(column.values[code] for code in np.argsort(column.first_rows()))):
            if label is not None:
                spellings.setdefault(_meaning(label), label)
        same = coded_from([k if k is None else spellings[_meaning(k)] for k in column.values])
        return Coded(same.codes[column.codes], same.values)

    def confirm(self, label: Any) -> bool:
        """Take `label` into the vacant place if that changes nothing that was learned."""
        if self.vacant is None or self.is_alone:
            return False
        if label != self.places[self.vacant] and (self.vacant, label) != (0, -1):
            return False
        self.places[self.vacant], self.vacant = label, None
        return True

    def fill_vacancy(self, label: Any) -> bool:
        """Put an unforeseen label in the vacant place. Return whether the two changed places."""
        filled = [label if k == self.vacant else old for k, old in enumerate(self.places)]
        self.places, self.vacant = sorted(filled, key=_rank), None
        return self.places != filled

    def to_header(self) -> dict[str, Any]:
        """Return the labels as a model file holds them."""
        check_savable(self.places)
        return {"classes": self.places, "placeholder": self.vacant, "is_closed": self.is_closed}

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> "Labels":
        return cls(header["classes"], header["placeholder"], header["is_closed"])

    def order(self) -> list[int]:
        """Return the places of the classes, sorted by label."""
        known = (k for k, label in enumerate(self.places) if label is not None)
        return sorted(known, key=lambda k: _rank(self.places[k]))

    def targets(self, negative: float) -> Floats:
        """Return the rule's targets for each place, and a last row of NaN for no label."""
        table = np.where(np.eye(max(len(self.places), 2)), 1.0, negative)[:, -self.outputs :]
        return np.vstack([table, np.full(self.outputs, np.nan)])


def _meaning(label: Any) -> str:
    """Return a label's text, without the ".0" of a whole number that was written as a float."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", level_name(label))


def check_savable(labels: Iterable[Any]) -> None:
    """Raise at a label that JSON can't hold."""
    for label in labels:
        if not isinstance(label, str | int | float | None):
            raise InputError(f"A model file can't hold the label {label!r}. Use text or numbers.")


def check_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"The target has over {MOST_CLASSES:,} classes. If it is a quantity, regress on it."
        )


def label_array(labels: list[Any]) -> NDArray[Any]:
    """Return labels as an array that keeps each one's type."""
    if all(map(is_number, labels)) or all(isinstance(label, str) for label in labels):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def _rank(label: Any) -> tuple[int, Any]:
    """Sort numbers by size, then everything else by its text."""
    return (0, label) if is_number(label) else (1, str(label))
