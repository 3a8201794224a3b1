import gzip
from pathlib import Path

import workbench
from workbench.model.file import load
from workbench.ptx.source_text import read_compiled_source

PROGRAM = '''\
import os, sys
from numba import cuda
TOKEN, PASSWORD = os.environ["API_TOKEN"], sys.argv[1]

def tagged(*_):
    return lambda function: function

def factory(key="SECRET key"):
    url = "SECRET url"
    triple, other = cuda.jit(device=True, inline="always")(lambda x: x * 3), "SECRET neighbour"

    @cuda.jit(device=True, debug=True, opt=False)
    def same(x, unused=PASSWORD, size=len("SECRET default")):
        return x

    @tagged("µ", f"SECRET {key}", """SECRET
        lines""", b"SECRET")
    @cuda.jit(debug=True, opt=False)
    def work(a):
        a[0] = same(triple(a[0]))
        assert a[0] > -1, TOKEN
        print("kept", TOKEN, PASSWORD)

    return work

factory()[1, 1](cuda.to_device([1]))
'''


def test_a_saved_profile_holds_no_string_of_the_run_or_of_a_host_line(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "SECRET.token")
    (tmp_path / "leak.py").write_text(PROGRAM)
    saved = workbench.profile(tmp_path / "leak.py", ["SECRET.argument"]).save(tmp_path / "leak.gpuwb")
    text = gzip.decompress(saved.read_bytes()).decode()
    assert ("SECRET" in text, "factory(" in text) == (False, False)
    for kept in "def work(a):", r"print(\"kept\", TOKEN, PASSWORD)", "lambda x: x * 3", "__conststring__", "omitted_":
        assert kept in text


def test_hidden_strings_leave_the_lines_numbered_and_valid(tmp_path):
    (tmp_path / "leak.py").write_text(PROGRAM)
    lines = read_compiled_source(str(tmp_path / "leak.py"), {3, 20})
    assert [*lines] == [*range(16, 23)]
    assert (lines[16], lines[17]) == ('    @tagged("…", "…", "…"', ', "…")')


def test_an_imported_commands_arguments_are_shown_but_not_saved(tmp_path):
    imported = workbench.load(Path(__file__).parents[1] / "importers/files/nvprof_summary.txt")
    imported.save(tmp_path / "saved.gpuwb")
    assert "Command: heat 512" in str(imported)
    assert "Command: heat" in load(tmp_path / "saved.gpuwb").runs[0].notes
