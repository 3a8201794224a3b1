"""Compiles a little LLVM IR for this process, for work that must not wait for the GIL."""

import ctypes
from collections.abc import Callable

from llvmlite import binding as llvm  # type: ignore[import-untyped]


def compile_ir(text: str) -> Callable[[str], int]:
    """Compile a module, and return the function that gives each of its functions' addresses.

    The code is never freed, since a thread may be inside it when Python ends.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    engine.finalize_object()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    find_address: Callable[[str], int] = engine.get_function_address
    return find_address
