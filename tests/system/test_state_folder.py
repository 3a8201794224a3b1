import os

import pytest

from workbench.model.errors import UsageError
from workbench.system.state_folder import KEPT_FILES, state_file


def test_the_files_of_one_kind_that_were_changed_longest_ago_make_way(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (other := state_file("autosave", "a.gpuwb", "")).touch()
    for number in range(KEPT_FILES + 3):
        (path := state_file("search", f"{99 - number}.log", "")).touch()
        os.utime(path, (number, number))
    kept = {other, *(other.with_name(f"search-{99 - number}.log") for number in range(3, KEPT_FILES + 3))}
    assert set(other.parent.iterdir()) == kept
    assert state_file("search", "96.log", "").exists()
    assert set(other.parent.iterdir()) == kept


def test_a_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "gpuwb").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with pytest.raises(UsageError, match=r"cannot keep the search in .*gpuwb: File exists\. Use another"):
        state_file("search", "a.log", "Use another")
