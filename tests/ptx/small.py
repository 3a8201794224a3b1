"""Builds small kernels from hand-written PTX, and runs them on the emulator."""

import numpy as np

from workbench.devices.emulator import Emulator
from workbench.model.profile import Shape
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.parser import parse
from workbench.ptx.writer import write_instruction

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
BUFFERS = [range(1 << 32, (1 << 32) + 4096), range(1 << 33, (1 << 33) + 4096)]

# y[t] = sqrt(x[t]) + 1
ROOT = "ld.global.f32 %f1, [%xt]; sqrt.rn.f32 %f2, %f1; add.f32 %f3, %f2, 0f3F800000; st.global.f32 [%yt], %f3;"
# y[t] = 3 * x[x[t]]
GATHER = """
    ld.global.u32 %r1, [%xt]; mad.wide.u32 %d1, %r1, 4, %x; ld.global.u32 %r2, [%d1];
    mul.lo.u32 %r3, %r2, 3; st.global.u32 [%yt], %r3;"""


def make_ptx(body, before=""):
    """Write a kernel `k` of two arrays, `%x` and `%y`. `%xt` and `%yt` are the addresses of thread `%t`'s words."""
    return f"""{HEADER}{before}
.visible .entry k(.param .u64 x, .param .u64 y) {{
    .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %t, %r<8>; .reg .f32 %f<8>; .reg .b64 %x, %y, %xt, %yt, %d<4>;
    ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; mov.u32 %t, %tid.x;
    mad.wide.u32 %xt, %t, 4, %x; mad.wide.u32 %yt, %t, 4, %y;
    {body}
    ret;
}}"""


def pack(*numbers):
    return [number.to_bytes(8, "little") for number in numbers]


def flatten(body, before="", target="sm_90"):
    module = parse(make_ptx(body, before).replace("sm_90", target))
    return FlatKernel.of(module, "k", pack(*(buffer.start for buffer in BUFFERS)), BUFFERS)


def find(kernel, text):
    """Find the one instruction that holds this text."""
    [found] = [item for item in kernel.function.instructions if text in write_instruction(item)]
    return found


def list_opcodes(instructions):
    return sorted(item.opcode for item in instructions)


class SmallLaunch:
    """The arrays `x` and `y` on an emulator. They are views, so they show what a kernel has done."""

    def __init__(self, x):
        self.device = Emulator()
        self.x_address, self.x = self.allocate(len(x), x.dtype)
        self.y_address, self.y = self.allocate(len(x), x.dtype)
        self.x[:] = x

    def allocate(self, count, dtype=np.uint64):
        size = count * np.dtype(dtype).itemsize
        address = self.device.allocate(size)
        return address, self.device.view(address, size).view(dtype)

    def run(self, kernel, *more_params, blocks=1, block=(32, 1, 1)):
        """Launch a `FlatKernel` or PTX text, and return `y` as a list."""
        loaded = self.device.load(kernel if isinstance(kernel, str) else kernel.text(), "k")
        self.device.launch(loaded, Shape((blocks, 1, 1), block), pack(self.x_address, self.y_address, *more_params))
        return self.y.tolist()


def count_up(count=32, dtype=np.uint32):
    """Make a launch in which `x` is 0, 1, 2 and so on."""
    return SmallLaunch(np.arange(count, dtype=dtype))
