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
from typing import Any

import pyarrow as pa

from widrow.errors import InputError

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
_ZIP, _OLD_WORKBOOK = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, RuntimeError)


def expanded(paths: Iterable[str]) -> list[str]:
    """Replace each pattern with its files, in an order that puts part2 before part10."""

    def in_order(path: str) -> list[Any]:
        return [int(s) if k % 2 else s for k, s in enumerate(re.split(r"([0-9]+)", path))]

    found = []
    for path in paths:
        if os.path.exists(path) or glob.escape(path) == path:
            found.append(path)
        elif matches := glob.glob(os.path.expanduser(path), recursive=True):
            found += sorted(matches, key=in_order)
        else:
            raise InputError(f"No file matches {path}.")
    return found


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def size_of(path: str) -> int | None:
    status = os.stat(sys.stdin.fileno() if path == "-" else path)
    if stat.S_ISDIR(status.st_mode):
        pattern = os.path.join(path, "*")
        raise InputError(f"{path}: Is a directory. Name its files, as in '{pattern}'.")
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
        """Return some bytes, or none at the end. It waits only until there are any."""
        # Python notices a signal that came just before a blocking read only once that returns.
        while not (self._has_peeked or self.is_ready(0.1)):
            pass
        self._has_peeked = False
        with self._reading():
            return bytes(self.stream.read1(most))

    def seekable(self) -> Any:
        """Return the contents for a format whose index is at its end. A pipe is read whole."""
        if self.stream is not self.file or self.size is None:
            with self._reading():
                self.stream, self.size = io.BytesIO(self.stream.read()), None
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
