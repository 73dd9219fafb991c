"""From a row's columns to its features, in C: numbers, products, levels and their crosses."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from widrow.errors import InputError
from widrow.export.header import Header, encoded, literal, numerals
from widrow.features.columns import Columns
from widrow.features.terms import Bag, Pair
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
_FIND_TEXT = """
    /* Returns the place of a text among `count` sorted ones, or `count` if it is not there. */
    static inline long ${n}_find_text_(const char *const *texts, long count, const char *text)
    {
        long low = 0, high = count;
        while (low < high) {
            const long middle = low + (high - low) / 2;
            const int order = strcmp(text ? text : "", texts[middle]);
            if (order == 0) return middle;
            if (order < 0) high = middle; else low = middle + 1;
        }
        return count;
    }
"""
_FIND_PAIR = """
    /* Returns the feature that follows two crossed ones in sorted triples, or -1. */
    static inline long ${n}_find_pair_(const long (*triples)[3], long count, long a, long b)
    {
        long low = 0, high = count;
        while (low < high) {
            const long middle = low + (high - low) / 2, *triple = triples[middle];
            const long order = a == triple[0] ? b - triple[1] : a - triple[0];
            if (order == 0) return triple[2];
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
    for bag in columns.of_kind(Bag):
        problem = "The words of a `text` column can't be exported. Leave it out, and learn again."
        raise InputError(problem, column=bag.name)
    features, indicators = columns.number_features(), columns.indicators()
    if features:
        value = f"${{n}}_{_add_numbers(header, state)}_(numbers, j) - ${{n}}_shift_[j]"
        entries.append(Entries(len(features), "1 + j", value))
    features += [feature for term in indicators if term.is_listed for feature in term.features()]
    row = _Row(header, columns, features)
    for term in indicators:
        value = "1.0"
        if term.carrier is not None:
            value = f"${{n}}_number_(numbers, {list(columns.numeric).index(term.carrier)})"
        entries.append(Entries(0, term.c_feature(row), value))
    return features, entries


def _add_numbers(header: Header, state: State) -> str:
    """Add a function that gives each number or product, and return its name."""
    columns, value, optional = state.columns, "numbers[j]", state.columns.optional_numbers()
    if columns.options.imputes or optional:
        filling = state.means.current() if columns.options.imputes else None
        fills = np.full(columns.numeric_count, np.nan) if filling is None else filling
        fills[[*map(list(columns.numeric).index, optional)]] = 0.0
        header.add_list("double ${n}_fills_[]", numerals(fills))
        value = "(isnan(numbers[j]) ? ${n}_fills_[j] : numbers[j])"
    if columns.numbers.centre:
        header.add_list("double ${n}_centre_[]", numerals(columns.numbers.centres()))
        value += " - ${n}_centre_[j]"
    header.add(_NUMBER, value=value)
    if not columns.products.by_factors:
        return "number"
    degree = max(map(len, columns.products.by_factors))
    header.add_table("factors", [k + (-1,) * (degree - len(k)) for k in columns.monomials()])
    header.add(_PRODUCT, degree=degree)
    return "product"


class _Row:
    """The `CRow` that the terms write their features with. It adds the tables that they need."""

    def __init__(self, header: Header, columns: Columns, features: list[int]) -> None:
        self._header, self._columns = header, columns
        self._places = {feature: 1 + j for j, feature in enumerate(features)}
        self._lookups: dict[str, str] = {}
        self._crosses = 0

    def cell(self, name: str) -> str:
        return f"numbers[{list(self._columns.numeric).index(name)}]"

    def constant(self, feature: int) -> str:
        return str(self._places.get(feature, -1))

    def entry(self, name: str) -> str:
        return self._lookups.get(name) or self.constant(self._columns.numeric[name])

    def lookup(self, name: str, levels: Mapping[str, int], otherwise: int) -> str:
        if not self._lookups:
            self._header.add(_FIND_TEXT)
        j, texts = list(self._columns.categories).index(name), sorted(levels, key=encoded)
        features = [*map(self.constant, [*map(levels.__getitem__, texts), otherwise])]
        self._header.add_list(f"char *const ${{n}}_levels{j}_[]", [*map(literal, texts or [""])], 1)
        self._header.add_list(f"long ${{n}}_features{j}_[]", features, 10)
        place = f"${{n}}_find_text_(${{n}}_levels{j}_, {len(texts)}, categories[{j}])"
        self._lookups[name] = f"${{n}}_features{j}_[{place}]"
        return self._lookups[name]

    def pair(self, first: str, second: str, pairs: Mapping[Pair, int]) -> str:
        if not pairs:
            return "-1"
        if not self._crosses:
            self._header.add(_FIND_PAIR)
        self._crosses += 1
        triples = sorted([self._places[k] for k in (*pair, pairs[pair])] for pair in pairs)
        self._header.add_table(table := f"pairs{self._crosses}", triples)
        return f"${{n}}_find_pair_(${{n}}_{table}_, {len(pairs)}, {first}, {second})"
