"""The messages between a session and its worker: msgpack, each after a four-byte length.

The session sends one request at a time. The worker answers with any number of events, then `Done`, which holds
the request's own type of reply or a `Failure`. It talks to each target's process in the same way.
"""

import hashlib
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from workbench.model import fixes, host, metrics, profile, study, target
from workbench.model.fixes import Patch
from workbench.model.name_cutting import widen_printed_name
from workbench.model.profile import (
    Cache,
    Change,
    Code,
    DeviceInfo,
    InterleavedTiming,
    Kernel,
    Lines,
    ResultRef,
    Run,
    Search,
    Trial,
)
from workbench.model.study import Params, Value
from workbench.model.target import Target

HEADER_BYTES = 4
GREETING = b"\ngpuwb worker\n"  # what comes before it, such as a login message, is not the worker's
OTHER_VERSION = 86  # the exit status of a worker whose `fingerprint` differs


# When to look for bugs
Checking = Literal[
    "off",
    "on emulator",  # while profiling, if the device is the emulator
    "only",  # instead of profiling, on any device
]


class Message(Struct, frozen=True, tag=True):
    """The base of all messages, which are tagged with their class's name."""


class Scope(Struct, frozen=True):
    """Which part of a run is recorded."""

    skip_launches: int = 0
    skip_s: float = 0
    duration_s: float | None = None  # from the start of recording; the program is then stopped
    kernels: tuple[str, ...] = ()  # patterns for their names
    keeps_arrays: bool = True  # whether any call is copied, to be replayed
    # For `gpuwb fix`: whether to log every call, and whether to copy several of them too.
    logs_calls: bool = False
    copies_calls: bool = False

    def keeps(self, kernel: str) -> bool:
        """Whether a kernel's name, with or without its template arguments, matches the patterns."""
        names = kernel, kernel.partition("<")[0]
        patterns = [*self.kernels, *map(widen_printed_name, self.kernels)]
        return not patterns or any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


class Settings(Struct, frozen=True):
    """How a session runs and measures its targets."""

    device: str = "auto"  # a GPU's number, "emulator", or "auto": GPU 0, or the emulator where there is no driver
    model: str = "H100"  # the GPU that the emulator models
    timeout_s: float = 60.0  # how long a GPU may be busy with no new launch before it counts as hung
    hardware: bool = False  # whether to add Nsight Compute's counters
    changes: tuple[Change, ...] = ()  # the what-ifs to try on every kernel
    regions: tuple[Lines, ...] = ()  # to time, besides those that the source marks
    scope: Scope = Scope()
    python: str | None = None  # the interpreter that runs the worker, if not this one
    via: tuple[str, ...] = ()  # a command that starts it elsewhere, such as ssh HOST
    nvcc: tuple[str, ...] = ()  # further files and flags, for a .cu target
    stdin: bool = False  # whether the target may read this process's standard input
    checking: Checking = "off"
    patched: dict[str, bytes] = {}  # source to run in place of the files with these real paths


class PlanRuns(Message, frozen=True):
    """Load a target and list its runs. The reply is `Planned`."""

    target: str
    overrides: dict[str, tuple[str, ...]]  # parameter values as the user typed them
    arguments: tuple[str, ...]
    beside: bool = False  # the worker must keep the launches that it holds, even after a script
    search: bool = False  # it will be called for many configurations, so it is loaded into the worker itself
    compared: bool = False  # its runs' results may be compared, so each must compute its own


class Preload(Message, frozen=True):
    """Import Numba, without yet opening the device. It gets no answer."""


class Open(Message, frozen=True):
    """Open the device. It comes before any other request that is answered. The reply is `Ready`."""

    settings: Settings
    folder: str  # the working folder, which a worker elsewhere enters if it is there
    first: PlanRuns | None = None  # what will be asked next, if that is known
    samples: tuple[PlanRuns, ...] = ()  # those whose runs are to come, so that their kernels can be compiled ahead


class StartRecorder(Message, frozen=True):
    """The first request to a target's process. It gets no answer."""

    settings: Settings
    backend: str  # the name of the function that opens the device
    target: Target
    address: str  # of the socket on which the worker listens for the target's children

    def for_child(self) -> "StartRecorder":
        """Return the request for a child. Only the program itself is stopped by --duration, and it stops the rest."""
        scope = replace(self.settings.scope, duration_s=None, logs_calls=False, copies_calls=False)
        return replace(self, settings=replace(self.settings, scope=scope))


