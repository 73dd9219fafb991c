"""Learn from data as it arrives.

>>> import widrow as wd
>>> wd.Regressor().learn([0, 1, 2, 3, 4], [7, 10, 13, 16, 19]).prediction[-2:]
array([16., 19.])

The public names stand in `__init__.pyi`. Each loads on first use, so that importing widrow
costs nothing.
"""

import re
from importlib import import_module
from pathlib import Path

__version__ = "0.1.0"

_STUB = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
_HOMES = {name: home for home, name in re.findall(r"from (widrow\.\S+) import\W+(\w+)", _STUB)}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "plot":
        return import_module("widrow.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'widrow' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "plot", "__version__"]
