"""Estimates with their standard errors, as a table, and Wald tests of them."""

import html
import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from widrow import display
from widrow.arrays import Floats
from widrow.errors import InputError, quoted, quoted_list
from widrow.settings import number

confidence_level = number("between 0 and 1, such as 0.95", lambda level: 0 < level < 1)
_MOST_LEVELS, _FOLDED_LEVELS = 25, 5
"""A column with more levels than the first prints only as many as the second."""


def half_widths(std_errors: Floats, degrees_of_freedom: float, level: float) -> Floats:
    """Return how far an interval reaches to each side. Infinite freedom gives the normal one."""
    tail = (1 - confidence_level("level", level)) / 2
    return std_errors * -float(special.stdtrit(degrees_of_freedom, tail))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary:
    """What was estimated, and how well. It prints as a table. What is not known is NaN.

    For a classifier of many classes, the arrays have a row for each.
    """

    names: list[str]
    estimates: Floats
    std_errors: Floats
    degrees_of_freedom: float = math.nan
    """Of Student's t. Infinite where the errors are normal ones, as for logistic regression."""
    rank: int | None = None
    r_squared: float = math.nan
    noise: float = math.nan
    """The estimated standard deviation of a target about its true mean."""
    dependent: list[str] = field(default_factory=list)
    """The names whose estimates the data can't tell from a linear combination of the others'."""
    log_likelihood: float = math.nan
    dispersion: float = math.nan
    """Pearson's χ² over its degrees of freedom. For least squares, that is `noise` squared."""
    _root: Floats | None = None
    """Rows of estimates × names × any: G, such that the covariance is GGᵀ."""
    _is_joint: bool = True
    """Whether `_root` gives the covariance between the rows of estimates too."""
    _by_column: Mapping[str, list[int]] = field(default_factory=dict)
    """The places of the names that each input column has a part in."""
    _levels: Mapping[str, list[int]] = field(default_factory=dict)
    """The places of the names of each list of levels."""
    _title: str = ""
    _heading: str = "feature"
    _groups: tuple[str, ...] = ("weight",)
    """The heading of each row of estimates."""
    _classes: tuple[Any, ...] = ()
    _references: frozenset[str] = frozenset()
    _remark: str = ""

    @classmethod
    def _of_remark(cls, title: str, remark: str) -> "Summary":
        """Return the summary of what has no estimates."""
        nothing = np.empty(0)
        return cls(names=[], estimates=nothing, std_errors=nothing, _title=title, _remark=remark)

    @property
    def p_values(self) -> Floats:
        """Two-sided, for the hypothesis that the true value is 0."""
        return np.asarray(2 * special.stdtr(self.degrees_of_freedom, -np.abs(self._t_values)))

    @property
    def covariance(self) -> Floats:
        """Of the estimates: names × names, or one such for each of many classes."""
        shape = *self.estimates.shape, len(self.names)
        if self._root is None:
            return np.where(np.eye(len(self.names)), self.std_errors[..., None] ** 2, np.nan)
        root = np.where(np.isnan(np.atleast_2d(self.std_errors))[..., None], np.nan, self._root)
        return np.asarray(root @ root.transpose(0, 2, 1)).reshape(shape)

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in statsmodels, the noise's variance is not counted."""
        return 2 * (self.rank or 0) - 2 * self.log_likelihood

    def intervals(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Return the low and the high ends of the estimates' confidence intervals."""
        reach = half_widths(self.std_errors, self.degrees_of_freedom, level)
        return self.estimates - reach, self.estimates + reach

    def test(self, *columns: str) -> tuple[float, float]:
        """Test that all these columns' weights are 0. Return Wald's statistic and its p-value.

        A column's weights include its levels, products and crosses. One of `names` stands for
        itself. The statistic is F, or χ² where the errors are normal ones.
        """
        places = sorted({place for column in columns for place in self._places_of(str(column))})
        places = [place for place in places if self.names[place] not in self._references]
        if not places:
            raise InputError("Name at least one column to test, which has a weight of its own.")
        if dependent := [self.names[j] for j in places if self.names[j] in self.dependent]:
            raise InputError(
                f"The rows don't determine {quoted_list(dependent, 5)}, so there is no test."
                " Leave out the columns that repeat others."
            )
        if self._root is None or not self._is_joint or np.isnan(self.std_errors).all():
            raise InputError(f"A test needs the weights' joint covariance. {self._remark}".strip())
        errors = np.atleast_2d(self.std_errors)[:, places]
        is_free = ~np.isnan(errors)  # a softmax fixes its first class's weights at 0
        with np.errstate(divide="ignore", invalid="ignore"):
            t_values = np.atleast_2d(self._t_values)[:, places][is_free]
            root = self._root[:, places][is_free] / errors[is_free][:, None]
        if not (
            np.isfinite(root).all() and np.linalg.matrix_rank(root, rtol=1e-8) == len(root) > 0
        ):
            return math.nan, math.nan  # there is no noise, or there are too few clusters
        chi_square = float(np.sum(np.linalg.lstsq(root, t_values)[0] ** 2))
        if self.degrees_of_freedom == math.inf:
            return chi_square, float(special.chdtrc(len(root), chi_square))
        f = chi_square / len(root)
        return f, float(special.fdtrc(len(root), self.degrees_of_freedom, f))

    def to_frame(self) -> Any:
        """Return the table as a pandas frame, by name. Many classes add a level to its index."""
        import pandas as pd

        low, high = self.intervals()
        figures = self.estimates, self.std_errors, self._t_values, self.p_values, low, high
        headings = "estimate", "std_error", "t_value", "p_value", "low", "high"
        index = pd.Index(self.names, name="name")
        if self.estimates.ndim > 1:
            index = pd.MultiIndex.from_product([self._classes, self.names], names=["class", "name"])
        return pd.DataFrame(dict(zip(headings, map(np.ravel, figures), strict=True)), index=index)

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [display.printable(self._title), self._body()]))

    def _repr_html_(self) -> str:
        title, *remarks = (f"<p>{html.escape(text)}</p>" for text in (self._title, *self._notes()))
        return "".join([title, *map(display.as_html, self._tables(self._listing())), *remarks])

    @property
    def _t_values(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimates / self.std_errors

    def _places_of(self, column: str) -> list[int]:
        for places in self._by_column, self._levels:
            if column in places:
                return places[column]
        if column not in self.names:
            known = quoted_list(self._by_column or self.names, 10)
            raise InputError(f"There is no column {quoted(column)} to test. There are {known}.")
        return [self.names.index(column)]

    def _listing(self, *, folds: bool = True) -> list[int | str]:
        """Return the place of each name to print, and a line for each run of levels left out."""
        lines: dict[int, int | str] = {place: place for place in range(len(self.names))}
        for column, places in self._levels.items():
            if folds and len(places) > _MOST_LEVELS:
                first, *rest = places[_FOLDED_LEVELS:]
                lines[first] = f"({1 + len(rest):,} more of {column})"
                for place in rest:
                    del lines[place]
        return list(lines.values())

    def _body(self, listing: list[int | str] | None = None) -> str:
        """Return the tables, and what there is to say of them."""
        tables = self._tables(self._listing() if listing is None else listing)
        notes = (textwrap.fill(display.printable(note), 100) for note in self._notes())
        return "\n\n".join(filter(None, [*map(display.as_text, tables), "\n".join(notes)]))

    def _tables(self, listing: list[int | str]) -> Iterator[display.Lines]:
        if not listing:
            return
        estimates, groups = np.atleast_2d(self.estimates), self._groups
        if np.isnan(self.std_errors).all():
            yield [
                [self._heading, *groups],
                *(
                    [j, *[""] * len(groups)]
                    if isinstance(j, str)
                    else [self.names[j], *map(display.figure, estimates[:, j])]
                    for j in listing
                ),
            ]
            return
        columns = np.array([self.estimates, self.std_errors, self.p_values, *self.intervals()])
        by_group = columns.reshape(5, *estimates.shape).transpose(1, 2, 0).tolist()
        for group, figures in zip(groups, by_group, strict=True):
            yield [
                [self._heading, group, "std error", "p-value", "2.5%", "97.5%"],
                *(
                    [j, *[""] * 5] if isinstance(j, str) else self._line(self.names[j], *figures[j])
                    for j in listing
                ),
            ]

    def _line(self, name: str, estimate: float, error: float, p: float, *ends: float) -> list[str]:
        if name in self._references:
            return [name, "0", "reference", "", "", ""]
        spread = "dependent" if name in self.dependent else display.figure(error, 3)
        chance = "<0.0001" if p < 1e-4 else f"{p:.4f}" if p == p else ""
        value, low, high = (display.to_error(value, error) for value in (estimate, *ends))
        return [name, value, spread, chance, low, high]

    def _notes(self) -> Iterator[str]:
        freedom = self.degrees_of_freedom if 0 < self.degrees_of_freedom < math.inf else math.nan
        facts = {
            "R²": display.figure(self.r_squared, 6),
            "noise": display.figure(self.noise),
            "rank": "" if self.rank is None else f"{self.rank:,}",
            "degrees of freedom": display.figure(freedom),
        }
        if known := [f"{name} {value}" for name, value in facts.items() if value]:
            yield ", ".join(known)
        if self.dependent:
            yield (
                f"Dependent: {quoted_list(self.dependent, 10)}. Other values of"
                " these fit the data just as well, so they have no error bars."
            )
        if self._remark:
            yield self._remark
