"""A progress bar, for a terminal only."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from widrow.io.source import Block


@contextmanager
def tracking(blocks: Iterator[Block], doing: str) -> Iterator[Iterator[Block]]:
    """Pass blocks through, and count each one when the next is asked for."""
    if not sys.stderr.isatty():
        yield blocks
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(doing),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rows]:,} rows"),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None, rows=0)

        def counted() -> Iterator[Block]:
            rows = 0
            for block in blocks:
                yield block
                rows, share = rows + block.table.length, block.share_read
                bar.update(task, total=share and 1.0, completed=share, rows=rows)

        yield counted()
