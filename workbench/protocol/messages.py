"""The messages between a session and its worker: msgpack, each after a four-byte length.

The session sends one request at a time. The worker answers with any number of events, then `Done`. It talks to each
target's process in the same way.
"""

import hashlib
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec import Struct

from workbench.model import metrics, profile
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


class Message(Struct, frozen=True, tag=True):
    pass


class Scope(Struct, frozen=True):
    """Which part of a run is recorded."""

    skip_launches: int = 0
    skip_s: float = 0
    duration_s: float | None = None  # from the start of recording; the program is then stopped
    kernels: tuple[str, ...] = ()  # patterns for their names

    def keeps(self, kernel: str) -> bool:
        names = kernel, kernel.partition("<")[0]
        return not self.kernels or any(fnmatchcase(name, pattern) for name in names for pattern in self.kernels)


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
    stdin: bool = False  # whether the target may read this process's standard input


class PlanRuns(Message, frozen=True):
    """Load a target and list its runs."""

    target: str
    overrides: dict[str, tuple[str, ...]]  # parameter values as the user typed them
    arguments: tuple[str, ...]
    beside: bool = False  # the worker must keep the launches that it holds, even after a script
    search: bool = False  # it will be called for many configurations, so it is loaded into the worker itself
    compared: bool = False  # its runs' results may be compared, so each must compute its own


class Preload(Message, frozen=True):
    """Import Numba, without yet opening the device. It gets no answer."""


class Open(Message, frozen=True):
    """Open the device. It comes before any other request that is answered."""

    settings: Settings
    folder: str  # the working folder, which a worker elsewhere enters if it is there
    first: PlanRuns | None = None  # what will be asked next, if that is known


class StartRecorder(Message, frozen=True):
    """The first request to a target's process. It gets no answer."""

    settings: Settings
    backend: str  # the name of the function that opens the device
    target: Target


class Execute(Message, frozen=True):
    """Make one planned run and analyse its kernels."""

    target: str
    arguments: tuple[str, ...]
    run: Run
    keep: bool  # whether to keep its launches for live timing and what-ifs
    last: bool = False  # a study's process should then exit


class RunAgain(Message, frozen=True):
    """Have a target's process make a run again, only for its busy time."""

    run: Run


class Sample(Message, frozen=True):
    """Time the kept kernels of these runs a few more times."""

    run_ids: tuple[str, ...]


class Probe(Message, frozen=True):
    """Try what-ifs on a kernel of a kept run, and time regions of it."""

    run_id: str
    kernel_id: str
    changes: tuple[Change, ...] = ()
    regions: tuple[Lines, ...] = ()


class Compare(Message, frozen=True):
    """Time kept kernels or runs in turn, and compare their results."""

    refs: tuple[ResultRef, ...]


class Try(Message, frozen=True):
    """Check and time one configuration of a search."""

    target: str
    arguments: tuple[str, ...]
    search: Search
    point: tuple[int, ...]
    best_ns: float
    timeout_s: float


class Final(Message, frozen=True):
    """Check a search's contenders again, and time them in turn."""

    target: str
    arguments: tuple[str, ...]
    search: Search
    trials: tuple[Trial, ...]


class DigestFiles(Message, frozen=True):
    """Give the present digests of files of code, which are named relative to the target's folder."""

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
    | RunAgain
    | Sample
    | Probe
    | Compare
    | Try
    | Final
    | DigestFiles
    | Stop
    | Close
)


class Ready(Message, frozen=True):
    device: DeviceInfo
    notice: str | None = None


class Planned(Message, frozen=True):
    choices: dict[str, tuple[Value, ...]]
    runs: tuple[Params, ...]
    chosen: dict[str, tuple[Value, ...]] = {}  # `choices`, with the overrides in their place
    options: tuple[str, ...] = ()
    is_study: bool = False  # a function, which can be run many times
    source: str = ""  # a digest of its code and arguments


class Progress(Message, frozen=True):
    text: str
    fraction: float | None = None
    executing: bool = False  # the target's own code is running, so it can be stopped


class RunChanged(Message, frozen=True):
    run: Run


class RunGrew(Message, frozen=True):
    """News of a run that is still going. Its timeline holds only the chunks after the first `kept`."""

    run: Run
    kept: int


class KernelChanged(Message, frozen=True):
    run_id: str
    kernel: Kernel
    code: dict[str, Code] = {}


class Health(Message, frozen=True):
    """The GPU's state. A field is None where NVML does not give it."""

    clock_mhz: int | None = None
    other_processes: int | None = None
    throttled: str | None = None  # the reason


class HandOver(Message, frozen=True):
    """A run that has ended, from a target's process. The bytes of its arrays follow."""

    run: bytes  # which `recorder.handover` reads


class TrialResults(Struct, frozen=True):
    """The answer to `Try` and `Final`."""

    trials: tuple[Trial, ...]
    cache: Cache | None = None  # in which they were timed
    room: int = 0  # for more searching workers, in the host's memory and the device's; given with the starting point


class Done(Message, frozen=True):
    error: str | None = None
    error_message: str | None = None  # as in `Run`
    usage: bool = False  # the request was at fault, rather than the target
    fatal: bool = False  # the process can answer no more
    stale: bool = False  # it holds code that has run or been edited, so a new worker must get the request
    crowded: bool = False  # it ran out of memory or time, which other workers may have taken
    live: tuple[str, ...] = ()  # the runs whose launches the worker holds
    race: InterleavedTiming | None = None  # the answer to `Compare`
    trials: tuple[Trial, ...] = ()  # to `Try` and `Final`
    cache: Cache | None = None  # in which they were timed
    room: int = 0  # for more searching workers, in the host's memory and the device's; given with the starting point
    code: dict[str, str] = {}  # digests by file: of the code that a search has run, or the answer to `DigestFiles`
    exit_status: int | None = None  # of a target's process that ended without handing over
    busy_ns: int | None = None  # the answer to `RunAgain`
    files: tuple[str, ...] = ()  # of the user's code that a target's process has imported

    @property
    def full_error(self) -> str:
        """The error with the exception's own text, which is only for the terminal."""
        first, *rest = (self.error or "").split("\n")
        return "\n".join([self.error_message or first, *rest])


Event = Ready | Planned | Progress | RunChanged | RunGrew | KernelChanged | Health | HandOver | Done


def fingerprint() -> str:
    """Changes whenever the messages do, so that two installations can tell whether they understand each other."""
    sources = (Path(module.__file__ or "").read_bytes() for module in (sys.modules[__name__], profile, metrics))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def encode(message: Request | Event) -> bytes:
    payload = msgspec.msgpack.encode(message)
    return len(payload).to_bytes(HEADER_BYTES, "little") + payload
