"""What the host did in a run: its steady state, the cost of the user's lines, and NVTX ranges."""

import functools
import re
from typing import Literal

from msgspec import Struct

HostCall = Literal["python", "start-up", "loader", "launch", "allocation", "copy"]

MOST_RANGES = 256  # distinct ones; any others count as part of their parents
# Keys of `Kernel.texts`, for the callers that an imported trace names.
OPERATOR, PYTHON_FUNCTION = "operator", "Python function"

_LONGEST_RANGE_NAME = 100
_NUMBER = re.compile(r"#?\b\d+\b|(?<=_)\d+$")
_PATH = re.compile(r"(?<![\w)\]])[~.]*/\S+|\S*/\S*\.\w+")  # but not a layer's name, such as block/conv


class Steady(Struct, frozen=True, omit_defaults=True):
    """The part of a run that repeats, without start-up, compiling and gpuwb's own copying.

    If no step was found, it is the time from the first GPU work to the last, with the same left out. Its time is the
    sum of `kernels_ns`, `copies_ns` and `idle_ns`.
    """

    start_ns: int  # from the start of the run; what comes before is start-up
    end_ns: int
    time_ns: int
    kernels_ns: dict[str, int]  # by kernel id, with overlap shared equally; "" is for those that --kernel left out
    copies_ns: int  # in which a copy ran and no kernel did
    idle_ns: int
    steps: int = 0  # that `time_ns` holds
    step_samples_ns: tuple[int, ...] = ()  # the mean step in each of up to 32 equal runs of steps, oldest first
    loop_steps: int = 0  # that the program made, with those that were left out of `steps`
    slow_steps: int = 0  # that took over twice the median, if they hold a tenth of `time_ns`

    @property
    def step_ns(self) -> float | None:
        """The mean time of a step."""
        return self.time_ns / self.steps if self.steps else None


class LineCopies(Struct, frozen=True, omit_defaults=True):
    """The copies in one direction that a line started in the steady state."""

    count: int
    bytes: int
    time_ns: int  # on the GPU
    pageable_bytes: int = 0  # to or from host memory that is not pinned


class HostLine(Struct, frozen=True, omit_defaults=True):
    """A line of the user's Python on the host. Its times come from samples, and are of the steady state."""

    file: str  # a key of `Run.host_source`
    line: int
    function: str
    time_ns: int  # that the host spent on it
    idle_ns: int  # of that, while the GPU had nothing to do
    copy_ns: int = 0  # in which its copies ran and no kernel did
    waiting_ns: int = 0  # of its time, in which it waited for kernels to end
    allocation_ns: int = 0  # of its idle time, in allocating and freeing device or pinned memory
    transfer_ns: int = 0  # of its idle time, in calls that copy
    launch_ns: int = 0  # of its idle time, in calls that launch kernels
    loader_ns: int = 0  # of its idle time, in a data loader
    copies: dict[str, LineCopies] = {}  # by direction: to_device, to_host or on_device
    samples: int = 0  # that found the host on it. Its times are uncertain by about one over the root of this
    outside_ns: int = 0  # that the host spent on it before, after or between the steady steps
    left_out_calls: int = 0  # that it made of kernels which were afterwards picked out of the run

    @property
    def cost_ns(self) -> int:
        """The steady time in which no kernel ran because of this line."""
        return self.idle_ns + self.copy_ns


class NvtxRange(Struct, frozen=True, omit_defaults=True):
    """All the NVTX ranges of one name inside one parent. Numbers in a name become `#`, so that a loop's are one."""

    name: str
    parent: int | None  # its position in `Run.ranges`
    count: int
    time_ns: int  # on the host
    kernels_ns: dict[str, int] = {}  # by kernel id: the GPU time of the calls launched in it, and not in a range inside
    kernel_calls: dict[str, int] = {}


@functools.lru_cache(MOST_RANGES)
def generalise_range_name(name: str) -> str:
    """Hide the paths and numbers in a range's name. They are values of the run, and differ between a loop's turns."""
    return _NUMBER.sub("#", _PATH.sub("…", name[:_LONGEST_RANGE_NAME]))
