"""Rewrites a kernel that uses only its blocks, or only its threads, to number itself by the whole grid."""

import ast

from workbench.fixing.code import KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.launch_sites import list_configurations, read_fixed_value
from workbench.fixing.source import find_all
from workbench.fixing.threads import GEOMETRY


def use_whole_grid(code: KernelCode) -> KernelCode:
    """Put `cuda.grid(1)` for `blockIdx.x` if every block is one thread, or for `threadIdx.x` if there is one block.

    With those launches it means the same. Any other kernel is returned as it is.
    """
    main, shapes = code.main, [facts.shape for facts in code.shape_facts]
    nodes = [node for node in find_all(main.body, ast.Attribute) if main.cuda_name(node).startswith(GEOMETRY)]
    names = {main.cuda_name(node) for node in nodes}
    has_one_thread = all(shape.threads_per_block == 1 for shape in shapes)
    has_one_block = all(shape.blocks == 1 for shape in shapes)
    for site, grid, block in list_configurations(code):  # a size that depends on the run may be more in another
        has_one_thread &= read_fixed_value(site.file(code.version), block) is not None
        has_one_block &= read_fixed_value(site.file(code.version), grid) is not None
    if has_one_thread and names <= {"blockIdx.x", "gridDim.x"}:
        replacements = {"blockIdx.x": "grid", "gridDim.x": "gridsize"}
    elif has_one_block and names <= {"threadIdx.x", "blockDim.x"}:
        replacements = {"threadIdx.x": "grid", "blockDim.x": "gridsize"}
    else:
        return code
    editor = Editor()
    for node in nodes:
        function = editor.spell(main.file, f"numba.cuda.{replacements[main.cuda_name(node)]}")
        editor.replace(main.file, node, f"{function}(1)")
    return code.edited(editor) if editor else code
