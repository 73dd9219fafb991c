"""The `widrow` command. Each command imports its work when it runs, so that --help is instant."""

import atexit
import gc
import os
import signal
from typing import Annotated

import typer

import widrow
from widrow.cli import signals
from widrow.cli.cancel import cancel
from widrow.cli.compile import compile
from widrow.cli.dehum import dehum
from widrow.cli.evaluate import evaluate
from widrow.cli.export import export
from widrow.cli.fit import fit
from widrow.cli.flags import app, expanding, reads_tables
from widrow.cli.learn import Request
from widrow.cli.lessons import lessons
from widrow.cli.messages import dying_of_signals, reporting
from widrow.cli.predict import predict
from widrow.cli.show import show

__all__ = ["app", "main"]


@reads_tables
@expanding("request", Request)
def learn(request: Request) -> None:
    """Predict each row of a file, then learn it. Print the scores and the weights."""
    from widrow.cli.run.learn import run

    run(request)


for command in learn, predict, evaluate, show, export, fit, cancel, dehum, lessons, compile:
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"widrow {widrow.__version__}")
        raise typer.Exit


@app.callback()
def _widrow(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn from data as it arrives, with no tuning."""


def main() -> None:
    """Exit with 0 on success, 2 for bad input or usage, and 1 for a failed computation."""
    if hasattr(signal, "SIGPIPE"):  # end quietly, as other tools do, when `head` has enough
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Arrow's own allocator reserves a gigabyte, which counts against a cluster's memory cap.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # numba makes many lasting objects. Searching them for garbage, as they load and
    # again at exit, would take a third of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    with dying_of_signals(), reporting():
        signals.listen()
        app(prog_name="widrow")
