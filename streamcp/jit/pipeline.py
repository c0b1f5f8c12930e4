"""Numba's compiler, less the work that this project's code does not need."""

import builtins
import gc
import operator
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from types import CodeType, SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import ir, typed_passes, untyped_passes
from numba.core.cgutils import normalize_ir_text
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.cpython.builtins import do_minmax
from numba.extending import lower_builtin

_UNUSED_PASSES = {
    untyped_passes.WithLifting,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
}
_PLAIN_TYPES = (types.Number, types.Boolean, types.CPointer, types.Record)
_CLOSURE_PASSES = {untyped_passes.InlineClosureLikes, untyped_passes.MakeFunctionToJitFunction}


def _drop_result_zeroing(function: Any) -> None:
    """Numba zeroes the places for each call's result and error on entry, though most calls are never made."""
    calls = [each for block in function.blocks for each in block.instructions if each.opname == "call"]
    places = {id(place) for call in calls if _is_numba_call(call) for place in call.args[:2]}
    for block in function.blocks[:1]:
        block.instructions[:] = [
            each
            for each in block.instructions
            if each.opname != "store" or id(each.operands[1]) not in places
        ]


def _is_numba_call(call: Any) -> bool:
    """Its first two arguments are the caller's own places for the result and the error."""
    error = call.args[1] if len(call.args) > 1 else None
    return getattr(error, "opname", "") == "alloca" and getattr(error, "name", "").startswith("excinfo")


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A kernel's code, which is only ever linked into entry points.

    Numba would link in all that it calls, optimise that and make machine code of it, at every level of calls.
    """

    codegen = SimpleNamespace(set_env=lambda _name, _environment: None)

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            _drop_result_zeroing(function)
        self._final_module.link_in(llvm.parse_assembly(normalize_ir_text(str(module))))

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """For a caller that Numba's own compiler handles."""
        module = llvm.parse_assembly(str(self._codegen._create_empty_module(self.name)))
        for other in _link_kernels(module, [self, *_reached(self, set())], llvm.Linkage.weak_odr):
            module.link_in(other._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if function.linkage == llvm.Linkage.weak_odr:
                function.linkage = llvm.Linkage.linkonce_odr
        return module

    def get_pointer_to_function(self, _name: str) -> int:
        self._ensure_finalized()
        return 0


def _reached(library: Any, seen: set[Any]) -> Iterator[Any]:
    for other in library._linking_libraries:
        if other not in seen:
            seen.add(other)
            yield other
            if isinstance(other, _KernelLibrary):
                yield from _reached(other, seen)


def _link_kernels(module: Any, libraries: list[Any], linkage: Any) -> list[Any]:
    """Returns the libraries that are not kernels'."""
    kernels = [library._final_module for library in libraries if isinstance(library, _KernelLibrary)]
    for kernel in kernels:
        module.link_in(kernel, preserve=True)
    for function in (function for kernel in kernels for function in kernel.functions):
        if not function.is_declaration and function.linkage == llvm.Linkage.external:
            module.get_function(function.name).linkage = linkage
    return [library for library in libraries if not isinstance(library, _KernelLibrary)]


class _EntryLibrary(JITCodeLibrary):  # type: ignore[misc]
    def finalize(self) -> None:
        reached = list(_reached(self, set()))
        # An internal kernel would keep its symbol, and stand in for the weak one of a later caller.
        self._linking_libraries = _link_kernels(self._final_module, reached, llvm.Linkage.private)
        self.tune()
        super().finalize()

    def tune(self) -> None:
        """Once the kernels are linked in, and before they are optimised."""


class _CompactLibrary(_EntryLibrary):
    def _optimize_final_module(self) -> None:
        """Without Numba's first round, which only prepares for pruning reference counts."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def tune(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.add_function_attribute("optsize")
                # What is not inlined is seldom called, so its calls are moved out of the usual way.
                if function.linkage == llvm.Linkage.private and b"alwaysinline" not in b"".join(
                    function.attributes
                ):
                    function.add_function_attribute("cold")
                    function.add_function_attribute("noinline")


def _direct(name: str, result: Any, emit: Any) -> Any:
    def function() -> None:
        """Stands for a built-in that Numba would compile as a function, for each mix of argument types."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, _keywords: Any) -> Any:
            kinds = [types.unliteral(kind) for kind in arguments]
            if all(isinstance(kind, types.Integer | types.Float | types.Boolean) for kind in kinds):
                return result(self.context, kinds)(*kinds)
            return None

    function.__name__ = name
    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(emit)
    return function


def _extreme(name: str, comparison: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return do_minmax(context, builder, signature.args, arguments, comparison)

    return _direct(name, lambda context, kinds: context.unify_types(*kinds), emit)


def _truncate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.cast(builder, arguments[0], signature.args[0], signature.return_type)


_DIRECT = {
    "min": _extreme("min", operator.lt),
    "max": _extreme("max", operator.gt),
    "int": _direct(
        "int", lambda _, kinds: kinds[0] if isinstance(kinds[0], types.Integer) else types.intp, _truncate
    ),
}


@register_pass(mutates_CFG=False, analysis_only=False)
class _DirectBuiltins(FunctionPass):  # type: ignore[misc]
    """`min`, `max` and `int` then take only numbers."""

    _name = "streamcp_direct_builtins"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                name = statement.value
                if (
                    isinstance(name, ir.Global)
                    and name.name in _DIRECT
                    and name.value is getattr(builtins, name.name)
                ):
                    name.value = _DIRECT[name.name]
        return True


@register_pass(mutates_CFG=False, analysis_only=True)
class _FreeArrays(typed_passes.IRLegalization):  # type: ignore[misc]
    """Numba marks where each variable dies, which matters only to those with a reference count."""

    _name = "streamcp_free_arrays"

    def run_pass(self, state: Any) -> bool:
        models = state.targetctx.data_model_manager
        is_counted = any(models[kind].contains_nrt_meminfo() for kind in set(state.typemap.values()))
        return is_counted and bool(super().run_pass(state))


def _remembering(resolve: Any) -> Any:
    """Numba tries every overload of an operator each time that it meets it."""
    remembered = cache(lambda function, arguments: resolve(function, arguments, {}))

    def resolve_once(function: Any, arguments: Any, keywords: Any) -> Any:
        if not keywords and all(isinstance(kind, _PLAIN_TYPES) for kind in arguments):
            return remembered(function, tuple(arguments))
        return resolve(function, arguments, keywords)

    return resolve_once


class EntryCompiler(Compiler):  # type: ignore[misc]
    library = _EntryLibrary

    def compile_extra(self, function: Any) -> Any:
        with ExitStack() as undo:
            if gc.isenabled():
                gc.disable()  # Compiling makes millions of objects that live to its end.
                undo.callback(gc.enable)
            context = self.state.typingctx
            if "resolve_function_type" not in vars(context):
                context.resolve_function_type = _remembering(context.resolve_function_type)
                undo.callback(delattr, context, "resolve_function_type")
            return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        state, [pipeline] = self.state, super().define_pipelines()
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        has_closures = any(isinstance(constant, CodeType) for constant in state.func_id.code.co_consts)
        unused = _UNUSED_PASSES if has_closures else _UNUSED_PASSES | _CLOSURE_PASSES
        pipeline.passes = [step for step in pipeline.passes if step[0] not in unused]
        pipeline.add_pass_after(_DirectBuiltins, untyped_passes.IRProcessing)
        pipeline.add_pass_after(_FreeArrays, typed_passes.IRLegalization)
        pipeline.passes = [step for step in pipeline.passes if step[0] is not typed_passes.IRLegalization]
        pipeline.finalize()
        return [pipeline]


class CompactCompiler(EntryCompiler):
    library = _CompactLibrary


class KernelCompiler(EntryCompiler):
    library = _KernelLibrary