class Execute(Message, frozen=True):
    """Make one planned run and analyse its kernels. The reply is `Executed`."""

    target: str
    arguments: tuple[str, ...]
    run: Run
    keep: bool  # whether to keep its launches for live timing and what-ifs
    last: bool = False  # a study's process should then exit
    only_bugs: bool = False  # whether to check it for bugs instead of profiling it, whatever the settings say
    pauses: bool = False  # whether the analysis of a kept sample may pause after each step, until `Analyse`


class Analyse(Message, frozen=True):
    """Make the next step of a run's paused analysis. The reply is `Executed`."""

    run_id: str


class RunAgain(Message, frozen=True):
    """Have a target's process make a run again, only for its busy time. The reply is `BusyTime`."""

    run: Run


class Sample(Message, frozen=True):
    """Time the kept kernels of these runs a few more times. The reply is `SamplesAdded`."""

    run_ids: tuple[str, ...]


class Probe(Message, frozen=True):
    """Try what-ifs on a kernel of a kept run, and time regions of it. The reply is `Probed`."""

    run_id: str
    kernel_id: str
    changes: tuple[Change, ...] = ()
    regions: tuple[Lines, ...] = ()


class TryFixes(Message, frozen=True):
    """Try edits on the kernels of a kept run whose calls were copied. The reply is `FixesTried`."""

    run_id: str
    tolerance: float
    budget_s: float | None
    kernels: tuple[str, ...]  # patterns for the names of those to edit
    chosen: tuple[str, ...] | None  # the keys of the only edits to make


class Compare(Message, frozen=True):
    """Time kept kernels or runs interleaved, and compare their results. The reply is `Compared`."""

    refs: tuple[ResultRef, ...]


class Try(Message, frozen=True):
    """Check and time one configuration of a search. The reply is `TrialResults`."""

    target: str
    arguments: tuple[str, ...]
    search: Search
    point: tuple[int, ...]
    best_ns: float
    timeout_s: float


class Final(Message, frozen=True):
    """Check a search's finalists again, and time them interleaved. The reply is `TrialResults`."""

    target: str
    arguments: tuple[str, ...]
    search: Search
    trials: tuple[Trial, ...]


class DigestFiles(Message, frozen=True):
    """Digest files of code, which are named relative to the target's folder. The reply is `FileDigests`."""

    target: str
    arguments: tuple[str, ...]
    files: tuple[str, ...]


class Stop(Message, frozen=True):
    """Interrupt the running target. It is sent in the middle of another request, and gets no answer."""

    analyse: bool  # whether to go on to the experiments


class Close(Message, frozen=True):
    """Let the user's code end as Python ends it, and exit. Like `Stop`, it may come at any time."""


Request = (
    Preload
    | Open
    | StartRecorder
    | PlanRuns
    | Execute
    | Analyse
    | RunAgain
    | Sample
    | Probe
    | TryFixes
    | Compare
    | Try
    | Final
    | DigestFiles
    | Stop
    | Close
)


# Events, which come before a reply


class Progress(Message, frozen=True):
    """What the worker is doing now."""

    text: str
    fraction: float | None = None
    executing: bool = False  # the target's own code is running, so it can be stopped
    is_launch: bool = False  # of an emulated launch within the latest step. With no fraction, that launch has ended


class RunChanged(Message, frozen=True):
    """A run as it now stands, which replaces the one with its id."""

    run: Run


class RunGrew(Message, frozen=True):
    """News of a run that is still going. Its timeline holds only the chunks after the first `kept`."""

    run: Run
    kept: int


class KernelChanged(Message, frozen=True):
    """A kernel with more results, and any code that they refer to."""

    run_id: str
    kernel: Kernel
    code: dict[str, Code] = {}


class PatchChanged(Message, frozen=True):
    """A run's patch as it now stands."""

    run_id: str
    patch: Patch


class Health(Message, frozen=True):
    """The GPU's state. A field is None where NVML does not give it."""

    clock_mhz: int | None = None
    other_processes: int | None = None
    throttled: str | None = None  # the reason


class KernelLaunched(Message, frozen=True):
    """A kernel's first launch on the emulator is starting. Only the worker gets this, and starts to disassemble it."""

    ptx: str
    entry: str
    max_registers: int | None


class HandOver(Message, frozen=True):
    """A run that has ended, from a target's process. The bytes of its arrays follow."""

    run: bytes  # which `recorder.handover` reads


class CodeRan(Message, frozen=True):
    """The files of code that a search has run in this worker, whether or not its trial succeeded."""

    digests: dict[str, str]  # by file


# From a Python child of the program. An empty message says that it could not be recorded


class ChildAttached(Message, frozen=True):
    """A new Python has imported a CUDA library. The answer is `StartRecorder`, which ends the connection."""


