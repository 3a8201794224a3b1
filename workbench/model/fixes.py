"""What `gpuwb fix` found: the edits that it measured, and the patch that holds some of them."""

from typing import Literal

from msgspec import Struct

# How an edit's results compare with the original's. `reordered` ones differ only in sums that atomics make, whose
# order was already free.
FixResults = Literal["identical", "reordered", "rounded"]


class Speedup(Struct, frozen=True):
    """The time before over the time after, with its interval."""

    value: float
    low: float
    high: float


class Fix(Struct, frozen=True, omit_defaults=True):
    """One edit that was verified and measured, on top of the patch's edits that come before it."""

    key: str  # names the edit, so that it can be asked for again
    kernel: str
    kind: str  # the rule that made it, such as "swap-axes"
    file: str  # without folders
    line: int  # in the file as it is without the patch
    title: str  # what it does, such as "Swap the x and y axes"
    reason: str  # why that helps, in a sentence
    results: FixResults
    in_patch: bool
    diff: str = ""  # its changed lines, each after "-" or "+", under an "@@ file:line" for each place
    speedup: Speedup | None = None  # of the kernel; None on the emulator
    work: dict[str, float] = {}  # on the emulator: each count that it cut, as before over after
    error: float = 0  # the largest relative difference from the original's results, with the earlier edits' in it
    assumes: str = ""  # what held in every call of the run, and must hold in other runs, as a clause
    left_out: str = ""  # why it is not in the patch, as a sentence
    is_writable: bool = True  # false if gpuwb cannot write it safely. `left_out` then says what to change


class KernelTrials(Struct, frozen=True, omit_defaults=True):
    """What was tried on one kernel."""

    name: str
    share: float  # of the run's kernel time, or on the emulator of its steps
    tried: tuple[str, ...] = ()  # the kinds of edit that were measured, whether or not they gained
    no_gain: tuple[str, ...] = ()  # those of them of which no edit ever gained enough to offer
    speedup: Speedup | None = None  # with the whole patch, replayed
    verified_calls: int = 0  # on which each edit's results were checked
    refusal: str = ""  # why nothing could be tried, as a clause
    seconds: float = 0


class OptionGain(Struct, frozen=True):
    """An option that makes a kernel clearly faster. It is the user's to set, and is never in a patch."""

    kind: str  # "register-cap" or "cache-preference"
    title: str  # such as "Use a cap of 64 registers"
    how: str  # to set it with the kernel's compiler, as a sentence
    speedup: Speedup  # of the kernel, with this option alone


class OtherKernel(Struct, frozen=True, omit_defaults=True):
    """What was tried on a kernel that no Numba compiled, and so is not edited."""

    name: str
    compiler: str
    share: float  # of the run's kernel time, or on the emulator of its steps
    tried: tuple[str, ...] = ()  # the options that were timed, such as "a cap of 64 registers"
    gains: tuple[OptionGain, ...] = ()  # the best of each kind, largest first
    refusal: str = ""  # why nothing could be timed, as a clause
    timed_share: float = 1  # of its own time: that of the launch shape and specialisation which was replayed


class EditedFile(Struct, frozen=True):
    """A file's bytes before and after the patch."""

    path: str  # absolute
    before: bytes
    after: bytes


class PatchedRun(Struct, frozen=True, omit_defaults=True):
    """The program's own times, traced, without the patch and then with it."""

    kernels_ns: dict[str, tuple[float, float]] = {}  # of all the calls of each kernel, by name
    running_ns: tuple[float, float] | None = None
    span: Literal["step", "steady", "run"] = "run"  # that `running_ns` covers; only a whole run includes start-up
    running: Speedup | None = None  # None for a whole run, whose noise is unknown


class Patch(Struct, frozen=True, omit_defaults=True):
    """The result of trying fixes on one run."""

    fixes: tuple[Fix, ...] = ()  # those in the patch come first, in the order made
    kernels: tuple[KernelTrials, ...] = ()
    tolerance: float = 0
    files: tuple[EditedFile, ...] = ()  # never saved, since they hold all of the host's source
    state: Literal["searching", "running", "finished"] = "searching"  # "running" is the patched program's run
    patched_run: PatchedRun | None = None  # on the emulator it has no times
    notes: tuple[str, ...] = ()
    others: tuple[OtherKernel, ...] = ()
