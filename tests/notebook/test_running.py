"""The commands on a notebook, in real processes."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys

import pytest

import workbench
from tests.notebooks import code, markdown, write_notebook

IMPORTS = "import numpy as np\nfrom numba import cuda, njit"
FILL = "@cuda.jit\ndef fill(out):\n    out[cuda.grid(1)] = 1\n\nout = cuda.device_array(64, np.float32)"
LESSON = (
    markdown("# Coalescing"),
    "!no-such-nvidia-smi\n!pip install --help \\\n  --quiet\n%matplotlib inline\n%autosave 0\n%env TOKEN=secret-1",
    f"{IMPORTS}\nfrom sizes import STRIDE\nN = int(open('size.txt').read())",
    "",
    "\n\n@cuda.jit(device=True)\ndef load(values, i):\n    return values[i * STRIDE]",
    "%%time\n@cuda.jit\ndef gather(values, out):\n    i = cuda.grid(1)\n    out[i] = load(values, i)",
    code(
        "values, out = cuda.to_device(np.ones(N * STRIDE, 'f4')), cuda.device_array(N, 'f4')\n"
        "best = %timeit -o gather[N // 256, 256](values, out)\n"
        "display(f'loops {best.loops}')",
        outputs=[{"output_type": "stream", "name": "stdout", "text": ["secret-2"]}],
    ),
    "@cuda.jit\ndef gather(values, out):\n    out[0] += values[cuda.grid(1)]\nkey = 'secret-3'",
    "%%timeit -n2 -r1\ngather[N // 256, 256](values, out)",
    "import asyncio\ntask = asyncio.create_task(asyncio.sleep(0, 'slept'))",
    "print(await task, njit(cache=True)(lambda: 42)())",
)


def gpuwb(*arguments):
    command = [sys.executable, "-m", "workbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def run_json(*arguments):
    done = gpuwb(*arguments, "--format", "json")
    return done, json.loads(done.stdout)["runs"][0]


def write_lesson(folder):
    path = write_notebook(folder / "lesson.ipynb", *LESSON)
    (folder / "sizes.py").write_text("STRIDE = 8")
    (folder / "size.txt").write_text("1024")
    return path


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    """The lesson's folder, the process that ran it, and its run."""
    path = write_lesson(tmp_path_factory.mktemp("lesson") / "week 1, Übung")
    before = path.read_bytes()
    done, run = run_json("run", path, "--device", "emulator", "-o", path.with_suffix(".gpuwb"))
    assert (done.returncode, path.read_bytes()) == (0, before), done.stderr
    return path.parent, done, run


def test_a_lesson_runs_as_in_jupyter(lesson):
    _, done, run = lesson
    assert [(kernel["name"], kernel["calls"]) for kernel in run["kernels"]] == [("gather", 8), ("gather", 2)]
    assert [kernel["label"] for kernel in run["kernels"]] == ["gather (cells 5, 6)", "gather (cell 8)"]
    for printed in "no-such-nvidia-smi: command not found", "it skipped: pip install", "loops 1", "slept 42":
        assert printed in done.stderr


def test_findings_and_bugs_are_named_by_cell_and_line(lesson):
    folder, _, run = lesson
    [finding] = [each for each in run["kernels"][0]["findings"] if "coalesced" in each["title"]]
    assert (finding["file"], finding["line"]) == ("lesson.ipynb cell 5", 5)
    assert [(bug["kind"], bug["file"], bug["line"]) for bug in run["bugs"]] == [("race", "lesson.ipynb cell 8", 3)]
    results = workbench.load(folder / "lesson.gpuwb")
    assert "lesson.ipynb cell 5:5  return values[i * STRIDE]" in repr(results)
    assert results.priorities.title.str.extract(r"(gather \(.*\))")[0].tolist() == [
        "gather (cells 5, 6)",
        "gather (cell 8)",
    ]
    stores = results.lines.dropna(subset="gst_transactions")
    assert stores[["file", "line"]].values.tolist() == [["lesson.ipynb cell 6", 5], ["lesson.ipynb cell 8", 3]]
    assert stores.source.str.strip().tolist() == ["out[i] = load(values, i)", "out[0] += values[cuda.grid(1)]"]
    rows = csv.DictReader(io.StringIO(gpuwb("open", folder / "lesson.gpuwb", "--format", "csv").stdout))
    assert ("lesson.ipynb cell 5", "5") in {(row["file"], row["line"]) for row in rows}


def test_a_saved_profile_has_no_output_host_string_or_folder(lesson):
    saved = gzip.decompress((lesson[0] / "lesson.gpuwb").read_bytes()).decode()
    assert "values[i * STRIDE]" in saved
    assert not re.search("secret|week 1", saved)


@pytest.mark.slow
def test_host_lines_keep_their_place_under_magics_and_hide_their_strings(tmp_path, clockwork):
    loop = "%%time\nimport time\n%env KEY=secret\nfor _ in range(25):\n    %time fill[2, 32](out)\n    time.sleep(0.02)"
    path = write_notebook(tmp_path / "loop.ipynb", IMPORTS, FILL, f"{loop}; 'secret'  # secret")
    results = workbench.profile(path, python=clockwork)
    slowest = results.host_lines.sort_values("time_ns").iloc[-1]
    assert (slowest.file, slowest.line, slowest.source) == ("loop.ipynb cell 3", 6, '    time.sleep(0.02); "…"')
    saved = gzip.decompress(results.save(tmp_path / "loop.gpuwb").read_bytes()).decode()
    assert '"5":"    fill[2, 32](out)"' in saved
    assert "secret" not in saved


