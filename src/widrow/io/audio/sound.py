"""Reading sound files in blocks."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import soundfile

from widrow.errors import InputError
from widrow.io.samples import MOST_CHANNELS, as_samples
from widrow.jit.math import Samples

HIGHEST_RATE = 1_000_000

_BLOCK = 1 << 16
_UNKNOWN_LENGTH = 2**63 - 1
# libsndfile reads what is left of a file that was cut short, and tells only its log.
_WRONG_SIZE = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read if it may, which upsets the decoders of MP3 and FLAC."""

    def seekable(self) -> bool:
        return False


class Sound:
    """An open sound file."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self.name = file, name
        self.rate: int = file.samplerate
        self.channels: int = file.channels
        self.format: str = file.format
        self.subtype: str = file.subtype
        self.tags: dict[str, str] = file.copy_metadata()
        self.length: int | None = None if file.frames == _UNKNOWN_LENGTH else file.frames
        self.position = 0
        if self.channels > MOST_CHANNELS or self.rate > HIGHEST_RATE:
            raise InputError(
                f"{name} has {self.channels:,} channels at {self.rate:,} Hz, and may have up to"
                f" {MOST_CHANNELS} at {HIGHEST_RATE:,} Hz. Split it, or lower its rate."
            )
        if _is_cut_short(file.extra_info):
            raise self._damaged(file.frames)

    def blocks(self) -> Iterator[Samples]:
        """Yield finite samples × channels, with full scale at ±1."""
        while len(block := self._read()):
            try:
                as_samples("The sample", block if self.channels > 1 else block[:, 0])
            except InputError as error:
                raise InputError(error.at(self._place(self.position + (error.row or 0)))) from None
            self.position += len(block)
            yield block
        if not self.position:
            raise InputError(f"{self.name} has no samples. Check that it was recorded whole.")
        if self.format == "FLAC" and self.position < (self.length or 0):
            raise self._damaged(self.position)

    def _read(self) -> Any:
        try:
            return self._file.read(_BLOCK, always_2d=True)
        except soundfile.LibsndfileError:
            raise self._damaged(self.position) from None

    def _place(self, sample: int) -> str:
        return f"{self.name}, sample {sample:,} ({sample / self.rate:.3f} s)"

    def _damaged(self, sample: int) -> InputError:
        return InputError(
            f"{self.name} is cut short or damaged after {sample / self.rate:.3f} s."
            " Copy it again, or save what is left from a sound editor."
        )


@contextmanager
def reading_sound(path: str) -> Iterator[Sound]:
    """Open a file, or standard input for "-". A pipe goes through a temporary file."""
    name, source = ("standard input", sys.stdin.fileno()) if path == "-" else (path, path)
    with ExitStack() as stack:
        stream: Any = stack.enter_context(open(source, "rb", buffering=0, closefd=path != "-"))
        if stream.isatty():
            raise InputError(f"{name} is a terminal. Pipe a sound file in, or name one.")
        if not stream.seekable():
            pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, stream)
            stream.seek(0)
        try:
            # libsndfile closes a descriptor that it fails to read, so it gets one of its own.
            file = stack.enter_context(_Sequential(os.dup(stream.fileno())))
        except soundfile.LibsndfileError:
            problem = "not a sound file, or is damaged" if _size(stream) else "empty"
            raise InputError(f"{name} is {problem}. Pass a WAV or FLAC file.") from None
        yield Sound(file, name)


def names_sound(path: str) -> bool:
    """Whether the extension is that of a sound format."""
    return os.path.splitext(path)[1][1:].upper() in {"AIF", *soundfile.available_formats()}


def _size(stream: Any) -> int:
    return os.fstat(stream.fileno()).st_size


def _is_cut_short(log: str) -> bool:
    if not (sizes := _WRONG_SIZE.search(log)):
        return False
    claimed, found = map(int, sizes.groups())
    # A program that writes to a pipe can't know the size, and claims about 2 or 4 GiB.
    return claimed > found and min(abs(claimed - 2**31), abs(claimed - 2**32)) > 2**16
