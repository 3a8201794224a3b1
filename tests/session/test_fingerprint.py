"""The digest by which two installations tell whether they understand each other's messages."""

import sys
from pathlib import Path

import msgspec.inspect
import pytest

from workbench.protocol import messages


def list_structs(part, found):
    """Add to `found` every struct that a part of msgspec's description of a type holds."""
    if isinstance(part, msgspec.inspect.StructType):
        if part.cls in found:
            return found
        found.add(part.cls)
    if isinstance(part, msgspec.Struct | tuple):
        for inner in part if isinstance(part, tuple) else msgspec.structs.astuple(part):
            list_structs(inner, found)
    return found


STRUCTS = list_structs(msgspec.inspect.type_info(messages.Request | messages.ChildEvent), set())


@pytest.mark.parametrize("name", sorted({struct.__module__ for struct in STRUCTS}))
def test_it_changes_with_any_module_whose_structs_are_sent(name, tmp_path, monkeypatch):
    module, before = sys.modules[name], messages.fingerprint()
    edited = tmp_path / "edited.py"
    edited.write_bytes(Path(module.__file__).read_bytes() + b"\n")
    monkeypatch.setattr(module, "__file__", str(edited))
    assert messages.fingerprint() != before
