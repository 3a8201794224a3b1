"""Has numba-cuda-mlir note each index and each `return` as it lowers a function.

The module's text is kept with its notes, for `marked_build.py`. They are then erased from the module itself, so the
program's own kernel is what it would have been.
"""

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from numba_cuda_mlir import lowering_utilities, mlir_compiler, mlir_lowering, mlir_optimization
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir.array_storage import ArrayStorageLayout
from numba_cuda_mlir.install_registry import register_lowering
from numba_cuda_mlir.numba_cuda.core import inline_closurecall
from numba_cuda_mlir.numba_cuda.np.numpy_support import as_dtype

from workbench.capture.indexed_arrays import find_padding, is_instance, name_indexed_array
from workbench.capture.linked_cubins import register_marked_ptx
from workbench.capture.mlir.marked_build import MarkedBuild
from workbench.capture.mlir.notes import NoteKind, add_note, erase_notes, write_module
from workbench.ptx.passes.checking.markers import RETURN, write_element_opcode
from workbench.ptx.syntax import is_users_file

_NOTED_TEXT = "wb_noted_text"  # a key of a compilation's metadata


class _Statement(NamedTuple):
    """A statement of Numba's IR, and the object that is lowering its function."""

    lower: Any
    statement: Any


_lowering: ContextVar[_Statement | None] = ContextVar("lowering", default=None)


def add_notes() -> None:
    """Add notes to all that is compiled from now on."""
    _wrap(mlir_compiler, "compile_mlir", _compile_and_erase)
    _wrap(mlir_optimization, "optimize", _optimise_and_register)
    _wrap(mlir_lowering, "get_mlir_module_str", _get_text_of_callee)
    _wrap(mlir_lowering.MLIRLower, "lower_inst", _lower_statement)
    _wrap(inline_closurecall.InlineWorker, "inline_ir", _inline_function)
    _wrap(inline_closurecall, "inline_closure_call", _inline_closure)


@functools.cache
def _patch_indexing() -> None:
    """Patch the functions that index arrays. Their modules cannot be imported until the compiler itself has been."""
    register_lowering()
    from numba_cuda_mlir.lowering import cuda, numpy

    _wrap(lowering_utilities, "array_element_value_load", _note_and_access)
    _wrap(lowering_utilities, "array_element_value_store", _note_and_access)
    _wrap(lowering_utilities, "memref_to_llvm_ptr", _point_and_note)
    _wrap(numpy, "_rank_reducing_subview", _view_and_note)
    # Atomics, and accesses with a cache hint, take a negative index as it is.
    _wrap(cuda, "generic_rmw", functools.partial(_note_and_access, wraps=False))
    _wrap(cuda, "memref_to_llvm_ptr", functools.partial(_point_and_note, wraps=False))


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function or a method with a wrapper, which gets the original before its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options))


