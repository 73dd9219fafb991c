"""Reading and writing sound files in blocks, through libsndfile."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from widrow.errors import InputError, notify
from widrow.io.samples import MOST_CHANNELS, as_samples
from widrow.jit.math import Samples
from widrow.persist.atomic import replacing

HIGHEST_RATE = 1_000_000

_BLOCK = 1 << 16
_UNKNOWN_LENGTH = 2**63 - 1
# libsndfile reads what is left of a file that was cut short, and tells only its log.
_WRONG_SIZE = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")
FORMATS = {".wav": "WAV", ".flac": "FLAC", ".aiff": "AIFF", ".aif": "AIFF", ".w64": "W64"}

# The sample formats that are kept. Others are compressed, and would lose more at each pass.
_BITS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32, "ULAW": 16, "ALAW": 16}
_FLOAT_BITS = {"FLOAT": 32, "DOUBLE": 64}
_LARGEST_WAV = 2**32 - 2**20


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


class SoundWriter:
    """Takes samples × channels, with full scale at ±1, and counts those that it has to clip."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.clipped, self.peak = 0, 0.0

    def write(self, samples: Samples) -> None:
        if len(samples) and (bits := _BITS.get(self._file.subtype)):
            # libsndfile would round down, which adds an offset of half a step.
            full = 2.0 ** (bits - 1)
            steps = np.rint(samples * full)
            self.clipped += int(np.count_nonzero((steps < -full) | (steps >= full)))
            self.peak = max(self.peak, samples.max(), -samples.min())
            samples = (steps.clip(-full, full - 1) * 2 ** (32 - bits)).astype(np.int32)
        self._file.write(samples)


@contextmanager
def writing_sound(path: str, like: Sound, *, as_float: bool) -> Iterator[SoundWriter]:
    """Write a file that appears only once it is whole. Its extension gives its format."""
    container, subtype = _encoding(path, like, as_float)
    with replacing(path) as stream:
        try:
            descriptor = os.dup(stream.fileno())
            with soundfile.SoundFile(
                descriptor, "w", like.rate, like.channels, subtype, format=container
            ) as file:
                for tag, text in like.tags.items() if container != "W64" else ():
                    setattr(file, tag, text)
                yield (writer := SoundWriter(file))
        except soundfile.LibsndfileError as error:
            raise InputError(
                f"{path} can't be written ({error.error_string.rstrip('.')}). Check that the disk"
                f" has room, and that {container} allows this rate ({like.rate:,} Hz) and number"
                f" of channels ({like.channels})."
            ) from None
    if writer.clipped:
        notify(
            f"{writer.clipped:,} of the samples in {path} are clipped: the peak is"
            f" {20 * np.log10(writer.peak):.1f} dB over full scale. To keep them, write a .wav"
            " file with `float`."
        )


def _encoding(path: str, like: Sound, as_float: bool) -> tuple[str, str]:
    """Return the file's format, and the format of its samples."""
    if not (container := FORMATS.get(Path(path).suffix.lower())):
        name = "standard output" if path == "-" else path
        raise InputError(
            f"Sound can't be written to {name}. Name a .wav, .flac, .aiff or .w64 file."
        )
    subtype, bits = "FLOAT" if as_float else like.subtype, _BITS | _FLOAT_BITS
    if subtype not in bits or not soundfile.check_format(container, subtype):
        if as_float:
            raise InputError(f"{path} can't hold floats. Write a .wav file, or leave out `float`.")
        subtype = "PCM_16" if bits.get(subtype, 24) <= 16 else "PCM_24"
        notify(f"The samples of {like.name} are {like.subtype}; those of {path} will be {subtype}.")
    if (like.length or 0) * like.channels * bits[subtype] // 8 > _LARGEST_WAV:
        if container == "AIFF":
            raise InputError(f"{path} would pass AIFF's limit of 4 GB. Write a .wav file.")
        return "RF64" if container == "WAV" else container, subtype
    return "WAVEX" if (container, like.format) == ("WAV", "WAVEX") else container, subtype
