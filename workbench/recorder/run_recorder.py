"""One run of a target: decides what is recorded, reports while it runs, and stops it on request."""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from msgspec.structs import replace

from workbench.capture.numba.hooks import HookObserver, LaunchHooks
from workbench.devices.gpu.cupti import Records, is_timed
from workbench.devices.gpu.lock import GpuLock
from workbench.devices.interface import Device
from workbench.measure.call_choice import SnapshotReviewer, TracedKernel, join_trace
from workbench.measure.timing import Timer
from workbench.measure.trace import Trace
from workbench.model.errors import DeviceError
from workbench.model.formatting import plural
from workbench.model.names import demangled, short_name
from workbench.model.profile import MOST_EVENTS, Run
from workbench.model.timeline import Activity
from workbench.protocol.channel import leave
from workbench.protocol.messages import Event, RunGrew, Scope
from workbench.system.threads import start_hidden_thread

TICK_S, UPDATE_S = 0.05, 0.5
UPDATE_SHARE = 0.01  # of the program's time, at most
GIVE_WAY_S = 2.0  # a study that leaves the GPU idle for so long gives up its turn, until its next launch
INSIST_S = 2.0  # a program that catches the interruption and goes on launching is interrupted again
DEAF_S = 1.5  # a cancelled program that is in C code for so long, as when a kernel hangs, is ended without Python
CLOCK_SLACK_NS = 10**9  # a record further than this outside the run has its times on another profiler's clock
_SIGNAL = signal.SIGRTMIN + 7  # one that programs leave alone


class Stopped(KeyboardInterrupt):
    """Raised in the program, which may treat it as Ctrl-C."""


