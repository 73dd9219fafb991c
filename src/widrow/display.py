"""Figures and tables, for a terminal and for a notebook."""

import html
import math
from collections.abc import Sequence

Lines = Sequence[Sequence[str]]
"""A table's cells. The first line has the headings, and the first column has names."""


def printable(text: str) -> str:
    """Keep a file's control characters from acting on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def figure(value: complex, digits: int = 5) -> str:
    """Spell a number, with no exponent if it is easier to read without. NaN is left blank."""
    if value != value:
        return ""
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def to_error(value: float, error: float) -> str:
    """Spell an estimate to five digits, or to as many as reach its error's second."""
    if not (0 < error < abs(value) < math.inf):
        return figure(value)
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return figure(value, min(max(digits, 5), 14))


def as_text(lines: Lines) -> str:
    cells = [[printable(cell) for cell in line] for line in lines]
    first, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
    spaced = ([name.ljust(first), *map(str.rjust, figures, rest)] for name, *figures in cells)
    return "\n".join("   ".join(line).rstrip() for line in spaced)


def as_html(lines: Lines) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row(line, "td") for line in lines[1:])
    return f"<table><thead>{row(lines[0], 'th')}</thead><tbody>{body}</tbody></table>"


def known(value: float) -> float | None:
    """Return a figure as JSON can hold it."""
    return value if math.isfinite(value) else None
