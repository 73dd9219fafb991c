"""A learner's coefficients as the user reads them: in the columns' order and units."""

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import quoted_list
from widrow.features.columns import Columns
from widrow.features.hashed import SLOTS
from widrow.features.terms import Bag, Term, Transform
from widrow.io.table import position_names


def named_features(columns: Columns) -> list[tuple[str, int]]:
    """Return each feature's name and number: the columns, lags, products and then crosses.

    Hashed slots and words come after all of these, and are not listed.
    """
    if width := columns.matrix_width:
        return list(zip(position_names(width), range(width), strict=True))
    named, numeric, by_columns = dict[int, str](), columns.numeric, _by_columns(columns)
    for name in (name for made in sources(columns).values() for name in made):
        if name in numeric:
            named[numeric[name]] = name
        for term in by_columns.get((name,), ()):
            named |= term.names(named)
    named |= columns.products.named(list(numeric))
    for term in (term for names in columns.interactions for term in by_columns.get(names, ())):
        named |= term.names(named)
    return [(name, feature) for feature, name in named.items()]


def feature_names(columns: Columns) -> list[str]:
    """Return a name for every weight."""
    names = [name for name, _ in named_features(columns)]
    centres = dict(zip(columns.numeric, columns.numbers.centres().tolist(), strict=True))
    return names + [name for term in columns.unlisted() for name in term.unlisted_names(centres)]


def features_by_input(columns: Columns, *, alone: bool = False) -> dict[str, Integers]:
    """Return the features that each input column, and each lag, has a part in.

    A product or a cross is under each of its columns, or with `alone` under none. Hashed columns
    share their slots.
    """
    if columns.matrix_width:
        return {name: np.array([j]) for name, j in named_features(columns)}
    numeric = list(columns.numeric)
    runs: dict[str, list[Integers]] = {}
    for monomial, feature in columns.monomials().items():
        for j in set(monomial) if len(monomial) == 1 or not alone else ():
            runs.setdefault(numeric[j], []).append(np.array([feature]))
    for term in columns.terms:
        for name in term.columns if len(term.columns) == 1 or not alone else ():
            runs.setdefault(name, []).append(_as_array(term))
    nothing = np.empty(0, np.int64)
    found = {
        given: np.unique(np.concatenate([nothing, *(k for n in made for k in runs.get(n, ()))]))
        for given, made in sources(columns).items()
    }
    roles = columns.roles.keys()
    return {
        name: features for name, features in found.items() if columns.inputs.get(name) not in roles
    }


def present(columns: Columns, coefficients: Floats) -> Floats:
    """Convert along the last axis, which holds the bias and then the features."""
    if columns.is_plain:
        return coefficients
    result = uncentred(columns, coefficients, columns.numbers.centres())
    references = {t.levels[t.ordered()[0]] for t in columns.categories.values() if t.levels}
    for term in sorted(columns.indicators(), key=lambda term: -len(term.columns)):
        term.rebase(result, references, columns.options.intercept)
    return result[..., np.append(0, 1 + feature_order(columns))]


def feature_order(columns: Columns) -> Integers:
    """Return the learner's feature for each of the weights that the user sees."""
    listed = np.array([feature for _, feature in named_features(columns)], np.int64)
    return np.concatenate([listed, *map(_as_array, columns.unlisted())])


def contrasts(columns: Columns) -> Floats:
    """Return a row for the bias and each named feature: its blend of a learner's coefficients."""
    unlisted = sum(len(term.features()) for term in columns.unlisted())
    blends = present(columns, np.eye(1 + columns.features)).T
    return np.ascontiguousarray(blends[: len(blends) - unlisted])


def uncentred(columns: Columns, coefficients: Floats, centre: Floats) -> Floats:
    """Rewrite coefficients on numbers less `centre` as those on the numbers themselves."""
    result = coefficients.copy()
    if centre.any():
        centres = dict(zip(columns.numeric.values(), centre, strict=True))
        for term in columns.terms:
            term.uncentre(result, coefficients, centres)
    return result


def remark_on_unlisted(columns: Columns, weights: Floats) -> str:
    """Say what a summary leaves out, given the weights that follow the listed ones."""
    remarks = []
    if hashed := [name for name, use in columns.inputs.items() if use == "hashed"]:
        used = np.count_nonzero(np.atleast_2d(weights[..., :SLOTS]).any(axis=0))
        remarks.append(
            f"Hashed: {quoted_list(hashed)}. Of their {SLOTS:,} slots,"
            f" {used:,} have a weight; none is listed."
        )
    if bags := columns.of_kind(Bag):
        names, count = quoted_list(t.name for t in bags), sum(len(t.features()) for t in bags)
        remarks.append(f"Text: {names}. Its words have {count:,} weights; none is listed.")
    return " ".join(remarks)


def sources(columns: Columns) -> dict[str, list[str]]:
    """Return the columns that the terms read for each input, and then for each lag."""
    found = {name: [name] for name in columns.inputs}
    for term in columns.of_kind(Transform):
        made = list(term.makes())
        found |= {term.name: made} if term.use else {name: [name] for name in made}
    return found


def _by_columns(columns: Columns) -> dict[tuple[str, ...], list[Term]]:
    found: dict[tuple[str, ...], list[Term]] = {}
    for term in columns.terms:
        found.setdefault(term.columns, []).append(term)
    return found


def _as_array(term: Term) -> Integers:
    run = term.features()
    return np.arange(run.start, run.stop) if isinstance(run, range) else np.array(run, np.int64)
