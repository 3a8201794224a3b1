"""Watches launches, counts them, and copies the calls that a replay might stand for.

Those are a kernel's first two calls; the 4th, 8th and so on if its arrays are small; any with a much larger array or
number than before; and any asked for through `CapturedKernel.next_wanted`. Large arrays are copied less often.
"""

import abc
import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from workbench.capture.call import Call
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.program import ProgramChecker
from workbench.capture.copier import CHEAP_BYTES, Copier, ReadMemory
from workbench.capture.launch import NO_CALL, CapturedKernel, Snapshot, list_words
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device, LaunchStopped, LoadedKernel
from workbench.model.errors import Unsupported
from workbench.model.profile import CLOSED, Shape
from workbench.ptx.linking import extract_kernel
from workbench.ptx.parser import parse

if TYPE_CHECKING:
    from workbench.capture.call_log import CallLog
    from workbench.devices.emulator import Emulator
    from workbench.devices.gpu.cupti import Tracer

FIRST_CALLS = 16  # of a kernel, whose lines are noted
WARM_UP_CALLS = 4
GROWTH, SMALL = 2, 16  # a number has grown once it is over both so many times its largest so far, and this
MOST_VARIABLE_BYTES = 2**26  # of one module. Every build of a kernel has its own copy


class HookObserver:
    """What `LaunchHooks` asks and tells its owner. This one records everything."""

    def admits(self) -> bool:
        """Whether to record the launch that is starting. It is asked only while `LaunchHooks.asking` is set."""
        return True

    def selects(self, name: str) -> bool:
        """Whether to copy the arrays of the kernel with this name."""
        return True

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        """Wrap each compilation."""
        return contextlib.nullcontext()

    def copying(self) -> contextlib.AbstractContextManager[None]:
        """Wrap each copy of a launch's arrays."""
        return contextlib.nullcontext()

    def launching(self, captured: CapturedKernel) -> None:
        """The program is making one of a kernel's first calls, so its line is on this thread's stack."""

    def transferring(self) -> None:
        """The program is about to copy to, from or within the GPU."""

    def profiling(self, on: bool) -> None:
        """The program called `cuda.profile_start` or `cuda.profile_stop`."""


class GrowthWatcher:
    """Notices a call that is much larger than any before. This one notices none."""

    def has_grown(self, params: Any) -> bool:
        """Whether a call has a much larger array or number than any accepted so far. It is asked at every launch."""
        return False

    def accept(self, params: Any) -> None:
        """Allow for a call's sizes and numbers from now on."""


class WatchedKernel(abc.ABC):
    """A kernel at one launch shape. Its compiler's adapter says what a call's `params` and `stream` are."""

    def __init__(self, captured: CapturedKernel, original: LoadedKernel, growth: GrowthWatcher | None = None) -> None:
        self.captured, self.original, self.growth = captured, original, growth or GrowthWatcher()

    @abc.abstractmethod
    def describe(self, params: Any, stream: Any) -> Call:
        """Describe the call that is starting."""

    @abc.abstractmethod
    def export(self) -> None:
        """Give `captured` the binary that a GPU runs, with the options that it has now."""

    @abc.abstractmethod
    def locate_variables(self) -> Mapping[str, range]:
        """Find the addresses of its module's variables that the host or a kernel may have set."""

    def list_used_variables(self) -> set[str]:
        """List the variables that its PTX names. That may have to be compiled again, so ask only if need be."""
        return {variable.name for variable in extract_kernel(parse(self.captured.ptx()), self.captured.entry).variables}

    def read_variables(self, call: Call, read: ReadMemory) -> dict[str, bytes]:
        """Copy its module's variables as a call finds them. Raises `Unsupported` if a replay could not have them."""
        places = self.locate_variables()
        if (size := sum(map(len, places.values()))) > MOST_VARIABLE_BYTES:
            raise Unsupported(
                f"it has {size >> 20:,} MiB of variables, and at most {MOST_VARIABLE_BYTES >> 20} are copied. "
                "Pass large arrays as arguments"
            )
        if places and self.captured.compiler != CLOSED:
            words = [word for param in call.params for word in list_words(param)]
            given = {name for name, place in places.items() if any(word in place for word in words)}
            if given and not given.isdisjoint(self.list_used_variables()):
                raise Unsupported("it uses one of its module's variables both by name and through an argument")
        return {name: read(place.start, len(place)).tobytes() for name, place in places.items()}

    @abc.abstractmethod
    def prepare_check(self, call: Call) -> LaunchToCheck:
        """Return a call as the checks need it. Raises `Unsupported` if it must reach the driver as it is."""


_Watched = TypeVar("_Watched", bound=WatchedKernel)


