"""A model's settings and state as the header and arrays of a model file, and back.

The header's keys are spelled out here, and those of `settings` are the public arguments. Read a
key that older files lack with `get` and its default.
"""

import os
from dataclasses import replace
from typing import Any

from widrow.errors import InputError
from widrow.features.columns import Columns, date_parts
from widrow.features.hashing import SLOTS
from widrow.features.lags import Lags
from widrow.features.levels import Levels
from widrow.features.options import Options
from widrow.jit import Record
from widrow.jit.math import Samples
from widrow.models.filter_state import FilterState
from widrow.models.labels import Labels
from widrow.models.state import State
from widrow.persist import file
from widrow.persist.schema import Arrays, fill, fill_array, to_arrays
from widrow.rules.base import Rule
from widrow.rules.registry import RULES, parse_rule


def save(
    path: str | os.PathLike[str],
    task: str,
    settings: dict[str, Any],
    skipped: int,
    state: State | None,
    **notes: Any,
) -> None:
    """Write a model that `settings` made and that has learned `state`."""
    labels = state.labels.places if state and state.labels else settings.get("classes") or []
    for label in labels:
        if not isinstance(label, str | int | float | None):
            raise InputError(f"A model file can't hold the label {label!r}. Use text or numbers.")
    header = {
        "task": task,
        "settings": settings | {"rule": settings["rule"] and _spell(settings["rule"])},
        "skipped": skipped,
        "state": state and _describe(state),
        **notes,
    }
    arrays = to_arrays(_records(state)) if state else {}
    if state and state.start is not None:
        arrays["start"] = state.start
    if state and state.columns.lags:
        arrays["lags"] = state.columns.lags.ring
    file.write(path, header, arrays)


def restore(described: dict[str, Any], arrays: Arrays, options: Options) -> State:
    """Rebuild a state. Kernels check no bounds, so every shape and index is checked here."""
    labels = None if described["labels"] is None else _restore_labels(described["labels"])
    state = State(
        rule=parse_rule(described["rule"]),
        columns=_restore_columns(described["columns"], options),
        labels=labels,
        is_sparse=bool(described["is_sparse"]),
        start=arrays.get("start"),
        target=described["target"],
        rows_fitted=int(described["rows_fitted"]),
        capacity=int(described["capacity"]),
    )
    fill(_records(state), arrays)
    if state.columns.lags:
        fill_array(state.columns.lags.ring, arrays, "lags")
    state.learner.check_state()
    return state


def save_filter(
    path: str | os.PathLike[str],
    taps: int,
    rule: Rule,
    start: Samples | None,
    state: FilterState | None,
) -> None:
    """Write a filter. Its `start` goes among the arrays, because it may be complex."""
    spec = state and state.spec
    described = spec and {
        "channels": spec.channels,
        "dtype": spec.dtype.name,
        "capacity": spec.capacity,
    }
    header = {
        "task": "filter",
        "settings": {"taps": taps, "rule": _spell(rule)},
        "state": state and described and described | {"names": state.names},
    }
    arrays = to_arrays(_filter_records(state)) if state else {}
    file.write(path, header, arrays if start is None else arrays | {"start": start})


def restore_filter(fresh: FilterState, arrays: Arrays) -> FilterState:
    """Fill a state that was built from the header. Kernels check no bounds, so check here."""
    fill(_filter_records(fresh), arrays)
    fresh.adapter.check_state()
    return fresh


def _records(state: State) -> dict[str, Record]:
    return {"learner": state.learner, "metrics": state.head, "imputer": state.means}


def _filter_records(state: FilterState) -> dict[str, Record]:
    return {"filter": state.adapter, "delay_line": state.line}


def _spell(rule: Rule) -> str:
    if type(rule) not in RULES:
        raise InputError(
            f"{type(rule).__name__} is not in the registry, so it could not be loaded."
        )
    return repr(rule)


def _describe(state: State) -> dict[str, Any]:
    columns = state.columns
    return {
        "rule": _spell(state.rule),
        "is_sparse": state.is_sparse,
        "target": state.target,
        "rows_fitted": state.rows_fitted,
        "capacity": state.capacity,
        "labels": state.labels and _describe_labels(state.labels),
        "columns": {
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
        },
    }


def _describe_labels(labels: Labels) -> dict[str, Any]:
    return {"classes": labels.places, "placeholder": labels.vacant, "is_closed": labels.is_closed}


def _restore_labels(described: dict[str, Any]) -> Labels:
    return Labels(described["classes"], described["placeholder"], described["is_closed"])


def _restore_columns(described: dict[str, Any], options: Options) -> Columns:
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
