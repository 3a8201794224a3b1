"""Compiles a module of MLIR again, with its notes turned into the markers of `ptx/passes/checking/markers.py`."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from numba_cuda_mlir import lowering_utilities, mlir_optimization
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import builtin, llvm, memref
from numba_cuda_mlir._mlir.passmanager import PassManager
from numba_cuda_mlir.lowering_utilities import context, convert, i64_of, index_of

from workbench.capture.mlir.links import read_linked_ptx
from workbench.capture.mlir.locations import number_locations, restore_locations
from workbench.capture.mlir.notes import Note, NoteKind, is_note, list_operations, read_note, write_module
from workbench.ptx.passes.checking.markers import write_element_assembly

_BARRIERS = ("gpu.barrier", "nvvm.barrier")
_ARRAY_OPERAND = {"memref.load": 0, "memref.store": 1, "memref.generic_atomic_rmw": 0}  # the indices follow it
_ALLOCATION, _DATA, _OFFSET, _LENGTHS, _STRIDES = range(5)  # the fields of an array's descriptor


@dataclass(frozen=True)
class MarkedBuild:
    """All that is needed to compile a kernel with markers."""

    text: str  # of its module before any optimisation, with notes
    options: dict[str, Any]
    linker: Any  # which holds all that it is linked with
    marks_returns: bool

    def compile(self) -> str | None:
        """Return the kernel's PTX with markers, optimised and linked, or None if it cannot be compiled."""
        try:
            with context.get_context(), ir.Location.unknown():
                return self._compile()
        except Exception:  # the compilers have many kinds, and the program must run all the same
            return None

    def _compile(self) -> str:
        module = ir.Module.parse(self.text)
        _add_markers(module, self.marks_returns)
        PassManager.parse(mlir_optimization.get_base_pipeline()).run(module.operation)
        places = number_locations(module)
        options = {name: value for name, value in self.options.items() if not name.startswith("dump")}
        options |= {"debug": False, "lineinfo": True, "opt": True, "opt_level": 3}
        result = SimpleNamespace(metadata={"mlir_module_optimized": write_module(module)})
        linker = self.linker.recreate_with_lto()
        if any(item.code_type == "ltoir" for item in linker._object_codes):
            linker = linker.recreate_with_lto(kernel_ltoir=mlir_optimization._get_ltoir(result, options))
        else:
            linker.add_ptx(mlir_optimization.get_ptx(result, options).encode())
        return restore_locations(read_linked_ptx(linker), places)


def _add_markers(module: Any, marks_returns: bool) -> None:
    """Replace each note with its marker. Each barrier goes between numbered comments, so that none is merged."""
    operations, numbers = list_operations(module), itertools.count()
    for position, operation in enumerate(operations):
        with ir.InsertionPoint(operation), operation.location:
            if operation.name in _BARRIERS:
                comment = f"// barrier {next(numbers)}"
                _add_assembly(comment)
                with ir.InsertionPoint.after(operation):
                    _add_assembly(comment)
            elif is_note(operation):
                note = read_note(operation)
                if note.kind == NoteKind.ACCESS:
                    _mark_access(note, itertools.islice(operations, position + 1, None))
                elif note.kind != NoteKind.RETURN:
                    _mark_result(note)
                elif marks_returns:
                    _add_assembly(f"{note.opcode};")
    for operation in list(filter(is_note, operations)):
        operation.erase()


def _add_assembly(text: str) -> None:
    llvm.inline_asm(None, [], text, "", has_side_effects=True)


def _mark_access(note: Note, following: Iterator[Any]) -> None:
    """Have the access that follows a note go through a marked pointer. One through a pointer has a note of its own."""
    [array] = note.operands
    for access in itertools.takewhile(lambda operation: not is_note(operation), following):
        position = _ARRAY_OPERAND.get(access.name)
        if position is not None and access.operands[position] == array:
            indices = list(access.operands)[position + 1 :]
            item_bytes, _ = lowering_utilities.get_type_storage_layout(array.type.element_type)
            with ir.InsertionPoint(access):
                pointer = lowering_utilities.memref_to_llvm_ptr(array, indices, unit_bytes=item_bytes)
                marked = _mark_pointer(note.opcode, pointer, array, range(len(indices)), indices)
                access.operands[position] = _repeat_element(marked, array.type)
            return


def _mark_result(note: Note) -> None:
    """Have all that uses a pointer or a view use a marked copy."""
    result, array, *indices = note.operands
    uses = [(use.owner, use.operand_number) for use in result.uses]
    if note.kind == NoteKind.POINTER:
        marked = _mark_pointer(note.opcode, result, array, note.axes, indices)
    else:
        # A descriptor's pointers are in its array's address space, and a marker's is generic.
        kind = result.type
        generic = ir.MemRefType.get(kind.shape, kind.element_type, kind.layout)
        view = result if generic == kind else memref.memory_space_cast(generic, result)
        descriptor = _cast(view, lowering_utilities.memref_descriptor_type(kind.rank))
        pointer = llvm.extractvalue(llvm.PointerType.get(), descriptor, [_DATA])
        pointer = _mark_pointer(note.opcode, pointer, array, note.axes, indices)
        view = _cast(llvm.insertvalue(descriptor, pointer, [_DATA]), generic)
        marked = view if generic == kind else memref.memory_space_cast(kind, view)
    for owner, position in uses:
        owner.operands[position] = marked


def _mark_pointer(opcode: str, pointer: Any, array: Any, axes: Sequence[int], indices: Sequence[Any]) -> Any:
    """Add a marker for a pointer into an array, and return its copy of the pointer.

    The marker gives a number. NVVM would take a pointer from assembly to be aligned, and copy packed records in words.
    """
    word = ir.IntegerType.get_signless(64)
    arguments = [pointer]
    for axis, index in zip(axes, indices, strict=True):
        arguments += [convert(index, word), i64_of(memref.dim(array, index_of(axis)))]
    address = llvm.inline_asm(word, arguments, *write_element_assembly(opcode, axes), has_side_effects=True)
    return llvm.inttoptr(pointer.type, address)


def _repeat_element(pointer: Any, kind: Any) -> Any:
    """Make an array of the same rank whose strides are 0, so that any indices lead to this pointer."""
    descriptor = llvm.UndefOp(lowering_utilities.memref_descriptor_type(kind.rank)).result
    fields = [([_ALLOCATION], pointer), ([_DATA], pointer), ([_OFFSET], i64_of(0))]
    fields += [([field, axis], i64_of(0)) for field in (_LENGTHS, _STRIDES) for axis in range(kind.rank)]
    for position, value in fields:
        descriptor = llvm.insertvalue(descriptor, value, position)
    unknown = ir.ShapedType.get_dynamic_size()
    layout = ir.StridedLayoutAttr.get(unknown, [unknown] * kind.rank)
    return _cast(descriptor, ir.MemRefType.get([unknown] * kind.rank, kind.element_type, layout))


def _cast(value: Any, kind: Any) -> Any:
    return builtin.unrealized_conversion_cast([kind], [value])
