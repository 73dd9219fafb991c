"""The checks on a command's outputs, made before any work so that a slip destroys nothing."""

import mimetypes
import os
import re
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from widrow.errors import InputError
from widrow.persist.atomic import is_stream

_SIGNATURES = {
    "a model": rb"PK\x03\x04.{26}header\.npy",
    "a picture": rb"\x89PNG|%PDF|\xff\xd8\xff|GIF8|<\?xml.*<svg|<svg",
    "sound": rb"RIF[FX]|RF64|riff.\x91|FORM....AIF|fLaC|OggS|ID3[\2-\4]|\.snd",
    "a C header": rb"\s*(/\*|//|#(ifndef|pragma|include|define)\b)",
    "a table": rb"PAR1|\x1f\x8b|BZh\d|\xfd7zXZ|\xff\xfe|\xfe\xff",
    "an archive or a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
}
_SUFFIXES = {
    "a model": (".npz",),
    "a picture": (".png", ".pdf", ".svg"),
    "sound": (".wav", ".flac", ".aiff", ".aif", ".w64"),
    "a C header": (".h",),
    "something else": (".c", ".md", ".r", ".toml", ".yaml", ".yml", ".jsonl", ".ipynb"),
}
"""These count only for a file with no signature, such as a damaged one."""
_TABLE_TYPES = (None, "text/csv", "text/tab-separated-values", "text/plain")
PREDICTIONS = "a table of predictions"


def check_outputs(outputs: Iterable[tuple[str | None, str]], inputs: Iterable[str | None]) -> None:
    """Take each output's path, with what it will hold: a key of `_SIGNATURES`, or `PREDICTIONS`.

    An output may replace only a file of its own kind that the command does not otherwise use.
    """
    from widrow.io.inputs import expanded

    taken = {_identity(path, sys.stdin) for path in expanded(filter(None, inputs))} - {None}
    for path, kind in outputs:
        if path is None:
            continue
        if (identity := _identity(path, sys.stdout)) in taken:
            name = "Standard output" if path == "-" else path
            raise InputError(f"{name} is already in use by this command. Write to another file.")
        taken |= {identity} - {None}
        if path != "-" and not is_stream(path):
            _check_replaceable(path, kind)


def _identity(path: str, standard: object) -> object:
    """Return what all the names of a regular file share, and None for a pipe or a device."""
    if path != "-" and not os.path.exists(path):
        return os.path.realpath(path)
    with suppress(OSError, AttributeError):  # a standard stream may be closed, or not a file
        file = standard.fileno() if path == "-" else path  # type: ignore[attr-defined]
        if os.path.isfile(file):
            return os.stat(file).st_dev, os.stat(file).st_ino
    return None


def _check_replaceable(path: str, kind: str) -> None:
    target = Path(os.path.realpath(path))
    if target.is_dir() or not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"{path} can't be written. Name a file in a folder that exists.")
    if not (target.exists() and target.stat().st_size):
        return
    if not os.access(target, os.W_OK):
        raise InputError(f"{path} is read-only. Write to another file.")
    found = _contents(path)
    if (found, kind) == ("a table", PREDICTIONS) and not _holds_data(path):
        return
    if found != kind:
        raise InputError(
            f"{path} holds {found}, and would be replaced by {kind}. Write to another file, or"
            " delete this one first."
        )


def _contents(path: str) -> str:
    with open(path, "rb") as file:
        start = file.read(1000)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    for kind, suffixes in _SUFFIXES.items():
        if path.lower().endswith(suffixes):
            return kind
    is_table = b"\0" not in start and mimetypes.MimeTypes().guess_type(path)[0] in _TABLE_TYPES
    return "a table" if is_table else "something else"


def _holds_data(path: str) -> bool:
    """Whether a table has rows of the user's own, and so is not the output of an earlier run."""
    from widrow.io.block import Dialect
    from widrow.io.reader import Reader

    reader = Reader([path], "prediction", Dialect())
    with suppress(InputError), warnings.catch_warnings(action="ignore"), reader:
        is_remark = reader.is_empty or [*reader.kinds.values()] == ["text"]
        return not ("prediction" in reader.kinds or is_remark)
    return True
