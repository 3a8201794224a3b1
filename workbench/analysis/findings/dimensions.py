"""Finds a kernel that is launched with fewer dimensions than it indexes."""

import re
from collections.abc import Iterator

from workbench.analysis.findings.evidence import KernelEvidence
from workbench.analysis.findings.finding import Finding
from workbench.model.profile import WARP_SIZE

MOSTLY_REACHED = 0.75  # of an array's elements; one row of several is at most half

_ARRAY_WITH_ROWS = re.compile(r"\[::?1?, ?:")


def missing_dimension(case: KernelEvidence) -> Iterator[Finding]:
    """Find a y or z index that is 0 in every thread, so that much of an array is never reached.

    A kernel that loops over that dimension reaches the whole array, and is not reported. Nor is one that reads only
    its block's index, which is the usual way to let a launch take one problem or a batch.
    """
    shape = case.kernel.shape
    if not shape or not _ARRAY_WITH_ROWS.search(case.kernel.signature):
        return
    flat_axes = [axis for at, axis in ((1, "y"), (2, "z")) if shape.grid[at] == shape.block[at] == 1]
    readers = {axis: lines for axis in flat_axes if (lines := case.lines_with(rf"%tid\.{axis}\b"))}
    if not readers or not (shortfall := _describe_unreached_array(case)):
        return
    axes = " and ".join(readers)
    launched = 2 if "y" not in flat_axes else 1 if "z" in flat_axes else 3
    example = "(blocks_x, blocks_y), (16, 16)"
    if "z" in readers:
        example = "(blocks_x, blocks_y, blocks_z), (8, 8, 4)"
    yield Finding(
        "dimensions",
        "The launch lacks a dimension that the kernel indexes",
        f"The kernel reads its index in {axes}, but was launched with a {launched}-D shape: grid {shape.grid}, "
        f"block {shape.block}. So every thread has 0 in {axes}, and {shortfall}.",
        f"Check the results, and give the grid and the block a size in each dimension, as in kernel[{example}].",
        min(line for lines in readers.values() for line in lines),
    )


def _describe_unreached_array(case: KernelEvidence) -> str:
    """Give a clause on an array that the launch leaves mostly untouched, or "". Outputs are looked at first."""
    written_bytes = case["footprint_bytes"] - case["read_footprint_bytes"]
    for kind, verb, size_bytes in (("store", "written", written_bytes), ("load", "read", case["read_footprint_bytes"])):
        for name, size in case.kernel.array_sizes.items():
            sites = [
                site for site in case.kernel.sites if (site.space, site.kind, site.array) == ("global", kind, name)
            ]
            if not sites:
                continue
            reached = WARP_SIZE * sum(site.requests for site in sites)
            if size_bytes:
                reached = min(reached, int(size_bytes) // min(site.width_bytes for site in sites))
            if reached < MOSTLY_REACHED * size:
                return f"at most {reached:,} of the {size:,} elements of {name} are {verb}"
    return ""