def _compile_and_erase(compile_mlir: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    _patch_indexing()
    result = compile_mlir(*arguments, **options)
    module = result.metadata["mlir_module"]
    result.metadata[_NOTED_TEXT] = write_module(module)
    erase_notes(module)
    return result


def _optimise_and_register(optimise: Callable[[Any], None], result: Any) -> None:
    optimise(result)
    metadata = result.metadata
    if _NOTED_TEXT in metadata:
        # The lines of a function whose syntax tree was transformed are not those of its file.
        has_own_lines = not metadata.get("transformed_source")
        build = MarkedBuild(metadata[_NOTED_TEXT], metadata["targetoptions"], metadata["linker"], has_own_lines)
        register_marked_ptx(bytes(metadata["cubin"]), build.compile)


def _get_text_of_callee(get_text: Callable[[Any], str], metadata: dict[str, Any]) -> str:
    """Give a device function's text, with its notes only if it is for a caller that is being lowered."""
    text = get_text(metadata)
    return str(metadata.get(_NOTED_TEXT, text)) if _lowering.get() else text


def _inline_function(inline: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    _, _, block, position, *_ = arguments
    call = block.body[position].loc
    result = inline(*arguments, **options)
    _add_caller(result[1].values(), call)
    return result


def _inline_closure(inline: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    _, _, block, position, *_ = arguments
    call = block.body[position].loc
    result = inline(*arguments, **options)
    _add_caller(result[0].values(), call)
    return result


def _add_caller(blocks: Iterable[Any], call: Any) -> None:
    """Say in the location of each statement that Numba has inlined where it was called from."""
    for block in blocks:
        for statement in block.body:
            statement.loc = copy.copy(statement.loc)
            statement.loc.wb_callers = (*_list_callers(statement.loc), call, *_list_callers(call))


def _list_callers(place: Any) -> Sequence[Any]:
    return getattr(place, "wb_callers", ())


def _lower_statement(lower_inst: Callable[..., None], lower: Any, statement: Any) -> None:
    place, location = statement.loc, ir.Location.current
    if callers := _list_callers(place):
        location = ir.Location.callsite(location, [ir.Location.file(item.filename, item.line, 0) for item in callers])
    if is_instance(statement, "Return") and lower._is_kernel and is_users_file(place.filename):
        add_note(NoteKind.RETURN, f"{RETURN}.{place.line}")
    token = _lowering.set(_Statement(lower, statement))
    try:
        with location:
            lower_inst(lower, statement)
    finally:
        _lowering.reset(token)


def _note_and_access(
    access: Callable[..., Any], kind: Any, array: Any, *arguments: Any, wraps: bool = True, **options: Any
) -> Any:
    _note_element(NoteKind.ACCESS, [array], wraps=wraps)
    return access(kind, array, *arguments, **options)


def _point_and_note(
    point: Callable[..., Any], array: Any, indices: Sequence[Any], wraps: bool = True, **options: Any
) -> Any:
    pointer = point(array, indices, **options)
    checked = indices if len(indices) == array.type.rank else []  # or else one index counts through all the axes
    _note_element(NoteKind.POINTER, [pointer, array, *checked], range(len(checked)), wraps)
    return pointer


def _view_and_note(
    make_view: Callable[..., Any], array: Any, starts: Any, sizes: Any, steps: Any, is_indexed: Sequence[bool]
) -> Any:
    view = make_view(array, starts, sizes, steps, is_indexed)
    if axes := [axis for axis, indexed in enumerate(is_indexed) if indexed]:  # the others are sliced
        _note_element(NoteKind.VIEW, [view, array, *(starts[axis] for axis in axes)], axes)
    return view


def _note_element(kind: NoteKind, operands: Sequence[Any], axes: Sequence[int] = (), wraps: bool = True) -> None:
    """Add a note on the array that the statement which is being lowered indexes."""
    if (current := _lowering.get()) and all(isinstance(operand, ir.Value) for operand in operands):
        name = name_indexed_array(current.lower.func_ir, current.statement)
        add_note(kind, write_element_opcode(name, _find_padding_in(current), wraps), operands, axes)


def _find_padding_in(current: _Statement) -> int:
    """Return a mask of the bytes that are padding in any element that a statement may index."""
    typemap = current.lower.fndesc.typemap
    kinds = [typemap.get(variable.name) for variable in current.statement.list_vars()]
    if any(is_instance(kind, "IteratorType") for kind in kinds):  # whose arrays may be deep inside it
        kinds = typemap.values()
    return functools.reduce(operator.or_, map(_find_padding, kinds), 0)


def _find_padding(kind: Any) -> int:
    """Return a mask of the padding in a record or an array's elements. A vector such as `float32x3` may have some."""
    if is_instance(kind, "Array") and is_instance(kind.dtype, "VectorType"):
        layout = ArrayStorageLayout(kind)
        return int((1 << layout.itemsize) - 1) if layout.itemsize > layout.packed_itemsize else 0
    return find_padding(kind.dtype if is_instance(kind, "Array") else kind, as_dtype)
