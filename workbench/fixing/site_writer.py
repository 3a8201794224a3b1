"""Writes one launch's new grid and block. A variable is changed where it is set, unless anything else uses it."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from workbench.fixing.grid_sizes import DivisionStyle, read_division, write_sizes
from workbench.fixing.host_variables import LaunchVariables
from workbench.fixing.source import SourceFile, as_operand

Replacements = dict[tuple[SourceFile, ast.expr], str]


class CoveredItems(NamedTuple):
    """What a grid covered along one axis."""

    text: str  # their number
    style: DivisionStyle = DivisionStyle()
    blocks: str = ""  # the grid's own text, if the count is only that times `block_size`
    block_size: int = 0
    needs_block: bool = False  # whether the count is in terms of the block's variables, which must then stay


def read_covered_items(launch: LaunchVariables, axis: int, size: int) -> CoveredItems:
    """Read what a grid covers along an axis, in words that are right for any size of problem. `size` is the block's."""
    axes = launch.list_axes(launch.grid, any_variable=True) or []
    if axis < len(axes) and (division := read_division(launch.host, launch.follow(axes[axis], any_variable=True)[-1])):
        is_whole = not division.rounds_down or launch.host.evaluate(division.items) % size == 0
        if is_whole and launch.host.evaluate(division.divisor) == size and launch.has_value_at_launch(division.items):
            return CoveredItems(launch.file.text_of(division.items), division.style)
    blocks, block_axes = launch.write_axis(launch.grid, axis), launch.list_axes(launch.block)
    is_literal = block_axes is not None and (
        axis >= len(block_axes) or isinstance(launch.follow(block_axes[axis])[-1], ast.Constant)
    )
    if is_literal and not launch.is_grid_made_from_block():
        return CoveredItems(_write_product(blocks, str(size)), blocks=blocks, block_size=size)
    threads = launch.write_axis(launch.block, axis)
    known_size = size if threads.isdigit() else 0
    return CoveredItems(_write_product(blocks, threads), blocks=blocks, block_size=known_size, needs_block=True)


def is_grid_rounded_down(launch: LaunchVariables) -> bool:
    """Whether a grid is such as `n // threads`, which a larger block could make zero."""
    axes = launch.list_axes(launch.grid, any_variable=True) or []
    divisions = (read_division(launch.host, launch.follow(node, any_variable=True)[-1]) for node in axes)
    return any(division and division.rounds_down for division in divisions)


def _write_product(one: str, other: str) -> str:
    if one.isdigit() and other.isdigit():
        return str(int(one) * int(other))
    if "1" in (one, other):
        return other if one == "1" else one
    return f"{as_operand(one)} * {as_operand(other)}"


def write_grid_axis(launch: LaunchVariables, axis: int, items: CoveredItems, size: int) -> str:
    """Write the blocks that cover some items, `size` in each. The present text stays if it does just that."""
    if items.block_size == size:
        return items.blocks
    divisor, axes = str(size), launch.list_axes(launch.grid) or []
    if axis < len(axes):
        home = launch.follow(axes[axis])[-1]
        present = read_division(launch.host, home)
        if present and launch.host.evaluate(present.divisor) == size:
            divisor = launch.file.text_of(present.divisor)
            is_alike = launch.file.text_of(present.items) == items.text and present.style == items.style
            if is_alike and not present.rounds_down:
                return launch.file.text_of(home)
    return items.style.write(items.text, divisor)


def place_sizes(launch: LaunchVariables, part: ast.expr, texts: list[str]) -> Replacements:
    """Find where to put a grid's or a block's new expressions, each as deep in its variables as they allow."""
    file, axes = launch.file, launch.list_axes(part)
    if axes is None or len(axes) != len(texts):
        return {(file, launch.find_place(launch.follow(part), write_sizes(texts))): write_sizes(texts)}
    chains = [launch.follow(node) for node in axes]
    places: Replacements = {}
    for node, chain, text in zip(axes, chains, texts, strict=True):
        if text in map(file.text_of, launch.follow(node, any_variable=True)):
            continue  # it is right already, and must keep its variables as they are
        others = [other for other, wanted in zip(chains, texts, strict=True) if wanted != text]
        own = [item for item in chain if not any(item in other for other in others)]
        places[file, launch.find_place(own, text)] = text
    return places


def reorder_axes(launch: LaunchVariables, order: Sequence[int]) -> Replacements:
    """Put the axes of the grid and the block in another order, each with its own text."""
    file = launch.file
    places: Replacements = {}
    for part in launch.grid, launch.block:
        is_needed = part is launch.block and launch.is_grid_made_from_block()
        home = part if is_needed else launch.follow(part)[-1]
        if isinstance(home, ast.Tuple | ast.List) and len(home.elts) == len(order):
            places |= {(file, node): file.text_of(home.elts[axis]) for node, axis in zip(home.elts, order, strict=True)}
        elif (texts := [launch.write_axis(part, axis) for axis in order]) != texts[:1] * len(order):
            places[file, part] = write_sizes(texts)
    return places
