"""How pieces join a kernel. With `records`, this is all that reaches below numba's extension API.

numba optimises each function that it compiles, together with all that it calls, and turns
it into machine code. Only a kernel's own code ever runs, so for pieces six calls deep that
is the same work six times: they are compiled only as far as LLVM's intermediate form.

numba's own methods belong to a kind of type, under one signature for each name. Those of
records belong to the record's class, as in Python.
"""

from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import lower_builtin

from widrow.jit.record import RecordType

_IDLE_PASSES = "with_lifting", "inline_closure_likes", "inline_inlinables", "literal_unroll"
"""They walk the whole function in search of what no piece holds."""
_methods: dict[Any, type] = {}


def register_method(function: Any) -> None:
    """Let a compiled `record.name(...)` call this jitable function, where Python's would."""

    def callee(context: Any, arguments: Any, named: Any) -> tuple[Any, Any]:
        kind = context.resolve_value_type(function)
        return kind, kind.get_call_type(context, arguments, named)

    class Call(AbstractTemplate):  # type: ignore[misc]
        key = (RecordType, function)

        def generic(self, arguments: Any, named: Any) -> Any:
            return callee(self.context, (self.this, *arguments), named)[1].as_method()

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call = context.get_function(*callee(context.typing_context, signature.args, {}))
        context.add_linking_libs(getattr(call, "libs", ()))
        return call(builder, arguments)

    lower_builtin(Call.key, types.VarArg(types.Any))(emit)
    _methods[function] = Call


def _method(record: Any, name: str) -> Any:
    function = getattr(record.instance_class, name, None)
    return types.BoundFunction(_methods[function], record) if function in _methods else None


@infer_getattr
class _OfRecords(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return record.members[name] if name in record.members else _method(record, name)


@infer_getattr
class _OfNamedTuples(AttributeTemplate):  # type: ignore[misc]
    key = types.BaseNamedTuple

    def generic_resolve(self, record: Any, name: str) -> Any:
        return None if name in record.fields else _method(record, name)


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class PieceCompiler(Compiler):  # type: ignore[misc]
    """numba's `pipeline_class` for a function that only other compiled code calls."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _IDLE_PASSES]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers find a function by its entry point, which may be any unique builtin.
        entry_point = object().__sizeof__
        state.targetctx.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
