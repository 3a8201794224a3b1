"""What an instruction reads, writes and may do."""

from workbench.ptx.syntax import Address, Instruction, Register, iter_leaves

MEMORY = frozenset({"ld", "ldu", "st", "atom", "red"})
ENDS_THREAD = frozenset({"ret", "exit", "trap"})
JUMPS = ENDS_THREAD | {"bra"}
ORDERING = frozenset({"bar", "barrier", "membar", "fence", "nanosleep"})
TAKES_CARRY = ("addc", "subc", "madc")
CLOCKS = ("%clock", "%globaltimer")

# Instructions whose only effect is on registers. The passes refuse whatever is in none of these sets.
PURE = frozenset(
    {
        *("abs", "add", "addc", "sub", "subc", "mul", "mul24", "mad", "mad24", "madc", "fma", "div", "rem", "neg"),
        *("min", "max", "sad", "dp2a", "dp4a", "copysign", "testp"),
        *("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"),
        *("and", "or", "xor", "not", "cnot", "lop3", "shl", "shr", "shf", "prmt"),
        *("popc", "clz", "bfind", "fns", "brev", "bfe", "bfi", "bmsk", "szext"),
        *("set", "setp", "selp", "slct", "mov", "cvt", "cvta", "isspacep"),
        *("shfl", "vote", "match", "redux", "activemask", "elect"),
    }
)
KNOWN = PURE | MEMORY | JUMPS | ORDERING | {"call"}


def _has_result(instruction: Instruction) -> bool:
    """Tell whether the instruction's first operand is a destination."""
    if instruction.opcode in ORDERING:
        return "red" in instruction.modifiers
    return instruction.opcode in PURE or instruction.opcode in ("ld", "ldu", "atom")


def list_written(instruction: Instruction) -> list[str]:
    """List the registers that an instruction writes."""
    if not _has_result(instruction):
        return []
    return [
        leaf.name for leaf in iter_leaves(instruction.operands[0]) if isinstance(leaf, Register) and leaf.name != "_"
    ]


def list_read(instruction: Instruction) -> list[str]:
    """List the registers that an instruction reads, its guard included."""
    sources = instruction.operands[1:] if _has_result(instruction) else instruction.operands
    found = [leaf for operand in sources for leaf in iter_leaves(operand)]
    return [leaf.name for leaf in (*found, instruction.guard) if isinstance(leaf, Register)]


def address_of(instruction: Instruction) -> Address:
    """Return the memory operand of a load, store or atomic."""
    return next(operand for operand in instruction.operands if isinstance(operand, Address))
