"""The disk cache of machine code.

A file is named by a digest of all that its code depends on, so it is never out of date, and
processes, releases and processors can share a folder. It opens with a checksum of its name and
contents. A file that fails the check, or that a stranger could have written, counts as absent.
"""

import hashlib
import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 1 << 28
"""Past this, the files that were used longest ago are deleted."""
_PACKAGE = Path(__file__).parent.parent
_SUFFIX = ".nbc"


def folders() -> list[Path]:
    """Return the folders to read. The last is the one to write."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    first = Path(chosen, "widrow") if chosen else _PACKAGE / "__pycache__" / "kernels"
    second = _users_folder() / "widrow"  # a relative path, if the user has no home
    return [first] if _is_writable(first) or not second.is_absolute() else [first, second]


def _users_folder() -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or os.path.expanduser(usual))


def _is_writable(folder: Path) -> bool:
    nearest = next((path for path in (folder, *folder.parents) if os.path.exists(path)), folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)


def is_writable() -> bool:
    """Return whether what is compiled now can be kept."""
    return _is_writable(folders()[-1])


def may_hold(kernel: str) -> bool:
    """Return whether this kernel is cached for any machine. Asking needs no numba."""
    return any(os.path.isdir(folder / kernel) for folder in folders())


def read(kernel: str, machine: str) -> bytes | None:
    for folder in folders():
        with suppress(OSError), (folder / kernel / (machine + _SUFFIX)).open("rb") as file:
            if _is_trusted(os.fstat(file.fileno())):
                checksum, contents = file.read(32), file.read()
                if checksum == _checksum(kernel, machine, contents):
                    return contents
    return None


def write(kernel: str, machine: str, contents: bytes) -> None:
    """Replace the file in one step. If the disk is full or read-only, the cache goes without."""
    folder = folders()[-1]
    with suppress(OSError):
        (folder / kernel).mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", folder / kernel)
        with os.fdopen(handle, "wb") as file:
            file.write(_checksum(kernel, machine, contents) + contents)
        os.chmod(draft, 0o644)
        os.replace(draft, folder / kernel / (machine + _SUFFIX))
        _prune(folder)


def _checksum(kernel: str, machine: str, contents: bytes) -> bytes:
    return hashlib.sha256(f"{kernel}/{machine}".encode() + contents).digest()


def _is_trusted(file: os.stat_result) -> bool:
    """Run only the code of this user, of root, or of one who could as well edit widrow itself."""
    if sys.platform == "win32":
        return True
    source = os.stat(__file__)
    is_open_to_all = file.st_mode & ~source.st_mode & stat.S_IWOTH
    return file.st_uid in (os.geteuid(), 0, source.st_uid) and not is_open_to_all


def _prune(folder: Path) -> None:
    files = {path: path.stat() for path in folder.glob(f"*/*{_SUFFIX}")}
    excess = sum(file.st_size for file in files.values()) - _MOST_BYTES
    for path in sorted(files, key=lambda path: max(files[path].st_atime, files[path].st_mtime)):
        if excess <= 0:
            break
        path.unlink()
        excess -= files[path].st_size
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