@pytest.mark.parametrize(
    ("cell", "error"),
    [
        ("%%time\nx = 1\nx / 0", 'ZeroDivisionError\n  File "a.ipynb cell 5", line 3, in <module>\n    x / 0'),
        ("%%capture\n\nint('secret')", 'ValueError\n  File "a.ipynb cell 5", line 3, in <module>'),
        ("\nprint 'secret'", 'SyntaxError\n  File "a.ipynb cell 5", line 2'),
        ("if 1:\n    x = 1\n  y = 2", 'IndentationError\n  File "a.ipynb cell 5", line 3'),
        ("x = 1\n%secret", 'UsageError\n  File "a.ipynb cell 5", line 2, in <module>'),
    ],
    ids=["timed", "captured", "python 2", "indentation", "unknown magic"],
)
@pytest.mark.slow_except("timed")
def test_a_cell_that_raises_ends_the_run_unless_it_is_tagged(tmp_path, cell, error):
    launch = "fill[2, 32](out)"
    path = write_notebook(tmp_path / "a.ipynb", IMPORTS, FILL, code("[][0]", "raises-exception"), launch, cell, launch)
    done, run = run_json("run", path, "--device", "emulator", "-o", tmp_path / "a.gpuwb")
    assert (done.returncode, run["kernels"][0]["calls"]) == (1, 1)
    assert "IndexError" in done.stderr
    assert "gpuwb stopped at cell 5, before 1 more code cell." in done.stderr
    assert json.loads(gzip.decompress((tmp_path / "a.gpuwb").read_bytes()))["profile"]["runs"][0]["error"] == error


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["exit()", "import sys; sys.exit(0)"])
def test_an_exit_before_the_last_cell_is_reported(tmp_path, cell):
    launch = "fill[2, 32](out)"
    path = write_notebook(tmp_path / "a.ipynb", IMPORTS, FILL, launch, cell, launch, launch)
    done, run = run_json("check", path, "--device", "emulator")
    assert (done.returncode, run["stopped"]) == (0, "it exited in cell 4, before 2 more code cells")


@pytest.mark.slow
def test_another_notebooks_cells_have_its_name_and_an_overrun_is_found_in_them(tmp_path):
    write_notebook(tmp_path / "kernels.ipynb", IMPORTS, FILL)
    path = write_notebook(tmp_path / "main.ipynb", "%run kernels.ipynb\nfill[3, 32](out)")
    done, run = run_json("check", path, "--device", "emulator")
    assert done.returncode == 5
    assert [(bug["kind"], bug["file"], bug["line"]) for bug in run["bugs"]] == [("bounds", "kernels.ipynb cell 2", 3)]


@pytest.mark.slow
def test_two_notebooks_are_compared_though_their_cells_have_moved(tmp_path, clockwork):
    old = write_notebook(tmp_path / "old.ipynb", IMPORTS, FILL, "fill[2, 32](out)")
    new = write_notebook(tmp_path / "new.ipynb", markdown("New"), IMPORTS, FILL, "%timeit fill[2, 32](out)")
    done = gpuwb("compare", old, new, "--python", clockwork, "--format", "text")
    assert done.returncode == 0, done.stderr
    assert re.search(r"(?s)old\.ipynb.*new\.ipynb.*fill", done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("wait", ["await asyncio.sleep(600)", "!sleep 600"])
def test_a_stop_ends_the_whole_notebook(tmp_path, wait):
    path = write_notebook(tmp_path / "a.ipynb", "import asyncio", code(wait, "raises-exception"), "print('went on')")
    done, run = run_json("run", path, "--device", "emulator", "--duration", 1)
    assert (done.returncode, "went on" in done.stderr) == (0, False)
    assert "--duration" in run["stopped"]


def test_fix_refuses_a_notebook_and_says_what_to_do(tmp_path):
    done = gpuwb("fix", write_notebook(tmp_path / "a.ipynb", FILL))
    assert done.returncode == 2
    assert re.fullmatch(r"gpuwb: gpuwb fix edits \.py files.*%%writefile.*\n", done.stderr)


@pytest.mark.slow
def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "nbformat.py").write_text("raise ModuleNotFoundError(name='nbformat')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    done = gpuwb("run", write_notebook(tmp_path / "a.ipynb", FILL), "--device", "emulator", "--format", "text")
    assert done.returncode == 2
    assert 'has no nbformat. In the gpuwb folder, run: pip install ".[notebook]"' in done.stderr


@pytest.mark.slow
def test_shell_cells_install_nothing_and_the_notebook_has_no_child_or_folder_of_gpuwbs(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    (tmp_path / "pip").write_text("#!/bin/sh\ntouch installed")
    (tmp_path / "pip").chmod(0o755)
    cells = (
        "import os\ntry:\n    os.waitpid(-1, os.WNOHANG)\nexcept ChildProcessError:\n    print('no children')",
        "%%bash\n./pip install a\necho the rest ran",
        "word = 'kept'\nnothing = !./pip install b\nsaid = !echo $word\nprint(nothing, said)\n%cd .\n%bookmark here",
    )
    done, _ = run_json("run", write_notebook(tmp_path / "a.ipynb", *cells), "--device", "emulator")
    assert all(printed in done.stderr for printed in ("no children", "the rest ran", "[] ['kept']")), done.stderr
    assert not (tmp_path / "installed").exists() and not any((tmp_path / "temporary").iterdir())
