"""Has Numba mark each index and each `return` in the code that it compiles, for the checks to read in the PTX.

A marker is only a comment in the LLVM IR, so Numba's own binary is what it would have been. `marked_ptx` compiles the
IR again with the comments turned into inline assembly, whose form `ptx/passes/checking/markers.py` gives.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir as llvm  # type: ignore[import-untyped]
from numba.cuda import cgutils, lowering, types
from numba.cuda.core import ir
from numba.cuda.np import arrayobj
from numba.cuda.np.numpy_support import as_dtype

from workbench.capture.indexed_arrays import find_padding, list_fields, name_indexed_array
from workbench.capture.numba.compiled import running_ptx
from workbench.ptx.passes.checking.markers import CLEAR, RETURN, write_element_assembly, write_element_opcode
from workbench.ptx.syntax import is_users_file

_COMMENT = "; wb_marker "
_MARKER = re.compile(rf"(?:bitcast [^;\n]*)?{_COMMENT}")
_BARRIER = re.compile(r'^.*\bcall .*@"llvm\.nvvm\.barrier0.*$', re.MULTILINE)
_CLEARING = re.compile(r'^\s+store (.*) zeroinitializer, \1\* %"(_cudapy_lmem[^"]*)"', re.MULTILINE)
_MARKED_CLEARING = rf"""  %"\2.cleared" = call \1* asm sideeffect "{CLEAR} $0, $1;", "=l,l"(\1* %"\2")
  store \1 zeroinitializer, \1* %"\2.cleared" """
_BRANCH = re.compile(r"^\s+br .*$", re.MULTILINE)
_LOOP_NODES = '\n!1000000000 = distinct !{!1000000000, !1000000001}\n!1000000001 = !{!"llvm.loop.unroll.disable"}\n'


class _ElementMarker(llvm.CastInstr):  # type: ignore[misc]
    """A copy of a pointer to an element, with the indices that made it in a comment."""

    def __init__(self, block: Any, pointer: Any, opcode: str, indices: Sequence[tuple[Any, Any, int]]) -> None:
        super().__init__(block, "bitcast", pointer, pointer.type)
        self.marker_opcode, self.indices = opcode, indices

    def descr(self, text: list[str]) -> None:
        """Append the instruction's IR."""
        values = [self.operands[0], *(value for index, length, _ in self.indices for value in (index, length))]
        template, constraints = write_element_assembly(self.marker_opcode, [axis for _, _, axis in self.indices])
        arguments = [f"{value.type} {value.get_reference()}" for value in values]
        metadata = self._stringify_metadata(leading_comma=True)
        assembly = f'"{template}", "{constraints}"({", ".join(arguments)})'
        text.append(f"bitcast {arguments[0]} to {self.type}{metadata} ")
        text.append(f"{_COMMENT}call {self.type} asm sideeffect {assembly}{metadata}\n")


class _ReturnMarker(llvm.Instruction):  # type: ignore[misc]
    """A comment that gives the line on which a function ends."""

    def __init__(self, block: Any, line: int) -> None:
        super().__init__(block, llvm.VoidType(), "marker", ())
        self.line = line

    def descr(self, text: list[str]) -> None:
        """Append the comment."""
        metadata = self._stringify_metadata(leading_comma=True)
        text.append(f'{_COMMENT}call void asm sideeffect "{RETURN}.{self.line};", ""(){metadata}\n')


