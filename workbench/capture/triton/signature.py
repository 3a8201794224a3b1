"""Reads a Triton kernel's parameters and signature from its IR."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_KERNEL = re.compile(r"^\s*tt\.func public @.*", re.MULTILINE)
_ARGUMENT = re.compile(r"%([^\s:]+): (!tt\.ptr<)?!?(?:tt\.)?(\w+)([^%]*)")
_PTX_PARAMS = re.compile(r"\.entry\s+[\w$]+\s*\(([^()]*)\)")
_SCRATCH = "global_scratch", "profile_scratch"  # the pointers that Triton appends
_NUMPY_TYPES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},  # the IR does not tell unsigned from signed
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_OTHER_TYPES = {"bf16": "bfloat16"}


class Parameter(NamedTuple):
    """One of the entry's parameters."""

    name: str
    type: str  # as the IR spells it, such as "f32". A pointer has that of its elements
    is_pointer: bool
    is_multiple_of_16: bool  # Triton compiles a kernel again for an address or an integer that is not

    @property
    def dtype(self) -> str:
        """The NumPy type of what it points to, or ""."""
        return _NUMPY_TYPES.get(self.type, "") if self.is_pointer else ""

    def describe(self) -> str:
        """Write its part of the signature."""
        name = _NUMPY_TYPES.get(self.type) or _OTHER_TYPES.get(self.type, self.type)
        if self.is_pointer:
            return f"{name}*" if self.is_multiple_of_16 else f"unaligned {name}*"
        return f"{name} (16n)" if self.is_multiple_of_16 else name


def read_parameters(ir: str) -> list[Parameter]:
    """List the kernel's arguments, which are without the constexprs."""
    header = _KERNEL.search(ir)
    return [
        Parameter(name, kind, bool(pointer), "tt.divisibility = 16" in rest)
        for name, pointer, kind, rest in _ARGUMENT.findall(header[0] if header else "")
    ]


def add_scratch_pointers(parameters: Sequence[Parameter], ptx: str) -> list[Parameter]:
    """List all of the entry's parameters, or none if the arguments cannot be matched with them."""
    declared = _PTX_PARAMS.search(ptx)
    added = declared[1].count(".param") - len(parameters) if declared and parameters else -1
    if not 0 <= added <= len(_SCRATCH):
        return []
    return [*parameters, *(Parameter(name, "", True, True) for name in _SCRATCH[:added])]


def format_signature(parameters: Sequence[Parameter], constants: Mapping[str, str], metadata: Mapping[str, Any]) -> str:
    """Write what a kernel was specialised for, as `float32*, int32, BLOCK=256, num_warps=4, num_stages=3`."""
    options = {name: metadata[name] for name in ("num_warps", "num_stages", "maxnreg") if metadata.get(name)}
    settings = (f"{name}={value}" for name, value in {**constants, **options}.items())
    return ", ".join([*(parameter.describe() for parameter in parameters), *settings])


def format_constant(value: object) -> str:
    """Write a constexpr's value on one short line. A function is written as its name."""
    value = getattr(value, "value", value)  # from within a `tl.constexpr`
    text = " ".join(str(getattr(value, "__name__", value)).split())
    return text if len(text) <= 32 else text[:31] + "…"


def infer_block_sizes(source: str, first_ir: str) -> dict[str, str]:
    """Work out the constexprs in `tl.arange(0, XBLOCK)`, for a kernel that another process compiled.

    Before it is optimised, the kernel's IR has one range for each in its source, in the same order.
    """
    names = re.findall(r"\btl\.arange\(0, (\w+)\)", source)
    body = first_ir.partition("tt.func public")[2].partition("tt.func")[0]
    ends = re.findall(r"tt\.make_range \{end = (\d+)", body)
    if len(names) != len(ends):
        return {}
    return {name: end for name, end in zip(names, ends, strict=True) if name.isidentifier()}
