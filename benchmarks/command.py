"""The command's speed and memory, as whole processes."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Race, check_same, output_and_peak, race

WIDROW = str(Path(sys.executable).with_name("widrow"))
EXAMPLE = str(Path(__file__).parents[1] / "examples" / "rides.csv")

_PANDAS = """
import json, sys
import pandas as pd
from sklearn.linear_model import SGDRegressor
X = pd.get_dummies(pd.read_csv(sys.argv[1], engine=sys.argv[2]), dtype=float)
y = X.pop("y")
model = SGDRegressor(penalty=None, max_iter=1, tol=None, shuffle=False).fit(X, y)
print(json.dumps({"weights": dict(zip(X, model.coef_))}))
"""


def write_csv(path: Path, rows: int = 1_750_000) -> None:
    """Write about 300 MB: 20 columns of numbers, 2 of text, and a target."""
    random = np.random.default_rng(0)
    X, (shop, day) = random.normal(size=(rows, 20)), random.integers(0, [[12], [7]], (2, rows))
    frame = pl.DataFrame(X, schema=[f"x{j}" for j in range(20)]).with_columns(
        shop="shop" + pl.Series(shop).cast(str),
        day="d" + pl.Series(day).cast(str),
        y=X @ random.normal(size=20) + 0.1 * shop - 0.2 * day + random.normal(size=rows),
    )
    frame.write_csv(path, float_precision=4)


def large_file() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder) / "large.csv")
        work = f"`widrow learn` on a {path.stat().st_size / 1e6:.0f} MB CSV"
        ours, *peers = race(
            partial(output_and_peak, WIDROW, "learn", str(path), "--target=y", "--json"),
            partial(output_and_peak, sys.executable, "-c", _PANDAS, str(path), "c"),
            partial(output_and_peak, sys.executable, "-c", _PANDAS, str(path), "pyarrow"),
            rounds=3,
        )
    for engine, peer in zip(("c", "pyarrow"), peers, strict=True):
        weights = (json.loads(timed.result[0])["weights"] for timed in (ours, peer))
        check_same(*([w[f"x{j}"] for j in range(20)] for w in weights), 0.05)  # SGD's own noise
        name = f"pandas (`{engine}` engine) and `SGDRegressor`, in {peer.result[1]:,.0f} MB"
        yield Race(f"{work}, in {ours.result[1]:.0f} MB", name, ours.seconds, peer.seconds)


def start_up() -> Iterator[Race]:
    run = partial(partial, subprocess.run, check=True, capture_output=True)
    helping, learning, peer = race(
        run([WIDROW, "--help"]),
        run([WIDROW, "learn", EXAMPLE, "--target=fare"]),
        run([sys.executable, "-c", "import sklearn.linear_model"]),
    )
    name = "`import sklearn.linear_model`"
    yield Race("`widrow --help`", name, helping.seconds, peer.seconds)
    yield Race("`widrow learn` on 2,000 rows", name, learning.seconds, peer.seconds)


def races() -> Iterator[Race]:
    yield from large_file()
    yield from start_up()
