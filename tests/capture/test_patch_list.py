"""The list of what gpuwb touches in Numba is true of the installed Numba."""

import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "workbench/capture/numba"


def list_names():
    first_cells = re.findall(r"^\| (`.*?) \|", (FOLDER / "README.md").read_text(), re.MULTILINE)
    return re.findall(r"`(.*?)`", " ".join(first_cells))


def exists(name):
    path, _, member = name.partition(":")
    try:
        owner = pkgutil.resolve_name(f"numba.cuda.{path}")
    except AttributeError:
        return False
    if not member:
        return True
    if inspect.isfunction(owner):
        return member in owner.__code__.co_varnames + owner.__code__.co_cellvars
    return any(re.search(rf"self\.{member}\b", inspect.getsource(base)) for base in owner.__mro__[:-1])


def test_every_listed_name_exists_in_numba():
    """It asks a new process, since the patches in this one would make any name exist."""
    assert len(list_names()) > 40
    assert subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=True).stdout == ""


def test_every_temporary_patch_is_listed():
    source = "".join(path.read_text() for path in FOLDER.rglob("*.py"))
    patched = set(re.findall(r'(?:patch\.object|_wrap)\([\w.]+, "(\w+)"', source))
    assert "launch" in patched
    assert patched <= {name.rpartition(".")[2] for name in list_names()}


if __name__ == "__main__":
    for listed in list_names():
        if not exists(listed):
            print(listed)
