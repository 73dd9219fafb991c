"""Writing a sound file in the likeness of another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from widrow.errors import InputError, notify
from widrow.io.audio.sound import Sound
from widrow.jit.math import Samples
from widrow.persist.atomic import replacing

FORMATS = {".wav": "WAV", ".flac": "FLAC", ".aiff": "AIFF", ".aif": "AIFF", ".w64": "W64"}

# The sample formats that are kept. Others are compressed, and would lose more at each pass.
_BITS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32, "ULAW": 16, "ALAW": 16}
_FLOAT_BITS = {"FLOAT": 32, "DOUBLE": 64}
_LARGEST_WAV = 2**32 - 2**20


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
