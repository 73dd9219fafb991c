"""Saving a model as it learns: at checkpoints, at the end, and when a run is cut short."""

import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from widrow.cli.learn import Request
from widrow.cli.signals import uninterrupted
from widrow.errors import plural
from widrow.models.tabular import Model


@dataclass
class Checkpointer:
    """Counts the rows of the input that the model covers, those of `skip_rows` included."""

    model: Model
    request: Request
    rows: int = field(init=False)

    def __post_init__(self) -> None:
        self.rows = self.request.skip_rows

    def advance(self, count: int) -> None:
        self.rows += count
        every = self.request.checkpoint_every
        if every and count and self.rows % every == 0 and self.model.rows_seen:
            self.save(is_finished=False)

    def save(self, *, is_finished: bool) -> None:
        """An unfinished model records its row count, which kill -9 leaves no time to print."""
        if (path := self.request.save) is not None:
            with uninterrupted():
                self.model._save(path, **{} if is_finished else {"rows_read": self.rows})

    def rescue(self, stop: BaseException) -> bool:
        """Save what there is, and add to the message of `stop`. Return whether it was saved."""
        request = self.request
        if request.save is None or self.rows == request.skip_rows or not self.model.rows_seen:
            return False
        try:
            self.save(is_finished=False)
        except OSError as error:
            stop.add_note(f"The model could not be saved, so {request.save} is as it was.")
            if str(error) != str(stop):
                stop.add_note(f"The cause: {error.strerror}.")
            return False
        stop.add_note(
            f"Saved {request.save}, which covers the first {plural(self.rows, 'row')}. To go on:"
        )
        stop.add_note(f"  {self._command(request.save)}")
        if "-" in request.files:
            stop.add_note("Leave out --skip-rows if the pipe will not send those rows again.")
        return True

    def _command(self, saved: str) -> str:
        """Return the command that was typed, with the flags that make it go on from here."""
        changes = {"--resume": saved, "--skip-rows": str(self.rows)}
        if (output := self.request.predictions) and not _is_stream(output):
            stem, dot, suffixes = Path(output).name.partition(".")
            name = f"{stem.partition('-after-')[0]}-after-{self.rows}{dot}{suffixes}"
            changes["--predictions"] = str(Path(output).with_name(name))
        words, typed = ["widrow"], iter(sys.argv[1:])
        for word in typed:
            if word in changes:
                next(typed, None)
            elif word.partition("=")[0] not in changes:
                words.append(word)
        end = words.index("--") if "--" in words else len(words)
        words[end:end] = [word for change in changes.items() for word in change]
        return shlex.join(words)


def _is_stream(path: str) -> bool:
    return path == "-" or (Path(path).exists() and not Path(path).is_file())