class RunRecorder(HookObserver):
    def __init__(
        self,
        device: Device,
        timer: Timer | None,
        scope: Scope,
        run: Run,
        send: Callable[[Event], None],
        turns: GpuLock | None = None,
    ) -> None:
        self.turns = turns  # in a search: shared from the first launch, except while compiling
        self.stops_children = False  # whether its process group is the program's own
        self.device, self.timer, self.scope, self.run, self.send = device, timer, scope, run, send
        self.recorder = LaunchHooks(device, self)
        self.stop_reason: str | None = None
        self.left_out: set[str] = set()  # the names that --kernel did not match
        self._now_ns = timer.tracer.now_ns if timer else time.monotonic_ns
        self._lock = threading.RLock()
        self._started_s, self._asked_s = time.monotonic(), 0.0
        self._opened_s: float | None = None
        self._to_skip, self._profiling, self._has_profiled = scope.skip_launches, True, False
        self._paused_ns: int | None = None
        self.progress = 0  # grows while the GPU finishes work or unrecorded launches are made
        self._kernels_traced = self._kernels_at_interrupt = 0
        self._interrupted_s: float | None = None  # when the program last got the interruption
        self._deaf_after_s: float | None = None
        self._patches = contextlib.ExitStack()
        self._running = self._full = self._elsewhere = self._gave_way = False
        self._last_used = 0, self._started_s  # the progress, and when it was first seen
        self._begin()
        self._collect(keep=False)
        self._switch()

    def _begin(self) -> None:
        self.trace, self._reviewer, self._sent = Trace(self._now_ns(), self._selects_entry), SnapshotReviewer(), 0
        self._lost_records, self._traced_until_ns = 0, self.trace.started_ns
        self.recorder.forget()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        ending, pid = threading.Event(), os.getpid()
        signal.signal(_SIGNAL, self._interrupt)
        with self._patches:
            self._patches.enter_context(self.recorder.recording())
            ended = start_hidden_thread(lambda: self._watch(ending))
            try:
                self._running = True
                yield
            finally:
                self._running = False
                if os.getpid() == pid:  # a forked child has no such thread
                    ending.set()
                    ended.wait()

    def detach(self) -> None:
        """Stop recording in a forked child, where a lock may be held by a thread that it lacks."""
        self._running = False
        self._patches.close()

    def stop(self, reason: str, or_exit: bool = False) -> None:
        """Interrupt the program, from any thread. With `or_exit`, the process exits if it does not soon notice."""
        self.stop_reason, self.recorder.asking = self.stop_reason or reason, True
        if or_exit:
            self._deaf_after_s = time.monotonic() + DEAF_S

    def finish(self, failed: bool = False) -> tuple[Run, list[TracedKernel]]:
        with contextlib.suppress(DeviceError):  # the caller reports a fault
            self.device.synchronize()
        self._collect(keep=self._paused_ns is None)
        if self._paused_ns is not None:
            self.trace.note(Activity.UNRECORDED, self._paused_ns, self._now_ns())
        if trace_lost := self._was_taken_over():
            self.trace.note(Activity.UNRECORDED, self._traced_until_ns, self._now_ns())
        self._collect(keep=False)
        joined = self._joined()
        run = self.trace.finish(self.run) if self.timer else self.run
        run = replace(
            run, lost_records=self._lost_records, trace_lost=trace_lost, left_out=tuple(sorted(self.left_out))
        )
        run = replace(run, skipped_launches=self.scope.skip_launches, skipped_s=self.scope.skip_s)
        return replace(run, notes=(*run.notes, *self._notes(run, bool(joined), failed))), joined

    def _was_taken_over(self) -> bool:
        """CUPTI gives its records to whoever asked last, and tells nobody."""
        return bool(self.timer and self.timer.gpu.has_context and not self.timer.is_tracing())

    def _notes(self, run: Run, any_rows: bool, failed: bool) -> Iterator[str]:
        if run.trace_lost:
            times_ns = self._traced_until_ns - self.trace.started_ns, self.trace.timeline.wall_ns
            yield (
                "Another profiler, such as torch.profiler, took CUPTI over. The kernels and copies from "
                f"{times_ns[0] / 1e9:.2f} s to the end of the run, at {times_ns[1] / 1e9:.2f} s, are missing."
            )
        if run.lost_records:
            yield f"CUPTI lost the times of {plural(run.lost_records, 'record')}, so calls and totals are too low."
        if self._full:
            yield f"Recording ended after {MOST_EVENTS:,} kernels and copies, and the program went on."
        if self._elsewhere:
            yield "Work on other GPUs is not timed."
        if self.left_out:
            yield f"--kernel left out {', '.join(sorted(self.left_out)[:12])}{' and more' * (len(self.left_out) > 12)}."
        elif not any_rows and self.recorder.last:
            yield f"Its launch of {self.recorder.last.name} did not finish."
        elif failed or run.trace_lost:
            return  # which is why there are no kernels
        elif not any_rows and self._opened_s is None:
            yield "It ended before --skip had passed. A number of launches counts only Numba's."
        elif not any_rows and self._has_profiled:
            yield "It launched no kernel between cuda.profile_start() and cuda.profile_stop()."
        elif not any_rows:
            yield (
                "It launched no kernel. A kernel runs only when called as kernel[blocks, threads](...), "
                "and launches in child processes are not seen. To run a study, name it: file.py:function."
            )

    # What the recorder asks and tells

    def admits(self) -> bool:
        if self.stop_reason and self._running:
            self._raise_stopped()
        if self._gave_way:
            self._take_turn()
        self._asked_s = time.monotonic()
        self._switch()
        self._to_skip, self.progress = self._to_skip - 1, self.progress + 1
        return self._paused_ns is None

    def selects(self, name: str) -> bool:
        if self.scope.keeps(name):
            return True
        self.left_out.add(name)
        return False

    def _selects_entry(self, entry: str) -> bool:
        return not self.scope.kernels or self.selects(self.recorder.names.get(entry) or short_name(demangled(entry)))

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        if turns := self.turns if self.turns and self.turns.sharing else None:
            self.device.synchronize()
            turns.share(False)
        with self._noting(Activity.COMPILING):
            yield
        if turns:
            turns.share(True)

    @contextlib.contextmanager
    def copying(self) -> Iterator[None]:
        self._take_turn()
        with (
            self._noting(Activity.CAPTURING),
            self.timer.tracer.hiding_copies() if self.timer else contextlib.nullcontext(),
        ):
            yield
        self._take_turn()  # a long copy can look like idleness

    def _take_turn(self) -> None:
        self._gave_way = False
        if self.turns:
            self.turns.share(True)

    def profiling(self, on: bool) -> None:
        """What came before the program's first `profile_start` is dropped."""
        with self._lock:
            if on and not self._has_profiled:
                self._has_profiled, self._profiling = True, False
                self._switch()
                self._begin()
                self._opened_s = None
            self._profiling = on
            self._switch()

    @contextlib.contextmanager
    def _noting(self, activity: Activity) -> Iterator[None]:
        start_ns = self._now_ns()
        try:
            yield
        finally:
            self.trace.note(activity, start_ns, self._now_ns())

    # Recording

    def _switch(self) -> None:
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
            self.recorder.asking = not due or bool(self.stop_reason) or self._gave_way

    def _collect(self, keep: bool, idle: bool = True) -> None:
        if not self.timer:
            return
        tracer = self.timer.tracer
        with self._lock:
            kernels, copies = tracer.take(idle)
            self.progress += len(kernels) + len(copies)
            self._kernels_traced += len(kernels)
            dropped = tracer.count_dropped()
            if keep:
                self._lost_records += dropped
                kernels, copies = self._keep_usable(kernels), self._keep_usable(copies)
            else:
                kernels, copies = kernels[:0], copies[:0]
            self.trace.add(kernels, copies, tracer.names, self._now_ns())

    def _keep_usable(self, records: Records) -> Records:
        """The records of this GPU that have times. Those that lack them are counted as lost."""
        if not len(records):
            return records
        assert self.timer
        here = records["deviceId"] == (self.timer.device_id if self.timer.gpu.has_context else -1)
        self._elsewhere |= not here.all()
        in_run = (records["start"] > self.trace.started_ns - CLOCK_SLACK_NS) & (
            records["end"] < self._now_ns() + CLOCK_SLACK_NS
        )
        usable = records.compress(here & in_run & is_timed(records))
        self._lost_records += int(here.sum()) - len(usable)
        self._traced_until_ns = int(usable["end"].max(initial=self._traced_until_ns))
        return usable

    def _joined(self) -> list[TracedKernel]:
        return join_trace(self.trace, (item for item in self.recorder.captured if self.selects(item.name)))

    def _watch(self, ended: threading.Event) -> None:
        update_s, report_s, interrupt_s = time.monotonic() + UPDATE_S, 0.0, 0.0
        while not ended.wait(TICK_S):
            now_s, duration_s = time.monotonic(), self.scope.duration_s
            if duration_s and self._opened_s is not None and now_s - self._opened_s > duration_s:
                self.stop(f"after --duration {duration_s:g} s")
            if self.stop_reason and now_s > interrupt_s and self._may_need_interrupt():
                interrupt_s = now_s + INSIST_S
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            if self._deaf_after_s and now_s > self._deaf_after_s and self._interrupted_s is None:
                leave(128 + signal.SIGINT)
            if now_s > update_s:
                with contextlib.suppress(DeviceError), self._lock:
                    if self.timer:
                        self.timer.gpu.join_from_thread()
                    self._collect(keep=self._paused_ns is None, idle=False)
                    self._give_way_if_idle(now_s)
                    if now_s > report_s:  # reports are rarer where the rows are many
                        used_s = time.thread_time()
                        self._update()
                        report_s = now_s + (time.thread_time() - used_s) / UPDATE_SHARE
                update_s = now_s + UPDATE_S

    def _give_way_if_idle(self, now_s: float) -> None:
        """A study that is busy or stuck in Python would keep a search's other workers from timing."""
        if not (self.turns and self.turns.sharing and self.timer) or self.progress != self._last_used[0]:
            self._last_used = self.progress, now_s
        elif now_s - self._last_used[1] > GIVE_WAY_S and not self.timer.gpu.is_busy():
            self.turns.share(False)
            self._gave_way = self.recorder.asking = True

    def _update(self) -> None:
        self._full |= self.trace.timeline.events > MOST_EVENTS
        # A program that launches through Numba does this itself, so that no launch is counted but not traced.
        if self._full or time.monotonic() - self._asked_s > UPDATE_S:
            self._switch()
        joined = self._joined()
        self._reviewer.review(joined)
        timeline, kept = self.trace.timeline, self._sent
        self._sent = len(timeline.chunks)
        run = replace(self.run, kernels=tuple(item.kernel(ended=False) for item in joined), unfinished=True)
        new = replace(timeline, chunks=timeline.chunks[kept:]) if self.timer else None
        self.send(RunGrew(replace(run, timeline=new), kept))

    def _may_need_interrupt(self) -> bool:
        """A program that has been interrupted is left to save its work, unless it goes on using the GPU or waiting."""
        if self._interrupted_s is None:
            return True
        if time.monotonic() - self._interrupted_s < INSIST_S:
            self._kernels_at_interrupt = self._kernels_traced  # those that were queued are still finishing
            return False
        main = sys._current_frames().get(threading.main_thread().ident or 0)
        return self._kernels_traced > self._kernels_at_interrupt or _waits_for_threads(main)

    def _interrupt(self, *_: object) -> None:
        if self._running and self.stop_reason:
            self._raise_stopped()

    def _raise_stopped(self) -> None:
        """Ctrl-C would also reach the program's children."""
        handler, in_main = signal.getsignal(signal.SIGINT), threading.get_ident() == threading.main_thread().ident
        if self.stops_children and in_main and handler is not None:
            self.stops_children = False
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.killpg(0, signal.SIGINT)
            signal.signal(signal.SIGINT, handler)
        if in_main:
            self._interrupted_s = time.monotonic()
        raise Stopped


def _waits_for_threads(frame: FrameType | None) -> bool:
    """Whether the main thread has ended, and Python is waiting for the program's other threads."""
    callers = traceback.walk_stack(frame) if frame else ()
    return any(caller.f_code is vars(threading)["_shutdown"].__code__ for caller, _ in callers)
