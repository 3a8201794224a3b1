"""A kernel's SASS, with the PTX instruction behind each SASS instruction."""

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
    "tensor": "HMMA IMMA DMMA BMMA QMMA OMMA HGMMA IGMMA QGMMA BGMMA UTCHMMA UTCIMMA UTCQMMA UTCOMMA",
    "transcendental": "MUFU",
    "conversion": "F2F F2FP F2I F2IP I2F I2FP I2I I2IP FRND UF2F UF2FP UF2I UF2IP UI2F UI2FP UI2I UI2IP UFRND",
    "memory": "LD LDG LDL LDS LDSM ST STG STL STS ATOM ATOMG ATOMS RED REDG CCTL LDGSTS STSM STAS REDAS LDTM STTM "
    "UBLKCP UBLKRED UBLKPF UTMALDG UTMASTG UTMAREDG UTMAPF TEX TLD TLD4 TXD SULD SUST SURED SUATOM",
    "control": "BAR BMOV BPT BRA BREAK BRX BSSY BSYNC CALL DEPBAR ENDCOLLECTIVE ERRBAR EXIT JMP KILL MEMBAR "
    "NANOSLEEP RET WARPSYNC YIELD BRK CAL CONT PBK PCNT SSY SYNC LDGDEPBAR WARPGROUP SYNCS FENCE UCGABAR_ARV "
    "UCGABAR_WAIT ARRIVES",
    "other": "B2R CS2R LDC LDCU MATCH MOV NOP P2R R2P R2UR REDUX S2R S2UR SHFL ULDC UMOV VOTE VOTEU MOV32I CS2UR "
    "MOVM ELECT "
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
    """One SASS instruction."""

    text: str
    name: str  # "LDG.E.64"
    predicated: bool
    origin: int  # the position of its PTX instruction among the function's instructions

    @property
    def opcode(self) -> str:
        """The name without its modifiers: "LDG"."""
        return self.name.partition(".")[0]

    @property
    def kind(self) -> str:
        """The instruction's category in the instruction mix."""
        return "other" if _MOVE.search(self.text) else _KINDS.get(self.opcode, "integer")

    @property
    def is_jump(self) -> bool:
        """Whether it branches within the kernel."""
        return self.opcode in _JUMPS

    @property
    def is_call(self) -> bool:
        """Whether it calls a subroutine."""
        return self.opcode in _CALLS

    @property
    def target(self) -> str | None:
        """The label that it jumps to or calls, if it names one."""
        match = _TARGET.search(self.text)
        return match[1] if match else None

    @property
    def width_bytes(self) -> int:
        """The bytes that a load or store moves for each thread."""
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.name)
        return int(bits[1]) // 8 if bits else 4


@dataclass(frozen=True)
class SassBlock:
    """A basic block of SASS, and the labels that lead to it."""

    labels: list[str]
    instructions: list[SassInstruction]


@dataclass(frozen=True)
class Sass:
    """A disassembled kernel."""

    blocks: list[SassBlock]
    subroutines: dict[str, list[SassInstruction]]  # which ptxas adds, for division and the like

    @functools.cached_property
    def _block_numbers(self) -> dict[str | None, int]:
        return {label: number for number, block in enumerate(self.blocks) for label in block.labels}

    def is_more_serial_than(self, other: "Sass") -> bool:
        """Tell whether ptxas has made each `wgmma` wait for its results, as it does if they cannot overlap."""
        return 1 <= self._count_waits_per_wgmma() > other._count_waits_per_wgmma()

    def _count_waits_per_wgmma(self) -> float:
        instructions = [item for block in self.blocks for item in block.instructions]
        products = sum(item.opcode.endswith("GMMA") for item in instructions)
        waits = sum(item.name.startswith("WARPGROUP.DEPBAR") and item.text.endswith("0x0") for item in instructions)
        return waits / products if products else 0

    def successors(self, number: int) -> list[int]:
        """List the blocks that can run after a block: the next one first, then the jump's target."""
        last = self.blocks[number].instructions[-1]
        falls_through = last.predicated or last.opcode not in _ENDS_BLOCK or "," in last.text
        successors = []
        if falls_through and number + 1 < len(self.blocks):
            successors.append(number + 1)
        if last.is_jump and last.target in self._block_numbers:
            successors.append(self._block_numbers[last.target])
        return successors


def number_instructions(program: FlatKernel) -> FlatKernel:
    """Give each PTX instruction its own position as its source line, for ptxas to carry into the SASS."""
    positions = iter(range(1, len(program.function.instructions) + 1))
    body = tuple(
        replace(item, location=Location("ptx", next(positions))) if isinstance(item, Instruction) else item
        for item in program.function.body or ()
    )
    return program.changed(replace(program.function, body=body))


@functools.lru_cache(maxsize=64)
def disassemble(numbered_ptx: str, entry: str, max_registers: int | None) -> Sass:
    """Assemble PTX that `number_instructions` has prepared, and read back its SASS."""
    return _parse_listing(read_sass(assemble(numbered_ptx, entry, max_registers).cubin), entry)


def _parse_listing(listing: str, entry: str = "") -> Sass:
    """Split nvdisasm's listing into the kernel's basic blocks and its subroutines.

    They follow it in its section, or after a link each has a section of its own.
    """
    code = Sass([SassBlock([], [])], {})
    origin, subroutine = 0, None
    for text in listing.splitlines():
        if match := _ORIGIN.match(text):
            origin = int(match[1]) - 1
        elif match := _INSTRUCTION.match(text):
            item = SassInstruction(" ".join(match[1].split()), match[3], bool(match[2]), origin)
            if subroutine is not None:
                subroutine.append(item)
                continue
            code.blocks[-1].instructions.append(item)
            if item.opcode in _ENDS_BLOCK:
                code.blocks.append(SassBlock([], []))
        elif match := _LABEL.match(text):
            label = match[1]
            if label == f".text.{entry}":
                origin, subroutine = 0, None
            elif label.startswith(("$", ".text.")):
                subroutine = code.subroutines[label.removeprefix(".text.")] = []
            elif label.startswith(".L") and subroutine is None:
                if code.blocks[-1].instructions:
                    code.blocks.append(SassBlock([], []))
                code.blocks[-1].labels.append(label)
    return replace(code, blocks=_drop_padding(code.blocks))


def _drop_padding(blocks: list[SassBlock]) -> list[SassBlock]:
    """Drop empty blocks, and the padding at the end of the code: a branch to itself, and then no-ops."""
    kept = []
    for block in blocks:
        if not block.instructions:
            continue
        if _branches_to_itself(block):
            break
        kept.append(block)
    return kept


def _branches_to_itself(block: SassBlock) -> bool:
    first = block.instructions[0]
    return first.opcode == "BRA" and not first.predicated and first.target in block.labels
