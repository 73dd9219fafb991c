"""A learner's coefficients as the user reads them: in the columns' order and units."""

from collections.abc import Iterator

import numpy as np

from widrow.arrays import Floats
from widrow.features.columns import Columns, date_parts
from widrow.features.expansion import term_name, uncentre
from widrow.features.hashing import SLOTS
from widrow.io.table import position_names


def named_features(columns: Columns) -> list[tuple[str, int]]:
    """Return each feature's name and number: the columns, lags, products and then crosses.

    Hashed slots come after all of these, and are not listed.
    """
    if columns.unlisted:
        return list(zip(position_names(columns.unlisted), range(columns.unlisted), strict=True))
    features = []
    for given in (*columns.inputs, *columns.lags.steps):
        for name in date_parts(given) if given in columns.dates else [given]:
            if name in columns.numeric:
                features.append((name, columns.numeric[name]))
            elif name in columns.categories:
                features += [(f"{name}={k}", j) for k, j in columns.categories[name].in_order()]
    names, products = list(columns.numeric), sorted(columns.products, key=lambda t: (len(t), t))
    features += [(term_name(term, names), columns.products[term]) for term in products]
    name_of = {feature: name for name, feature in features}
    for cells in _grids(columns):
        features += [(f"{name_of[a]}*{name_of[b]}", columns.crossed[a, b]) for a, b in cells]
    return features


def feature_names(columns: Columns) -> list[str]:
    """Return a name for every weight."""
    names = [name for name, _ in named_features(columns)]
    centres = dict(zip(columns.numeric, columns.centres().tolist(), strict=True))
    for carrier in _carriers(columns):
        # Slots are shared, so no other weight can take over what a centre adds to them.
        factor = "" if carrier is None else f"{carrier}*"
        if carrier is not None and centres[carrier]:
            factor = f"({carrier}{-centres[carrier]:+})*"
        names += [f"{factor}hash[{slot}]" for slot in range(SLOTS)]
    return names


def present(columns: Columns, coefficients: Floats) -> Floats:
    """Convert along the last axis, which holds the bias and then the features."""
    if columns.is_plain:
        return coefficients
    result = uncentred(columns, coefficients, columns.centres())
    weights = result[..., 1:]
    for names, cells in zip(_crosses(columns), _grids(columns), strict=True):
        for side in (side for side in (0, 1) if names[side] in columns.categories and cells):
            _against_reference(columns, weights, cells, side, columns.features_of(names[side])[0])
    for name in columns.categories:
        if columns.options.intercept and (places := columns.features_of(name)):
            reference = weights[..., places[0]].copy()
            result[..., 0] += reference
            weights[..., places] -= reference[..., None]
    order = np.array([0, *(1 + feature for _, feature in named_features(columns))])
    slots = (weights[..., columns.slots[carrier] :][..., :SLOTS] for carrier in _carriers(columns))
    return np.concatenate([result[..., order], *slots], axis=-1)


def contrasts(columns: Columns) -> Floats:
    """Return a row for the bias and each named feature: its blend of a learner's coefficients."""
    return np.ascontiguousarray(present(columns, np.eye(1 + columns.features)).T)


def uncentred(columns: Columns, coefficients: Floats, centre: Floats) -> Floats:
    """Rewrite coefficients on numbers less `centre` as those on the numbers themselves."""
    if not centre.any():
        return coefficients.copy()
    result = uncentre(coefficients, columns.terms(), centre)
    centre_of = dict(zip(columns.numeric.values(), centre, strict=True))
    for pair, feature in columns.crossed.items():
        for number, level in pair, pair[::-1]:
            if number in centre_of:
                result[..., 1 + level] -= centre_of[number] * coefficients[..., 1 + feature]
    return result


def _against_reference(
    columns: Columns, weights: Floats, cells: list[tuple[int, int]], side: int, reference: int
) -> None:
    """Hand the weights of one level's crosses to the features that it is crossed with."""
    moved = {
        pair[1 - side]: weights[..., columns.crossed[pair]].copy()
        for pair in cells
        if pair[side] == reference
    }
    for other, weight in moved.items():
        weights[..., other] += weight
    for pair in cells:
        weights[..., columns.crossed[pair]] -= moved.get(pair[1 - side], 0.0)


def _crosses(columns: Columns) -> list[tuple[str, str]]:
    return [names for names in columns.crosses() if not columns.is_hashed(names)]


def _grids(columns: Columns) -> Iterator[list[tuple[int, int]]]:
    """Yield, for each of `_crosses`, its pairs of features in the order of their levels."""
    for names in _crosses(columns):
        first, second = ({j: k for k, j in enumerate(columns.features_of(n))} for n in names)
        cells = [(a, b) for a, b in columns.crossed if a in first and b in second]
        yield sorted(cells, key=lambda pair: (first[pair[0]], second[pair[1]]))


def _carriers(columns: Columns) -> list[str | None]:
    """Return the keys of `slots`, in an order that doesn't depend on when they came."""
    crossed = (columns.carrier(names) for names in columns.crosses() if columns.is_hashed(names))
    return list(dict.fromkeys([None, *crossed])) if columns.slots else []
