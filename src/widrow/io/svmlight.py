"""SVMlight, or LIBSVM: a target and then index:value for each feature that is not 0."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from widrow.errors import InputError, notify, quoted
from widrow.io import chunks
from widrow.io.arrow import as_array, as_arrow, as_mask, strings_over
from widrow.io.block import Block, Faults, normalize_name
from widrow.io.chunks import Chunk, Chunks
from widrow.io.table import Table
from widrow.io.values import ColumnType, Kind

MOST_INDEX = 1 << 24
_MOST_NAMED = 2_500

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf))"
_ENTRY = rf"\d+:{_NUMBER}"
_IGNORED = r"#.*|\sqid:\d+"
_START = re.compile(rf"(?:\s*+(?:#.*|{_NUMBER})\n)*+\s*{_NUMBER}[ \t]+(?:qid:|{_ENTRY}\s)".encode())


def is_svmlight(head: bytes) -> bool:
    return bool(_START.match(head))


class SvmLightSource:
    """Index j is the column "xj", and column j of each block's sparse matrix.

    So a file that counts from 1 has an x0 that is always 0, and nothing has to be guessed.
    """

    is_empty = False

    def __init__(self, text: Chunks, wanted: str | None) -> None:
        self._text = text
        self.target = wanted if wanted and normalize_name(wanted) in ("label", "target") else "y"
        indices = np.unique(self._block({}, Chunk(text.head, 1, None)).table.matrix.indices)
        names = [self.target, *(f"x{j}" for j in indices.tolist())]
        self.types = dict.fromkeys(names, ColumnType("number", is_numeric=True))

    def blocks(
        self, kinds: dict[str, Kind], *, adds_columns: bool = False, keep: Collection[str] = ()
    ) -> Iterator[Block]:
        if keep:
            raise InputError(f"{self._text.name} is SVMlight, which has no cells to `keep`.")
        if len(kinds) > _MOST_NAMED:
            raise InputError(
                f"{self._text.name}: Up to {_MOST_NAMED:,} sparse features can be read as named"
                " columns. List some in `features`, or drop the flags that go by columns."
            )
        return chunks.parsed(self._text.chunks(), partial(self._block, kinds))

    def _block(self, kinds: dict[str, Kind], chunk: Chunk) -> Block:
        import pyarrow.compute as pc
        from scipy.sparse import csr_array

        data = chunk.data
        if b"#" in data or b"qid" in data:
            data = re.sub(_IGNORED.encode(), b"", data)
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        lines = pc.ascii_trim_whitespace(strings_over(data, np.insert(ends, 0, 0)))
        used = np.flatnonzero(as_array(pc.binary_length(lines)))
        lines = lines.take(as_arrow(used))
        is_good = as_mask(pc.match_substring_regex(lines, rf"^{_NUMBER}(?:\s+{_ENTRY})*$"))
        faults = {row: _fault(lines[row].as_py()) for row in np.flatnonzero(~is_good).tolist()}

        good = pc.replace_substring(lines.filter(as_arrow(is_good)), ":", " ")
        words = pc.ascii_split_whitespace(good)
        numbers = as_array(pc.ascii_ltrim(words.flatten(), "+").cast(pa.float64()))
        starts = as_array(words.offsets)
        target, counts = np.full(len(used), np.nan), np.zeros(len(used) + 1, np.int64)
        target[is_good], counts[1:][is_good] = numbers[starts[:-1]], np.diff(starts) // 2
        (indices, values), bounds = (
            np.delete(numbers, starts[:-1]).reshape(-1, 2).T,
            counts.cumsum(),
        )
        indices = _checked(indices, bounds, faults)
        shape = len(used), indices.max(initial=0) + 1
        matrix = csr_array((np.ascontiguousarray(values), indices, bounds), shape)
        matrix.sum_duplicates()

        columns = {self.target: target} | self._named(matrix, [k for k in kinds if k[0] == "x"])
        table, unit = Table(len(used), columns, matrix), f"{self._text.name}, line"
        return Block(table, unit, chunk.line + used, chunk.share_read, faults)

    def _named(self, matrix: Any, names: list[str]) -> dict[str, Any]:
        if not names:
            return {}
        if any(f"x{j}" not in self.types for j in np.unique(matrix.indices).tolist()):
            notify(f"{self._text.name} has indices that its first rows lack. They are left out.")
        places = [int(name[1:]) for name in names]
        matrix.resize(matrix.shape[0], max(matrix.shape[1], max(places) + 1))
        return dict(zip(names, matrix[:, places].T.toarray("C"), strict=True))


def _checked(indices: Any, bounds: Any, faults: Faults) -> Any:
    is_huge = indices > MOST_INDEX
    error = InputError(f"An index may be up to {MOST_INDEX:,}. Number the features more tightly.")
    rows = np.searchsorted(bounds, np.flatnonzero(is_huge), side="right") - 1
    faults.update(dict.fromkeys(rows.tolist(), error))
    return np.where(is_huge, 0, indices).astype(np.int32)


def _fault(line: str) -> InputError:
    target, *entries = line.split() or [line]
    if not re.fullmatch(_NUMBER, target):
        return InputError(f"The target {quoted(target)} is not a number. Fix the row.")
    word = next((word for word in entries if not re.fullmatch(_ENTRY, word, re.ASCII)), line)
    return InputError(f"{quoted(word)} is not an index and a value, as in 7:0.5. Fix the row.")
