"""Estimates with their errors."""

import html
import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from widrow import display
from widrow.arrays import Floats
from widrow.errors import quoted_list
from widrow.settings import number

confidence_level = number("between 0 and 1, such as 0.95", lambda level: 0 < level < 1)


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
    """The names whose estimates the data can't tell from a blend of the others'."""
    _title: str = ""
    _heading: str = "feature"
    _groups: tuple[str, ...] = ("weight",)
    """The heading of each row of estimates."""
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
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.abs(self.estimates) / self.std_errors
        return np.asarray(2 * special.stdtr(self.degrees_of_freedom, -ratios))

    def intervals(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Return the low and the high ends of the estimates' confidence intervals."""
        reach = half_widths(self.std_errors, self.degrees_of_freedom, level)
        return self.estimates - reach, self.estimates + reach

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [display.printable(self._title), self._body()]))

    def _repr_html_(self) -> str:
        title, *remarks = (f"<p>{html.escape(text)}</p>" for text in (self._title, *self._notes()))
        return "".join([title, *map(display.as_html, self._tables(None)), *remarks])

    def _body(self, most: int | None = None) -> str:
        """Return the tables, with up to `most` lines each, and what there is to say of them."""
        notes = (textwrap.fill(display.printable(note), 100) for note in self._notes())
        return "\n\n".join(
            filter(None, [*map(display.as_text, self._tables(most)), "\n".join(notes)])
        )

    def _tables(self, most: int | None) -> Iterator[display.Lines]:
        estimates, names = np.atleast_2d(self.estimates), self.names[:most]
        if not names:
            return
        if np.isnan(self.std_errors).all():
            lines = zip(names, estimates.T.tolist(), strict=False)
            yield [
                [self._heading, *self._groups],
                *([k, *map(display.figure, v)] for k, v in lines),
            ]
            return
        columns = np.array([self.estimates, self.std_errors, self.p_values, *self.intervals()])
        by_group = columns.reshape(5, *estimates.shape).transpose(1, 2, 0).tolist()
        for group, figures in zip(self._groups, by_group, strict=True):
            headings = [self._heading, group, "std error", "p-value", "2.5%", "97.5%"]
            yield [headings, *(self._line(k, *v) for k, v in zip(names, figures, strict=False))]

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
