"""The worker process. It starts each target's process, and replays what those hand over."""

import atexit
import contextlib
import os
import sys

from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.target import parse_target
from workbench.protocol.channel import ServerChannel, leave
from workbench.protocol.messages import GREETING, OTHER_VERSION, Done, Open, Preload, fingerprint
from workbench.recorder.failures import report_start_failure
from workbench.recorder.freezing import freeze_imports, prepare_finalising
from workbench.system.blas import import_numpy_without_spinning
from workbench.system.processes import die_with_parent
from workbench.worker.target_process import TargetProcess

_HEARTBEAT_S = 0.5


def main(backend: str = "workbench.recorder.backend:open_backend") -> None:
    """Serve the session that started this process.

    `backend` names the function that opens the device and its timer, here and in each target's process.
    """
    expected, *stdin = sys.argv[1:]
    if expected != fingerprint():
        sys.exit(OTHER_VERSION)
    channel = _take_standard_streams(*map(int, stdin))
    channel.on_close = leave
    die_with_parent()
    os.environ.pop("NUMBA_ENABLE_CUDASIM", None)  # the simulator compiles nothing
    os.environ.setdefault("NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS", "0")  # the verdict says it, with figures
    atexit.register(prepare_finalising)  # since a search's study may run here
    try:
        request = channel.receive()
        if isinstance(request, Preload):
            with freeze_imports():
                import_numpy_without_spinning()
                import workbench.recorder.target_runner  # noqa: F401
                from workbench.capture.adapters import preload_adapters

                preload_adapters()
            request = channel.receive()
        assert isinstance(request, Open)
        if request.settings.via:
            channel.send_heartbeats(_HEARTBEAT_S)
            with contextlib.suppress(OSError):
                os.chdir(request.folder)
        visible = _show_only(request.settings.device)
        first = _start_early(request, backend)
        sample_compilers = None
        if request.samples:
            from workbench.worker.compile_ahead import start_sample_compilers

            sample_compilers = start_sample_compilers(request)
        with freeze_imports():
            import_numpy_without_spinning()
            from workbench.worker.server import Server

            server = Server(request.settings, channel, backend, visible, first, sample_compilers)
    except (ImportError, WorkbenchError) as error:
        channel.send(Done(report_start_failure(error), closing=True))
        leave()
    server.serve()


def _take_standard_streams(stdin: int | None = None) -> ServerChannel:
    """Move the conversation off descriptors 0 and 1. Targets then read `stdin`, and print to descriptor 2."""
    os.write(1, GREETING)
    input, output = os.dup(0), os.dup(1)
    source = os.open(os.devnull, os.O_RDONLY) if stdin is None else stdin
    os.dup2(source, 0)
    os.close(source)
    os.dup2(2, 1)
    return ServerChannel(input, output)


def _show_only(device: str) -> str | None:
    """Make a numbered GPU the only one visible, so that targets use it unasked. Returns the earlier setting."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if device.isdigit():
        listed = [device] if visible is None else visible.split(",")[int(device) :]
        os.environ["CUDA_VISIBLE_DEVICES"] = listed[0] if listed else ""
    return visible


def _start_early(request: Open, backend: str) -> TargetProcess | None:
    """Start the first target's process, which then imports its libraries while the worker imports its own."""
    if request.first and not request.first.search:
        with contextlib.suppress(UsageError):  # the plan will report it
            target = parse_target(request.first.target, request.first.arguments)
            if target.kind != "sample":
                return TargetProcess(target, request.settings, backend)
    return None


if __name__ == "__main__":
    main()
