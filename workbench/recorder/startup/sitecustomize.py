"""Starts the recorder in an ordinary `python script.py`, whose PYTHONPATH the worker begins with this folder."""

import importlib.machinery
import importlib.util
import os
import sys

_folder = __file__.rpartition("/")[0]
sys.path.remove(_folder)
if _own_path := os.environ["PYTHONPATH"].removeprefix(_folder):
    os.environ["PYTHONPATH"] = _own_path.removeprefix(os.pathsep)
else:
    del os.environ["PYTHONPATH"]

try:
    from workbench.recorder.main import record_script

    record_script(int(os.environ.pop("GPUWB_CHANNEL")))
except BaseException as error:  # Python would print it, and go on to run the script unrecorded
    sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)

# This file has hidden any other of its name.
if (_spec := importlib.machinery.PathFinder.find_spec(__name__)) and _spec.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
