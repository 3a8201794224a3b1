"""Finds a region in a kernel: from a marker or a file's name to lines, and from lines to instructions."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from workbench.measure.replay import Replay
from workbench.model.errors import Unsupported
from workbench.model.profile import Kernel, Line, Lines
from workbench.ptx import effects
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.clocks import RegionSides
from workbench.ptx.syntax import Instruction

_MARKER = re.compile(r"\s*#\s*gpuwb:\s*(begin|end)\b(.*)", re.IGNORECASE)
_PLUMBING = ("mov", "cvta", "bra", "ret", "exit")
_LOOP = re.compile(r"\s*(for|while)\b")

SourceText = Mapping[str, Mapping[int, str]]


def locate_regions(replay: Replay, asked: Sequence[Lines], marked: bool) -> Iterator[Lines]:
    """Yield the regions that touch this kernel's functions, with their files named as the profile names them."""
    text = replay.sources.code().sources
    for lines in asked:
        files = [lines.file] if lines.file in text else replay.sources.named(lines.file)
        for file in files:
            if any(lines.first <= number <= lines.last for number in text[file]):
                yield replace(lines, file=file)
    if marked:
        yield from _find_marked(text)


def describe_regions_not_found(asked: Sequence[Lines], kernels: Sequence[Kernel]) -> Iterator[str]:
    """Yield a note for each `--region` that was in none of the kernels."""
    timed = [region.lines for kernel in kernels for region in kernel.regions]
    for lines in asked:
        name = lines.file.rpartition("/")[2]
        if not any(item.file.endswith(name) and (item.first, item.last) == (lines.first, lines.last) for item in timed):
            yield f"--region {name}:{lines.first}-{lines.last} is in no kernel that was replayed."


def _find_marked(text: SourceText) -> Iterator[Lines]:
    """Yield the regions between `# gpuwb: begin` and `# gpuwb: end` comments."""
    for file, lines in text.items():
        begun: list[tuple[int, str]] = []
        for number, line in lines.items():
            match = _MARKER.match(line)
            if match and match[1].lower() == "begin":
                begun.append((number, match[2].strip()))
            elif match and begun:
                first, name = begun.pop()
                yield Lines(file, first + 1, number - 1, name)
            elif match:
                raise Unsupported(f"the marker on line {number} of {file} ends no region")
        if begun:
            raise Unsupported(f"the region begun on line {begun[0][0]} of {file} has no '# gpuwb: end'")


def split_instructions(replay: Replay, lines: Lines) -> RegionSides:
    """Sort a kernel's instructions into those inside and outside a region, and find where its iterations begin."""
    program, text = replay.program, replay.sources.code().sources
    inside: set[Instruction] = set()
    outside: set[Instruction] = set()
    for item in program.function.instructions:
        chain = [line for line in replay.sources.lines(item.location) if line.number]
        if chain and item.opcode not in _PLUMBING and item.space != "param":
            if any(_is_within(line, lines) for line in chain):
                inside.add(item)
            else:
                outside.add(item)
    if not inside:
        raise Unsupported("the compiler left no instruction of these lines")
    touched = {line for item in inside for line in replay.sources.lines(item.location)}
    own = [text[line.file].get(line.number, "") for line in touched if _is_within(line, lines)]
    if any(map(_LOOP.match, own)):
        return RegionSides(inside, outside, set(), set())
    breaks = set(_find_unrolled_iterations(program, inside, own))
    unrolled = {program.block_of[item] for item in breaks}
    around = [loop for loop in program.flow.loops if any(program.block_of[item] in loop for item in outside)]
    repeated = {number for loop in around for number in loop} | unrolled
    ordered = [item for item in program.function.instructions if item in inside and program.block_of[item] in repeated]
    marks = {item: (item.location, item.opcode, item.modifiers) for item in ordered}
    heads = {item for item in ordered if marks[item] == marks[ordered[0]] and program.block_of[item] not in unrolled}
    firsts = {next(item for item in ordered if program.block_of[item] == number) for number in unrolled}
    return RegionSides(inside, outside, breaks, heads | firsts | breaks)


def _is_within(line: Line, lines: Lines) -> bool:
    return line.file == lines.file and lines.first <= line.number <= lines.last


def _find_unrolled_iterations(
    program: FlatKernel, inside: set[Instruction], text: Sequence[str]
) -> Iterator[Instruction]:
    """Find where each later iteration begins, among the copies of the region that unrolling left in one block.

    They show as the same accesses repeating more often than the source has subscripts.
    """
    subscripts = sum(line.count("[") - line.count("shape[") for line in text)
    for block in program.flow.blocks:
        run = block.instructions
        positions = [at for at, item in enumerate(run) if item in inside and item in program.accesses]
        marks = [(run[at].location, program.accesses[run[at]]) for at in positions]
        sizes = range(min(subscripts, len(marks)), 0, -1)
        period = next((size for size in sizes if marks == marks[:size] * (len(marks) // size)), len(marks) or 1)
        for last, first in zip(positions[period - 1 :: period], positions[period::period], strict=False):
            needed, start = set(effects.list_read(run[first])), first
            for at in range(first - 1, last, -1):  # the next iteration begins with its first address
                if not needed.isdisjoint(effects.list_written(run[at])):
                    needed.update(effects.list_read(run[at]))
                    if run[at] in inside:
                        start = at
            yield run[start]
