"""What gpuwb knows about a program. These structures are also the file format and the worker's messages."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from workbench.model.fixes import Patch
from workbench.model.host import HostLine, NvtxRange, Steady
from workbench.model.study import Params, Value

# Where a figure came from: a clock, gpuwb's instrumented PTX, Nsight Compute's counters, arithmetic on other figures,
# a model, or another profiler's file.
Origin = Literal["measured", "counted", "hardware", "derived", "estimated", "imported"]
Verdict = Literal["launch", "latency", "balanced", "memory", "math", "atomics", "undecided"]  # what limits a kernel
Cache = Literal["cold", "warm"]  # whether L2 was flushed before each replay
# The versions of a kernel that an ablation times: unchanged, memory only, global memory only, math only, only the
# addresses and branches that both sides need, and no instructions at all.
Variant = Literal["whole", "memory", "global", "math", "skeleton", "empty"]
AccessKind = Literal["load", "store", "atomic"]
Spent = Literal["kernels", "copies", "compiling", "capturing", "idle"]  # what a run's wall time goes on
Direction = Literal["to_device", "to_host", "on_device"]
ExperimentStatus = Literal["pending", "done", "missing"]
BugKind = Literal["race", "uninitialized", "bounds", "barrier"]
BugCircumstance = Literal[
    "aliased",  # two arguments share the array's memory
    "cooperative",  # the kernel has `grid.sync()`
    "dynamic",  # the array is in dynamic shared memory
    "scalar",  # it is a shared variable of one element
    "misaligned",  # the address is not aligned
    "locked",  # a thread holds a lock
    "shuffled",  # a shuffle took the value from an absent lane
]
BugScope = Literal["warp", "block", "grid"]  # the smallest group that holds both threads of a race
Dim3 = tuple[int, int, int]

WARP_SIZE = 32
# The values of `Kernel.compiler`. A closed kernel has no PTX.
NUMBA, NUMBA_MLIR, CUDA_CPP, OWN_PTX, CLOSED = "numba", "numba_mlir", "cuda_cpp", "ptx", "closed"
CUPY, TRITON, TORCH_COMPILE = "cupy", "triton", "torch_compile"
NUMBAS = NUMBA, NUMBA_MLIR
CPP_SUFFIXES = ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".cc", ".cpp", ".cxx", ".inc", ".inl", ".tpp"
SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4  # of shared memory
MOST_EVENTS = 2**24  # kernels and copies in a run: recording ends soon after


class Record(Struct, frozen=True, omit_defaults=True):
    """Immutable data. Change one with `msgspec.structs.replace`."""


class Figure(Record, frozen=True):
    """A metric's value, and where it came from."""

    value: float
    origin: Origin


class Ceilings(Record, frozen=True):
    """The most that gpuwb's own simplest kernels reached on a GPU."""

    bytes_per_s: float  # read from DRAM
    float32_flop_per_s: float
    float64_flop_per_s: float


# The bounds are far beyond any GPU. They make a damaged profile fail as it is read.
_Count = Annotated[int, Meta(ge=1, le=2**20)]
_Bytes = Annotated[int, Meta(ge=0, le=2**24)]


class SmLimits(Record, frozen=True):
    """What the driver says that one multiprocessor (SM) can hold.

    It is saved with a profile, so that occupancy is known even if gpuwb has no entry for the GPU.
    """

    max_warps_per_sm: _Count
    max_blocks_per_sm: _Count
    max_threads_per_block: _Count
    registers_per_sm: _Count
    max_registers_per_block: _Count
    shared_bytes_per_sm: _Bytes
    max_shared_bytes_per_block: _Bytes
    reserved_shared_bytes: _Bytes  # that the driver adds to each block


