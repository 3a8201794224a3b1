"""A kernel's machine code, with the PTX instruction behind each machine instruction."""

import functools
import re
from dataclasses import dataclass, replace

from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.nvdisasm import read_sass
from workbench.ptx.ptxas import assemble
from workbench.ptx.syntax import Instruction, Location

# The kinds of `metrics.MIX`. Whatever is in none of them is integer arithmetic or logic.
_OPCODES = {
    "float32": "FADD FADD32I FADD2 FMUL FMUL32I FMUL2 FFMA FFMA32I FFMA2 FCHK FMNMX FMNMX3 FSEL FSET FSETP FSWZADD "
    "FCMP RRO HADD2 HMUL2 HFMA2 HMNMX2 HSET2 HSETP2",
    "float64": "DADD DMUL DFMA DSETP DMNMX",
    "transcendental": "MUFU",
    "conversion": "F2F F2FP F2I F2IP I2F I2FP I2I I2IP FRND UF2F UF2FP UF2I UF2IP UI2F UI2FP UI2I UI2IP UFRND",
    "memory": "LD LDG LDL LDS LDSM ST STG STL STS ATOM ATOMG ATOMS RED REDG CCTL",
    "control": "BAR BMOV BPT BRA BREAK BRX BSSY BSYNC CALL DEPBAR ENDCOLLECTIVE ERRBAR EXIT JMP KILL MEMBAR "
    "NANOSLEEP RET WARPSYNC YIELD BRK CAL CONT PBK PCNT SSY SYNC",
    "other": "B2R CS2R LDC LDCU MATCH MOV NOP P2R R2P R2UR REDUX S2R S2UR SHFL ULDC UMOV VOTE VOTEU MOV32I CS2UR "
    "UFADD UFMUL UFFMA UFMNMX UFSEL UFSET UFSETP",  # these run once for a warp, and not on the float32 lanes
}
_KINDS = {opcode: kind for kind, opcodes in _OPCODES.items() for opcode in opcodes.split()}
# ptxas moves a value through an idle unit by adding it to 0 × 0.
_MOVE = re.compile(r"\bIMAD\.MOV|\bHFMA2\S* \w+, -RZ, RZ,")
# Before Volta, SYNC, BRK and CONT jump to an address that was pushed earlier, and a call is CAL.
_JUMPS = ("BRA", "SYNC", "BRK", "CONT")
_CALLS = ("CALL", "CAL")
_ENDS_BLOCK = (*_JUMPS, "BRX", "EXIT", "RET")

_ORIGIN = re.compile(r'\s*//## File ".*", line (\d+)')
_LABEL = re.compile(r"([.$\w]+):$")
# Before Volta, braces enclose two instructions that are issued together.
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/[\s{]*((@!?\w+\s+)?([\w.]+).*?)\s*(?:;|}\s*$)")
_TARGET = re.compile(r'(?:`\(|"BRANCH_TARGETS )([^)",]*)')


@dataclass(frozen=True, eq=False)
class SassInstruction:
    """One machine instruction."""

    text: str
    name: str  # "LDG.E.64"
    predicated: bool
    origin: int  # the position of its PTX instruction among the function's instructions

    @property
    def opcode(self) -> str:
        return self.name.partition(".")[0]

    @property
    def kind(self) -> str:
        return "other" if _MOVE.search(self.text) else _KINDS.get(self.opcode, "integer")

    @property
    def is_jump(self) -> bool:
        return self.opcode in _JUMPS

    @property
    def is_call(self) -> bool:
        return self.opcode in _CALLS

    @property
    def target(self) -> str | None:
        return match[1] if (match := _TARGET.search(self.text)) else None

    @property
    def width_bytes(self) -> int:
        """Of a load or store."""
        return int(match[1]) // 8 if (match := re.search(r"\.[US]?(8|16|64|128)\b", self.name)) else 4


@dataclass(frozen=True)
class SassBlock:
    labels: list[str]
    instructions: list[SassInstruction]


@dataclass(frozen=True)
class Sass:
    blocks: list[SassBlock]
    subroutines: dict[str, list[SassInstruction]]  # which ptxas adds, for division and the like

    @functools.cached_property
    def _numbers(self) -> dict[str | None, int]:
        return {label: number for number, block in enumerate(self.blocks) for label in block.labels}

    def successors(self, number: int) -> list[int]:
        last = self.blocks[number].instructions[-1]
        falls_through = last.predicated or last.opcode not in _ENDS_BLOCK or "," in last.text
        goes_on = falls_through and number + 1 < len(self.blocks)
        jumps = last.is_jump and last.target in self._numbers
        return ([number + 1] if goes_on else []) + ([self._numbers[last.target]] if jumps else [])


def numbered(program: FlatKernel) -> FlatKernel:
    """The same code with a source line for each PTX instruction, for ptxas to carry into the machine code."""
    positions = iter(range(1, len(program.function.instructions) + 1))
    body = tuple(
        replace(item, location=Location("ptx", next(positions))) if isinstance(item, Instruction) else item
        for item in program.function.body or ()
    )
    return program.changed(replace(program.function, body=body))


@functools.lru_cache(maxsize=64)
def disassemble(numbered_ptx: str, entry: str, max_registers: int | None) -> Sass:
    return _parse(read_sass(assemble(numbered_ptx, entry, max_registers).cubin))


def _parse(listing: str) -> Sass:
    code = Sass([SassBlock([], [])], {})
    origin, subroutine = 0, None
    for text in listing.splitlines():
        if match := _ORIGIN.match(text):
            origin = int(match[1]) - 1
        elif match := _INSTRUCTION.match(text):
            item = SassInstruction(" ".join(match[1].split()), match[3], bool(match[2]), origin)
            (code.blocks[-1].instructions if subroutine is None else subroutine).append(item)
            if subroutine is None and item.opcode in _ENDS_BLOCK:
                code.blocks.append(SassBlock([], []))
        elif (match := _LABEL.match(text)) and match[1].startswith("$"):
            subroutine = code.subroutines[match[1]] = []
        elif match and match[1].startswith(".L") and subroutine is None:
            if code.blocks[-1].instructions:
                code.blocks.append(SassBlock([], []))
            code.blocks[-1].labels.append(match[1])
    # The code is padded with a branch to itself, and then no-ops.
    padding = (n for n, block in enumerate(code.blocks) if block.instructions and _spins(block))
    return replace(code, blocks=[block for block in code.blocks[: next(padding, None)] if block.instructions])


def _spins(block: SassBlock) -> bool:
    first = block.instructions[0]
    return first.opcode == "BRA" and not first.predicated and first.target in block.labels
