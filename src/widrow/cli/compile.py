"""widrow compile"""

from typing import Annotated

from typer import Argument

from widrow.errors import InputError

ModelFiles = Annotated[
    list[str] | None,
    Argument(metavar="[MODEL]...", help="Saved models. With none, the default ones are compiled."),
]


def compile(model_files: ModelFiles = None) -> None:
    """Compile all that these models can call, so that later runs never pause."""
    from widrow.cli.messages import say
    from widrow.jit import cache
    from widrow.jit.kernels import must_compile
    from widrow.models.load import load
    from widrow.precompile import rehearse, uncached

    if must_compile() is False:
        raise InputError("WIDROW_JIT=0 or NUMBA_DISABLE_JIT forbids compiling. Unset it.")
    missing = uncached([load(file) for file in model_files or ()])
    if missing and not cache.is_writable():
        raise InputError(
            f"The kernels can't be kept in {cache.folders()[0]}. Run this as a user who may write"
            " there, or set NUMBA_CACHE_DIR to another folder."
        )
    rehearse(missing)
    say("The kernels are ready.")