class DeviceInfo(Record, frozen=True):
    """A GPU, or with `emulated` the GPU that the emulator models.

    What an imported file does not say keeps its default, which is neither saved nor shown.
    """

    name: str = ""
    compute_capability: tuple[int, int] = (0, 0)
    sm_count: int = 0
    clock_mhz: int = 0
    memory_bytes: int = 0
    l2_bytes: int = 0
    peak_bytes_per_s: float = 0  # theoretical DRAM bandwidth
    emulated: bool = False
    software: dict[str, str] = {}  # versions, such as the driver's
    ceilings: Ceilings | None = None
    card: str = ""  # tells one card from another of its model, without giving away its identifier
    sm_limits: SmLimits | None = None


class Shape(Record, frozen=True):
    """A launch configuration."""

    grid: Dim3
    block: Dim3
    dynamic_shared_bytes: int = 0

    @property
    def blocks(self) -> int:
        """The number of blocks in the grid."""
        return math.prod(self.grid)

    @property
    def threads_per_block(self) -> int:
        """The number of threads in a block."""
        return math.prod(self.block)

    @property
    def threads_by_axis(self) -> Dim3:
        """The number of threads in the grid along x, y and z."""
        x, y, z = (blocks * threads for blocks, threads in zip(self.grid, self.block, strict=True))
        return x, y, z

    @property
    def warps(self) -> int:
        """The number of warps in the grid, counting partly filled ones."""
        return self.blocks * -(-self.threads_per_block // WARP_SIZE)


class Resources(Record, frozen=True):
    """What the compiler gave a kernel."""

    registers: int  # per thread
    static_shared_bytes: int = 0  # per block
    local_bytes: int = 0  # per thread, spills included
    spill_bytes: int | None = None  # per thread, stores and loads together


class Timing(Record, frozen=True):
    """The times of one launch, replayed."""

    median_ns: float
    spread: float  # half the interquartile range, over the median
    min_ns: int
    max_ns: int
    count: int  # of all the samples taken
    uncertainty: float | None  # half the median's 95% confidence interval, over the median; None if too few samples
    settled: bool  # whether the median reached the wanted precision before the time limit
    samples_ns: tuple[int, ...]  # the latest ones, oldest first


class Line(Record, frozen=True, order=True, array_like=True):
    """A line of source."""

    file: str  # a key of `Code.sources`
    number: int

    @property
    def is_cpp(self) -> bool:
        """Whether it is in a file of CUDA C++."""
        return self.file.endswith(CPP_SUFFIXES)


def is_editable(line: Line) -> bool:
    """Say whether a line is in a file or a notebook cell, unlike generated code such as the wrapper of a ufunc."""
    return line.file != "<string>"


class LineFate(Record, frozen=True):
    """How many of a Python line's PTX instructions each variant kept."""

    line: Line
    instructions: int
    in_memory: int  # kept by the memory-only variant
    in_math: int  # kept by the math-only variant
    real_loads: int = 0  # loads that math-only had to keep, because they decide an address or a branch


class Ablation(Record, frozen=True):
    """A kernel timed with parts removed. `global` is memory-only without its shared accesses."""

    verdict: Verdict
    sentence: str  # the verdict, explained
    times_ns: dict[Variant, float] = {}  # medians, interleaved; a variant that failed its check is absent
    rebuilt_ns: float | None = None  # the control: the kernel put through the same tools with nothing removed
    lines: tuple[LineFate, ...] = ()
    notes: tuple[str, ...] = ()
    # If doubling gave the verdict: what doubling "memory", "atomics" and "math" added to the time, as shares
    doubled: dict[str, float] = {}


class LineTime(Record, frozen=True):
    """A source line's measured share of its kernel's time. The shares of a kernel's lines add up to at most 1."""

    line: Line
    share: float


class LineCost(Record, frozen=True):
    """A Python line's part in a launch. Each figure has the origin of the kernel's own; counts of 0 are left out."""

    line: Line
    metrics: dict[str, float]


class Site(Record, frozen=True):
    """One source line's accesses to one array, in one pattern.

    A transaction is a 32-byte sector of global memory, or a wavefront of shared memory.
    """

    line: Line
    kind: AccessKind
    space: Literal["global", "shared"]
    array: str  # the kernel's name for it, or empty
    width_bytes: int  # of one lane's access
    requests: int  # one for each warp that executes it
    transactions: int
    needed: int  # the fewest transactions that could have carried the same bytes
    # One real, typical request: each lane's byte offset, or None if the lane was idle. Gaps are shortened to one
    # empty sector, or row of banks, since an address may itself be data.
    lanes: tuple[int | None, ...]
    lane_transactions: int  # of that request
    stride_bytes: int | None = None  # between its lanes, if they are evenly spaced and do not descend


class Change(Record, frozen=True):
    """Something to try without editing the source. Exactly one field is set."""

    max_registers: int | None = None
    prefer: Literal["l1", "shared"] | None = None  # the split between L1 and shared memory
    auto: bool = False  # asks gpuwb to choose the changes for each kernel. It is never in a result


class WhatIf(Record, frozen=True):
    """A kernel with a change, timed interleaved with the unchanged kernel. The emulator gives only the resources."""

    change: Change
    resources: Resources | None = None
    occupancy: float | None = None  # theoretical; the driver does not say what a preference for L1 leaves
    before: Timing | None = None  # without the change
    after: Timing | None = None  # with it
    refusal: str | None = None  # why it could not be tried


class SampledCall(Record, frozen=True):
    """The call that was replayed. It stands for the calls that took from half to twice as long."""

    call: int  # from 1
    time_share: float  # that those calls hold; on the emulator, of the steps
    calls: int  # how many they are


class ListedInstruction(Record, frozen=True, array_like=True):
    """An instruction or a label, and the Python line that it came from."""

    text: str
    line: Line | None = None


class Lines(Record, frozen=True):
    """A region of source. `file` may be any ending of its path."""

    file: str
    first: int
    last: int
    name: str = ""  # from its marker


class Region(Record, frozen=True):
    """The time of some source lines, from clock reads placed round them.

    Cycles are each sampled warp's total, less the clock reads' own cost.
    """

    lines: Lines
    issue_cycles: tuple[int, ...] = ()  # until the last instruction was issued
    ready_cycles: tuple[int, ...] = ()  # until the values made were ready, for the same warps
    turns: tuple[int, ...] = ()  # how often each of them went through, if the region lies in a loop
    clock_mhz: int = 0  # for turning cycles into time
    clock_cycles: tuple[int, int] = (0, 0)  # removed for each reading of the issue time, and of the ready time
    slowdown: float | None = None  # the kernel's time with the clocks over its time without
    machine: tuple[ListedInstruction, ...] = ()  # the SASS from the first clock to the last, or the start of that
    warnings: tuple[str, ...] = ()
    refusal: str | None = None  # why it could not be timed


class Code(Record, frozen=True):
    """One compiled specialisation, without data or absolute paths."""

    ptx: tuple[ListedInstruction, ...]
    sources: dict[str, dict[int, str]]  # file name, then line number, for the functions compiled in
    machine: tuple[ListedInstruction, ...] = ()  # the SASS


class RuleResult(Record, frozen=True):
    """What one of Nsight Compute's rules says of an imported kernel."""

    level: str  # OPT, WRN, INF, OK or ERR
    rule: str  # its identifier, or its section if the file names no rules
    text: str
    speedup: float | None = None  # Nsight Compute's estimate, as a share of the kernel's time
    is_local: bool = False  # `speedup` is a gain in one unit's efficiency instead, which need not save any time
    call_share: float = 1  # of the profiled calls. The text and the estimate are from the one with most to gain


class Kernel(Record, frozen=True):
    """The results for one specialisation of a kernel at one launch shape: a row of the kernel list."""

    id: str  # unique within its run
    name: str
    calls: int
    signature: str = ""  # its arguments' types, or its whole C++ name
    shape: Shape | None = None
    resources: Resources | None = None
    code: str | None = None  # a key of `Profile.code`
    metrics: dict[str, Figure] = {}  # by `Metric.name`
    missing: dict[str, str] = {}  # why figures are absent, by `Metric.experiment`
    timings: dict[Cache, Timing] = {}  # of its replays
    cache: Cache | None = None  # the state nearer the traced time: that of `time_ns` and the ablation
    ablation: Ablation | None = None
    lines: tuple[LineCost, ...] = ()  # in the order first reached in the code
    sites: tuple[Site, ...] = ()
    stalls: dict[str, float] = {}  # from Nsight Compute: the share of warps' cycles in each state, largest first
    what_ifs: tuple[WhatIf, ...] = ()
    regions: tuple[Region, ...] = ()
    sampled: SampledCall | None = None  # None if no call was replayed
    host_calls: int = 0  # calls that were given NumPy arrays, which Numba copies to the device and back
    host_arrays: dict[str, int] = {}  # the bytes of each such argument
    array_sizes: dict[str, int] = {}  # the elements of each array argument: the most in any call
    notes: tuple[str, ...] = ()
    units: dict[str, str] = {}  # of the imported figures in `metrics` that the metric table lacks
    texts: dict[str, str] = {}  # what an imported file gives in words, such as a setting, advice or `n/a`
    line_times: tuple[LineTime, ...] = ()  # largest first; a line that was not timed is negligible
    launched_from: tuple[Line, ...] = ()  # host lines, whose files are keys of `Run.host_source`
    compiler: str = ""  # NUMBA or the like, or empty if gpuwb did not capture its launches
    pending: tuple[str, ...] = ()  # the experiments that are still to be made
    is_only_checked: bool = False  # its run looked for bugs, and measured nothing
    rule_results: tuple[RuleResult, ...] = ()

    def status(self, experiment: str) -> ExperimentStatus:
        """Whether an experiment is still to come, has given its figures, or could not. `missing` then says why."""
        if experiment in self.missing:
            return "missing"
        return "pending" if experiment in self.pending else "done"

    def value(self, metric: str) -> float | None:
        """Return a metric's value, or None if the kernel lacks it."""
        figure = self.metrics.get(metric)
        return None if figure is None else figure.value

    @property
    def imported(self) -> bool:
        """Whether its figures came from another profiler's file."""
        return any(figure.origin == "imported" for figure in self.metrics.values())

    @property
    def verdict(self) -> Verdict | None:
        """What limits it, if it has an ablation."""
        return self.ablation.verdict if self.ablation else None

    @property
    def timing(self) -> Timing | None:
        """Its replay times in the cache state nearer the traced time."""
        return self.timings.get(self.cache) if self.cache else None


class BugThread(Record, frozen=True):
    """A thread that has a part in a bug, and what it was doing."""

    line: Line | None  # whose file is a key of `Run.bug_source`; None in Numba's own code, or at an exit
    action: Literal["load", "store", "atomic", "index", "barrier", "exit"]
    block: Dim3
    thread: Dim3


class Bug(Record, frozen=True):
    """A mistake that the checks found in a kernel, shown by one occasion on which it happened."""

    kind: BugKind
    kernel: str  # its name
    thread: BugThread  # in a race, one that writes
    other: BugThread | None = None  # of a race or a barrier
    array: str = ""  # its name in the source
    space: str = ""  # "global", "shared", "local" or "const"
    scope: BugScope | None = None
    is_lost_update: bool = False  # both threads read the element and write it back
    circumstance: BugCircumstance | None = None  # that calls for a cure of its own
    axis: int | None = None  # of a bad index
    more_lines: tuple[Line, ...] = ()  # on which the same mistake shows too
    is_cpp: bool = False  # its kernel is CUDA C++, even if its lines are those of a Python file
    compiler: str = ""  # of its kernel, if a GPU's driver reported the launch
    # Which element it was. These may be the run's data, so they are never saved.
    index: tuple[int, ...] = ()  # with an axis, the index on that axis alone
    length: int | None = None  # of that axis
    offset_bytes: int | None = None  # if the index is not known

    @property
    def lines(self) -> tuple[Line, ...]:
        """All its lines, each once, starting with its own."""
        lines = self.thread.line, self.other.line if self.other else None, *self.more_lines
        return tuple(line for line in dict.fromkeys(lines) if line)


class Copies(Record, frozen=True):
    """The totals of a run's memory copies in one direction."""

    count: int
    bytes: int
    time_ns: int


class Timeline(Record, frozen=True):
    """All that a run did on a GPU. Times count from its start."""

    chunks: tuple[bytes, ...] = ()  # which `timeline.unpack` reads
    events: int = 0  # how many the chunks hold
    wall_ns: int = 0  # with the time that was not recorded
    copies: dict[Direction, Copies] = {}
    # These two are known once the run has ended. Where activities overlap, the earlier in `Spent` gets the time.
    split_ns: dict[Spent, int] = {}
    kernel_streams: int = 0  # the number of streams that ran kernels
    pageable: dict[Direction, Copies] = {}  # those of `copies` that an imported trace shows to use unpinned host memory
    # Two more tracks, packed as `chunks` are. In the first, `what` is a position in `Run.host_lines`. In the second
    # it is one in `Run.ranges`, and `stream` is the range's depth.
    host_chunks: tuple[bytes, ...] = ()
    range_chunks: tuple[bytes, ...] = ()


class Run(Record, frozen=True):
    """One execution of a target at one choice of parameters."""

    id: str  # unique within its profile
    target: str  # a sample's name, `script.py` or `file.py:function`, without folders
    name: str  # the target, and the parameters that differ from their defaults
    device: DeviceInfo
    date: str = ""  # ISO 8601; an imported file may not say
    params: Params = {}
    choices: dict[str, tuple[Value, ...]] = {}  # the values that the study lists for each parameter
    kernels: tuple[Kernel, ...] = ()
    busy_ns: int | None = None  # time in which at least one kernel ran
    span_ns: int | None = None  # from the first kernel's start to the last one's end
    timeline: Timeline | None = None
    error: str | None = None  # why the run failed or was cut off: the cause on the first line, then any traceback
    stopped: str | None = None  # likewise, if it was stopped on request and what it had done was analysed
    exit_status: int | None = None  # of a script that ended by itself
    unfinished: bool = False  # the program was still running, or its kernels were still being analysed
    notes: tuple[str, ...] = ()
    imported_from: tuple[str, ...] = ()  # the tools whose files gave it
    options: tuple[str, ...] = ()  # the parameters that change only how its problem is solved
    disturbed: bool = False  # the GPU was shared or throttled
    lost_records: int = 0  # kernels and copies that CUPTI dropped, or gave no times for
    trace_lost: bool = False  # another profiler took CUPTI over, so the end of the trace is missing
    steady: Steady | None = None  # None without a trace of gpuwb's own, or until the run has ended
    reruns: tuple[Steady, ...] = ()  # of the further runs that a gate made to decide the running time
    host_lines: tuple[HostLine, ...] = ()  # those with the most time
    host_source: dict[str, dict[int, str]] = {}  # file name, then line number; its string literals are hidden
    ranges: tuple[NvtxRange, ...] = ()
    replaced_itself: bool = False  # by exec, after which nothing was recorded
    thread_errors: int = 0  # threads of the program that ended with an exception
    left_out: tuple[str, ...] = ()  # the names of the kernels that --kernel or FILE:NAME did not keep
    skipped_launches: int = 0  # these two are what --skip asked for
    skipped_s: float = 0
    process: str = ""  # which child of the program it is, such as "process 2" or "rank 0"; "" for the program itself
    patch: Patch | None = None  # if fixes were tried on it
    error_message: str | None = None  # the cause of `error` with the exception's own text. It is never saved
    is_checked: bool = False  # its launches were checked for bugs
    bugs: tuple[Bug, ...] = ()  # in the order in which to mend them
    bug_source: dict[str, dict[int, str]] = {}  # file name, then line number, for the functions that have bugs
    unchecked: dict[str, str] = {}  # why some launches of a kernel could not be checked, by its name
    may_lack_kernels: bool = False  # a child failed or was not recorded, or an import is incomplete, as a note says

    @property
    def cause(self) -> str:
        """Why it failed, in one line and as fully as is known. It may hold values from the run."""
        return self.error_message or (self.error or "").partition("\n")[0]

    @property
    def checked_kernels(self) -> list[Kernel]:
        """Its kernels, without those that could not be checked for bugs."""
        return [kernel for kernel in self.kernels if kernel.name not in self.unchecked]

    @property
    def overflowed(self) -> bool:
        """Whether recording ended early, because the timeline was full."""
        return self.timeline is not None and self.timeline.events > MOST_EVENTS

    @property
    def problem(self) -> Params:
        """The parameters that change what is computed, rather than how."""
        return {name: value for name, value in self.params.items() if name not in self.options}


def has_unchecked_process(runs: Iterable[Run]) -> bool:
    """Tell whether any of a program's child processes was killed, outlived it, failed early or was not recorded."""
    return any(run.may_lack_kernels or (run.process and run.unfinished and not run.stopped) for run in runs)


class ResultRef(Record, frozen=True):
    """A kernel, or else the whole of its run, by their ids."""

    run: str
    kernel: str | None = None


class Agreement(Record, frozen=True):
    """Whether two kernels or runs computed the same results."""

    verdict: Literal["identical", "agree", "differ", "unknown"]
    sentence: str


class InterleavedTiming(Record, frozen=True):
    """Kernels or runs whose launches were interleaved in one process, so that drift affects all alike."""

    refs: tuple[ResultRef, ...] = field(name="entrants")  # the first is the baseline
    agreements: tuple[Agreement, ...]  # of each later ref's results with the baseline's
    samples_ns: tuple[tuple[int, ...], ...] = ()  # of each ref: a call, or a run's busy time. Some have none
    cache: Cache | None = None  # of the replays; None if the studies themselves were run again


class Trial(Record, frozen=True):
    """One configuration that a search tried.

    A clearly slow one is `dropped` after a few samples. The emulator has no clock, so it leaves all `checked`.
    """

    point: tuple[int, ...]  # the position of each option's value in the search's space
    outcome: Literal["timed", "dropped", "checked", "wrong", "failed"]
    time_ns: float | None = None  # in which the study's kernels keep the GPU busy
    samples_ns: tuple[int, ...] = ()  # kept only for finalists
    calls: int = 1  # of kernels, in that time
    max_registers: int | None = None  # a cap on the kernel named in `capped`
    capped: str = ""
    reason: str = ""  # why it is wrong or failed, or why its results could not be compared


class Search(Record, frozen=True):
    """A study's options tried on one problem and one model of GPU. It starts from each option's first value."""

    target: str
    device: DeviceInfo
    date: str
    problem: Params  # the parameters that stay fixed
    space: dict[str, tuple[Value, ...]]  # each option's values
    state: Literal["searching", "retiming", "finished", "stopped"] = "searching"
    trials: tuple[Trial, ...] = ()  # in the order made, with those of earlier and other searchers
    finalists: tuple[Trial, ...] = ()  # timed again, interleaved; the starting point is first, unless it failed
    cache: Cache | None = None
    budget_s: float | None = None
    seconds: float = 0  # that this searcher has spent
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """The number of configurations in its space."""
        return math.prod(map(len, self.space.values()))

    @property
    def start(self) -> tuple[int, ...]:
        """The starting point: each option's first value."""
        return (0,) * len(self.space)

    def options(self, point: tuple[int, ...]) -> Params:
        """Return the options' values at a point of the space."""
        return {name: values[at] for (name, values), at in zip(self.space.items(), point, strict=True)}


class Profile(Record, frozen=True):
    """All that a `.gpuwb` file holds."""

    runs: tuple[Run, ...] = ()
    code: dict[str, Code] = {}  # by `Kernel.code`, since runs share it
    interleaved: tuple[InterleavedTiming, ...] = field(default=(), name="races")
    searches: tuple[Search, ...] = ()
    trimmed: bool = False  # FILE:NAME picked it out of a larger one
