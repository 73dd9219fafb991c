"""`widrow cancel` and `widrow dehum`: stream a file through a remover, and measure the change."""

import codecs
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import numpy as np

from widrow.cli.messages import progress_bar, tracking, within
from widrow.errors import InputError, Notice, notify, plural, quoted, quoted_list
from widrow.io.audio import Sound, names_sound, reading_sound, writing_sound
from widrow.io.block import Block, Dialect, located
from widrow.io.csv.rewrite import TextBlock
from widrow.io.reader import Reader
from widrow.io.resample import Aligned
from widrow.io.samples import SampleQueue, as_samples
from widrow.io.writer import opening
from widrow.jit.math import Samples
from widrow.signal.echo import RecordingEchoCanceller
from widrow.signal.hum import RecordingHumRemover

_METERED = 1 << 18  # numbers at a time


class Metered:
    """A remover whose output is compared with its input. Constant offsets don't count as power."""

    def __init__(
        self, process: Callable[[Samples], Samples], flush: Callable[[], Samples], channels: int
    ) -> None:
        self._process, self._flush, self._inputs = process, flush, SampleQueue(channels)
        self.samples, self._counts = 0, np.zeros(channels, np.int64)  # gaps are not in the counts
        # Running means and sums of squares, with rows for the input, output and difference.
        self._means, self._squares = np.zeros((2, 3, channels))

    def process(self, block: Samples) -> Samples:
        self._inputs.add(block)
        return self._measured(self._process(block))

    def flush(self) -> Samples:
        return self._measured(self._flush())

    def figures(self) -> dict[str, Any]:
        """Return the fall in level, and the level of what was taken out against what is left."""
        before, after, taken = self._squares.sum(axis=1).tolist()
        after = max(after, 1e-30 * before)
        has_changed = taken > 0 and before > 0
        return {
            "removed_db": 10 * math.log10(before / after) if has_changed else 0.0,
            "relative_db": 10 * math.log10(taken / after) if has_changed else None,
            "samples": self.samples,
        }

    def _measured(self, output: Samples) -> Samples:
        if not len(output):
            return output
        inputs, step = self._inputs.take(len(output)), max(_METERED // output.shape[1], 1)
        for start in range(0, len(output), step):
            given, left = inputs[start : start + step].T, output[start : start + step].T
            signals, is_known = np.array([given, left, given - left]), ~np.isnan(given)
            counts = is_known.sum(axis=1)
            means = np.sum(signals, axis=2, where=is_known) / np.maximum(counts, 1)
            shift, self._counts = means - self._means, self._counts + counts
            share = counts / np.maximum(self._counts, 1)
            self._means += shift * share
            self._squares += np.sum((signals - means[..., None]) ** 2, axis=2, where=is_known)
            self._squares += counts * shift**2 * (1 - share)
        self.samples += len(output)
        return output


def clean_sound(
    sound: Sound, remover: Metered, output: str, *, as_float: bool, doing: str
) -> dict[str, Any]:
    """Write the cleaned sound, and return the figures to report."""
    with writing_sound(output, sound, as_float=as_float) as writer, progress_bar(doing) as show:
        for block in sound.blocks():
            writer.write(remover.process(block))
            share = sound.position / sound.length if sound.length else None
            show(share, f"{timedelta(seconds=sound.position // sound.rate)} of sound")
        writer.write(remover.flush())
    shape = {"channels": sound.channels, "rate": sound.rate, "clipped": writer.clipped}
    return remover.figures() | shape


def in_words(figures: dict[str, Any]) -> str:
    removed, relative = figures["removed_db"], figures["relative_db"]
    change = f"{'rose' if removed < 0 else 'fell'} by {abs(removed):.1f} dB"
    return (
        f"The overall level {change if abs(removed) >= 0.1 else 'changed by under 0.1 dB'}."
        f"\nWhat was taken out is {abs(relative):.1f} dB {'weaker' if relative < 0 else 'stronger'}"
        " than what is left."
    )


def cancel_sound(
    microphone: str, reference: str, output: str, tail: float, as_float: bool
) -> dict[str, Any]:
    with reading_sound(microphone) as heard, reading_sound(reference) as played:
        canceller, aligned = _canceller(heard, played, tail), Aligned(played, heard)
        metered = Metered(
            lambda block: canceller.process(block, aligned.take(len(block))),
            canceller.flush,
            heard.channels,
        )
        figures = clean_sound(heard, metered, output, as_float=as_float, doing="Cancelling echo")
        aligned.finish()
    return {"delay": canceller.delay, "drift": canceller.drift} | figures


def _canceller(heard: Sound, played: Sound, tail: float) -> RecordingEchoCanceller:
    """Try the files' shapes on a canceller, and name the file in place of its argument."""
    try:
        canceller = RecordingEchoCanceller(heard.rate, tail=tail)
        canceller.process(np.zeros((0, heard.channels)), np.zeros((0, played.channels)))
    except InputError as error:
        problem = str(error).replace("reference has", f"{played.name} has")
        raise InputError(problem.replace("`rate`", f"The rate of {heard.name}")) from None
    return canceller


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
    if names := list(dict.fromkeys(map(reader.find, columns))):
        for name in (name for name in names if reader.types[name].unit):
            raise InputError("Its cells have units, which would be lost. Remove them.", column=name)
        return names
    numeric = [name for name, found in reader.types.items() if found[:2] == ("number", "")]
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
    waiting, ready = deque[TextBlock](), SampleQueue(len(names))
    gaps, first_gap = 0, ""

    def finished(cleaned: Samples) -> Iterator[str]:
        ready.add(cleaned)
        while waiting and waiting[0].table.length <= len(ready):
            block = waiting.popleft()
            old, new = _samples(block), ready.take(block.table.length)
            yield block.replaced(names, np.where(new == old, np.nan, new))

    for block in blocks:
        waiting.append(block)
        samples = _samples(block)
        if (has_gap := np.isnan(samples).any(axis=1)).any():
            gaps += int(has_gap.sum())
            first_gap = first_gap or block.location(int(has_gap.argmax()))
        yield from finished(remover.process(samples))
    yield from finished(remover.flush())
    if gaps:
        notify(
            f"A number is missing in {plural(gaps, 'row')}, first at {first_gap}."
            " Such a cell stays as it is, and still counts as a step in time."
        )


def _samples(block: Block) -> Samples:
    with within(block):
        named = block.table.columns.items()
        return np.column_stack([as_samples(quoted(k), cells, gaps=True) for k, cells in named])
