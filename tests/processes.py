"""Starting a process that cannot outlive its test."""

import contextlib
import signal
import subprocess


@contextlib.contextmanager
def running(command, **options):
    """Start a command, and kill it when the block ends. `with subprocess.Popen` would wait for it for ever."""
    with subprocess.Popen(command, preexec_fn=_restore_signals, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _restore_signals():
    """Stop ignoring the signals that tests send. Under nohup, or as a background job, pytest passes that on."""
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)