class ChildUsedGpu(Message, frozen=True):
    """A child has used a GPU, or has failed. News of its run follows on this connection, and at last a `HandOver`."""

    rank: str  # its RANK variable, or ""


class ChildEnding(Message, frozen=True):
    """A child has begun to hand over."""


# Replies


class Ready(Message, frozen=True):
    """The device is open."""

    device: DeviceInfo
    notice: str | None = None


class Planned(Message, frozen=True):
    """A target's parameters, and the runs to make."""

    choices: dict[str, tuple[Value, ...]]
    runs: tuple[Params, ...]
    chosen: dict[str, tuple[Value, ...]] = {}  # `choices`, with the overrides in their place
    options: tuple[str, ...] = ()
    is_study: bool = False  # a function, which can be run many times
    source: str = ""  # a digest of its code and arguments


class Executed(Message, frozen=True):
    """The run has ended. Its results, and any error of the program's, came as events."""


class BusyTime(Message, frozen=True):
    """The time in which at least one kernel ran, in a run that was made again."""

    busy_ns: int


class SamplesAdded(Message, frozen=True):
    """The kernels have been timed again. The samples came as events."""


class Probed(Message, frozen=True):
    """The what-ifs and regions have been tried. Their results came as events."""


class FixesTried(Message, frozen=True):
    """The edits have been tried. The patch came as events."""


class Compared(Message, frozen=True):
    """The interleaved times of kernels or runs, and whether their results agree."""

    timing: InterleavedTiming


class TrialResults(Message, frozen=True):
    """The outcomes of a search's configurations."""

    trials: tuple[Trial, ...]
    cache: Cache | None = None  # in which they were timed
    room: int = 0  # for more searching workers, in the host's memory and the device's; given with the starting point


class FileDigests(Message, frozen=True):
    """The present digests of the files asked for."""

    digests: dict[str, str]  # by file


FailureKind = Literal[
    "usage",  # the request was at fault, rather than the target
    "target",  # the user's code raised, or was stopped
    "resources",  # it ran out of memory or time, which other workers may have taken
    "device",  # the GPU faulted or hung
    "process",  # the process could not start, or ended without replying
    "stale",  # the worker holds code that has run or been edited, so a new worker must get the request
]


class Failure(Message, frozen=True):
    """The reply to any request that failed."""

    kind: FailureKind
    error: str  # the cause on the first line, then any traceback. It is fit to be saved
    error_message: str | None = None  # the cause with the exception's own text, which is only for the terminal
    compiler_output: str = ""  # the whole text of a compile error, likewise
    exit_status: int | None = None  # of a target's process that ended without replying

    @property
    def cause(self) -> str:
        """The first line of the error."""
        return self.error.partition("\n")[0]

    @property
    def full_error(self) -> str:
        """The error with the exception's own text, which is only for the terminal."""
        frames = self.error.split("\n")[1:]
        return "\n".join([self.error_message or self.cause, *frames])


Reply = (
    Ready
    | Planned
    | Executed
    | BusyTime
    | SamplesAdded
    | Probed
    | FixesTried
    | Compared
    | TrialResults
    | FileDigests
    | Failure
)
ReplyType = TypeVar("ReplyType", bound=Message)


class Done(Message, frozen=True):
    """The end of an answer: the reply, and the state in which the request has left the process."""

    reply: Reply
    closing: bool = False  # the process can answer no more
    live: tuple[str, ...] = ()  # the runs whose launches the worker holds
    paused: dict[str, int] = {}  # those whose analysis waits for `Analyse`, with the steps that each has made
    files: tuple[str, ...] = ()  # of the user's code that a target's process has imported


Event = (
    Progress | RunChanged | RunGrew | KernelChanged | PatchChanged | Health | KernelLaunched | HandOver | CodeRan | Done
)
ChildEvent = ChildAttached | ChildUsedGpu | ChildEnding | Event


def expect_reply(reply: Reply, expected: type[ReplyType]) -> ReplyType | Failure:
    """Narrow a reply to the type that its request gets."""
    assert isinstance(reply, expected | Failure), reply
    return reply


def fingerprint() -> str:
    """Digest the source of all that is sent, so that two installations can tell whether they understand each other."""
    modules = sys.modules[__name__], fixes, host, metrics, profile, study, target
    sources = (Path(module.__file__ or "").read_bytes() for module in modules)
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def encode(message: Request | ChildEvent) -> bytes:
    """Serialise a message, after its length."""
    payload = msgspec.msgpack.encode(message)
    return len(payload).to_bytes(HEADER_BYTES, "little") + payload
