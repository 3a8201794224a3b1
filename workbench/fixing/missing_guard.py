"""Adds the test of a thread's index that a kernel lacks, since its grid always fitted an array exactly."""

import ast

from workbench.fixing.code import KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.loops import ArrayUse, ArrayUses
from workbench.fixing.source import dotted_name
from workbench.fixing.threads import find_coverage, find_index_names
from workbench.fixing.value_types import KernelTypes


def add_bounds_test(code: KernelCode) -> KernelCode | None:
    """Return the kernel with `if i >= a.shape[0]: return` in it, or None if no length fits."""
    main, indices = code.main, find_index_names(code.main)
    lengths = {name: length for name, axis in indices.items() if (length := _find_length(code, name, axis))}
    definitions = [main.file.statement_of(main.stores[name][0]) for name in indices]
    if not indices or len(lengths) < len(indices) or not all(item in main.body for item in definitions):
        return None
    editor, test = Editor(), " or ".join(f"{name} >= {length}" for name, length in lengths.items())
    editor.insert_after(main.file, max(definitions, key=main.body.index), [f"if {test}:", "    return"])
    edited = code.edited(editor)
    return edited if find_coverage(edited) == "guarded" else None


def _find_length(code: KernelCode, name: str, axis: int) -> str:
    """Find an array's length that every thread indexes with a variable, and that was the grid's size in every call."""
    main, uses = code.main, ArrayUses(KernelTypes(code), code.main)
    axis = find_index_names(main.as_run()).get(name, axis)  # an edit may have swapped it since
    certain: list[ArrayUse] = []
    for statement in main.body:
        certain += uses.list_unconditional(statement)
        if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
            break
    for use in sorted(certain, key=lambda use: not use.writes):
        for position, index in enumerate(use.indices or ()):
            length = f"{use.name}.shape[{position}]"
            sizes = ((facts.ranges.get(length), facts.shape.threads_by_axis[axis]) for facts in code.shape_facts)
            is_exact = all(known == (threads, threads) for known, threads in sizes)
            if dotted_name(index) == name and use.name not in main.stores and is_exact:
                return length
    return ""
