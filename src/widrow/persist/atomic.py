"""Files that are replaced whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, which takes its place if the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device can't be replaced
        with _named(path, path), open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()  # a link keeps pointing at the file
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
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
