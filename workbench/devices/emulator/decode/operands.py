"""Turns one function's operands into the sources and results of steps."""

from workbench.devices.emulator.decode.steps import (
    CodeSite,
    DecodedFunction,
    DecodedStep,
    StepSource,
    Uniform,
    make_step,
)
from workbench.devices.emulator.decode.symbols import (
    DEPTH,
    RESERVED_SHARED,
    THREAD_REGISTERS,
    KernelSymbols,
    encode_literal,
    locate_function,
    name_storage,
)
from workbench.devices.emulator.instructions.table import KINDS
from workbench.devices.emulator.native.layout import RunnerState, round_up
from workbench.model.profile import WARP_SIZE
from workbench.ptx.syntax import Function, Group, Immediate, Operand, Register, Symbol, Variable

CARRY = Register("%carry")
_RESERVED_SHARED_BYTES = 1024  # all that a GPU reserves in each block

_BLOCK_REGISTERS = {
    **{f"%{name}.{axis}": f"{name}_{axis}" for name in ("ctaid", "ntid", "nctaid") for axis in "xyz"},
    **{f"%{name}": name for name in ("smid", "nsmid", "dynamic_smem_size")},
    **{f"%{count}clusterid.{axis}": f"{count}ctaid_{axis}" for count in ("", "n") for axis in "xyz"},
}
_CLUSTER_REGISTERS = {  # each block is a cluster of its own
    **{f"%cluster_{name}.{axis}": value for name, value in (("ctaid", 0), ("nctaid", 1)) for axis in "xyz"},
    **{"%cluster_ctarank": 0, "%cluster_nctarank": 1, "%is_explicit_cluster": 0},
}
_CLOCK_SHIFTS = {
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), 0),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), 32),
}


def list_items(operand: Operand) -> tuple[Operand, ...]:
    """Return the operands in a group, or else the operand alone."""
    return operand.items if isinstance(operand, Group) else (operand,)


class FunctionOperands:
    """Decodes operands, and appends to `steps` any that they need. An operand that it does not know is a `KeyError`.

    `depths` is how many calls of the function a thread can be in at once.
    """

    def __init__(self, symbols: KernelSymbols, function: Function, decoded: DecodedFunction, depths: int) -> None:
        prefix = decoded.prefix
        self._symbols, self._decoded, self._prefix, self._depths = symbols, decoded, prefix, depths
        self.steps: list[DecodedStep] = []
        self.prologue: list[DecodedStep] = []  # for the start of the function
        own = (*function.params, *function.returns, *function.variables)
        self.variables = {variable.name: variable for variable in (*symbols.module.variables, *own)}
        self.kernel_parameters = {
            variable.name: symbols.add_uniform(variable.size_bytes) for variable in function.params if function.is_entry
        }
        kinds = {name: kind for name, kind in function.registers.items() if kind in KINDS} | {CARRY.name: "pred"}
        self._registers = {
            name: symbols.add_register(name_storage(kind), prefix + name) for name, kind in kinds.items()
        }

    def compute(self, name: str, storage: str, *sources: StepSource) -> str:
        """Append a step, and return the new register that holds its result."""
        result = self._symbols.add_register(storage)
        self.steps.append(make_step(name, (result,), *sources))
        return result

    def decode_result(self, operand: Operand, storage: str = "u64") -> str:
        """Return the register that an operand names. The sink `_` gets one that nothing reads."""
        if not isinstance(operand, Register):
            raise KeyError(operand)
        return self._symbols.add_register(storage) if operand.name == "_" else self._registers[operand.name]

    def decode_source(self, operand: Operand, kind: str) -> StepSource:
        """Return where to find an operand that is read as a PTX type."""
        if isinstance(operand, Register):
            source = self._registers.get(operand.name) or self._decode_special(operand.name)
            return self.compute("not.pred", "pred", source) if operand.negated else source
        if isinstance(operand, Immediate):
            return encode_literal(operand, kind)
        if isinstance(operand, Symbol):
            return self._decode_symbol(operand.name, operand.offset)
        raise KeyError(operand)

    def _decode_special(self, name: str) -> StepSource:
        """Return where to find a special register."""
        if name in THREAD_REGISTERS:
            return name
        if name in _CLUSTER_REGISTERS:
            return _CLUSTER_REGISTERS[name]
        if name == RESERVED_SHARED:
            return self._symbols.locate_private(name, "shared", _RESERVED_SHARED_BYTES)
        if name in _CLOCK_SHIFTS:
            return self.compute("shr.u64", "u64", self.compute("wb_clock", "u64"), _CLOCK_SHIFTS[name])
        return Uniform(getattr(RunnerState, _BLOCK_REGISTERS[name]).offset)

    def _decode_symbol(self, name: str, offset: int) -> StepSource:
        """Return where to find the address of a variable or of a function."""
        symbols = self._symbols
        if name == "WARP_SZ":
            return WARP_SIZE
        if name in symbols.module.functions:
            return locate_function(symbols.module, name)
        variable = self.variables[name]
        if variable.space in ("global", "const"):
            return symbols.locate_global(name, offset)
        if variable.space == "shared" and variable.count == 0:
            return symbols.locate_private("dynamic shared memory", "shared", None) + offset
        if variable.space == "shared":
            return symbols.locate_private(name, "shared", variable.size_bytes) + offset
        if variable.space == "local":
            return self.locate_local(name, variable.size_bytes, offset)
        if self._prefix + name not in symbols.private:
            self._copy_to_local(variable)
        return self.locate_local(name, 8 * len(self.list_words(variable)), offset)

    def locate_local(self, name: str, size: int, offset: int = 0) -> StepSource:
        """Return where to find an address in this call's copy of a local variable."""
        if self._depths == 1:
            return self._symbols.locate_private(self._prefix + name, "local", size) + offset
        size = round_up(size, 16)
        address = self._symbols.locate_private(self._prefix + name, "local", size * self._depths, is_stack=True)
        return self.compute("mad.wide.u32", "u64", DEPTH, size, address + offset)

    def _copy_to_local(self, parameter: Variable) -> None:
        """Have the function start by copying a parameter to local memory, so that it has an address."""
        steps, self.steps = self.steps, self.prologue
        words = self.list_words(parameter)
        address = self.locate_local(parameter.name, 8 * len(words))
        site = self._symbols.add_site(CodeSite(self._decoded, None, problem="stack overflow"))
        for position, word in enumerate(words):
            self.steps.append(make_step("st.local.u64", (), address, 8 * position, site, word))
        self.steps = steps

    def list_words(self, variable: Variable) -> list[StepSource]:
        """List where the 64-bit words of a `.param` variable are."""
        if uniform := self.kernel_parameters.get(variable.name):
            return [Uniform(uniform.offset + offset) for offset in range(0, variable.size_bytes, 8)]
        return list(self.name_words(variable))

    def name_words(self, variable: Variable) -> list[str]:
        """Name the registers that stand for a `.param` variable of a call."""
        storage = "u64" if variable.size_bytes > 4 else "u32"
        names = (f"{self._prefix}{variable.name}+{offset}" for offset in range(0, variable.size_bytes, 8))
        return [self._symbols.add_register(storage, name) for name in names]