@functools.cache
def add_markers() -> None:
    """Mark all code that Numba compiles from now on."""
    lower_inst, index_array = lowering.Lower.lower_inst, arrayobj.basic_indexing
    get_item_pointer, load_item = cgutils.get_item_pointer, arrayobj.load_item

    def lower_statement(lower: Any, statement: Any) -> Any:
        builder = lower.builder
        builder.wb_statement = lower.func_ir, statement
        is_end = isinstance(statement, ir.return_types) and isinstance(lower.fndesc.restype, types.NoneType)
        if is_end and is_users_file(statement.loc.filename):
            lower.debuginfo.mark_location(builder, lower._adjust_line_if_prologue(lower.loc.line))
            builder._insert(_ReturnMarker(builder.block, statement.loc.line))
        _mark_tuple_index(lower, statement)
        return lower_inst(lower, statement)

    def note_index(_: Any, builder: Any, index: Any, length: Any, axis: int) -> None:
        builder.wb_indices.append((index, length, axis))

    def index_and_mark(context: Any, builder: Any, kind: Any, *arguments: Any, **_: Any) -> Any:
        builder.wb_indices = []
        pointer, shapes, strides = index_array(context, builder, kind, *arguments, boundscheck=True)
        return _mark(builder, kind, pointer, builder.wb_indices), shapes, strides

    def point_and_mark(
        context: Any, builder: Any, aryty: Any, ary: Any, inds: Any, wraparound: bool = False, boundscheck: bool = False
    ) -> Any:
        if not wraparound:  # then the indices are Numba's own, and may be where an empty slice starts
            return get_item_pointer(context, builder, aryty, ary, inds)
        builder.wb_indices = []
        pointer = get_item_pointer(context, builder, aryty, ary, inds, wraparound, boundscheck=True)
        return _mark(builder, aryty, pointer, builder.wb_indices)

    def mark_and_load(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
        if not isinstance(pointer, _ElementMarker):
            pointer = _mark(builder, kind, pointer, [])
        return load_item(context, builder, kind, pointer)

    lowering.Lower.lower_inst = lower_statement
    cgutils.do_boundscheck = note_index  # Numba never asks for its own checks on a GPU
    cgutils.get_item_pointer = point_and_mark
    arrayobj.basic_indexing, arrayobj.load_item = index_and_mark, mark_and_load


def _mark(builder: Any, array_type: Any, pointer: Any, indices: Sequence[tuple[Any, Any, int]]) -> Any:
    """Add a marker for a pointer into an array, and return its copy of the pointer."""
    name = name_indexed_array(*builder.wb_statement) if hasattr(builder, "wb_statement") else ""
    element = array_type.dtype
    opcode = write_element_opcode(name, find_padding(element, as_dtype), fields=list_fields(element, as_dtype))
    marker = _ElementMarker(builder.block, pointer, opcode, indices)
    builder._insert(marker)
    return marker


def _mark_tuple_index(lower: Any, statement: Any) -> None:
    """Mark a variable index into a tuple, since Numba silently ends a thread whose index is outside it."""
    item = getattr(statement, "value", None)
    if not (isinstance(item, ir.expr_types) and is_users_file(statement.loc.filename)):
        return
    if item.op == "getitem":
        variable = item.index
    elif item.op == "static_getitem" and isinstance(item.index, property):  # Numba takes threadIdx.x for a constant
        variable = item.index_var
    else:
        return
    owner, index_type = lower.typeof(item.value.name), lower.typeof(variable.name)
    if not (isinstance(owner, types.BaseTuple) and isinstance(index_type, types.Integer)):
        return
    builder, length = lower.builder, cgutils.intp_t(len(owner))
    lower.debuginfo.mark_location(builder, lower._adjust_line_if_prologue(lower.loc.line))
    index = lower.context.cast(builder, lower.loadvar(variable.name), index_type, types.intp)
    wrapped = builder.select(cgutils.is_neg_int(builder, index), builder.add(index, length), index)
    opcode = write_element_opcode(name_indexed_array(lower.func_ir, statement), 0)
    builder._insert(_ElementMarker(builder.block, cgutils.voidptr_t(None), opcode, [(wrapped, length, 0)]))


def marked_ptx(library: Any) -> str:
    """Compile a kernel's code library again, with its markers. It is optimised, but no loop is unrolled."""
    marked = object.__new__(type(library))
    options = {name: value for name, value in library._nvvm_options.items() if name != "g"} | {"opt": 3}
    vars(marked).update(vars(library), _ptx_cache={}, _ltoir_cache={}, _nvvm_options=options)
    marked._lto = library._lto and bool(library._linking_files)
    numbers = itertools.count()
    marked._llvm_strs = [_switch_markers_on(text, numbers) for text in library.llvm_strs]
    return running_ptx(marked)


def _switch_markers_on(text: str, numbers: Iterator[int]) -> str:
    """Rewrite a module of IR. Each barrier goes between two numbered comments, so that it is merged with no other."""

    def number_barrier(call: re.Match[str]) -> str:
        comment = f'  call void asm sideeffect "// barrier {next(numbers)}", ""()'
        return f"{comment}\n{call[0]}\n{comment}"

    text = _BARRIER.sub(number_barrier, _CLEARING.sub(_MARKED_CLEARING, _MARKER.sub("", text)))
    text = _BRANCH.sub(r"\g<0>, !llvm.loop !1000000000", text) + _LOOP_NODES
    return text.replace("emissionKind: FullDebug", "emissionKind: DebugDirectivesOnly")
