"""One run of a target: decides what is recorded, reports while it runs, and stops it on request."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from workbench.capture.recorder import Observer, Recorder
from workbench.devices.gpu.turns import Turns
from workbench.devices.interface import Device
from workbench.measure.runs import Joined, Reviewer, join
from workbench.measure.timing import Timer
from workbench.measure.trace import Trace
from workbench.model.errors import DeviceError
from workbench.model.names import demangled, short_name
from workbench.model.profile import MOST_EVENTS, Run
from workbench.model.timeline import Activity
from workbench.worker.protocol import Event, RunGrew, Scope

TICK_S, UPDATE_S = 0.05, 0.5
UPDATE_SHARE = 0.01  # of the program's time, at most
GIVE_WAY_S = 2.0  # a study that leaves the GPU idle for so long gives up its turn, until its next launch
INSIST_S = 2.0  # a program that catches the interruption is interrupted again
_SIGNAL = signal.SIGRTMIN + 7  # one that programs leave alone


class Stopped(KeyboardInterrupt):
    """Raised in the program, which may treat it as Ctrl-C."""


class Execution(Observer):
    def __init__(self, device: Device, timer: Timer | None, scope: Scope, run: Run, send: Callable[[Event], None]):
        self.turns: Turns | None = None  # in a search: shared from the first launch, except while compiling
        self.device, self.timer, self.scope, self.run, self.send = device, timer, scope, run, send
        self.recorder = Recorder(device, self)
        self.stop_reason: str | None = None
        self.left_out: set[str] = set()  # the names that --kernel did not match
        self._now_ns = timer.tracer.now_ns if timer else time.monotonic_ns
        self._lock = threading.RLock()
        self._started_s, self._asked_s = time.monotonic(), 0.0
        self._opened_s: float | None = None
        self._to_skip, self._profiling, self._has_profiled = scope.skip_launches, True, False
        self._paused_ns: int | None = None
        self.progress = 0  # grows while the GPU finishes work or unrecorded launches are made
        self._running = self._raised = self._full = self._elsewhere = self._gave_way = False
        self._last_used = 0, self._started_s  # the progress, and when it was first seen
        self._begin()
        self._collect(keep=False)
        self._switch()

    def _begin(self) -> None:
        self.trace, self._reviewer, self._sent = Trace(self._now_ns(), self._selects_entry), Reviewer(), 0
        self.recorder.forget()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[ended], name="gpuwb updates", daemon=True)
        signal.signal(_SIGNAL, self._interrupt)
        with self.recorder.recording():
            watcher.start()
            try:
                self._running = True
                yield
            except Exception:
                self._raised = True
                raise
            finally:
                self._running = False
                ended.set()
                watcher.join()

    def stop(self, reason: str) -> None:
        """Any thread may call this."""
        self.stop_reason, self.recorder.asking = self.stop_reason or reason, True

    def finish(self) -> tuple[Run, list[Joined]]:
        with contextlib.suppress(DeviceError):  # the server reports a fault
            self.device.synchronize()
        self._collect(keep=self._paused_ns is None)
        if self._paused_ns is not None:
            self.trace.note(Activity.UNRECORDED, self._paused_ns, self._now_ns())
            self._collect(keep=False)
        joined = self._joined()
        run = self.trace.finish(self.run) if self.timer else self.run
        run = replace(run, skipped_launches=self.scope.skip_launches, skipped_s=self.scope.skip_s)
        run = replace(run, left_out=tuple(sorted(self.left_out)))
        return replace(run, notes=(*run.notes, *self._notes(bool(joined)))), joined

    def _notes(self, any_rows: bool) -> Iterator[str]:
        if self._full:
            yield f"Recording ended after {MOST_EVENTS:,} kernels and copies, and the program went on."
        if self._elsewhere:
            yield "Work on other GPUs is not timed."
        if self.left_out:
            yield f"--kernel left out {', '.join(sorted(self.left_out)[:12])}{' and more' * (len(self.left_out) > 12)}."
        elif not any_rows and self.recorder.last:
            yield f"Its launch of {self.recorder.last.name} did not finish."
        elif self._raised:
            return  # its error says why nothing was launched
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
            raise Stopped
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
            self._elsewhere |= keep and bool((kernels["deviceId"] != tracer.device_id).any())
            kernels, copies = (
                part.compress(keep & (part["deviceId"] == tracer.device_id)) for part in (kernels, copies)
            )
            self.trace.add(kernels, copies, tracer.names, self._now_ns())

    def _joined(self) -> list[Joined]:
        return join(self.trace, (item for item in self.recorder.captured if self.selects(item.name)))

    def _watch(self, ended: threading.Event) -> None:
        if self.timer:
            self.timer.gpu.join_from_thread()
        update_s, report_s, interrupt_s = time.monotonic() + UPDATE_S, 0.0, 0.0
        while not ended.wait(TICK_S):
            now_s, duration_s = time.monotonic(), self.scope.duration_s
            if duration_s and self._opened_s is not None and now_s - self._opened_s > duration_s:
                self.stop(f"after --duration {duration_s:g} s")
            if self.stop_reason and now_s > interrupt_s:
                interrupt_s = now_s + INSIST_S
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            if now_s > update_s:
                with contextlib.suppress(DeviceError), self._lock:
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

    def _interrupt(self, *_: object) -> None:
        if self._running and self.stop_reason:
            raise Stopped
