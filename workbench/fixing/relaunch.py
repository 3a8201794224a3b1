"""Rewrites a kernel's launches for another block or grid, where the user wrote them and in the user's style."""

import ast
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.fixing.code import KernelCode, ProgramVersion
from workbench.fixing.editor import CannotEdit, Editor
from workbench.fixing.grid_sizes import write_sizes
from workbench.fixing.guards import list_partial_shapes
from workbench.fixing.host_variables import LaunchVariables, remove_unused_variables
from workbench.fixing.launch_sites import (
    LaunchSite,
    NotArithmetic,
    as_dim3,
    find_other_reference,
    find_sites,
    read_forall_block,
)
from workbench.fixing.site_writer import (
    CoveredItems,
    Replacements,
    is_grid_rounded_down,
    place_sizes,
    read_covered_items,
    reorder_axes,
    write_grid_axis,
)
from workbench.fixing.source import SourceFile, as_operand
from workbench.model.profile import Shape

MOST_BLOCKS = 2**31 - 1, 65535, 65535  # along each axis


class CannotRelaunch(Exception):
    """A launch cannot be rewritten safely. The message says why, as a clause."""


@dataclass(frozen=True)
class Relaunch:
    """A new shape for a kernel's launches. Unless `grid` is given, it covers as many items as before."""

    block: tuple[int, ...]
    order: tuple[int, ...] = (0, 1, 2)  # the old axis that each new one stands for
    items: int = 1  # for each thread
    most_blocks: int | None = None  # for a grid-stride loop along x
    grid: tuple[int, ...] | None = None  # for a grid-stride loop
    keeps_grid: bool = False  # a grid-stride loop is right with the grid that it has
    only_reorders: bool = False  # for a kernel that may rely on its shape: each axis keeps its grid and its block

    @property
    def swaps_axes(self) -> bool:
        """Whether the axes change places."""
        return list(self.order) != sorted(self.order)

    def apply(self, shape: Shape) -> Shape:
        """Return the new shape for a launch, going by the threads that it had."""
        order = (*self.order, 2)[:3]
        block = as_dim3(tuple(shape.block[axis] for axis in order) if self.only_reorders else self.block)
        threads = [shape.threads_by_axis[axis] for axis in order]
        x, y, z = (math.ceil(count / size) for count, size in zip(threads, block, strict=True))
        grid = as_dim3(self.grid or (min(math.ceil(x / self.items), self.most_blocks or x), y, z))
        return replace(shape, grid=shape.grid if self.keeps_grid else grid, block=block)

    def describe(self) -> str:
        """Say how to launch the kernel, for the user to do it by hand."""
        if self.most_blocks:
            grid = f"at most {self.most_blocks} blocks"
        elif self.items > 1:
            grid = f"1/{self.items} as many blocks"
        elif self.grid:
            grid = f"{write_sizes(list(map(str, self.grid)))} blocks"
        else:
            grid = "enough blocks"
        swapped = ", with the grid's axes swapped" if self.swaps_axes else ""
        return f"launch it with {grid} of {write_sizes(list(map(str, self.block)))} threads{swapped}"


def rewrite_launches(code: KernelCode, change: Relaunch, needs_all: bool = False) -> ProgramVersion:
    """Return the program with the kernel's launches changed. With `needs_all`, no other launch of it may remain."""
    sites, version = find_sites(code), code.version
    if needs_all and (place := find_other_reference(code)):
        raise CannotRelaunch(f"{place} may launch it too, and did not in this run")
    other_lines = {(sample.file, sample.line) for kernel in code.other_kernels for sample in kernel.samples}
    for site in sites:
        if site.uses_definitions is None:
            raise CannotRelaunch(f"gpuwb cannot read the grid and the block at {site.place}")
        if (site.samples[0].file, site.line) in other_lines:
            raise CannotRelaunch(f"{site.place} launches other kernels too")
    # A grid that leaves items out, such as that of a warm-up launch, must keep just the threads that it has.
    partial = list_partial_shapes(code)
    unsampled = partial - {sample.shape for site in sites for sample in site.samples}  # any line may have made those
    all_rigid = change.only_reorders or bool(unsampled)
    rigid = [site for site in sites if all_rigid or any(item.shape in partial for item in site.samples)]
    free = [site for site in sites if site not in rigid]
    if rigid and needs_all and not change.swaps_axes:
        raise CannotRelaunch(f"the grid at {rigid[0].place} covers only some of the items")
    try:
        if change.swaps_axes:
            launches = (LaunchVariables(site, rigid, version) for site in rigid)
            version = _replace_all(version, (reorder_axes(launch, change.order) for launch in launches))
        version = _write_launches(free, version, change)
        _check_shapes(free, code.version, version, change)
        _check_shapes(rigid, code.version, version, Relaunch((), change.order, only_reorders=True))
    except (NotArithmetic, CannotEdit):
        raise CannotRelaunch(f"gpuwb cannot rewrite the launch at {sites[0].place}") from None
    return remove_unused_variables(code.version, version)


