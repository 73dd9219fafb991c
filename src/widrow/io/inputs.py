"""Opening input files: glob patterns, decompression and pipes."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import select
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from widrow.errors import InputError, notify
from widrow.memory import require_memory

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
_ZIP, _OLD_WORKBOOK = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_MARKER = re.compile(
    r"^_(?:SUCCESS|(?:common_)?metadata|started_|committed_)|^~\$|\.crc$|\$folder\$$"
)
_TABLE_NAME = re.compile(
    r"(?:\.(?:[ct]sv|dat|parq(?:uet)?|pq|(?:nd)?jsonl?|arrows?|feather|ipc|xls[xmb]?|ods|(?:lib)?svm)"
    r"|(?<!readme)(?<!licen[cs]e)\.txt|[/\\][^./\\]*\d[^./\\]*)(?:\.(?:gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)
_PART, _UNPACK = 1 << 24, "Its index is at its end, so save it as a plain file, and name that."
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, RuntimeError)


def expanded(paths: Iterable[str]) -> list[str]:
    """Replace each folder and pattern with its files, in an order that puts part2 before part10."""
    return [file for path in paths for file in _files(path)]


def _files(path: str) -> list[str]:
    is_pattern = not os.path.exists(path) and glob.escape(path) != path
    if path == "-" or not (is_pattern or os.path.isdir(path)):
        return [path]
    matches = glob.glob(os.path.expanduser(path), recursive=True) if is_pattern else [path]
    files = {file for match in matches for file in _beneath(match)}
    files = {file for file in files if not _is_marker(file)} or (files if is_pattern else set())
    tables = {file for file in files if _TABLE_NAME.search(file)}
    if tables and not is_pattern:
        for other in sorted(files - tables)[:1]:
            notify(f"Files such as {other} are not named as tables, so they are passed over.")
        files = tables
    if not files:
        raise InputError(f"No file matches {path}." if is_pattern else f"{path} holds no tables.")
    return sorted(files, key=_natural_order)


def _beneath(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif {"_delta_log", ".hoodie"}.intersection(names := os.listdir(path)):
        raise InputError(
            f"{path} is a Delta or Hudi table, whose files include deleted rows. Export it first."
        )
    else:
        for name in names:
            if "=" in name or not name.startswith(("_", ".")):
                yield from _beneath(os.path.join(path, name))


def _is_marker(path: str) -> bool:
    """Spark, Hive and Excel leave files such as _SUCCESS and ~$book.xlsx beside the data."""
    is_empty = os.path.isfile(path) and not os.path.getsize(path)
    return is_empty or bool(_MARKER.search(os.path.basename(path)))


def _natural_order(path: str) -> list[Any]:
    return [int(s) if k % 2 else s for k, s in enumerate(re.split(r"([0-9]+)", path))]


def partitions_of(path: str) -> dict[str, str]:
    """Return the columns that Hive's partitioning puts in a path, as in year=2024/region=N/."""
    pairs = (folder.partition("=") for folder in PurePath(path).parts[:-1])
    return {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, sign, value in pairs
        if name and sign
    }


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def size_of(path: str) -> int | None:
    status = os.stat(sys.stdin.fileno() if path == "-" else path)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


@dataclass
class Input:
    """An open file. `stream` has its contents, after any decompression."""

    name: str
    file: io.BufferedReader
    size: int | None
    stream: Any
    is_live: bool = False
    is_workbook: bool = False
    _has_peeked: bool = True
    """Whether bytes wait in the stream's buffer, where `select` can't see them."""

    @classmethod
    def open(cls, path: str, stack: ExitStack, *, may_be_live: bool) -> "Input":
        """`stack` closes it. A pipe that `may_be_live` is read as its lines come."""
        source = sys.stdin.fileno() if path == "-" else path
        file = stack.enter_context(open(source, "rb", closefd=path != "-"))  # noqa: SIM115
        self = cls(name_of(path), file, size_of(path), file)
        for magic, decompressor in _DECOMPRESSORS.items():
            if self.starts_with(magic):
                self.stream = stack.enter_context(decompressor(self.stream))
        if self.starts_with(_ZIP):
            self._unzip(stack)
        else:
            self.is_workbook = self.starts_with(_OLD_WORKBOOK)
        is_pipe = self.size is None and self.stream is file
        self.is_live = may_be_live and is_pipe and os.name == "posix"  # for select
        return self

    def starts_with(self, magic: bytes) -> bool:
        with self._reading():
            return bool(self.stream.peek(len(magic)).startswith(magic))

    def read(self, most: int) -> bytes:
        """Return some bytes, or none at the end. A live pipe waits only until there are any."""
        # Python notices a signal that came just before a blocking read only once that returns.
        while not (self._has_peeked or self.is_ready(0.1)):
            pass
        self._has_peeked = False
        with self._reading():
            return bytes(self.stream.read1(most) if self.is_live else self.stream.read(most))

    def is_at_end(self) -> bool:
        """Whether nothing is left. Of a live pipe that isn't known until a read finds nothing."""
        with self._reading():
            return not (self.is_live or self.stream.peek(1))

    def seekable(self) -> Any:
        """Return the contents for a format whose index is at its end. A pipe is read whole."""
        if self.stream is not self.file or self.size is None:
            with self._reading():
                whole = io.BytesIO()
                while part := self.stream.read(_PART):
                    require_memory(whole.tell() / 4, f"Reading the rest of {self.name}", _UNPACK)
                    whole.write(part)
            whole.seek(0)
            self.stream, self.size = whole, None
        return self.stream

    def is_ready(self, seconds: float) -> bool:
        """Wait this long for more to read. Only a live pipe is ever not ready."""
        return not self.is_live or bool(select.select([self.file], [], [], max(seconds, 0))[0])

    def share_read(self) -> float | None:
        return self.file.tell() / self.size if self.size else None

    def _unzip(self, stack: ExitStack) -> None:
        whole = self.seekable()
        with self._reading():
            archive = stack.enter_context(zipfile.ZipFile(whole))
            names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/", n)]
            if {"[Content_Types].xml", "mimetype"}.intersection(names):
                self.is_workbook = True
                whole.seek(0)
            elif len(names) == 1:
                self.stream = stack.enter_context(archive.open(names[0]))
            else:
                raise InputError(f"{self.name} holds {len(names)} files, not one. Unzip it.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            reason = str(error).rstrip(".")
            raise InputError(f"{self.name} is damaged or cut short: {reason}.") from None
