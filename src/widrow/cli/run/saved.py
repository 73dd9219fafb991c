"""Reading files for a saved model that will learn nothing from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from widrow.arrays import Floats
from widrow.cli.flags import Policy
from widrow.cli.messages import say, tracking, within
from widrow.cli.run.columns import kinds_for, known_to
from widrow.errors import InputError
from widrow.io.block import Block, Dialect
from widrow.io.reader import Reader, RowFilter
from widrow.io.table import Table, position_names
from widrow.models.classifier import Classifier
from widrow.models.load import load_for_tables, read_notes
from widrow.models.regressor import Regressor
from widrow.models.tabular import at_model_width, takes_matrix


class SavedModel:
    def __init__(self, path: str) -> None:
        self.model, self._notes = load_for_tables(path), read_notes(path)
        if not (self.model._state and self.model.rows_seen):
            raise InputError(f"{path} has learned no rows, so it has nothing to predict with.")
        self.state = self.model._state

    def reader(self, files: list[str], dialect: Dialect, target: str | None = None) -> Reader:
        first = "x0" if takes_matrix(self.model) else next(iter(self.model.input_columns), None)
        return Reader(files, target or first, dialect, "Fix the cell.", is_live=True)

    def blocks(
        self, reader: Reader, policy: Policy, *, target: str | None = None, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Block, Table]]:
        """Yield each block, with its rows as the model takes them."""
        model, known = self.model, known_to(self.model, self._notes)
        sparse = reader.sparse_target is not None and takes_matrix(model)
        names = list(kinds := {} if sparse else kinds_for(model))
        given = [name for name in reader.kinds if name != target]
        if len(given) > len(names):
            given = [name for name in given if name not in map(reader.find, keep)]
        if names and names == position_names(len(given)) and names[0] not in reader.kinds:
            say("Note: The model learned from an array, so it takes the columns in their order.")
            kinds = dict(zip(given, kinds.values(), strict=True))
        features = list(kinds)
        if target in features:
            raise InputError("The model reads this column, so it is no `target`.", column=target)
        if target is not None and isinstance(model, Classifier):
            labels = [label for label in model.classes.tolist() if isinstance(label, str)]
            kinds[target], known = "text", replace(known, levels={**known.levels, target: labels})
        elif target is not None:
            kinds[target] = "number"
        rows = RowFilter(policy == Policy.skip)
        blocks = reader.blocks(kinds, rows, known, sparse=sparse, keep=keep)
        with tracking(blocks, "Predicting") as tracked:
            for block in tracked:
                with within(block):
                    if sparse:
                        X = at_model_width(model, block.table, grows=False)
                    else:
                        X = block.table.select(features).renamed(names)
                yield block, X

    def go_past(self, X: Table, forecasts: Floats) -> None:
        """Let a model with lags forecast the next block from these rows' forecasts."""
        if isinstance(self.model, Regressor):
            self.model._take_as_targets(X, forecasts)
