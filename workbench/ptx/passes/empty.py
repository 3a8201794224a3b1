"""Kernels that do nothing, and code that never runs."""

from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.rewrite import Rewrite
from workbench.ptx.syntax import Function, Instruction, Label, Module, rename_in_statement


def empty_kernel(module: Module, entry: str) -> FlatKernel:
    """Make a kernel that does nothing. It takes the original's parameters, and the zero that every variant takes."""
    out = Rewrite(Function(entry, True, module.functions[entry].params))
    out.parameter("zero")
    out.keep([Instruction("ret", (), ())])
    return FlatKernel(Module(module.version, module.target, (), {}), out.finish(), (), ())


def add_ballast(variant: FlatKernel, original: FlatKernel) -> FlatKernel:
    """Add the original to a variant, behind a branch that is never taken, so that both need as many registers."""
    body = original.function.body or ()
    names = {statement.name: statement.name + "_ballast" for statement in body if isinstance(statement, Label)}
    out = Rewrite(variant.function)
    zero, never = out.register("b64"), out.register("pred")
    out.emit(f"ld.param.u64 {zero}, [wb_zero]; setp.ne.u64 {never}, {zero}, 0; @{never} bra $wb_ballast;")
    out.keep([*(variant.function.body or ()), Instruction("ret", (), ()), Label("$wb_ballast")])
    out.keep(rename_in_statement(statement, names) for statement in body)
    return variant.changed(out.finish())
