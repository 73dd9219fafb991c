"""Saving a model as it learns: at checkpoints, at the end, and when a run is cut short."""

import os
import shlex
import subprocess
import sys
from itertools import chain, count
from pathlib import Path

from widrow.cli.learn import Request
from widrow.cli.signals import uninterrupted
from widrow.errors import notify, plural
from widrow.io.reader import Reader
from widrow.models.load import Notes
from widrow.models.tabular import Model
from widrow.persist.atomic import is_stream


class Checkpointer:
    """Counts the rows of the input that the model covers, those of `skip_rows` included."""

    def __init__(self, model: Model, request: Request, reader: Reader) -> None:
        self._reader = reader
        self.model, self.request, self.rows = model, request, request.skip_rows
        self._path = request.save and _unfinished_path(request.save, request.resume)
        """Where the model goes until the run has finished."""
        self._has_saved = False

    def advance(self, rows: int) -> None:
        self.rows += rows
        every = self.request.checkpoint_every
        if every and rows and self.rows % every == 0 and self.model.rows_seen:
            if self._path != self.request.save:
                notify(f"Checkpoints go to {self._path}, so as not to replace {self.request.save}.")
            self._save_unfinished()

    def finish(self) -> None:
        if self.request.save is not None:
            with uninterrupted():
                self._save(self.request.save, None)
                if self._has_saved and self._path and self._path != self.request.save:
                    os.remove(self._path)
                    self._has_saved = False

    def rescue(self, stop: BaseException) -> bool:
        """Save what there is, and add to the message of `stop`. Return whether it was saved."""
        request, path = self.request, self._path
        if path is None or self.rows == request.skip_rows or not self.model.rows_seen:
            return False
        try:
            self._save_unfinished()
        except OSError as error:
            stop.add_note(f"The model could not be saved, so {request.save} is as it was.")
            if str(error) != str(stop):
                stop.add_note(f"The cause: {error.strerror}.")
            return False
        if path != request.save:
            stop.add_note(f"The earlier model in {request.save} is as it was.")
        stop.add_note(f"Saved {path}, which covers the first {plural(self.rows, 'row')}. To go on:")
        stop.add_note(f"  {self._command(path)}")
        if "-" in request.files:
            stop.add_note("Leave out --skip-rows if the pipe will not send those rows again.")
        return True

    def _save_unfinished(self) -> None:
        """The file records its row count, which kill -9 leaves no time to print."""
        assert self._path is not None
        with uninterrupted():
            self._save(self._path, self.rows)
            self._has_saved = True

    def _save(self, path: str, rows_read: int | None) -> None:
        notes = Notes(rows_read, self._reader.units, self._reader.empty_columns)
        model = self.model._without_rows() if self.request.keep_rows is False else self.model
        model._save(path, **{key: note for key, note in notes._asdict().items() if note})

    def _command(self, saved: str) -> str:
        """Return the command that was typed, with the flags that make it go on from here."""
        changes = {"--resume": saved, "--skip-rows": str(self.rows)}
        if (output := self.request.predictions) and output != "-" and not is_stream(output):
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
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _unfinished_path(save: str, resume: str | None) -> str:
    """An unfinished model replaces only the one that it goes on from. Else it takes a new name."""
    if is_stream(save) or not (os.path.exists(save) and os.path.getsize(save)):
        return save
    stem, suffix = os.path.splitext(save)
    others = (f"{stem}-unfinished{f'-{k}' * (k > 1)}{suffix}" for k in count(1))
    return next(
        path
        for path in chain([save], others)
        if not os.path.exists(path) or (resume and os.path.samefile(path, resume))
    )
