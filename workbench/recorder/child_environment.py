"""Passes on the two variables through which a program's Python children find the worker."""

import functools
import inspect
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.protocol.child_socket import STARTUP_FOLDER, WORKER_VARIABLE, make_startup_path


def tell_children(address: str) -> None:
    """Set the variables, and add them to any environment that lacks them when `subprocess` starts a Python."""
    os.environ.update(_find_missing_variables(os.environ, address))
    execute = vars(subprocess.Popen)["_execute_child"]
    signature = inspect.signature(execute)

    @functools.wraps(execute)
    def execute_with_variables(*arguments: Any, **options: Any) -> None:
        call = signature.bind(*arguments, **options)
        given = call.arguments
        if _is_python(given.get("executable") or given.get("args")):
            variables = os.environ if given.get("env") is None else given["env"]
            environment = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
            if missing := _find_missing_variables(environment, address):
                given["env"] = environment | missing
        execute(*call.args, **call.kwargs)

    subprocess.Popen._execute_child = execute_with_variables  # type: ignore[attr-defined]


def _find_missing_variables(environment: Mapping[str, str], address: str) -> dict[str, str]:
    """Return the variables that must be set for a Python with this environment to find the worker."""
    missing, users_path = {}, environment.get("PYTHONPATH", "")
    if WORKER_VARIABLE not in environment:
        missing[WORKER_VARIABLE] = f"{address}:{sys.prefix}"
    if STARTUP_FOLDER not in users_path.split(os.pathsep):
        missing["PYTHONPATH"] = make_startup_path(users_path)
    return missing


def _is_python(command: object) -> bool:
    """Whether a command, or a list of words, names a Python interpreter."""
    program = command[0] if isinstance(command, list | tuple) and command else command
    return isinstance(program, str | bytes | os.PathLike) and Path(os.fsdecode(program)).name.startswith("python")
