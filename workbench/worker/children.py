"""Receives the runs of a program's Python children, while the program runs."""

import contextlib
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from workbench.model.profile import Run
from workbench.model.target import Target
from workbench.protocol.channel import Channel
from workbench.protocol.child_socket import listen_for_children, read_peer_pid
from workbench.protocol.messages import (
    ChildAttached,
    ChildEnding,
    ChildEvent,
    ChildUsedGpu,
    Done,
    Failure,
    HandOver,
    RunGrew,
    Settings,
    StartRecorder,
)

if TYPE_CHECKING:
    from workbench.recorder.handover import ReceivedRun

MOST_REPLAYED_CHILDREN = 8
# How long to wait, once the program has ended, for a child to send `ChildEnding`, and then for its hand-over.
NOTICE_S = 0.5
STOPPING_S = 5.0  # instead of NOTICE_S, if the program was stopped and its children were interrupted
HAND_OVER_S = 60.0
_DECODER = msgspec.msgpack.Decoder(ChildEvent)


@dataclass
class ChildProcess:
    """A child that has used a GPU, and what it has sent."""

    pid: int
    rank: str  # its RANK variable, if it has one
    latest: Run | None = None  # as it was last reported
    received: "ReceivedRun | None" = None
    failure: Failure | None = None
    ending_s: float = math.inf  # when it began to end, on the monotonic clock
    was_stopped: bool = False  # whether it was still running when gpuwb stopped the program
    was_left_running: bool = False
    followed_exec: bool = False  # it called exec, and the new program was recorded too
    finished: threading.Event = field(default_factory=threading.Event)  # it has handed over, or has gone


@dataclass
class Children:
    """The children of one run."""

    processes: list[ChildProcess] = field(default_factory=list)  # in the order in which they were started
    unrecorded: int = 0  # that imported a CUDA library, but could not start the recorder
    followed_exec: bool = False  # the parent itself called exec, and the new program was recorded too


class ChildListener:
    """Listens for the children of one target's process, with a thread for each."""

    def __init__(
        self, settings: Settings, backend: str, target: Target, program_pid: int, on_hang: Callable[[], None]
    ) -> None:
        self._listener, address = listen_for_children()
        self.request = StartRecorder(settings, backend, target, address)
        self._program_pid, self._on_hang = program_pid, on_hang
        self._children, self._lock = Children(), threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def forget(self) -> None:
        """Drop the children that have handed over since the last run, which belong to no run that is reported."""
        with self._lock:
            self._children = Children([child for child in self._children.processes if not child.finished.is_set()])

    def collect(self, stopped_s: float = math.inf) -> Children:
        """Return the children of a run that has ended. Those that are handing over are waited for, and no others.

        `stopped_s` is when gpuwb stopped the program, if it did.
        """
        was_stopped = stopped_s < math.inf
        notice_by_s = time.monotonic() + (STOPPING_S if was_stopped else NOTICE_S)
        for child in list(self._children.processes):
            child.finished.wait(max(0, notice_by_s - time.monotonic()))
            if child.ending_s < math.inf:
                child.finished.wait(HAND_OVER_S)
        with self._lock:
            children, self._children = self._children, Children()
        for child in children.processes:
            child.was_left_running = not child.finished.is_set()
            child.was_stopped = was_stopped and child.ending_s > stopped_s
        return children

    def close(self) -> None:
        """Take no more children."""
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        """Answer one connection, whose first message says what it is for."""
        with connection, contextlib.suppress(OSError, EOFError, msgspec.DecodeError):
            pid, descriptor = read_peer_pid(connection), os.dup(connection.fileno())
            with contextlib.closing(Channel(descriptor, descriptor)) as channel:
                message = channel.read_message()
                if not message:
                    with self._lock:
                        self._children.unrecorded += 1
                elif isinstance(event := _DECODER.decode(message), ChildUsedGpu):
                    self._receive_run(ChildProcess(pid, event.rank), channel)
                elif isinstance(event, ChildAttached):
                    self._send_settings(pid, channel)

    def _send_settings(self, pid: int, channel: Channel) -> None:
        """Tell a new Python how to record. If its pid is known, it has replaced a recorded process by exec."""
        request = self.request
        with self._lock:
            for child in self._children.processes:
                child.followed_exec |= child.pid == pid
            if pid == self._program_pid:
                self._children.followed_exec = True
            else:
                request = request.for_child()
        channel.send(request)

    def _receive_run(self, child: ChildProcess, channel: Channel) -> None:
        """Read what a child sends, until it has handed over or gone."""
        from workbench.recorder.handover import ReceivedRun

        with self._lock:
            self._children.processes.append(child)
            self._children.processes.sort(key=lambda each: each.pid)
        try:
            while not (child.received or child.failure):
                match _DECODER.decode(channel.read_message()):
                    case RunGrew(run):
                        child.latest = replace(run, timeline=None)
                    case ChildEnding():
                        child.ending_s = min(child.ending_s, time.monotonic())
                    case HandOver() as message:
                        child.received = ReceivedRun.read(message, channel)
                        self._drop_surplus_arrays()
                    case Done(Failure() as failure):
                        child.failure = failure
                        self._on_hang()
        finally:
            child.finished.set()

    def _drop_surplus_arrays(self) -> None:
        """Free the arrays of all but the first few children that launched a kernel."""
        with self._lock:
            runs = [child.received for child in self._children.processes if child.received]
            for received in [run for run in runs if run.packed.kernels][MOST_REPLAYED_CHILDREN:]:
                received.drop_arrays(f"only a program's first {MOST_REPLAYED_CHILDREN} child processes are replayed")
