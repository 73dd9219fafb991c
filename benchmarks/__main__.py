"""Print the tables of docs/performance.md. `benchmarks/run` installs the peers first."""

import argparse
import itertools
import os
import platform
from collections.abc import Iterable, Iterator
from ctypes.util import find_library
from importlib.metadata import version

from benchmarks import (
    columns,
    command,
    cores,
    curves,
    defaults,
    echo,
    exact,
    filters,
    fits,
    forecasts,
    hum,
    league,
    library,
    nist,
    nonlinear,
    optimizers,
    rows,
    scores,
)
from benchmarks.measure import Race
from benchmarks.streams import FOLDER

PACKAGES = """
numba numpy scikit-learn pandas polars-ols river vowpalwabbit padasip pyroomacoustics adafilt
glum statsmodels lmfit scipy lightgbm
"""
RACES = {
    "passes": library.races,
    "exact": exact.races,
    "rows": rows.races,
    "defaults": defaults.races,
    "command": command.races,
    "fits": fits.races,
    "svm": nonlinear.svm_races,
    "mlp": nonlinear.network_races,
    "filters": filters.races,
    "echo": echo.races,
    "curves": curves.races,
    "cores": cores.races,
}
"""The groups of lines in the table of speed. Each takes a multiple of its usual size."""


def print_table(headings: list[str], lines: Iterable[list[str]]) -> None:
    for cells in itertools.chain([headings, ["---"] * len(headings)], lines):
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def in_units(seconds: float, per: int) -> str:
    if per > 1:
        return f"{seconds / per * 1e9:,.{int(seconds / per < 1e-8)}f} ns"
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def ratio(race: Race) -> str:
    times = race.theirs / race.ours
    text = f"{times:,.{int(times < 20)}f}×"
    return (text if times >= 1 else f"**{text}**") + (f" ({race.remark})" if race.remark else "")


def speed_lines(groups: list[str], is_large: bool) -> Iterator[list[str]]:
    for group in groups:
        usual, large = list(RACES[group](1)), list(RACES[group](10)) if is_large else []
        for race, larger in itertools.zip_longest(usual, large):
            ours, theirs = in_units(race.ours, race.per), in_units(race.theirs, race.per)
            limit = f"{race.limit.name}, {in_units(race.limit.seconds, race.per)}"
            leads = ratio(race), ratio(larger) if larger else ""
            yield [race.work, ours, limit, f"{race.peer}, {theirs}", *leads]


def print_speed(groups: list[str], is_large: bool) -> None:
    lines = speed_lines(groups, is_large)
    print_table(["work", "widrow", "the limit", "the peer", "as fast", "at 10× the size"], lines)


def print_digits() -> None:
    if FOLDER.is_dir():
        headings = ["correct digits", "weights", "standard errors", "scikit-learn's weights"]
        print_table(headings, nist.scores())


def print_nonlinear() -> None:
    print_table(["work", "widrow", "the peer"], nonlinear.scores())


def print_optima() -> None:
    lines = itertools.chain(curves.scores(), optimizers.scores())
    print_table(["problems", "widrow", "SciPy"], lines)


def print_scenes() -> None:
    if FOLDER.is_dir():
        lines = itertools.chain(echo.scores(), hum.scores(), filters.scores())
        print_table(["scene", "median", "worst", "the peer's median"], lines)
    else:
        print(f"The recordings are not in {FOLDER.parent}, so the scenes are left out.\n")


def print_rules() -> None:
    print_table(["ns a row", "`Regressor`", "`Classifier`"], library.rule_costs())
    print_table(["ns a sample", "32 taps", "256", "4,096"], filters.rule_costs())


def print_league() -> None:
    if not FOLDER.is_dir():
        print(f"The league is not in {FOLDER.parent}, so its tables are left out.\n")
        return
    headings = ["stream", "rows", "the best peer", "its loss", "`Auto`", "the linear default"]
    print_table(headings, league.scores())
    print_table(["learner", "µs a row", "as long as `Auto`"], league.speeds())
    print_table(["held-out loss", "`Auto`", "LightGBM", "ratio"], league.fits())
    headings = ["intervals", "90%, next row", "95%", "90%, 1 to 24 rows ahead", "95%"]
    print_table(headings, league.coverage())
    print_table(["`Auto`", "measured"], itertools.chain(league.limits(), league.memory()))


def print_forecasts() -> None:
    if FOLDER.is_dir():
        print_table(forecasts.HEADINGS, forecasts.coverage())


def print_scores() -> None:
    print_table(["test loss", "one pass", "batch optimum", "excess"], scores.on_wide_rows())


def print_columns() -> None:
    if FOLDER.is_dir():
        print_table(["stream", "columns added", "mean absolute error"], columns.on_streams())
    peers = ["Vowpal Wabbit", "with 2²⁰ slots"]
    print_table(["users in the click log", "widrow", *peers], columns.on_click_logs())
    print_table(["rows", "users", "peak memory"], columns.memory())


TABLES = {
    "rules": print_rules,
    "league": print_league,
    "forecasts": print_forecasts,
    "scores": print_scores,
    "columns": print_columns,
    "digits": print_digits,
    "nonlinear": print_nonlinear,
    "scenes": print_scenes,
    "optima": print_optima,
}


def main() -> None:
    parts = ["speed", *RACES, *TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--large", action="store_true", help="time ten times the sizes too")
    arguments = parser.parse_args()
    chosen = arguments.parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown part: {unknown.pop()}")
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}\n")
    for name in "liquid", "speexdsp":
        if not find_library(name):
            print(f"lib{name} is not installed, so its lines are left out.\n")
    if groups := [group for group in RACES if {group, "speed"} & set(chosen)]:
        print_speed(groups, arguments.large)
    for name in TABLES:
        if name in chosen:
            TABLES[name]()


if __name__ == "__main__":
    main()
