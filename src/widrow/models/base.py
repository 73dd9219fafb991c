"""What every model is, on a table or on a signal: settings, a rule, and a state to save."""

import os
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from widrow.optimize.result import Result
from widrow.persist import file
from widrow.persist.schema import Arrays
from widrow.rules.base import Rule
from widrow.rules.registry import spelled

Header = dict[str, Any]


class ModelState(Protocol):
    """All that a model has learned."""

    def copy(self) -> Self: ...

    def to_file(self) -> tuple[Header, Arrays]:
        """Return the header's `state`, and the arrays."""


S = TypeVar("S", bound=ModelState)


class BaseModel(Generic[S]):
    """The shell of `Regressor`, `Classifier` and `Filter`. It has no state until it learns."""

    task: ClassVar[str]
    """Which kind of model a file holds."""
    _state: S | None = None
    _fit_result: Result | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that made this model."""
        raise NotImplementedError

    @property
    def fit_result(self) -> Result | None:
        """How the last `fit` of this object went. A model file doesn't keep it."""
        return self._fit_result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, for `load`. A save that is cut short leaves the old file."""
        self._save(path)

    def _save(self, path: str | os.PathLike[str], **notes: Any) -> None:
        """Save, with more entries in the header."""
        header, arrays = self._to_file()
        state, learned = self._state.to_file() if self._state else (None, {})
        rule: Rule | None = header["settings"]["rule"]
        header["settings"]["rule"] = rule and spelled(rule)
        file.write(path, {"task": self.task, **header, "state": state, **notes}, arrays | learned)

    def _to_file(self) -> tuple[Header, Arrays]:
        """Return what a model file holds apart from the state: at least the `settings`."""
        raise NotImplementedError

    @classmethod
    def _from_file(cls, header: Header, arrays: Arrays) -> Self:
        """Undo `save`. Kernels check no bounds, so this checks every shape and index."""
        raise NotImplementedError

    def __setstate__(self, fields: dict[str, Any]) -> None:
        state = fields.get("_state")  # copied, or a shallow copy of the model would share it
        vars(self).update(fields, _state=state and state.copy())
