"""How often the intervals of models with lags hold the truth, on real load and demand."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np
import pandas as pd

import widrow as wd
from benchmarks.streams import FOLDER

HEADINGS = [
    "series",
    "lags",
    "rule",
    "90%, all day",
    "95%, all day",
    "90%, a day on",
    "95%, a day on",
]
_FIRST_ROWS = 2_000
CASES = [
    ("elec2", "nswdemand", 48, (1, 2, 48, 336), "RLS()"),
    ("elec2", "nswdemand", 48, (1, 48), "RLS()"),
    ("bike_hourly", "cnt", 24, (1, 24, 168), "RLS()"),
    ("elec2", "nswdemand", 48, (1, 2, 48, 336), "MLP()"),
    ("elec2", "nswdemand", 48, (1, 2, 48, 336), "Auto()"),
]
"""The file, the column, the rows in a day, the lags and the rule."""


def coverage() -> Iterator[list[str]]:
    return starmap(_coverage, CASES)


def _coverage(name: str, column: str, day: int, lags: tuple[int, ...], rule: str) -> list[str]:
    """Each forecast is for one day, and starts a row later in the day than the one before."""
    y = pd.read_csv(FOLDER.parent / "league" / f"{name}.csv.gz")[column].to_numpy(float)
    X, model, held = np.empty((len(y), 0)), wd.Regressor(rule, lags=lags), []
    model.learn(X[:_FIRST_ROWS], y[:_FIRST_ROWS])
    for start in range(_FIRST_ROWS, len(y) - day, day + 1):
        truth, learned = y[start : start + day], slice(start, start + day + 1)
        ends = (model.predict_interval(X[:day], level) for level in (0.9, 0.95))
        held.append([(low <= truth) & (truth <= high) for low, high in ends])
        model.learn(X[learned], y[learned])
    shares = np.mean(held, axis=0)
    figures = [f"{share:.1%}" for share in (*shares.mean(axis=1), *shares[:, -1])]
    return [f"{name}, `{column}`", ", ".join(map(str, lags)), f"`{rule}`", *figures]
