"""Finds which buffers and variables a launch changes, by making it. It serves kernels whose PTX cannot tell."""

from collections.abc import Callable

from workbench.capture.launch import Allocation, Launch, locate_variables, write_variables
from workbench.model.profile import Shape
from workbench.ptx.ptxas import module_header

_THREADS, _MOST_BLOCKS = 256, 4096

_COMPARE = """.visible .entry gpuwb_compare(.param .u64 one, .param .u64 other, .param .u64 size, .param .u64 flag) {
    .reg .b64 a, b, end, differs, at, step, place; .reg .b32 block, blocks, thread, x, y; .reg .pred stop;
    ld.param.u64 a, [one]; ld.param.u64 b, [other]; ld.param.u64 end, [size]; ld.param.u64 differs, [flag];
    mov.u32 block, %ctaid.x; mov.u32 blocks, %nctaid.x; mov.u32 thread, %tid.x;
    mad.lo.u32 thread, block, 256, thread; cvt.u64.u32 at, thread; mul.wide.u32 step, blocks, 256;
next:
    setp.ge.u64 stop, at, end; @stop ret;
    add.u64 place, a, at; ld.global.u8 x, [place];
    add.u64 place, b, at; ld.global.u8 y, [place];
    add.u64 at, at, step; setp.ne.u32 stop, x, y; @!stop bra next;
    st.global.u8 [differs], 1;
    ret;
}"""


def find_changed_buffers(launch: Launch, start: Callable[[], None]) -> list[int]:
    """List the positions of the buffers whose contents differ after `start` has made the launch."""
    device, flags = launch.device, Allocation(launch.device, len(launch.buffers) + 1)
    comparer = device.load(module_header(device.info.compute_capability) + _COMPARE, "gpuwb_compare")
    device.fill(flags.address, 0, flags.size)
    launch.restore()
    start()
    for at, (buffer, before) in enumerate(zip(launch.buffers, launch.snapshots, strict=True)):
        grid = Shape((min(_MOST_BLOCKS, len(buffer) // _THREADS + 1), 1, 1), (_THREADS, 1, 1))
        words = buffer.start, before.address, len(buffer), flags.address + at
        device.launch(comparer, grid, [word.to_bytes(8, "little") for word in words])
    return [at for at, differs in enumerate(device.read(flags.address, flags.size)) if differs]


def find_changed_variables(launch: Launch, shape: Shape) -> list[str]:
    """List the module's variables that the launch changes, and give them their values back."""
    device, values, changed = launch.device, launch.variables, {}
    launch.restore()
    device.launch(launch.original, shape, launch.params)
    for name, place in locate_variables(launch.original, {name: len(value) for name, value in values.items()}).items():
        if device.read(place.start, len(place)).tobytes() != values[name]:
            changed[name] = values[name]
    write_variables(device, launch.original, changed)
    return list(changed)