class LaunchHooks:
    """Captures the launches that are made inside `recording`."""

    def __init__(
        self,
        device: Device,
        observer: HookObserver | None = None,
        host_bytes: int | None = None,
        checker: ProgramChecker | None = None,
    ) -> None:
        self.checker = checker  # which makes each launch with checks, if it can
        self.device, self.observer, self.copier = device, observer or HookObserver(), Copier(device, host_bytes)
        self.keeps_arrays = self.copies_closed = True
        self.on_forget: Callable[[], None] | None = None
        self.call_log: CallLog | None = None  # if fixes will be tried
        self.asking = False  # whether each launch must first ask the observer
        self.last: CapturedKernel | None = None
        self.names: dict[str, str] = {}  # of the Python function behind each entry
        self.aliases: dict[int, str] = {}  # of the kernels that have one, by the correlation id of each launch
        self.watched: dict[Hashable, WatchedKernel] = {}  # by a key of its adapter's
        self.namesakes: Counter[tuple[str, Shape]] = Counter()  # the driver's kernels of each entry and shape
        self._emulator = None if isinstance(device, Gpu) else cast("Emulator", device)

    @property
    def captured(self) -> list[CapturedKernel]:
        """The kernels that have been launched, in the order first seen."""
        return [item.captured for item in list(self.watched.values()) if item.captured.calls]

    def forget(self) -> None:
        """Drop all that has been captured."""
        self.watched.clear()
        self.namesakes.clear()
        self.last = None
        if self.on_forget:
            self.on_forget()
        if self.call_log:
            self.call_log.forget()

    @contextlib.contextmanager
    def recording(self, tracer: "Tracer | None" = None) -> Iterator[None]:
        """Have the launches reported inside this context. On a GPU, all but numba-cuda's need a tracer."""
        from workbench.capture.adapters import watch_launches  # which imports this module

        with watch_launches(self, tracer):
            yield

    def watch(self, key: Hashable, watched: _Watched) -> _Watched:
        """Start watching a kernel at a new launch shape, unless another thread has just done so."""
        self.names[watched.captured.alias or watched.captured.entry] = watched.captured.name
        return cast(_Watched, self.watched.setdefault(key, watched))

    def watch_under_own_name(self, key: Hashable, watched: _Watched) -> _Watched:
        """Start watching a kernel, and give it an alias if other code has had its entry and shape."""
        captured = watched.captured
        if count := self.namesakes[captured.entry, captured.shape]:
            captured.alias = f"{captured.entry} {count + 1}"
        self.namesakes[captured.entry, captured.shape] += 1
        return self.watch(key, watched)

    def admits(self) -> bool:
        """Whether to record the launch that is starting. Adapters need ask only while `asking` is set."""
        if not self.asking or self.observer.admits():
            return True
        if self.checker:
            self.checker.skip_launch()
        if self.call_log:
            self.call_log.saw_every_call = False
        return False

    def launch(self, watched: WatchedKernel, params: Any, stream: Any, start: Callable[..., None], given: Any) -> None:
        """Record a launch, which `start(*given)` makes. This runs for every launch, so keep it short."""
        captured = self.last = watched.captured
        if captured.calls >= captured.next_wanted or watched.growth.has_grown(params):
            self._copy(watched, params, stream)
        if captured.calls < FIRST_CALLS:
            self.observer.launching(captured)
        emulator = self._emulator
        try:
            if not (self.checker and self.launch_checked(self.checker, watched, params, stream)):
                start(*given)
        except (KeyboardInterrupt, LaunchStopped):
            if emulator and not captured.calls:  # what is known at launch is still worth reporting
                captured.calls, captured.work, captured.is_cut_short = 1, [emulator.last_steps], True
            raise
        captured.calls += 1
        if emulator:
            captured.work.append(emulator.last_steps)

    def launch_checked(self, checker: ProgramChecker, watched: WatchedKernel, params: Any, stream: Any) -> bool:
        """Make a launch with checks, if it is wanted and can have them. Tell whether that was done."""
        name = watched.captured.name
        if self.observer.selects(name) and checker.launch(
            name, watched.describe(params, stream), watched.prepare_check
        ):
            return True
        checker.skip_launch()
        return False

    def _copy(self, watched: WatchedKernel, params: Any, stream: Any) -> None:
        """Copy the arrays of the call that is starting, and decide which call to copy next."""
        captured = watched.captured
        call = watched.describe(params, stream) if self.keeps_arrays else None
        is_worthwhile = call and self._is_worth_copying(watched, call, params)
        captured.next_wanted = NO_CALL if captured.calls else 1  # the first call is often a warm-up
        watched.growth.accept(params)
        if call and is_worthwhile and self.observer.selects(captured.name):
            if self.copier.is_full:
                self._make_room(captured.entry)
            try:
                with self.observer.copying():
                    snapshot = captured.snapshots[captured.calls] = self.take_snapshot(watched, call)
                if call.size + snapshot.variable_bytes <= CHEAP_BYTES:  # the work may depend on the arrays' contents
                    captured.next_wanted = (1 << (captured.calls + 1).bit_length()) - 1
            except Unsupported as error:
                captured.refusal = str(error)

    def take_snapshot(self, watched: WatchedKernel, call: Call) -> Snapshot:
        """Copy a call's arrays and its kernel's code, or raise `Unsupported`."""
        snapshot = self.copier.snapshot(watched.captured.entry, watched.original, call, watched.read_variables)
        watched.export()  # now, since modules are unloaded as Python exits, before the run is handed over
        return snapshot

    def _is_worth_copying(self, watched: WatchedKernel, call: Call, params: Any) -> bool:
        """Whether to copy a call. Copying large arrays to the host stalls a loop, so it is done again only for cause.

        That is larger arrays, a jump in a number soon after a warm-up, or a trace that shows the copy to be unusual.
        """
        captured = watched.captured
        held = [sum(map(len, snapshot.buffers)) for snapshot in list(captured.snapshots.values())]
        if not held or captured.next_wanted == 0 or self._emulator:
            return True
        if call.size <= CHEAP_BYTES or call.size > 1.5 * max(held) or self.copier.fits_on_device(call.size):
            return True
        return captured.calls < WARM_UP_CALLS and watched.growth.has_grown(params)

    def _make_room(self, entry: str) -> None:
        """Drop the snapshots of the half of a kernel's shapes that ran the fewest warps. Times are not known yet."""
        shapes = [item for item in self.captured if item.entry == entry and item.snapshots]
        for item in sorted(shapes, key=lambda item: item.calls * item.shape.warps)[: len(shapes) // 2]:
            item.snapshots.clear()
            item.refusal = "it was among the smallest of very many launch shapes, so its arrays were not kept"
