"""One run of a target: decides what is recorded, collects its trace, and reports while it runs."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from workbench.capture.checking.program import ProgramChecker
from workbench.capture.hooks import HookObserver, LaunchHooks
from workbench.capture.launch import CapturedKernel
from workbench.devices.gpu.cupti import Records, Tracer, is_timed
from workbench.devices.gpu.driver import Gpu
from workbench.devices.gpu.lock import GpuLock
from workbench.devices.interface import Device
from workbench.measure.call_choice import SnapshotReviewer, TracedKernel, join_trace
from workbench.measure.timing import Timer
from workbench.measure.trace import Trace
from workbench.model.errors import DeviceError
from workbench.model.names import demangle, short_name
from workbench.model.profile import MOST_EVENTS, Run
from workbench.model.timeline import Activity
from workbench.protocol.messages import Event, KernelLaunched, RunGrew, Scope
from workbench.recorder.bugs import with_bugs
from workbench.recorder.host_watcher import HostWatcher
from workbench.recorder.interruption import Interrupter
from workbench.recorder.notes import RecordingFacts, write_notes
from workbench.system.threads import start_hidden_thread

TICK_S, UPDATE_S, SPARING_UPDATE_S = 0.05, 0.5, 1.0
UPDATE_SHARE = 0.01  # of the program's time, at most
GIVE_WAY_S = 2.0  # a study that leaves the GPU idle for so long releases the GPU lock, until its next launch
MOST_ANNOUNCED = 8  # kernels. In a program that has many more, most would be disassembled for nothing
CLOCK_SLACK_NS = 10**9  # a record further than this outside the run has its times on another profiler's clock


class RunRecorder(HookObserver):
    """Records one run: CUPTI's trace of the GPU, and copies of some launches."""

    def __init__(
        self,
        device: Device,
        timer: Timer | None,
        scope: Scope,
        run: Run,
        send: Callable[[Event], None],
        gpu_lock: GpuLock | None = None,
        watch_host: bool = False,
        checker: ProgramChecker | None = None,
    ) -> None:
        self.host = HostWatcher(timer.tracer) if timer and watch_host else None
        self.gpu_lock = gpu_lock  # in a search: shared from the first launch, except while compiling
        self.device, self.timer, self.scope, self.run, self.send = device, timer, scope, run, send
        self.hooks = LaunchHooks(device, self, checker=checker)
        self.hooks.keeps_arrays = scope.keeps_arrays and not (checker and checker.strict)
        # Their replays may fault: a search makes them in the program's own process, and `fix` would lose its calls.
        self.hooks.copies_closed = gpu_lock is None and not scope.logs_calls
        if scope.logs_calls:
            from workbench.capture.call_log import CallLog

            self.hooks.call_log = CallLog(device, self.copying if scope.copies_calls else None)
        self.interrupter = Interrupter(self._is_gpu_busy)
        self.on_gpu_use: Callable[[], None] | None = None  # is called, perhaps often, once the GPU is in use
        self.left_out: set[str] = set()  # the names that --kernel did not match
        self._now_ns = timer.tracer.now_ns if timer else time.monotonic_ns
        self._lock = threading.RLock()
        self._started_s, self._asked_s = time.monotonic(), 0.0
        self._opened_s: float | None = None
        self._to_skip, self._profiling, self._has_profiled = scope.skip_launches, True, False
        self._paused_ns: int | None = None
        self.progress = 0  # grows while the GPU finishes work or unrecorded launches are made
        self._kernels_traced = self._kernels_skipped = 0
        self._announced: set[KernelLaunched] = set()
        self._patches = contextlib.ExitStack()
        self._full = False  # the trace has reached MOST_EVENTS
        self._elsewhere = False  # the program used another GPU too
        self._gave_way = False  # it released the GPU lock while idle
        self._last_used = 0, self._started_s  # the progress, and when it was first seen
        self._begin()
        self._collect(keep=False)
        self._kernels_skipped = 0
        self._start_or_pause()

    def _begin(self) -> None:
        """Start an empty trace."""
        self.trace = Trace(self._now_ns(), self._selects_entry, self.hooks.aliases)
        self._reviewer, self._sent = SnapshotReviewer(), 0
        self._lost_records, self._traced_until_ns = 0, self.trace.started_ns
        self.hooks.forget()

    @contextlib.contextmanager
    def watching(self, tracer: Tracer | None = None) -> Iterator[None]:
        """Record, inside this context, all that the process launches. A GPU's tracer reports the driver's calls."""
        ending, pid = threading.Event(), os.getpid()
        self.interrupter.install()
        with self._patches:
            self._patches.enter_context(self.hooks.recording(tracer))
            if self.host:
                self._patches.enter_context(self.host.watching())
            ended = start_hidden_thread(lambda: self._watch(ending))
            try:
                self.interrupter.is_running = True
                yield
            finally:
                self.interrupter.is_running = False
                if os.getpid() == pid:  # a forked child has no such thread
                    ending.set()
                    ended.wait()

    def detach(self) -> None:
        """Stop recording in a forked child, where a lock may be held by a thread that it lacks."""
        self.interrupter.is_running = False
        self._patches.close()

    def stop(self, reason: str, or_exit: bool = False) -> None:
        """Interrupt the program, from any thread. With `or_exit`, the process exits if it is stuck on the GPU."""
        self.interrupter.request(reason, or_exit)
        self.hooks.asking = True

    def finish(self, failed: bool = False) -> tuple[Run, list[TracedKernel]]:
        """Collect the rest of the trace, and return the run with its kernels."""
        with contextlib.suppress(DeviceError):  # the caller reports a fault
            self.device.synchronize()
        self._collect(keep=self._paused_ns is None)
        if self._paused_ns is not None:
            self.trace.note(Activity.UNRECORDED, self._paused_ns, self._now_ns())
        if trace_lost := self._was_taken_over():
            self.trace.note(Activity.UNRECORDED, self._traced_until_ns, self._now_ns())
        self._has_profiled |= self.trace.keep_profiled_windows()
        self._collect(keep=False)
        joined = self._join_trace()
        run = self.trace.finish(self.run) if self.timer else self.run
        if self.host:
            run, joined = self.host.add_results(run, self.trace, joined)
        run = replace(
            run, lost_records=self._lost_records, trace_lost=trace_lost, left_out=tuple(sorted(self.left_out))
        )
        run = replace(run, skipped_launches=self.scope.skip_launches, skipped_s=self.scope.skip_s)
        run = with_bugs(run, self.hooks.checker)
        notes = write_notes(run, self._gather_facts(bool(joined), failed))
        return replace(run, notes=(*run.notes, *notes)), joined

    def _was_taken_over(self) -> bool:
        """Whether another profiler has taken CUPTI, which gives its records to whoever asked last and tells nobody."""
        return bool(self.timer and self.timer.gpu.has_context and not self.timer.is_tracing())

    def _gather_facts(self, has_kernels: bool, failed: bool) -> RecordingFacts:
        return RecordingFacts(
            traced_s=(self._traced_until_ns - self.trace.started_ns) / 1e9,
            wall_s=self.trace.timeline.wall_ns / 1e9,
            is_full=self._full,
            only_timed_gpu=self._name_timed_gpu() if self._elsewhere else None,
            has_kernels=has_kernels,
            last_launched=self.hooks.last.name if self.hooks.last else None,
            failed=failed,
            skipped_all=self._opened_s is None
            and (self._to_skip < self.scope.skip_launches or self._kernels_traced > 0),
            used_profile_start=self._has_profiled,
            used_profile_stop=not self._profiling,
        )

    def _name_timed_gpu(self) -> str:
        """Name the GPU whose records are kept, by the number that this process knows it by."""
        return f"GPU {self.device.ordinal if isinstance(self.device, Gpu) else 0}"

    def _is_gpu_busy(self) -> bool:
        return bool(self.timer and self.timer.gpu.is_busy())

    # What `LaunchHooks` asks and tells

    def admits(self) -> bool:
        """Whether to record the launch that is starting. It raises `Stopped` if the program must stop."""
        if self.interrupter.reason:
            self.interrupter.interrupt()
        if self._gave_way:
            self._share_gpu()
        self._asked_s = time.monotonic()
        self._start_or_pause()
        self._to_skip, self.progress = self._to_skip - 1, self.progress + 1
        return self._paused_ns is None

    def selects(self, name: str) -> bool:
        """Whether --kernel keeps this kernel. Those left out are remembered."""
        if self.scope.keeps(name):
            return True
        self.left_out.add(name)
        return False

    def _selects_entry(self, entry: str) -> bool:
        if not self.scope.kernels:
            return True
        return self.selects(self.hooks.names.get(entry) or short_name(demangle(entry)))

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Mark compile time on the timeline, and let other workers time their kernels meanwhile."""
        shared_lock = self.gpu_lock if self.gpu_lock and self.gpu_lock.sharing else None
        if shared_lock:
            self.device.synchronize()
            shared_lock.share(False)
        with self._noting(Activity.COMPILING):
            yield
        if shared_lock:
            shared_lock.share(True)

    @contextlib.contextmanager
    def copying(self) -> Iterator[None]:
        """Mark gpuwb's own copies on the timeline, and hide them from the trace."""
        self._share_gpu()
        with (
            self._noting(Activity.CAPTURING),
            self.timer.tracer.hiding_copies() if self.timer else contextlib.nullcontext(),
        ):
            yield
        self._share_gpu()  # a long copy can look like idleness

    def _share_gpu(self) -> None:
        self._gave_way = False
        if self.gpu_lock:
            self.gpu_lock.share(True)

    def launching(self, captured: CapturedKernel) -> None:
        """Note the line that launches a kernel, and announce one that is new and will probably be replayed."""
        if self.on_gpu_use:
            self.on_gpu_use()
        if self.host:
            self.host.note_launch(captured.key)
        # On a GPU, the worker's tools would slow the program while it is being timed.
        if not self.timer and not captured.calls and captured.snapshots and len(self._announced) < MOST_ANNOUNCED:
            event = KernelLaunched(captured.ptx(), captured.entry, captured.max_registers)
            if event not in self._announced:
                self._announced.add(event)
                self.send(event)

    def transferring(self) -> None:
        """Note the line that starts a copy."""
        if self.host:
            self.host.sampler.mark()

    def profiling(self, on: bool) -> None:
        """Follow `cuda.profile_start` and `profile_stop`. What came before the first start is dropped."""
        if self.hooks.checker and self.hooks.checker.strict:  # the range says what to measure, not where bugs matter
            return
        with self._lock:
            if on and not self._has_profiled:
                self._has_profiled, self._profiling = True, False
                self._start_or_pause()
                self._begin()
                self._opened_s = None
            self._profiling = on
            self._start_or_pause()

    @contextlib.contextmanager
    def _noting(self, activity: Activity) -> Iterator[None]:
        """Mark the time inside this context on the timeline."""
        start_ns = self._now_ns()
        try:
            yield
        finally:
            self.trace.note(activity, start_ns, self._now_ns())

    # Recording

    def _start_or_pause(self) -> None:
        """Start or pause recording, as is now due. Waiting for the GPU puts every launch on the right side."""
        with self._lock:
            skipping = self._to_skip > 0 or time.monotonic() - self._started_s < self.scope.skip_s
            due = self._profiling and not skipping and not self._full
            if due != (self._paused_ns is None):
                self.device.synchronize()
                self._collect(keep=not due)
                if self._paused_ns is not None:
                    self.trace.note(Activity.UNRECORDED, self._paused_ns, self._now_ns())
                self._paused_ns = None if due else self._now_ns()
            if due and self._opened_s is None:
                self._opened_s = time.monotonic()
            self.hooks.asking = not due or bool(self.interrupter.reason) or self._gave_way

    def _collect(self, keep: bool, idle: bool = True) -> None:
        """Take CUPTI's new records, and add them to the trace if `keep`."""
        if not self.timer:
            return
        tracer = self.timer.tracer
        with self._lock:
            kernels, copies = tracer.take(idle)
            self.progress += len(kernels) + len(copies)
            self._kernels_traced += len(kernels)
            dropped, host_records = tracer.count_dropped(), tracer.take_host_records()
            if not keep and self._is_skipping_launches():
                kernels, copies, keep = self._finish_skipping(kernels, copies)
            if keep:
                self.trace.add_host_records(*host_records)
                self._lost_records += dropped
                kernels, copies = self._keep_usable(kernels), self._keep_usable(copies)
            else:
                kernels, copies = kernels[:0], copies[:0]
            self.trace.add(kernels, copies, tracer.names, self._now_ns())

    def _is_skipping_launches(self) -> bool:
        return self._paused_ns is not None and self._profiling and self._kernels_skipped < self.scope.skip_launches

    def _finish_skipping(self, kernels: Records, copies: Records) -> tuple[Records, Records, bool]:
        """Count the launches of every library towards --skip. Returns the records after it, and if there are any."""
        assert self._paused_ns is not None
        after = kernels[self.scope.skip_launches - self._kernels_skipped :]
        self._kernels_skipped += len(kernels)
        if self._kernels_skipped >= self.scope.skip_launches:
            self._to_skip = 0
        if not len(after):
            return kernels, copies, False
        self.trace.note(Activity.UNRECORDED, self._paused_ns, int(after["start"][0]))
        self._paused_ns, self._opened_s = None, time.monotonic()
        return after, copies[copies["correlationId"] > after["correlationId"][0]], True

    def _keep_usable(self, records: Records) -> Records:
        """Return the records of this GPU that have times. Those that lack them are counted as lost."""
        if not len(records):
            return records
        assert self.timer
        here = records["deviceId"] == (self.timer.device_id if self.timer.gpu.has_context else -1)
        self._elsewhere |= not here.all()
        earliest_ns, latest_ns = self.trace.started_ns - CLOCK_SLACK_NS, self._now_ns() + CLOCK_SLACK_NS
        in_run = (records["start"] > earliest_ns) & (records["end"] < latest_ns)
        is_usable = here & in_run & is_timed(records)
        usable = records if is_usable.all() else records.compress(is_usable)
        self._lost_records += int(here.sum()) - len(usable)
        self._traced_until_ns = int(usable["end"].max(initial=self._traced_until_ns))
        return usable

    def _join_trace(self) -> list[TracedKernel]:
        return join_trace(self.trace, (item for item in self.hooks.captured if self.selects(item.name)))

    def _watch(self, ended: threading.Event) -> None:
        """Enforce --duration, collect records and report them, in a background thread until the run ends."""
        updated_s, report_s = time.monotonic(), 0.0
        while not ended.wait(TICK_S):
            now_s, duration_s = time.monotonic(), self.scope.duration_s
            if duration_s and self._opened_s is not None and now_s - self._opened_s > duration_s:
                self.stop(f"after --duration {duration_s:g} s")
            self.interrupter.poll(self._kernels_traced)
            if self.on_gpu_use and self.timer and self.timer.gpu.has_context:
                self.on_gpu_use()
            if now_s > updated_s + self._choose_update_period_s():
                with contextlib.suppress(DeviceError), self._lock:
                    if self.timer:
                        self.timer.gpu.join_from_thread()
                    self._collect(keep=self._paused_ns is None, idle=False)
                    self._give_way_if_idle(now_s)
                    if now_s > report_s:  # reports are rarer where the rows are many
                        used_s = time.thread_time()
                        self._report_progress()
                        report_s = now_s + (time.thread_time() - used_s) / UPDATE_SHARE
                updated_s = now_s

    def _choose_update_period_s(self) -> float:
        """Update seldom while the program launches very fast, unless a start, a stop or its first figures wait."""
        is_awaited = self._paused_ns is not None or self.interrupter.reason or not self.trace.kernels
        return SPARING_UPDATE_S if self.host and self.host.sampler.is_sparing and not is_awaited else UPDATE_S

    def _give_way_if_idle(self, now_s: float) -> None:
        """Release the GPU lock of a study that is busy or stuck in Python, so that other workers can time."""
        if not (self.gpu_lock and self.gpu_lock.sharing and self.timer) or self.progress != self._last_used[0]:
            self._last_used = self.progress, now_s
        elif now_s - self._last_used[1] > GIVE_WAY_S and not self.timer.gpu.is_busy():
            self.gpu_lock.share(False)
            self._gave_way = self.hooks.asking = True

    def _report_progress(self) -> None:
        """Drop the snapshots that are not needed, and send the run as it now stands."""
        self._full |= self.trace.timeline.events > MOST_EVENTS
        # A program that launches through Numba does this itself, so that no launch is counted but not traced.
        if self._full or time.monotonic() - self._asked_s > UPDATE_S:
            self._start_or_pause()
        joined = self._join_trace()
        self._reviewer.review(joined)
        timeline, kept = self.trace.timeline, self._sent
        self._sent = len(timeline.chunks)
        run = replace(self.run, kernels=tuple(item.kernel(ended=False) for item in joined), unfinished=True)
        new = replace(timeline, chunks=timeline.chunks[kept:]) if self.timer else None
        self.send(RunGrew(with_bugs(replace(run, timeline=new), self.hooks.checker), kept))
