"""The work of `widrow dehum`: a sound file, or columns of a table, through the hum remover."""

import codecs
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from widrow.cli.messages import within
from widrow.cli.progress import tracking
from widrow.cli.work.cleaning import Metered, clean_sound
from widrow.errors import InputError, Notice, notify, plural, quoted, quoted_list
from widrow.io.audio.backlog import Backlog
from widrow.io.audio.sound import names_sound, reading_sound
from widrow.io.files.reader import Reader
from widrow.io.files.source import Block, Dialect, located
from widrow.io.files.text_block import TextBlock
from widrow.io.files.writer import opening
from widrow.io.samples import as_samples
from widrow.jit.math import Samples
from widrow.signal.hum import RecordingHumRemover


def dehum_sound(file: str, output: str, mains: float | None, as_float: bool) -> dict[str, Any]:
    with reading_sound(file) as sound:
        try:
            remover = RecordingHumRemover(sound.rate, mains=mains)
        except InputError as error:
            raise located(error, sound.name) from None
        metered = Metered(remover.process, remover.flush, sound.channels)
        figures = clean_sound(sound, metered, output, as_float=as_float, doing="Removing hum")
    return {"frequency": remover.usual_frequency} | figures


def dehum_table(
    file: str, output: str, columns: list[str], rate: float, mains: float | None, dialect: Dialect
) -> dict[str, Any]:
    """Copy the file's text, with new numbers in the cells of these columns."""
    if names_sound(output) or output.lower().endswith(".parquet"):
        raise InputError(f"A table is written as text, as it was read. Name a .csv, not {output}.")
    remover = RecordingHumRemover(rate, mains=mains)
    with ExitStack() as stack:
        # Opening tells of title lines and unnamed columns that it leaves out. Here they are kept.
        with warnings.catch_warnings(action="ignore", category=Notice):
            wanted = next(iter(columns), None)
            reader = stack.enter_context(Reader([file], wanted, dialect, remedy="Fix the cell."))
        name = "standard input" if file == "-" else file
        names = _chosen(reader, columns, name)
        metered = Metered(remover.process, remover.flush, len(names))
        stream = codecs.getwriter(dialect.encoding or "utf-8")(stack.enter_context(opening(output)))
        blocks = reader.blocks(dict.fromkeys(names, "number"))
        tracked = stack.enter_context(tracking(blocks, "Removing hum"))
        for text in _cleaned(_unbroken(tracked, name), names, metered):
            stream.write(text)
    shape = {"channels": len(names), "rate": rate, "columns": names}
    return {"frequency": remover.usual_frequency} | metered.figures() | shape


def _chosen(reader: Reader, columns: list[str], file: str) -> list[str]:
    if columns:
        return list(dict.fromkeys(map(reader.find, columns)))
    numeric = [name for name, kind in reader.kinds.items() if kind == "number"]
    if len(numeric) != 1:
        listed = quoted_list(numeric or list(reader.kinds))
        raise InputError(f"Name the column of {file} to clean in `column`. It has {listed}.")
    return numeric


def _unbroken(blocks: Iterable[Block], file: str) -> Iterator[TextBlock]:
    """Refuse a blank row among the samples: whether it took up time can't be known."""
    first_row, blank = None, None
    for block in blocks:
        if not isinstance(block, TextBlock):
            raise InputError(
                f"{file} is not delimited text, which alone is copied. Save it as CSV."
            )
        first_row = first_row or next(iter(block.positions), None)
        blank = blank or next((n for n in block.blank_rows() if first_row and n > first_row), None)
        if blank and len(block.positions) and block.positions[-1] > blank:
            raise InputError(
                f"{block.unit} {blank}: This row is blank. If it stands for a missing sample,"
                " write NaN in it. If not, delete it."
            )
        yield block
    if first_row is None:
        raise InputError(f"{file} has a header but no rows.")


def _cleaned(blocks: Iterable[TextBlock], names: list[str], remover: Metered) -> Iterator[str]:
    """Yield each block's new text, once the remover has caught up with its rows."""
    waiting, ready, bridge = deque[TextBlock](), Backlog(len(names)), _Bridge()

    def finished(cleaned: Samples) -> Iterator[str]:
        ready.add(cleaned)
        while waiting and waiting[0].table.length <= len(ready):
            block = waiting.popleft()
            old, new = _samples(block), ready.take(block.table.length)
            yield block.replaced(names, np.where(np.isnan(old) | (new == old), np.nan, new))

    for block in blocks:
        waiting.append(block)
        yield from finished(remover.process(bridge.filled(block)))
    yield from finished(remover.flush())
    if bridge.first_gap:
        notify(
            f"A number is missing in {plural(bridge.rows, 'row')}, first at {bridge.first_gap}."
            " Such a cell stays as it is, and still counts as a step in time."
        )


def _samples(block: Block) -> Samples:
    with within(block):
        named = block.table.columns.items()
        return np.column_stack([as_samples(quoted(k), cells, gaps=True) for k, cells in named])


class _Bridge:
    """Holds the last number through a gap, so that the samples after it keep their time."""

    def __init__(self) -> None:
        self.rows, self.first_gap = 0, ""
        self._last: Samples | None = None

    def filled(self, block: Block) -> Samples:
        samples = _samples(block)
        if not len(samples):
            return samples
        gaps, channels = np.isnan(samples), np.arange(samples.shape[1])
        if gaps.any():
            self.rows += int(gaps.any(axis=1).sum())
            self.first_gap = self.first_gap or block.place(int(gaps.any(axis=1).argmax()))
            first = np.nan_to_num(samples[gaps.argmin(axis=0), channels])
            held = np.vstack([first if self._last is None else self._last, samples])
            latest = np.maximum.accumulate(~gaps * np.arange(1, len(held))[:, None])
            samples = held[latest, channels]
        self._last = samples[-1]
        return samples
