"""Reading and writing sound files in blocks, through libsndfile."""

import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from widrow.errors import InputError, notify
from widrow.io.samples import MOST_CHANNELS, as_samples
from widrow.jit.math import Samples
from widrow.persist.atomic import replacing

HIGHEST_RATE = 1_000_000

_BLOCK = 1 << 16
_UNKNOWN_LENGTH = 2**63 - 1
FORMATS = {".wav": "WAV", ".flac": "FLAC", ".aiff": "AIFF", ".aif": "AIFF", ".w64": "W64"}

# The sample formats that are kept. Others are compressed, and would lose more at each pass.
_BITS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32, "ULAW": 16, "ALAW": 16}
_FLOAT_BITS = {"FLOAT": 32, "DOUBLE": 64}
_EXTENSIBLE, _MASK_OFFSET = b"\xfe\xff", 40  # WAVEX's format tag; where libsndfile puts the mask
_LONGEST_TAG = {"WAV": 2000, "WAVEX": 2000, "RF64": 2000, "AIFF": 2000, "W64": 0}
"""In bytes. libsndfile writes longer ones, and then can't read them, or even the file."""
_LARGEST_WAV = 2**32 - 2**20


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read if it may, which upsets the decoders of MP3 and FLAC."""

    def seekable(self) -> bool:
        return False


class Sound:
    """An open sound file."""

    def __init__(self, file: Any, name: str, header: "_Header") -> None:
        self._file, self.name = file, name
        self.rate: int = file.samplerate
        self.channels: int = file.channels
        self.format: str = file.format
        self.subtype: str = file.subtype
        self.tags: dict[str, str] = {
            tag: text for tag, text in file.copy_metadata().items() if text
        }
        self.channel_mask = header.channel_mask
        self.length: int | None = None if file.frames == _UNKNOWN_LENGTH else file.frames
        self.position = 0
        if self.channels > MOST_CHANNELS or self.rate > HIGHEST_RATE:
            raise InputError(
                f"{name} has {self.channels:,} channels at {self.rate:,} Hz, and may have up to"
                f" {MOST_CHANNELS:,} at {HIGHEST_RATE:,} Hz. Split it, or lower its rate."
            )
        if header.is_cut_short:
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
            return self._file.read(min(_BLOCK, 32 * _BLOCK // self.channels), always_2d=True)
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
        header = _read_header(stream)
        try:
            # libsndfile closes a descriptor that it fails to read, so it gets one of its own.
            file = stack.enter_context(_Sequential(os.dup(stream.fileno())))
        except soundfile.LibsndfileError:
            problem = "not a sound file, or is damaged" if _size(stream) else "empty"
            raise InputError(f"{name} is {problem}. Pass a WAV or FLAC file.") from None
        yield Sound(file, name, header)


def names_sound(path: str) -> bool:
    """Whether the extension is that of a sound format."""
    return os.path.splitext(path)[1][1:].upper() in {"AIF", *soundfile.available_formats()}


def _size(stream: Any) -> int:
    return os.fstat(stream.fileno()).st_size


class _Header(NamedTuple):
    """What libsndfile does not report. It reads what is left of a file that was cut short."""

    is_cut_short: bool = False
    channel_mask: bytes = b""
    """Which loudspeaker each channel of a WAVEX file is for."""


def _read_header(stream: Any) -> _Header:
    """Walk the chunks of a WAV or AIFF file. W64, RF64 and AU state their sizes at the start."""
    start, size, mask, claimed, found = stream.read(28), _size(stream), b"", 0, 0
    magic = start[:4] if len(start) == 28 else b""
    if magic in (b"RIFF", b"RIFX", b"FORM"):
        position, layout = 12, "<4sI" if magic == b"RIFF" else ">4sI"
        while position + 8 <= size:
            stream.seek(position)
            name, length = struct.unpack(layout, stream.read(8))
            if name == b"fmt " and (fields := stream.read(24)).startswith(_EXTENSIBLE):
                mask = fields[20:]
            if name in (b"data", b"SSND") or not name.strip(b"\0"):
                claimed, found = length, size - position - 8
                break
            position += 8 + length + length % 2
    elif magic in (b"riff", b"RF64"):
        claimed, found = struct.unpack_from("<q", start, 16 if magic == b"riff" else 20)[0], size
    elif magic == b".snd":
        offset, claimed = struct.unpack_from(">II", start, 4)
        found = size - offset
    os.lseek(stream.fileno(), 0, os.SEEK_SET)  # a buffered seek may leave the descriptor as it is
    # A program that writes to a pipe can't know the size, and claims about the most that fits.
    is_known = all(abs(claimed - 2**bits) > 2**16 for bits in (31, 32, 63))
    return _Header(is_known and claimed > found, mask)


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
            # libsndfile would turn the lowest step of µ-law and A-law into the highest.
            lowest = -full + self._file.subtype.endswith("LAW")
            samples = (steps.clip(lowest, full - 1) * 2 ** (32 - bits)).astype(np.int32)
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
                for tag, text in _tags(like, container, path).items():
                    setattr(file, tag, text)
                yield (writer := SoundWriter(file))
        except soundfile.LibsndfileError as error:
            raise InputError(
                f"{path} can't be written ({error.error_string.rstrip('.')}). Check that the disk"
                f" has room, and that {container} allows this rate ({like.rate:,} Hz) and number"
                f" of channels ({like.channels})."
            ) from None
        if container == "WAVEX" and stream.seekable():
            stream.seek(_MASK_OFFSET)
            stream.write(like.channel_mask)
    if writer.clipped:
        notify(
            f"{writer.clipped:,} of the samples in {path} are clipped: the peak is"
            f" {20 * np.log10(writer.peak):.1f} dB over full scale. To keep them, write a .wav"
            " file with `float`."
        )


def _tags(like: Sound, container: str, path: str) -> dict[str, str]:
    """Return the tags, each cut to the length that the format holds."""
    limit = _LONGEST_TAG.get(container)
    tags = {k: text.encode()[:limit].decode(errors="ignore") for k, text in like.tags.items()}
    for tag in (tag for tag in tags if limit and tags[tag] != like.tags[tag]):
        notify(f"The {tag} tag of {path} is cut to {limit:,} bytes.")
    return {tag: text for tag, text in tags.items() if text}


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
