"""A call's signals, checked against each other and against the filter."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.numbers import sample_weights
from widrow.io.objects import as_row, as_table
from widrow.io.samples import as_samples
from widrow.io.table import Coded, Opaque, Table, as_numbers, no_such_column
from widrow.jit.math import Samples

UNWEIGHTED = np.empty(0)
_NAMED_ROWS = "iloc", "_asdict", "columns"
"""What marks a pandas row, a named tuple, and a frame of one row."""


class Signals(NamedTuple):
    x: Samples
    """Samples × channels."""
    names: list[str] | None
    """Of the channels, if they came with names."""
    targets: Samples
    sample_weights: Floats

    @property
    def form(self) -> tuple[int, np.dtype[Any], list[str] | None]:
        """The number of channels, the type that holds all the signals, and the names."""
        return self.x.shape[1], np.result_type(self.x, self.targets), self.names


def signals(x: Any, y: Any, sample_weight: Any, known_names: list[str] | None) -> Signals:
    """With no `y`, every target is missing."""
    names = None
    if channels := _named_channels(x):
        names = known_names or list(channels)
        x = _side_by_side(channels, names)
    x = as_samples("x", x)
    x = x[:, None] if x.ndim == 1 else x
    targets = np.full(len(x), np.nan, x.dtype) if y is None else as_samples("y", y, gaps=True)
    if targets.shape[1:] not in ((), (1,)):
        raise InputError(f"y has shape {targets.shape}, but a filter has one output. Use one each.")
    if len(targets) != len(x):
        hint = " If each row of x is a channel, transpose it." if x.shape[1] > 1 else ""
        raise InputError(f"x has {len(x)} samples and y has {len(targets)}. Give one each.{hint}")
    checked = UNWEIGHTED if sample_weight is None else sample_weights(sample_weight, len(x))
    return Signals(x, names, targets.ravel(), checked)


def one_sample(sample: Any) -> Any:
    """Return a sample as a signal. A dict or a frame's row keeps its channels' names."""
    has_names = isinstance(sample, Mapping) or any(hasattr(sample, a) for a in _NAMED_ROWS)
    return as_row(sample) if has_names else [sample]


def _named_channels(x: Any) -> dict[str, Any]:
    """Return the channels of a frame, a dict or a list of dicts. Other signals have no names."""
    if isinstance(x, Mapping):  # as it is, since a table holds no complex arrays
        return {str(name): cells for name, cells in x.items()}
    x = x.collect() if hasattr(x, "collect") else x
    is_frame = hasattr(x, "columns")
    if not (is_frame or (isinstance(x, list | tuple) and x and isinstance(x[0], Mapping))):
        return {}
    table = as_table(x)
    for name, rows in (table.present or {}).items():
        if len(rows) < table.length:
            raise InputError("Some samples lack this channel. Give each all of them.", column=name)
    if is_frame and not isinstance(x, Table):  # a table is real, and in double precision
        labels = getattr(x, "column_names", x.columns)
        own = {str(label): x[label] for label in labels}
        return table.columns | {k: v for k, v in own.items() if _is_kept(v)}
    return table.columns


def _is_kept(column: Any) -> bool:
    return np.asarray(column[:0]).dtype in (np.float32, np.complex64, np.complex128)


def _side_by_side(channels: dict[str, Any], names: list[str]) -> Samples:
    if missing := [name for name in names if name not in channels]:
        raise no_such_column(missing[0], channels)
    columns = [_cells(channels[name], name) for name in names]
    if len({column.shape for column in columns}) > 1 or columns[0].ndim != 1:
        raise InputError("The channels of x differ in shape. Give each one number a sample.")
    return np.column_stack(columns)


def _cells(column: Any, name: str) -> Samples:
    if isinstance(column, Coded):  # `as_samples` judges the values, which may be complex
        return np.array(column.values, object).take(column.codes)
    return as_numbers(column, name, "") if isinstance(column, Opaque) else np.asarray(column)


def starting_weights(start: Any, taps: int) -> Samples:
    """Check `start`, and return it as channels × taps."""
    try:
        weights = np.array(start, complex if np.iscomplexobj(start) else float, ndmin=2)
    except (TypeError, ValueError):
        weights = np.array(np.nan)
    if weights.shape[1:] != (taps,) or not len(weights) or not (abs(weights) < 1e30).all():
        raise InputError(
            f"`start` must hold {taps} finite numbers, one for each tap, or channels × taps."
        )
    return weights


def path_taps(path: Any, most: int) -> Samples:
    """Check `secondary_path`."""
    taps = as_samples("`secondary_path`", path)
    if taps.ndim != 1 or not 0 < len(taps) <= most or not taps.any():
        raise InputError(
            f"`secondary_path` must list the taps of one path: up to {most:,}, and not all 0."
        )
    return taps.astype(np.result_type(taps, float))
