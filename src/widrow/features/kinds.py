"""The kinds of term, and a model's columns as part of a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from widrow.features.absent_keys import AbsentKeys
from widrow.features.columns import Columns
from widrow.features.crosses import Cross
from widrow.features.dates import DateNumbers, DateParts
from widrow.features.hashed import Hashed
from widrow.features.lags import Lags
from widrow.features.missing import MissingFlag, PresentFlag
from widrow.features.numbers import Numbers, Products
from widrow.features.one_hot import OneHot
from widrow.features.options import Options
from widrow.features.terms import FeatureSpace, Indicator, Term
from widrow.features.words import Words
from widrow.persist.schema import Arrays

KINDS: list[type[Term]] = [
    *(Hashed, DateParts, DateNumbers, Words, OneHot),
    *(Numbers, Products, AbsentKeys, Lags, Cross, MissingFlag, PresentFlag),
]
"""The first to claim a new column gets it. One that none claims is numbers, or is left out."""


def to_file(columns: Columns) -> tuple[dict[str, Any], Arrays]:
    """Return the header's `columns`, and the terms' arrays."""
    terms, arrays = [], {}
    for k, term in enumerate(columns.terms):
        entries = term.to_saved()
        for key in [key for key in entries if isinstance(entries[key], np.ndarray)]:
            arrays[f"terms.{k}.{key}"] = entries.pop(key)
        terms.append({"kind": term.kind, **entries})
    header = {
        "is_named": columns.is_named,
        "matrix_width": columns.matrix_width,
        "room": columns.space.room,
        "is_raw": columns.space.is_raw,
        "inputs": list(columns.inputs.items()),
        "roles": list(columns.roles.items()),
        "interactions": columns.interactions,
        "left_out": columns.left_out,
        "terms": terms,
    }
    return header, arrays


def from_file(header: Mapping[str, Any], arrays: Arrays, options: Options) -> Columns:
    """Undo `to_file`. Kernels check no bounds, so every index is checked here."""
    kinds, terms = {kind.kind: kind for kind in KINDS}, []
    for k, entries in enumerate(header["terms"]):
        prefix = f"terms.{k}."
        own = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
        terms.append(kinds[entries["kind"]].from_saved(entries | own))
    space = FeatureSpace(0, int(header["room"]), options.max_levels, bool(header["is_raw"]))
    columns = Columns(
        options,
        header["is_named"],
        space,
        terms,
        inputs=dict(header["inputs"]),
        roles=dict(header["roles"]),
        interactions=list(map(tuple, header["interactions"])),
        left_out=header["left_out"],
    )
    if not (_is_gapless(columns) and _adds_up(columns)):
        raise ValueError("its columns don't add up")
    if header["matrix_width"]:
        if columns.features or not columns.is_plain:
            raise ValueError("its columns don't add up")
        columns.widen(header["matrix_width"])
    return columns


def _is_gapless(columns: Columns) -> bool:
    """Count the features, and return whether they are numbered from 0, each once."""
    runs = [term.features() for term in columns.terms]
    spans = [*{(run.start, len(run)) for run in runs if isinstance(run, range)}]
    spans += [(feature, 1) for run in runs if not isinstance(run, range) for feature in run]
    return all(first == columns.space.allocate(size) for first, size in sorted(spans))


def _adds_up(columns: Columns) -> bool:
    """Whether each column has its term, and each term its columns."""
    if list(map(type, columns.terms[:3])) != [Numbers, Products, AbsentKeys]:
        return False
    numeric, lags = columns.numeric, columns.lags
    uses = dict.fromkeys(numeric, "numeric")
    uses |= {term.name: term.use for term in columns.terms if term.use and len(term.columns) == 1}
    uses = {name: role for role, name in columns.roles.items()} | uses
    read = {name for term in columns.terms for name in term.columns}
    return (
        uses == columns.inputs | columns.made()
        and read <= uses.keys()
        and (lags.steps if lags else ()) == columns.options.lags
        and all(t.carrier is None or t.carrier in numeric for t in columns.of_kind(Indicator))
        and len(columns.numbers.centre) <= len(numeric)
        and all(
            len(monomial) > 1 and min(monomial) >= 0 and max(monomial) < len(numeric)
            for monomial in columns.products.by_factors
        )
    )
