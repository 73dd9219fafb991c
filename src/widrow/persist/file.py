"""The model file: NumPy's .npz, with a JSON header beside the arrays. Never a pickle."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from widrow.errors import InputError
from widrow.memory import NotEnoughMemory, explaining_memory, require_memory
from widrow.persist.atomic import replacing
from widrow.persist.migrate import VERSION, migrated
from widrow.persist.schema import Arrays

_MORE_MEMORY = "Open it where there is more."
_PICKLE = "a pickle, which could run code"
LARGEST_FILE, LARGEST_HEADER = 4_000_000_000, 400_000_000
"""In bytes, once any compression is undone."""


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: Arrays) -> None:
    """Write a model. A write that is cut short leaves the old file."""
    text = json.dumps({"format": "widrow", "version": VERSION, **header})
    named = 4 * len(text) + 128  # as NumPy stores text
    _check_size(path, named, named + sum(array.nbytes + 256 for array in arrays.values()))
    # Hashed slots may be nearly all zeros. Other numbers would shrink little, and slowly.
    cells = sum(array.size for array in arrays.values())
    is_hollow = cells > 2**16 + 20 * sum(map(np.count_nonzero, arrays.values()))
    with replacing(path) as file:
        save = np.savez_compressed if is_hollow else np.savez
        save(file, allow_pickle=False, header=np.array(text), **arrays)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Arrays]:
    """Return a model's header and arrays, as the present version has them."""
    with _opened(path) as archive:
        header = _header(archive, path)
        unpacked = sum(entry.file_size for entry in archive.zip.infolist())
        require_memory(2 * unpacked, f"Opening {path}", _MORE_MEMORY)
        arrays = {name: archive[name] for name in archive.files if name != "header"}
    with as_damage(path):
        return migrated(header, arrays)


@contextmanager
def as_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report what goes wrong in making sense of a file's contents as damage to the file."""
    try:
        with explaining_memory(f"Opening {path}", _MORE_MEMORY):
            yield
    except NotEnoughMemory:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {reason}. Restore it from a copy.") from None


def read_header(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the header as it was written, in whichever version."""
    with _opened(path) as archive:
        return _header(archive, path)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    with open(path, "rb") as file:
        if not (start := file.read(2)):
            raise InputError(f"{path} is damaged: it is empty. Restore it from a copy.")
        if start != b"PK":
            what = _PICKLE if start[0] == 0x80 else "not an .npz file"
            raise InputError(f"{path} is not a widrow model: it is {what}.")
        if not zipfile.is_zipfile(file):
            raise InputError(f"{path} is damaged: its end is cut off. Restore it from a copy.")
        try:
            sizes = {entry.filename: entry.file_size for entry in zipfile.ZipFile(file).infolist()}
            _check_size(path, sizes.get("header.npy", 0), sum(sizes.values()))
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                yield archive
        except InputError:
            raise
        except MemoryError:
            raise InputError(f"{path} is damaged, or too large for this memory.") from None
        except Exception as error:  # zipfile, zlib and NumPy's parser raise a dozen kinds
            reason = str(error).rstrip(".") or "it ends too soon"
            if "allow_pickle" in reason:
                raise InputError(f"{path} is not a widrow model: it holds {_PICKLE}.") from None
            raise InputError(f"{path} is damaged: {reason}. Restore it from a copy.") from None


def _check_size(path: str | os.PathLike[str], header: int, total: int) -> None:
    if header > LARGEST_HEADER or total > LARGEST_FILE:
        raise InputError(
            f"{path}: A model may hold up to {LARGEST_FILE / 1e9:g} GB, of which"
            f" {LARGEST_HEADER / 1e6:g} MB may be names. Use fewer features, levels or classes."
        )


def _header(archive: Any, path: str | os.PathLike[str]) -> dict[str, Any]:
    text = archive["header"] if "header" in archive.files else None
    try:
        header: dict[str, Any] = json.loads(text.item())  # type: ignore[union-attr]
        is_ours, is_newer = header["format"] == "widrow", header["version"] > VERSION
    except (KeyError, TypeError, ValueError, AttributeError):
        is_ours = is_newer = False
    if not is_ours:
        raise InputError(f"{path} is not a widrow model: it has no widrow header.")
    if is_newer:
        raise InputError(
            f"{path} has format version {header['version']}, and this widrow reads up to"
            f" {VERSION}. Upgrade widrow."
        )
    return header
