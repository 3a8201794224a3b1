import itertools
import subprocess
from pathlib import Path

import pytest
from cuda import pathfinder
from cuda.bindings import driver

from workbench.analysis.kernel.occupancy import occupancy
from workbench.devices.gpu import cupti
from workbench.devices.gpu.driver import call
from workbench.ptx.ptxas import module_header


def test_the_record_layout_is_that_of_the_installed_cupti(tmp_path):
    include = Path(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path).parents[1] / "include"
    header = (include / "cupti_activity.h").read_text()
    record = next(name for number in range(20, 8, -1) if f"}} {(name := f'CUpti_ActivityKernel{number}')};" in header)
    facts = [f"offsetof({record}, {name}) == {offset}" for name, (_, offset) in cupti.KERNEL_FIELDS.items()]
    facts += [
        f"CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL == {cupti.CONCURRENT_KERNEL}",
        f"CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED == {cupti.MULTIPLE_SUBSCRIBERS}",
        f"CUPTI_ACTIVITY_FLAG_FLUSH_FORCED == {cupti.FLUSH_FORCED}",
    ]
    source = tmp_path / "layout.c"
    source.write_text("#include <cupti.h>\n" + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts))
    folders = [include, *include.parents[1].glob("*/include"), "/usr/local/cuda/include"]
    command = ["cc", "-fsyntax-only", *(f"-I{folder}" for folder in folders), source]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""


@pytest.mark.gpu
@pytest.mark.parametrize("cap", [24, 32, 38, 56, 72, 100, 168, 255])
def test_occupancy_equals_the_drivers(gpu, cap):
    loads = "".join(f"ld.volatile.global.u32 %r{i}, [p+{4 * i}];" for i in range(250))
    stores = "".join(f"st.volatile.global.u32 [p+{4 * i}], %r{i};" for i in range(250))
    header = module_header(gpu.info.compute_capability)
    body = f".reg .b32 %r<250>; .reg .b64 p; ld.param.u64 p, [a]; {loads}{stores} ret;"
    kernel = gpu.load(f"{header}.visible .entry k(.param .u64 a) {{ {body} }}", "k", cap)
    for threads, shared in itertools.product([1, 32, 33, 96, 160, 256, 384, 640, 1024], [0, 1, 5000, 20_000, 49_152]):
        theirs = call(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, kernel.function, threads, shared)
        ours = occupancy(gpu.info.compute_capability, threads, kernel.resources.registers, shared)
        assert ours.blocks_per_sm == theirs, (threads, shared)
