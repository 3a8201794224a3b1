"""A worker process, seen from its parent."""

import asyncio
import codecs
import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import PurePath

import msgspec

from workbench.model.errors import UsageError
from workbench.protocol.messages import (
    GREETING,
    HEADER_BYTES,
    Close,
    Done,
    Event,
    Failure,
    Request,
    Settings,
    encode,
    fingerprint,
)

EXIT_S = 10.0  # for a program that has been interrupted, or a study that is no longer needed, to finish and exit
_DECODER = msgspec.msgpack.Decoder(Event)
_KILL_S = 1.0  # for ssh or srun to tidy up
_LEAST_STALL_S = 2.0  # several of the worker's heartbeats


class OutputRelay:
    """Passes on what the worker and the targets write to a pipe."""

    def __init__(self, output: Callable[[str], object]) -> None:
        self._reading, self.writing = os.pipe()
        self._output, self._decoder = output, codecs.getincrementaldecoder("utf-8")("replace")
        self._ended = False
        self.last_words = ""  # the last line
        os.set_blocking(self._reading, False)
        asyncio.get_running_loop().add_reader(self._reading, self.read)

    def read(self) -> None:
        """Pass on what is waiting. A pipe holds no more than this reads."""
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._reading, 1 << 20):
                text = self._decoder.decode(data)
                self._output(text)
                self.last_words = text.strip().rpartition("\n")[2][:300] or self.last_words
            else:
                self._ended = True
                asyncio.get_running_loop().remove_reader(self._reading)

    def say(self, text: str) -> None:
        """Pass on a message of gpuwb's own, after what is waiting."""
        self.read()
        self._output(text)

    def close(self, discard: bool) -> None:
        """Stop relaying.

        A child that a program left running would die if it wrote to a closed pipe, so `cat` takes the pipe over.
        """
        self.read()
        self.read()
        asyncio.get_running_loop().remove_reader(self._reading)
        if not self._ended:
            os.set_blocking(self._reading, True)
            to_null = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)] if discard else []
            actions = [(os.POSIX_SPAWN_DUP2, self._reading, 0), *to_null, (os.POSIX_SPAWN_DUP2, 2, 1)]
            with contextlib.suppress(OSError):
                os.posix_spawnp("cat", ["cat"], os.environ, file_actions=actions, setpgroup=0)
        os.close(self._reading)


class WorkerProcess:
    """A running worker, and the pipes to it."""

    def __init__(self, process: asyncio.subprocess.Process, relay: OutputRelay, settings: Settings, has_screen: bool):
        self._process, self._relay, self._has_screen = process, relay, has_screen
        self._remote = PurePath(settings.via[0]).name if settings.via else ""  # the program that started it elsewhere
        self._stall_s = max(settings.timeout_s, _LEAST_STALL_S) if settings.via else None
        self._greeted = self._stopped = False
        self.stalled = False

    @classmethod
    async def start(cls, settings: Settings, output: Callable[[str], object], has_screen: bool) -> "WorkerProcess":
        """Start a worker. Under a screen, what is printed after the worker has gone is discarded."""
        pipe = asyncio.subprocess.PIPE
        stdin = [os.dup(0)] if settings.stdin and not settings.via else []
        worker = [settings.python or sys.executable, "-P", "-u", "-m", "workbench.worker", fingerprint()]
        command, relay = wrap_in_via(settings.via, [*worker, *map(str, stdin)]), OutputRelay(output)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(relay.close, discard=True)
            try:
                process = await asyncio.create_subprocess_exec(
                    *command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=relay.writing,
                    pass_fds=stdin,
                    start_new_session=True,  # Ctrl-C is for the parent to handle
                )
            except OSError as error:
                raise UsageError(f"cannot start {command[0]}: {error.strerror}") from error
            finally:
                for descriptor in (*stdin, relay.writing):
                    os.close(descriptor)
            on_failure.pop_all()
        return cls(process, relay, settings, has_screen)

    @property
    def status(self) -> int | None:
        """Its exit status, or None while it runs."""
        return self._process.returncode

    @property
    def last_words(self) -> str:
        """The last line that it printed."""
        return self._relay.last_words

    def tell(self, request: Request) -> None:
        """Send a request without waiting for an answer."""
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(encode(request))

    async def ask(self, request: Request, handle_event: Callable[[Event], None]) -> Done:
        """Send a request, and pass on its events until the answer ends. A worker that dies gives a `Failure`."""
        assert self._process.stdout
        try:
            self.tell(request)
            if not self._greeted:
                await asyncio.wait_for(self._process.stdout.readuntil(GREETING), self._stall_s)
                self._greeted = True
            while True:
                size = int.from_bytes(await self._read(HEADER_BYTES), "little")
                if not size:  # a heartbeat
                    continue
                event = _DECODER.decode(await self._read(size))
                if isinstance(event, Done):
                    return event
                handle_event(event)
        except TimeoutError:
            self.stalled = True
            self.kill()
            await self.stop()
            cause = f"{self._remote} gave no answer for {self._stall_s:g} s, which --timeout sets"
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, ConnectionError):
            await self.stop()
            cause = self._describe_exit()
        return Done(Failure("process", cause), closing=True)

    def _describe_exit(self) -> str:
        status = self._process.returncode or 0
        what = f"{self._remote}, which ran it," if self._remote else "the process that ran it"
        if status < 0:
            return f"{what} was ended by a signal: {signal.strsignal(-status)}"
        return f"{what} exited with status {status}"

    async def _read(self, size: int) -> bytes:
        """Read so many bytes.

        Raises `TimeoutError` if a remote worker falls silent. A slow connection may take as long as it needs.
        """
        assert self._process.stdout
        parts = []
        while size:
            async with asyncio.timeout(self._stall_s):
                parts.append(await self._process.stdout.readexactly(min(size, 1 << 16)))
            size -= len(parts[-1])
        return b"".join(parts)

    def kill(self) -> None:
        """End the worker at once, and with it any program that is running. ssh or srun may first tidy up."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM if self._remote else signal.SIGKILL)

    def kill_as_late(self) -> None:
        """Kill a worker that has had `EXIT_S` to finish, and tell the user, since the program may lose its files."""
        if self._process.returncode is None:
            self._relay.say(
                f"gpuwb killed the program, which was still running {EXIT_S:g} s after it was asked to end. "
                "A thread, an exit handler or a long call may not have finished.\n"
            )
            self.kill()

    async def stop(self) -> None:
        """Have the worker exit, and kill it if it does not. The driver then frees all that it held."""
        if self._stopped:
            return
        self._stopped = True
        try:
            self.tell(Close())
            if self._greeted and not self.stalled:
                await self._wait_for_exit(EXIT_S)
                self.kill_as_late()
        finally:
            self.kill()
            await self._wait_for_exit(_KILL_S)
            if self._process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            assert self._process.stdin
            self._process.stdin.close()
            self._relay.close(discard=self._has_screen)

    async def _wait_for_exit(self, limit_s: float) -> None:
        """Wait for the process itself, and not its pipes, which may stay open in a child that a study forked."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                while self._process.returncode is None:
                    await asyncio.sleep(0.005)


def wrap_in_via(via: Sequence[str], command: list[str]) -> list[str]:
    """Return the command that runs another through `via`.

    ssh hands its command to a shell, and srun holds output back until a line ends.
    """
    if not via:
        return command
    match PurePath(via[0]).name:
        case "ssh":
            return [*via, shlex.join(command)]
        case "srun":
            return [via[0], "--unbuffered", "--ntasks=1", *via[1:], *command]
    return [*via, *command]
