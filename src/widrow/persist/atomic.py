"""Files that are replaced whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_MOST_LINKS = 40
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a path names a pipe, a device or a descriptor, which is written to in place."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _descriptor(path) is not None


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """Follow links one at a time: the last leads from /dev/fd/1 to whatever file is open there."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(os.path.abspath(path))
        folder = os.path.realpath(folder)
        if name.isdecimal() and folder in ("/dev/fd", f"/proc/{os.getpid()}/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, which takes its place if the block ends without an error."""
    if is_stream(path):
        descriptor = _descriptor(path)  # opening its file afresh would empty it, even after >>
        opened = path if descriptor is None else descriptor
        with _named(path, path), open(opened, "wb", closefd=descriptor is None) as stream:
            yield stream
        return
    target = Path(path).resolve()  # a link keeps pointing at the file
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")  # of 255 bytes
    try:
        with _named(path, draft):
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _named(path: str | os.PathLike[str], written: str | os.PathLike[str]) -> Iterator[None]:
    """Have an error in writing name the file that the user asked for."""
    try:
        yield
    except OSError as error:
        is_full = error.filename is None and error.errno in _NO_ROOM
        if is_full or error.filename == str(written):
            error.filename = os.fspath(path)
        raise