def _write_launches(sites: Sequence[LaunchSite], version: ProgramVersion, change: Relaunch) -> ProgramVersion:
    """Change every block, and then every grid, which may be worked out from its block."""
    editor = Editor()
    for site in sites:
        if (call := site.call(version)) and isinstance(call.func, ast.Call):
            _write_forall(editor, site.file(version), call.func, change)
    version = version.edited(editor)
    sites = [site for site in sites if (call := site.call(version)) and isinstance(call.func, ast.Subscript)]
    launches = [LaunchVariables(site, sites, version) for site in sites]
    covered = [_read_grid(launch, change) for launch in launches]
    pairs = zip(launches, covered, strict=True)
    version = _replace_all(version, (_place_block(launch, items, change) for launch, items in pairs))
    if change.keeps_grid:
        return version
    pairs = zip([LaunchVariables(site, sites, version) for site in sites], covered, strict=True)
    return _replace_all(version, (_place_grid(launch, items, change) for launch, items in pairs))


def _read_grid(launch: LaunchVariables, change: Relaunch) -> list[CoveredItems]:
    """Read what each axis of the new grid must cover. A grid-stride loop covers its items with any grid."""
    if change.grid or change.keeps_grid:
        return []
    block = as_dim3(launch.host.evaluate(launch.block))
    return [read_covered_items(launch, axis, block[axis]) for axis in change.order[: len(change.block)]]


def _place_block(launch: LaunchVariables, covered: Sequence[CoveredItems], change: Relaunch) -> Replacements:
    texts = list(map(str, change.block))
    if any(items.needs_block for items in covered) or (change.keeps_grid and is_grid_rounded_down(launch)):
        return {(launch.file, launch.block): write_sizes(texts)}
    return place_sizes(launch, launch.block, texts)


def _place_grid(launch: LaunchVariables, covered: Sequence[CoveredItems], change: Relaunch) -> Replacements:
    if change.grid:
        return place_sizes(launch, launch.grid, list(map(str, change.grid)))
    sizes = change.block[0] * change.items, *change.block[1:]
    texts = [write_grid_axis(launch, axis, items, sizes[axis]) for axis, items in enumerate(covered)]
    if change.most_blocks:
        texts[0] = f"min({texts[0]}, {change.most_blocks})"
    return place_sizes(launch, launch.grid, texts)


def _replace_all(version: ProgramVersion, places: Iterable[Replacements]) -> ProgramVersion:
    """Replace some expressions. One that several sites share is replaced once."""
    editor = Editor()
    for (file, node), text in {key: text for found in places for key, text in found.items()}.items():
        if file.text_of(node) != text:
            editor.replace(file, node, text)
    return version.edited(editor)


def _write_forall(editor: Editor, file: SourceFile, forall: ast.Call, change: Relaunch) -> None:
    """Give `kernel.forall(n)` a block size, and fewer tasks if each thread takes several items."""
    if len(change.block) > 1 or change.most_blocks or change.keeps_grid or not forall.args:
        raise NotArithmetic
    tasks, block = forall.args[0], read_forall_block(forall)
    if change.grid:
        editor.replace(file, tasks, f"{change.grid[0]} * {change.block[0]}")
    elif change.items > 1:
        editor.replace(file, tasks, f"({as_operand(file.text_of(tasks))} + {change.items - 1}) // {change.items}")
    if block:
        editor.replace(file, block, str(change.block[0]))
    else:
        editor.add_keyword(file, forall, f"tpb={change.block[0]}")


def _check_shapes(sites: Sequence[LaunchSite], old: ProgramVersion, new: ProgramVersion, change: Relaunch) -> None:
    """Raise unless each sampled launch now has the wanted block, and about the wanted grid."""
    for site in sites:
        for sample in site.samples:
            before, found = site.shape(old, sample), site.shape(new, sample)
            # The count of items lies somewhere in the old grid's last block.
            x, y, z = (max(size - 1, 0) for size in before.grid)
            least, most = change.apply(replace(before, grid=(x, y, z))), change.apply(before)
            sizes = zip(least.grid, found.grid, most.grid, strict=True)
            is_covered = change.keeps_grid or all(max(low, 1) <= size <= high + 1 for low, size, high in sizes)
            if found.block != most.block or not is_covered:
                raise NotArithmetic
