"""Text from a file or a live pipe, in chunks of whole lines that threads parse in parallel."""

import codecs
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from widrow.errors import InputError
from widrow.io.block import Block
from widrow.io.inputs import Input
from widrow.io.table import SAMPLE_ROWS

LONGEST_RECORD = 16_000_000
"""In bytes: a line, or the lines that a quoted cell spans."""

_CHUNK = 3 << 20
_THREADS = 2
_FIRST_WAIT, _WAIT = 0.5, 0.02
"""How many seconds a live pipe is buffered: for the type inference, and for each later chunk."""

Reframe = Callable[[bytes, bool], bytes]
"""Takes the next bytes and whether they are the last, and moves their line ends."""


class Chunk(NamedTuple):
    """Whole lines of UTF-8, each ending in LF. A chunk with none is a pause in a live pipe."""

    data: bytes
    line: int
    share_read: float | None
    is_last: bool = False


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


class Chunks:
    """Holds the first lines in `head`, for a reader to look at before it asks for `chunks`."""

    def __init__(self, source: Input, encoding: str | None, reframe: Reframe | None = None) -> None:
        self._reframe = reframe
        self.name, self._input, self._encoding = source.name, source, encoding or "UTF-8"
        try:
            " ".encode(self._encoding)
        except (LookupError, UnicodeError):
            raise InputError(f'There is no encoding "{encoding}". Try cp1252 or utf-16.') from None
        codec = codecs.lookup(self._encoding)
        self._decoder = codec.name != "utf-8" and codec.incrementaldecoder("surrogateescape")
        self._line, self._rest, self._is_after_cr, self._has_ended = 1, b"", False, False
        self._error: InputError | None = None
        self.head = self._read(0, must_wait=True).removeprefix(codecs.BOM_UTF8)
        if b"\0" in self.head[:2]:  # UTF-16 without its mark would pass as UTF-8
            raise self._not_text(self.name)
        deadline = time.monotonic() + _FIRST_WAIT
        while self._line <= 3 * SAMPLE_ROWS and len(self.head) < LONGEST_RECORD:
            if not (more := self._read(deadline - time.monotonic(), must_wait=False)):
                break
            self.head += more

    def wait_until(self, is_enough: Callable[[str], bool]) -> None:
        """Add to a live pipe's `head` while it is too short to tell what its rows are."""
        while self._input.is_live and self._line <= SAMPLE_ROWS and not self._has_ended:
            if len(self.head) > _CHUNK or is_enough(self.head.decode()):
                break
            self.head += self._read(_FIRST_WAIT, must_wait=True)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the head, and then the rest. A pipe may never end, so no thread waits on one."""
        return self._chunks() if self._input.size is None else _read_ahead(self._chunks())

    def _chunks(self) -> Iterator[Chunk]:
        data = self.head
        yield self._chunk(data, 1)
        while self._error or not self._has_ended:
            line, data = self._line, self._read(_WAIT, must_wait=not data)
            yield self._chunk(data, line)

    def _chunk(self, data: bytes, line: int) -> Chunk:
        return Chunk(data, line, self._input.share_read(), self._has_ended and not self._error)

    def _read(self, seconds: float, *, must_wait: bool) -> bytes:
        """Return a full chunk, or the lines that arrive in time. `must_wait` waits for one."""
        if self._error:
            raise self._error
        parts, size, deadline = [self._rest], len(self._rest), time.monotonic() + seconds
        whole = 0  # the size of the lines that have ended
        while not (self._has_ended or (whole and size >= _CHUNK)):
            left = deadline - time.monotonic()
            is_late = self._input.is_live and whole and left < 0
            if is_late or ((whole or not must_wait) and not self._input.is_ready(left)):
                break
            try:
                more = self._more()
                self._check_length(size - whole + more.find(b"\n") % (len(more) + 1))
            except InputError as error:
                if not whole:
                    raise
                self._error = error  # the lines before it come first
                break
            if self._has_ended and (more or size > whole) and not more.endswith(b"\n"):
                more += b"\n"
            whole = size + end if (end := more.rfind(b"\n") + 1) else whole
            parts.append(more)
            size += len(more)
        data = b"".join(parts)
        data, self._rest = self._valid(data[:whole]), data[whole:]
        self._line += count_lines(data)
        return data

    def _more(self) -> bytes:
        """Read on, as UTF-8 with LF for any line end. What does not decode is left invalid."""
        data = self._input.read(_CHUNK)
        self._has_ended = not data or self._input.is_at_end()
        if self._decoder:
            try:
                data = self._decoder.decode(data, self._has_ended).encode(errors="surrogatepass")
            except UnicodeError:
                raise self._not_text(self.name) from None
        is_split = self._is_after_cr and data.startswith(b"\n")
        self._is_after_cr, data = data.endswith(b"\r"), data[is_split:]
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
        return self._reframe(data, self._has_ended) if self._reframe else data

    def _check_length(self, length: int) -> None:
        if length > LONGEST_RECORD:
            raise InputError(
                f"{self.name}, line {self._line}: A line may have up to {LONGEST_RECORD:,} bytes."
                " Check that this is a table, with a line for each row."
            )

    def _valid(self, data: bytes) -> bytes:
        """Return the lines before any that is not UTF-8, and defer its error to the next read."""
        try:
            if not data.isascii():
                data.decode()
        except UnicodeDecodeError as error:
            data = data[: data.rfind(b"\n", 0, error.start) + 1]
            self._error = self._not_text(f"{self.name}, line {self._line + count_lines(data)}")
            if not data:
                raise self._error from None
        return data

    def _not_text(self, place: str) -> InputError:
        return InputError(
            f"{place}: This is not {self._encoding} text. Save the table as UTF-8, or name its"
            ' encoding, as in `encoding="cp1252"` or `encoding="utf-16"`.'
        )


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Read and decompress the next chunk on another thread."""
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, chunks, None)
        while (chunk := following.result()) is not None:
            following = pool.submit(next, chunks, None)
            yield chunk


def parsed(chunks: Iterable[Chunk], parse: Callable[[Chunk], Block]) -> Iterator[Block]:
    """Parse a few chunks ahead on other threads. A pause in a live pipe flushes them."""
    ahead = deque[Future[Block]]()
    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            for chunk in chunks:
                if chunk.data:
                    ahead.append(pool.submit(parse, chunk))
                while len(ahead) > (_THREADS if chunk.data else 0):
                    yield ahead.popleft().result()
        except InputError:
            yield from (future.result() for future in ahead)  # these rows came before the error
            raise
        while ahead:
            yield ahead.popleft().result()
