"""The fits of many groups, as one table and one picture."""

import html
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from widrow import display
from widrow.curves import intervals
from widrow.curves.result import CurveFit, Intervals
from widrow.errors import plural, quoted_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PROFILED, _MOST_PROFILED_JOINTLY = 100, 8
"""Past this many groups, the table doesn't check each one's intervals. With shared parameters,
each check refits every group."""


class CurveFits(Mapping[Any, CurveFit]):
    """A mapping from each group to its `CurveFit`. It prints as a table."""

    def __init__(self, fits: dict[Any, CurveFit], by: str, shared: Sequence[str]) -> None:
        self._fits, self._by, self._shared = fits, by, list(shared)
        self._first = max(fits.values(), key=lambda fit: fit.converged)
        self._own = [name for name in self._first._problem.curve.free if name not in shared]

    def __getitem__(self, group: Any) -> CurveFit:
        return self._fits[group]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def aic(self) -> float:
        """That of all the fitted groups as one model, for comparing choices of `shared`."""
        if self._shared or math.isnan(self._first.aic):
            return self._first.aic
        totals = [fit._solution.misfit for fit in self.values() if not math.isnan(fit.rss)]
        rss, _, rows, rank, _ = map(sum, zip(*totals, strict=True))
        return intervals.aic(rss, rows, rank)

    def _profile_intervals(self) -> tuple[Intervals, dict[Any, Intervals]]:
        """Return the 95% intervals of the shared parameters, and those of each group's own."""
        own = {group: fit._intervals(self._own, 0.95) for group, fit in self.items()}
        return self._first._intervals(self._shared, 0.95), own

    def to_frame(self) -> Any:
        """Return a pandas frame with a row for each group: its parameters, and how its fit went."""
        import pandas as pd

        fits, columns = list(self.values()), dict[str, Any]()
        for name in self._first.params:
            columns[name] = [fit.params[name] for fit in fits]
            columns[f"{name}_std_error"] = [fit.std_errors[name] for fit in fits]
        for name in "rss", "converged", "message":
            columns.setdefault(name, [getattr(fit, name) for fit in fits])
        columns.setdefault("rows", [len(fit._problem.data) for fit in fits])
        return pd.DataFrame(columns, index=pd.Index(list(self), name=self._by, tupleize_cols=False))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each group's data and curve: together if they are few, and else in a grid."""
        from widrow.plot.curve import draw_groups

        axes = {fit._axis()[0] for fit in self.values() if fit.converged} or {
            self._first._axis()[0]
        }
        name = axes.pop() if len(axes) == 1 else None
        drawings = {}
        for group, fit in self.items():
            data = fit._problem.data
            x = data.y - fit.residuals if name is None else data.x[name]
            label = f"{group}" if fit.converged else f"{group} (failed)"
            drawings[label] = fit._drawing(name, x, 400 if len(self) < 50 else 80)
        labels = self._title(), name or "fitted", self._first._problem.data.y_name
        return draw_groups(ax, drawings, labels)

    def __repr__(self) -> str:
        notes = (textwrap.fill(display.printable(note), 100) for note in self._notes())
        parts = display.printable(self._title()), display.as_text(self._table()), "\n".join(notes)
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        title, *notes = (f"<p>{html.escape(text)}</p>" for text in (self._title(), *self._notes()))
        return "".join([title, display.as_html(self._table()), *notes])

    def _title(self) -> str:
        return f"{self._first._title()}, by {self._by}"

    def _table(self) -> display.Lines:
        lines = [
            [self._by, *(text for name in self._own for text in (name, "±")), "rows", "rss", ""]
        ]
        for group, fit in self.items():
            cells = [text for name in self._own for text in _spelled(fit, name)]
            ending = (
                f"{len(fit._problem.data):,}",
                display.figure(fit.rss),
                "failed" * (not fit.converged),
            )
            lines.append([str(group), *cells, *ending])
        return lines

    def _notes(self) -> Iterator[str]:
        first, curve = self._first, self._first._problem.curve
        converged = sum(fit.converged for fit in self.values())
        yield f"{converged:,} of {plural(len(self), 'group')} converged. ± is a standard error."
        if shared := [f"{name} = {' ± '.join(_spelled(first, name))}" for name in self._shared]:
            yield f"Shared: {', '.join(shared)}."
        if fixed := [f"{name} = {value:g}" for name, value in curve.fixed.items()]:
            yield f"Fixed: {', '.join(fixed)}."
        yield from self._warnings()
        lopsided = first._lopsided(self._shared)
        is_few = len(self) <= (_MOST_PROFILED_JOINTLY if self._shared else _MOST_PROFILED)
        for name in self._own if is_few else ():
            if groups := [group for group, fit in self.items() if fit._lopsided([name])]:
                lopsided.append(f"{name} in {quoted_list(groups, 5)}")
        if lopsided:
            yield f"A symmetric interval misleads for {'; '.join(lopsided)}. Use profile intervals."
        if self._shared and first._problem.loss is None:
            yield from self._unequal_noise()

    def _unequal_noise(self) -> Iterator[str]:
        """A heuristic: two groups' noise differs twofold, even at the near ends of 99.9% limits."""
        noises = []
        for group, fit in self.items():
            if fit.converged and (freedom := len(fit._problem.data) - len(self._own)) > 0:
                sums = special.chdtri(freedom, [0.001, 0.999])
                noises.append((*np.sqrt(fit.rss / sums), math.sqrt(fit.rss / freedom), group))
        if len(noises) > 1:
            quiet, loud = min(noises, key=itemgetter(1)), max(noises, key=itemgetter(0))
            if loud[0] > max(2 * quiet[1], 1e-9 * self._first._problem.size):
                yield (
                    f"The errors assume one noise for all, but it is {loud[2]:.3g} in"
                    f" {quoted_list([loud[3]])} and {quiet[2]:.3g} in {quoted_list([quiet[3]])}."
                    " A sigma for each row can allow for that."
                )

    def _warnings(self) -> Iterator[str]:
        """Yield each kind of warning once, with the groups that it is about."""
        groups: dict[str, list[Any]] = {}
        for group, fit in self.items():
            for warning in fit._troubles():
                groups.setdefault(warning, []).append(group)
        for warning, which in groups.items():
            yield f"For {self._by} {quoted_list(which, 10)}: {warning}"
        if (group := next((g for g in self if self[g]._can_swap()), None)) is not None:
            yield (
                "Each group has two equal fits, and they are chosen in the same way for all."
                f" For {self._by} {quoted_list([group])}: {self[group]._twin()}"
            )


def _spelled(fit: CurveFit, name: str) -> tuple[str, str]:
    value, error = fit.params[name], fit.std_errors[name]
    return display.to_error(value, error), display.figure(error, 3)
