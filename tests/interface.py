"""The public interface, a line for each name. `python -m tests.interface` writes it down."""

import inspect
from pathlib import Path

import typer

import widrow.dask
import widrow.export
import widrow.plot
import widrow.sklearn
from widrow.cli import app
from widrow.jit import Record
from widrow.rules.base import Rule

PINNED = Path(__file__).with_suffix(".txt")
MODULES = widrow, widrow.plot, widrow.sklearn, widrow.dask, widrow.export
ONLY_RETURNED = "CurveFit", "CurveFits", "LearningCurve", "Result", "Run", "Summary"
ERRORS = {
    "InputError": ("column", "problem", "row"),
    "DivergenceError": ("remedy", "row", "rule", "step_size"),
    "Notice": (),
}


def signature(function):
    """Without the types, whose spelling changes with Python and NumPy."""
    given = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"])


def members(kind):
    """Of a rule, a loss or a schedule, only the settings and these two calls are public."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("widrow")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if issubclass(kind, Rule | Record):
        names &= {"__call__", "derivative"}
    for name in sorted(names):
        if name == "__call__" or not (name.startswith("_") or name.endswith("_request")):
            member = getattr(kind, name, None)
            yield f"{name}{signature(member)}" if inspect.isfunction(member) else name


def library(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path if name in (*ONLY_RETURNED, *ERRORS) else f"{path}{signature(value)}"
        if inspect.isclass(value):
            yield from (f"{path}.{member}" for member in ERRORS.get(name, members(value)))


def command_line():
    root = typer.main.get_command(app)
    for name, command in [("", root), *sorted(root.commands.items())]:
        for flag in command.params:
            yield " ".join(filter(None, ["widrow", name, *flag.opts, *flag.secondary_opts]))


def lines():
    return [*(line for module in MODULES for line in library(module)), *command_line()]


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n", encoding="utf-8")
