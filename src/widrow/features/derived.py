"""The columns that a model makes for itself: the parts of dates, and earlier targets."""

from dataclasses import replace

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.columns import Columns, date_parts
from widrow.features.levels import MISSING
from widrow.io.dates import holds_dates, hours_and_weekdays
from widrow.io.table import Column, Table


def with_derived(columns: Columns, table: Table, targets: Floats | None, *, learns: bool) -> Table:
    """Add them to a table that `columns` has matched. Only a call that `learns` changes those.

    Without `targets`, a lag that falls among these same rows is NaN.
    """
    for name, levels in columns.categories.items():
        if levels.features.keys() == {MISSING} and holds_dates(table.columns.get(name)):
            problem = "It holds dates, but was empty in the first rows, and so became categories."
            raise InputError(f"{problem} Start afresh from a row that has a date.", column=name)
    made: dict[str, Column] = {}
    present = None if table.present is None else dict(table.present)
    for name in (name for name in columns.dates if name in table.columns):
        try:
            *parts, orders = hours_and_weekdays(table.columns[name], name, columns.dates[name])
        except InputError as error:
            if present and error.row is not None:
                error.row = int(present[name][error.row])
            raise
        made |= dict(zip(date_parts(name), parts, strict=True))
        if present:
            present |= dict.fromkeys(date_parts(name), present[name])
        if learns:
            columns.dates[name] = orders
    if columns.lags:
        series = np.full(table.length, np.nan) if targets is None else targets[:, 0]
        made |= columns.lags.columns(series)
        if present is not None:
            present |= dict.fromkeys(columns.lags.steps, np.arange(table.length))
        if learns:
            columns.lags.extend(series)
    return replace(table, columns=table.columns | made, present=present) if made else table
