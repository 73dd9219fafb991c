"""A model's columns as part of the header of a model file, and back."""

from dataclasses import replace
from typing import Any

from widrow.features.columns import Columns, date_parts
from widrow.features.hashing import SLOTS
from widrow.features.lags import Lags
from widrow.features.levels import Levels
from widrow.features.options import Options


def describe_columns(columns: Columns) -> dict[str, Any]:
    return {
        "is_named": columns.is_named,
        "matrix_width": columns.unlisted,
        "inputs": columns.inputs,
        "numeric": columns.numeric,
        "products": list(columns.products.items()),
        "categories": {name: levels.features for name, levels in columns.categories.items()},
        "dates": columns.dates,
        "hashed": columns.hashed,
        "slots": list(columns.slots.items()),
        "interactions": columns.interactions,
        "crossed": list(columns.crossed.items()),
        "lags": columns.lags.rows,
        "left_out": columns.left_out,
        "centre": columns.centre,
    }


def restore_columns(described: dict[str, Any], options: Options) -> Columns:
    columns = Columns(
        options,
        is_named=described["is_named"],
        unlisted=described["matrix_width"],
        inputs=described["inputs"],
        numeric=described["numeric"],
        products={tuple(term): feature for term, feature in described["products"]},
        categories={name: Levels(levels) for name, levels in described["categories"].items()},
        dates=described["dates"],
        hashed=described["hashed"],
        slots=dict(described["slots"]),
        interactions=[(first, second) for first, second in described["interactions"]],
        crossed={(a, b): feature for (a, b), feature in described["crossed"]},
        lags=replace(Lags.start(options.lags), rows=int(described["lags"])),
        left_out=described["left_out"],
        centre=described["centre"],
    )
    levels = [feature for c in columns.categories.values() for feature in c.features.values()]
    singles = [*columns.terms().values(), *levels, *columns.crossed.values()]
    spans = [(j, 1) for j in singles] + [(j, SLOTS) for j in columns.slots.values()]
    is_gapless = all(first == columns.next_feature(size) for first, size in sorted(spans))
    if not (is_gapless and _adds_up(columns)):
        raise ValueError("its columns don't add up")
    columns.features = columns.unlisted or columns.features
    return columns


def _adds_up(columns: Columns) -> bool:
    count, crosses = len(columns.numeric), columns.crosses()
    made = [*columns.lags.steps, *(part for name in columns.dates for part in date_parts(name))]
    used = [*columns.numeric, *columns.categories, *columns.hashed, *columns.dates]
    hashed = [[name] for name in columns.hashed] + [*filter(columns.is_hashed, crosses)]
    return (
        sorted(columns.inputs + made) == sorted(used)
        and [name for name in columns.numeric if name in made] == list(columns.lags.steps)
        and columns.slots.keys() == {*map(columns.carrier, hashed)}
        and len(columns.centre) <= count
        and all(len(term) > 1 and min(term) >= 0 and max(term) < count for term in columns.products)
        and not (columns.unlisted and (columns.features or not columns.is_plain))
    )
