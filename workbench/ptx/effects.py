"""What an instruction reads, writes and may do."""

from dataclasses import replace

from workbench.ptx.syntax import Address, Instruction, Operand, Register, iter_leaves

MEMORY = frozenset({"ld", "ldu", "st", "atom", "red"})
MATRIX_ACCESSES = frozenset({"ldmatrix", "stmatrix"})
PREFETCHES = frozenset({"prefetch", "prefetchu", "applypriority"})
ENDS_THREAD = frozenset({"ret", "exit", "trap"})
JUMPS = ENDS_THREAD | {"bra"}
ORDERING = frozenset({"bar", "barrier", "membar", "fence", "nanosleep", "griddepcontrol", "pmevent"})
TAKES_CARRY = ("addc", "subc", "madc")
HEAP_FUNCTIONS = frozenset({"malloc", "__cuda_syscall_aligned_malloc", "free"})
CLOCKS = ("%clock", "%globaltimer")
CACHE_HINT = "L2::cache_hint"  # an access with this modifier has a cache policy as its last operand

_VIDEO = ("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset")
# Instructions whose only effect is on registers.
PURE = frozenset(
    {
        *("abs", "add", "addc", "sub", "subc", "mul", "mul24", "mad", "mad24", "madc", "fma", "div", "rem", "neg"),
        *("min", "max", "sad", "dp2a", "dp4a", "copysign", "testp"),
        *("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"),
        *("and", "or", "xor", "not", "cnot", "lop3", "shl", "shr", "shf", "prmt"),
        *("popc", "clz", "bfind", "fns", "brev", "bfe", "bfi", "bmsk", "szext"),
        *("set", "setp", "selp", "slct", "mov", "cvt", "cvta", "isspacep", "istypep", "createpolicy"),
        *("shfl", "vote", "match", "redux", "activemask", "elect", "mapa", "getctarank", "mma", "movmatrix"),
        *(name + lanes for name in _VIDEO for lanes in ("", "2", "4")),
        *("vshl", "vshr", "vmad", "vavrg2", "vavrg4"),
    }
)
_HAS_RESULT = PURE | {"ld", "ldu", "atom", "ldmatrix", "tex", "tld4", "txq", "suld", "suq", "alloca", "stacksave"}
# Families in which the first operand is a result, unless it is an address.
_MAY_HAVE_RESULT = frozenset({"wmma", "wgmma", "mbarrier", "tcgen05", "multimem", "clusterlaunchcontrol"})
_COPY_WAITS = frozenset({"commit_group", "wait_group", "wait_all"})


def is_async_copy(instruction: Instruction) -> bool:
    """Tell whether an instruction is a `cp.async` of one thread's bytes, from global to shared memory."""
    return instruction.opcode == "cp" and ("ca" in instruction.modifiers or "cg" in instruction.modifiers)


def is_ordering(instruction: Instruction) -> bool:
    """Tell whether an instruction is a barrier, a fence, or a wait for copies."""
    if instruction.opcode == "cp":
        return not _COPY_WAITS.isdisjoint(instruction.modifiers)
    return instruction.opcode in ORDERING


def _has_result(instruction: Instruction) -> bool:
    """Tell whether the instruction's first operand is a destination."""
    if instruction.opcode in _HAS_RESULT:
        return True
    if instruction.opcode in _MAY_HAVE_RESULT and instruction.operands:
        return not isinstance(instruction.operands[0], Address) and "dealloc" not in instruction.modifiers
    return instruction.opcode in ORDERING and "red" in instruction.modifiers


def list_written(instruction: Instruction) -> list[str]:
    """List the registers that an instruction writes."""
    if not _has_result(instruction):
        return []
    return [
        leaf.name for leaf in iter_leaves(instruction.operands[0]) if isinstance(leaf, Register) and leaf.name != "_"
    ]


def list_read(instruction: Instruction) -> list[str]:
    """List the registers that an instruction reads, its guard included. A `wgmma` adds to its results."""
    only_writes_first = _has_result(instruction) and instruction.opcode != "wgmma"
    sources = instruction.operands[1:] if only_writes_first else instruction.operands
    found = [leaf for operand in sources for leaf in iter_leaves(operand)]
    return [leaf.name for leaf in (*found, instruction.guard) if isinstance(leaf, Register)]


def address_of(instruction: Instruction) -> Address:
    """Return the memory operand of a load, store or atomic, or the source of a copy."""
    return next(operand for operand in reversed(instruction.operands) if isinstance(operand, Address))


def list_stored(access: Instruction) -> tuple[Operand, ...]:
    """List the operands that a store writes, or that an atomic combines with memory. A load or a copy has none."""
    if access.opcode == "cp":
        return ()
    operands = drop_cache_hint(access).operands
    return operands[1 + operands.index(address_of(access)) :]


def replace_stored(access: Instruction, values: tuple[Operand, ...]) -> Instruction:
    """Copy a store or an atomic, with other values to store."""
    first = 1 + access.operands.index(address_of(access))
    after = first + len(list_stored(access))
    return replace(access, operands=(*access.operands[:first], *values, *access.operands[after:]))


def list_addressing(access: Instruction) -> list[str]:
    """List the registers that decide which bytes an access reaches, and how they are cached."""
    return list_read(replace_stored(access, ()))


def drop_cache_hint(access: Instruction) -> Instruction:
    """Return an access without its cache policy. One that has none is returned itself."""
    if CACHE_HINT not in access.modifiers:
        return access
    modifiers = tuple(name for name in access.modifiers if name != CACHE_HINT)
    return replace(access, modifiers=modifiers, operands=access.operands[:-1])


def find_source_size(copy: Instruction) -> Operand | None:
    """Return the operand that limits what a `cp.async` reads: a number of bytes, or a predicate that means none."""
    operands = drop_cache_hint(copy).operands
    return operands[3] if len(operands) > 3 else None
