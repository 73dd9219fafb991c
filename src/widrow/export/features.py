"""From a row's columns to its features, in C: numbers, products, levels and their crosses."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from widrow.export.header import Header, encoded, literal, numerals
from widrow.features.columns import Columns
from widrow.features.levels import OTHER
from widrow.models.state import State

_NUMBER = """
    static inline double ${n}_number_(const double *numbers, long j)
    {
        return $value;
    }
"""
_PRODUCT = """
    static inline double ${n}_product_(const double *numbers, long j)
    {
        double product = 1.0;
        for (int i = 0; i < $degree && ${n}_factors_[j][i] >= 0; i++)
            product *= ${n}_number_(numbers, ${n}_factors_[j][i]);
        return product;
    }
"""
_LEVEL = """
    /* Returns the level's feature, or -1 if it has none. */
    static inline long ${n}_level_(const char *const *categories, int j)
    {
        long low = ${n}_starts_[j], high = ${n}_starts_[j + 1];
        while (low < high) {
            const long middle = low + (high - low) / 2;
            const int order = strcmp(categories[j] ? categories[j] : "", ${n}_levels_[middle]);
            if (order == 0) return $first + middle;
            if (order < 0) high = middle; else low = middle + 1;
        }
        return ${n}_others_[j];
    }
"""
_CROSS = """
    /* Returns the feature of two that are crossed, or -1 if they have none. */
    static inline long ${n}_cross_(long first, long second)
    {
        long low = 0, high = $count;
        while (low < high) {
            const long middle = low + (high - low) / 2, *pair = ${n}_pairs_[middle];
            const long order = first == pair[0] ? second - pair[1] : first - pair[0];
            if (order == 0) return $first + middle;
            if (order < 0) high = middle; else low = middle + 1;
        }
        return -1;
    }
"""


class Entries(NamedTuple):
    """Some of a row's features, as C expressions. Feature 0 is the constant, and -1 is none."""

    repeats: int
    """For each j below this; or once, with no j, if it is 0."""
    feature: str
    value: str


def inputs_of(columns: Columns) -> dict[str, str]:
    """Return the C type of each argument that holds a row, by its name."""
    has_numbers = columns.numeric_count or not columns.categories
    inputs = {"numbers": "const double *"} if has_numbers else {}
    return inputs | ({"categories": "const char *const *"} if columns.categories else {})


def add_features(header: Header, state: State) -> tuple[list[int], list[Entries]]:
    """Return the learner's features in the header's order, and how a row gives them.

    The numbers and products come first. Their values draw on a `shift_`, which is yet to come.
    """
    columns, entries = state.columns, []
    features = list(columns.terms().values()) or list(range(columns.unlisted))
    if features:
        value = f"${{n}}_{_add_terms(header, state)}_(numbers, j) - ${{n}}_shift_[j]"
        entries.append(Entries(len(features), "1 + j", value))
    if columns.categories:
        features += _add_levels(header, columns, 1 + len(features))
        entries.append(Entries(len(columns.categories), "${n}_level_(categories, j)", "1.0"))
    if columns.crossed:
        features += _add_pairs(header, columns, features)
        entries += [_cross(columns, names) for names in columns.crosses()]
    return features, entries


def _add_terms(header: Header, state: State) -> str:
    """Add a function that gives each number or product, and return its name."""
    columns, means, value = state.columns, state.means, "numbers[j]"
    if columns.options.missing == "mean":
        with np.errstate(invalid="ignore"):  # a column that has had no value keeps its gaps
            filling = means.sums / (means.rows - means.gaps)
        header.add_list("double ${n}_means_[]", numerals(filling))
        value = "(isnan(numbers[j]) ? ${n}_means_[j] : numbers[j])"
    if columns.centre:
        header.add_list("double ${n}_centre_[]", numerals(columns.centres()))
        value += " - ${n}_centre_[j]"
    header.add(_NUMBER, value=value)
    if not columns.products:
        return "number"
    degree = max(map(len, columns.products))
    header.add_table("factors", [term + (-1,) * (degree - len(term)) for term in columns.terms()])
    header.add(_PRODUCT, degree=degree)
    return "product"


def _add_levels(header: Header, columns: Columns, first: int) -> list[int]:
    """Add `level_`. Return the levels' features: each column's sorted, then those for the rest."""
    every = [levels.features for levels in columns.categories.values()]
    listed = [sorted(known.keys() - {OTHER}, key=encoded) for known in every]
    features = [known[k] for known, levels in zip(every, listed, strict=True) for k in levels]
    others = []
    for known in every:
        others.append(first + len(features) if OTHER in known else -1)
        features += [known[OTHER]] if OTHER in known else []
    texts = [literal(level) for levels in listed for level in levels]
    header.add_list("char *const ${n}_levels_[]", texts or ['""'], 1)
    header.add_list("long ${n}_starts_[]", numerals([0, *accumulate(map(len, listed))]), 10)
    header.add_list("long ${n}_others_[]", numerals(others), 10)
    header.add(_LEVEL, first=first)
    return features


def _add_pairs(header: Header, columns: Columns, earlier: list[int]) -> list[int]:
    """Add `cross_`. Return the features of the pairs, sorted."""
    place = {feature: 1 + j for j, feature in enumerate(earlier)}
    pairs = sorted(((place[a], place[b]), k) for (a, b), k in columns.crossed.items())
    header.add_table("pairs", [pair for pair, _ in pairs])
    header.add(_CROSS, count=len(pairs), first=1 + len(earlier))
    return [feature for _, feature in pairs]


def _cross(columns: Columns, names: tuple[str, str]) -> Entries:
    sides, value = [], "1.0"
    for name in names:
        if name in columns.numeric:
            j = list(columns.numeric).index(name)
            sides.append(str(1 + j))
            value = f"${{n}}_number_(numbers, {j})"
        else:
            sides.append(f"${{n}}_level_(categories, {list(columns.categories).index(name)})")
    return Entries(0, f"${{n}}_cross_({', '.join(sides)})", value)
