"""Small functions that decoding makes up: one for each of the driver's functions, and one for each kind of meeting.

A shuffle, vote, match or reduction is a call of its kind's function. So lanes that reach the same kind in different
branches come to the same place, and meet there.
"""

from workbench.devices.emulator.decode.steps import CodeSite, DecodedBlock, DecodedFunction, DecodedStep, StepSource
from workbench.devices.emulator.decode.symbols import KernelSymbols, name_storage
from workbench.devices.emulator.instructions.lookup import find_operation
from workbench.devices.emulator.instructions.table import Mnemonic
from workbench.ptx.syntax import Function

GRID_SYNC = "cudaCGSynchronize"
GRID_HANDLE = "cudaCGGetIntrinsicHandle"
# Those that `system_calls.py` runs.
SYSTEM_FUNCTIONS = ("vprintf", "__assertfail", "malloc", "__cuda_syscall_aligned_malloc", "free")
WARP_BARRIER = Mnemonic("bar", ("warp",), 0, 1)


class StandIns:
    """Makes each stand-in once."""

    def __init__(self, symbols: KernelSymbols) -> None:
        self._symbols = symbols
        self.functions: dict[Mnemonic | str, DecodedFunction] = {}

    def find_external(self, external: Function) -> DecodedFunction | None:
        """Return the stand-in for one of the driver's functions, or None for any other that has no body."""
        name = external.name
        if name not in (*SYSTEM_FUNCTIONS, GRID_SYNC, GRID_HANDLE):
            return None
        if name not in self.functions:
            function = self._declare(name, name, ["u64"] * len(external.params), ["u64"] * len(external.returns))
            if name in SYSTEM_FUNCTIONS:
                self._define(function, "wb_system", [self._symbols.add_site(CodeSite(function, None))], [])
            else:
                steps = [self._symbols.make_move(result, 0) for result in function.results]
                self._define(function, "wb_grid_barrier" if name == GRID_SYNC else "wb_jump", [], steps)
        return self.functions[name]

    def find_meeting(self, mnemonic: Mnemonic, result_storage: list[str]) -> DecodedFunction:
        """Return the function in which lanes wait for those in their mask, which is its last parameter."""
        if mnemonic not in self.functions:
            inputs = ("u32",) if mnemonic == WARP_BARRIER else find_operation(mnemonic).inputs
            function = self._declare(mnemonic, mnemonic.opcode, list(map(name_storage, inputs)), result_storage)
            exchange = DecodedStep(mnemonic, tuple(function.results), tuple(function.parameters))
            self._define(function, "wb_meet", [function.parameters[-1]], [exchange] if function.results else [])
        return self.functions[mnemonic]

    def _declare(self, key: Mnemonic | str, name: str, parameters: list[str], results: list[str]) -> DecodedFunction:
        """Make a function with no blocks, whose parameters and results are stored as these kinds of number."""
        function = self.functions[key] = DecodedFunction(name, f"stand-in {len(self.functions)}:")
        for role, names, kinds in (
            ("parameter", function.parameters, parameters),
            ("result", function.results, results),
        ):
            names += [
                self._symbols.add_register(kind, f"{function.prefix}{role} {at}") for at, kind in enumerate(kinds)
            ]
        return function

    def _define(
        self, function: DecodedFunction, wait: str, sources: list[StepSource], steps: list[DecodedStep]
    ) -> None:
        """Give a function two blocks: one that only waits, and one that runs these steps and returns."""
        second = DecodedBlock(function, steps, "wb_return", [function.return_register])
        function.blocks = [DecodedBlock(function, [], wait, sources, [second]), second]
