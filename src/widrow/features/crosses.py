"""Interactions with a categorical column: a feature for each pair of levels, or a slope a level."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.features.numbers import MOST_PRODUCTS
from widrow.features.terms import UNKNOWN, Cells, CRow, FeatureSpace, Indicator, Pair, Row
from widrow.persist.schema import saved


@dataclass
class Cross(Indicator):
    """The pairs that have been learned. If one of the columns is numeric, it is the carrier."""

    pairs: dict[Pair, int] = field(default_factory=dict, metadata=saved("pairs"))

    kind = "cross"

    def features(self) -> Sequence[int]:
        return list(self.pairs.values())

    def names(self, earlier: Mapping[int, str]) -> dict[int, str]:
        place = {feature: k for k, feature in enumerate(earlier)}
        ordered = sorted(self.pairs, key=lambda pair: (place[pair[0]], place[pair[1]]))
        return {self.pairs[a, b]: f"{earlier[a]}*{earlier[b]}" for a, b in ordered}

    def uncentre(self, result: Floats, coefficients: Floats, centres: Mapping[int, float]) -> None:
        for pair, feature in self.pairs.items():
            for number, level in pair, pair[::-1]:
                if number in centres:
                    result[..., 1 + level] -= centres[number] * coefficients[..., 1 + feature]

    def rebase(self, coefficients: Floats, references: set[int], intercept: bool) -> None:
        """Hand the weights of a reference's pairs to the features that it is crossed with."""
        weights = coefficients[..., 1:]
        for side in 0, 1:
            moved = {
                pair[1 - side]: weights[..., feature].copy()
                for pair, feature in self.pairs.items()
                if pair[side] in references
            }
            for other, weight in moved.items():
                weights[..., other] += weight
            for pair, feature in self.pairs.items():
                weights[..., feature] -= moved.get(pair[1 - side], 0.0)

    def encode(self, cells: Cells) -> Integers:
        first, second = (
            cells.numbers[name] if name == self.carrier else cells.entries[name]
            for name in self.columns
        )
        joined = np.asarray((first + 1) << 32 | (second + 1))
        distinct = np.unique(joined)
        pairs = [((k >> 32) - 1, (k & 0xFFFFFFFF) - 1) for k in distinct.tolist()]
        codes = np.searchsorted(distinct, joined)
        if cells.learns:
            learned = (pairs[k] for k in np.unique(codes[cells.learned]))
            self.add((pair for pair in learned if UNKNOWN not in pair), cells.space)
        return np.array([self.pairs.get(pair, UNKNOWN) for pair in pairs], np.int64).take(codes)

    def encode_row(self, row: Row) -> int:
        a, b = [row.numbers[k] if k == self.carrier else row.entries[k] for k in self.columns]
        if (a, b) in self.pairs or len(self.pairs) >= MOST_PRODUCTS:
            return self.pairs[a, b]
        return UNKNOWN if a < 0 or b < 0 else row.add(self.pairs, (a, b))

    def c_feature(self, row: CRow) -> str:
        first, second = map(row.entry, self.columns)
        return row.pair(first, second, self.pairs)

    def absorb(self, other: Self, places: Integers, space: FeatureSpace) -> None:
        for (first, second), feature in other.pairs.items():
            self.add([pair := (int(places[first]), int(places[second]))], space)
            places[feature] = self.pairs[pair]

    def add(self, pairs: Iterable[Pair], space: FeatureSpace) -> None:
        """Give a feature to each pair that has none."""
        for pair in pairs:
            if pair not in self.pairs:
                self.pairs[pair] = space.allocate()
                if len(self.pairs) > MOST_PRODUCTS:
                    raise InputError(
                        f"`interactions` make over {MOST_PRODUCTS:,} features. Name a column of"
                        " many levels in `hashed`, or lower `max_levels`."
                    )
