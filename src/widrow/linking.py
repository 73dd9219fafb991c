"""Compile a piece only as far as LLVM's intermediate form.

numba optimises each function that it compiles, together with all that it calls, and turns
it into machine code. Only a kernel's own code ever runs, so for pieces six calls deep that
is the same work six times. This is the one file that reaches below numba's extension API.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class PieceCompiler(Compiler):  # type: ignore[misc]
    """numba's `pipeline_class` for a function that only other compiled code calls."""

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers find a function by its entry point, which may be any unique builtin.
        entry_point = object().__sizeof__
        state.targetctx.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
