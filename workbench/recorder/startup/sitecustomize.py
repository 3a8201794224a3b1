"""Starts the recorder in an ordinary `python script.py`, whose PYTHONPATH the worker begins with this folder."""

import importlib.machinery
import importlib.util
import os
import sys


def restore_python_path() -> None:
    """Take this folder off the import path, and out of the environment that the program sees."""
    folder = __file__.rpartition("/")[0]
    sys.path.remove(folder)
    if users_path := os.environ["PYTHONPATH"].removeprefix(folder):
        os.environ["PYTHONPATH"] = users_path.removeprefix(os.pathsep)
    else:
        del os.environ["PYTHONPATH"]


def run_hidden_sitecustomize() -> None:
    """Run the file of this name that Python would have found without gpuwb, if there is one."""
    if (spec := importlib.machinery.PathFinder.find_spec(__name__)) and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


def start_recorder(descriptor: int) -> None:
    """Start recording, or exit if that fails."""
    try:
        from workbench.recorder.target_server import record_script

        record_script(descriptor)
    except BaseException as error:  # Python would print it, and go on to run the script unrecorded
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)


restore_python_path()
_descriptor = int(os.environ.pop("GPUWB_CHANNEL"))
try:
    run_hidden_sitecustomize()
finally:
    start_recorder(_descriptor)
