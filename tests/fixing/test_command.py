"""`gpuwb fix` and `workbench.fix`, from the program to the patch."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import workbench
from workbench.model.errors import WorkbenchError
from workbench.model.fixes import EditedFile, Fix, Patch
from workbench.model.profile import DeviceInfo, Profile, Run
from workbench.model.sharing import make_shareable
from workbench.session.patch_files import apply_patch, check_patch_path, format_apply_command, save_patch

ROOT = str(Path(workbench.__file__).parents[1])
SCRIPT = """\
import sys
from pathlib import Path

import numpy as np
from numba import cuda


@cuda.jit
def soften(a, out):
    i = cuda.grid(1)
    if i < a.size:
        out[i] = a[i] ** 1.5


a, out = cuda.to_device(np.linspace(1, 2, 2048)), cuda.device_array(2048)
soften[(a.size + 3) // 4, 4](a, out if "hunter2" else a)  # swordfish
with Path(__file__).with_name("runs.txt").open("a") as runs:
    print(__name__, *sys.argv, file=runs)
"""


def fix(folder, *options, script=SCRIPT, stdin=subprocess.DEVNULL):
    (folder / "soft.py").write_text(script)
    command = [sys.executable, "-m", "workbench", "fix", "soft.py", "--format", "json", *options]
    path = os.pathsep.join(filter(None, [ROOT, os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        command, cwd=folder, stdin=stdin, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path}
    )
    return done, json.loads(done.stdout or "{}")


@pytest.mark.slow
def test_by_default_the_files_stay_and_rounding_is_only_listed(tmp_path):
    done, report = fix(tmp_path, "--device", "emulator", "--patch", "soft.patch", "-o", "soft.gpuwb", "--", "x")
    assert done.returncode == 0 and "again with the patch" in done.stderr.splitlines()[0]
    assert (tmp_path / "soft.py").read_text() == SCRIPT
    assert (tmp_path / "runs.txt").read_text() == "__main__ soft.py x\n" * 2
    fixes = {item["kind"]: item for item in report["fixes"]}
    block, powers = fixes["block-size"], fixes["powers"]
    assert (block["in_patch"], block["results"], block["line"], "speedup" in block) == (True, "identical", 16, False)
    assert (powers["in_patch"], powers["results"], powers["line"]) == (False, "rounded", 12)
    assert 0 < powers["error"] < 1e-15 and "--tolerance 1e-15" in powers["left_out"]
    assert report["patch"] == (tmp_path / "soft.patch").read_text()
    saved = gzip.decompress((tmp_path / "soft.gpuwb").read_bytes())
    assert b"Use blocks of" in saved and b"hunter2" not in saved and b"swordfish" not in saved
    subprocess.run(["git", "apply", "soft.patch"], cwd=tmp_path, check=True)
    assert "4](" not in (tmp_path / "soft.py").read_text()


@pytest.mark.slow
def test_with_a_tolerance_rounding_is_timed_and_applied(tmp_path, clockwork):
    done, report = fix(tmp_path, "--python", clockwork, "--tolerance", "1e-5", "--apply")
    [powers] = (item for item in report["fixes"] if item["kind"] == "powers")
    [kernel] = report["patched_run"]["kernels"]
    assert done.returncode == 0 and powers["in_patch"] and 1 < powers["speedup"]["low"] < powers["speedup"]["high"]
    assert kernel["before_ns"] / kernel["after_ns"] == pytest.approx(
        report["fixed_kernels"][0]["speedup"]["value"], rel=0.05
    )
    assert "= math.sqrt(a[" in (tmp_path / "soft.py").read_text()


@pytest.mark.slow
def test_an_edit_that_fails_the_programs_own_check_is_taken_out(tmp_path):
    check = "assert 'sqrt' not in soften.py_func.__code__.co_names\n"
    done, report = fix(tmp_path, "--device", "emulator", "--tolerance", "1e-5", script=SCRIPT + check)
    assert (
        done.returncode == 0
        and "sqrt(" not in report["patch"]
        and "block-size" in [item["kind"] for item in report["fixes"]]
    )
    assert "taken out: with the patch, the program failed" in report["fix_notes"][0]


@pytest.mark.slow
def test_both_runs_read_the_same_standard_input(tmp_path):
    (tmp_path / "input.txt").write_text("first\n")
    with (tmp_path / "input.txt").open() as stdin:
        _, report = fix(tmp_path, "--device", "emulator", script=SCRIPT + "assert input() == 'first'\n", stdin=stdin)
    assert report["patch"] and "fix_notes" not in report


@pytest.mark.slow
def test_a_program_that_fails_is_not_patched(tmp_path):
    done, report = fix(tmp_path, "--device", "emulator", "--apply", script=SCRIPT + "sys.exit(3)\n")
    assert (done.returncode, report, (tmp_path / "runs.txt").read_text().count("\n")) == (1, {}, 1)


@pytest.mark.slow
def test_the_python_interface_changes_files_only_when_asked(tmp_path):
    script = tmp_path / "soft.py"
    script.write_text(SCRIPT)
    results = workbench.fix(script, device="emulator", kernel="soft*")
    assert "block-size" in list(results.fixes[results.fixes.in_patch].kind) and "+soften[" in results.patch
    assert script.read_text() == SCRIPT
    results.apply()
    assert script.read_text() != SCRIPT


@pytest.mark.gpu
def test_a_kernel_whose_results_vary_is_unverifiable(tmp_path):
    script = SCRIPT.replace("out[i] = a[i] ** 1.5", "out[int(cuda.atomic.add(a, 0, 1)) % 2048] = i").replace(
        "2048)", "2**20)"
    )
    _, report = fix(tmp_path, script=script)
    assert "unverifiable" in report["fixed_kernels"][0]["refusal"] and not report["patch"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tolerance", "nan"], "--tolerance takes"),
        (["--budget", "soon"], "--budget takes"),
        (["--patch", "soft.py"], "not a patch"),
    ],
)
def test_a_bad_option_is_refused_before_the_program_runs(tmp_path, options, message):
    done, _ = fix(tmp_path, *options)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "runs.txt").exists()


def test_no_file_changes_if_any_has_been_edited_since(tmp_path):
    one, two = tmp_path / "one.py", tmp_path / "two.py"
    one.write_bytes(b"a")
    one.chmod(0o750)
    two.write_bytes(b"edited")
    files = [EditedFile(str(path), b"a", b"b") for path in (one, two)]
    with pytest.raises(WorkbenchError, match=r"two\.py has been edited"):
        apply_patch(files)
    assert (one.read_bytes(), sorted(tmp_path.iterdir())) == (b"a", [one, two])
    apply_patch(files[:1])
    assert (one.read_bytes(), one.stat().st_mode & 0o777) == (b"b", 0o750)


@pytest.mark.parametrize("in_repository", [False, True])
@pytest.mark.parametrize(
    ("names", "command"),
    [
        (["results/a.py", "results/lib/b.py"], "git apply o.diff"),
        (["a.py"], "git -C .. apply results/o.diff"),
        (["results/a.py", "lib/b.py"], "git -C .. apply results/o.diff"),
        (["my lib/a.py"], "git -C '../my lib' apply ../results/o.diff"),
    ],
)
def test_the_advised_command_applies_the_patch_wherever_the_files_are(
    tmp_path, monkeypatch, names, command, in_repository
):
    paths = [tmp_path / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old\n")
    if in_repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "results").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "results")
    files = [EditedFile(str(path), b"old\n", b"new\n") for path in paths]
    save_patch(files, Path("o.diff"))
    assert format_apply_command(files, Path("o.diff")) == command
    subprocess.run(shlex.split(command), check=True)
    assert {path.read_text() for path in paths} == {"new\n"}


def test_a_patch_may_replace_a_patch(tmp_path):
    (tmp_path / "old.patch").write_text("--- a/x.py\n")
    check_patch_path(tmp_path / "old.patch")
    with pytest.raises(WorkbenchError, match="no folder"):
        check_patch_path(tmp_path / "absent" / "new.patch")


@pytest.mark.parametrize("text", ["diffusion = 0.1\n", "diff = after - before\n"])
def test_a_patch_does_not_replace_a_script_that_starts_with_diff(tmp_path, text):
    path = tmp_path / "settings.py"
    path.write_text(text)
    with pytest.raises(WorkbenchError, match="not a patch"):
        save_patch([], path)
    assert path.read_text() == text


def test_a_patch_replaces_one_that_git_wrote(tmp_path):
    path = tmp_path / "old.patch"
    path.write_text("diff --git a/x.py b/x.py\n")
    save_patch([], path)
    assert path.read_text() == ""


def share_diff(diff):
    run = Run("0", "", "", DeviceInfo(), patch=Patch((Fix("", "", "", "", 1, "", "", "identical", True, diff),)))
    [saved] = make_shareable(Profile((run,))).runs[0].patch.fixes
    return saved.diff


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("""+go[b, 256](d["a"])  # Ann's secret""", '+go[b, 256](d["…"])'),
        ("""+go[b, 256](d['a'])  # the "real" secret""", '+go[b, 256](d["…"])'),
        ("""+go[b, 256](d["#1 secret"], n)""", '+go[b, 256](d["…"], n)'),
        ("""+go[b, 256](d["\\" # secret"], n)  # it's secret""", '+go[b, 256](d["…"], n)'),
    ],
)
def test_a_saved_diff_loses_the_whole_of_a_comment_that_holds_quotes(line, expected):
    assert share_diff(f"{line}\n{line}") == f"{expected}\n{expected}"


def test_a_saved_diff_keeps_the_strings_that_an_edit_added_and_no_other():
    added = '+    """Do one atomic add for a whole warp. Every thread must call this."""'
    diff = f'{added}\n+a = np.zeros(sizes["secret"], order="F")  # secret'
    assert share_diff(diff) == f'{added}\n+a = np.zeros(sizes["…"], order="F")'


@pytest.mark.slow
def test_a_budget_that_has_run_out_is_admitted(tmp_path):
    done, report = fix(tmp_path, "--device", "emulator", "--budget", "0.000000001s")
    assert (done.returncode, report["patch"], report["fixes"]) == (0, "", []), done.stderr
    assert [kernel["refusal"] for kernel in report["fixed_kernels"]] == ["the budget ran out"]
    assert report["fix_notes"] == ["The budget ran out, so more may be gained."]
    assert (tmp_path / "runs.txt").read_text().count("\n") == 1


@pytest.mark.slow
def test_with_many_small_kernels_the_largest_are_tried_until_half_of_the_work_is_covered(tmp_path):
    kernel = "@cuda.jit\ndef k{0}(a):\n    a[cuda.grid(1)] = {0}\nk{0}[1, 32](a)\n"
    script = "from numba import cuda\na = cuda.device_array(32, 'i4')\n" + "".join(map(kernel.format, range(1, 55)))
    _, report = fix(tmp_path, "--device", "emulator", "--budget", "0.01s", script=script)
    shares = [each["share"] for each in report["fixed_kernels"]]
    assert max(shares) < 0.02
    assert sum(shares[:-1]) < 0.5 <= sum(shares) + 1e-9


@pytest.mark.slow
def test_a_kernel_that_already_has_a_bug_is_said_to(tmp_path):
    script = """import numpy as np
from numba import cuda

@cuda.jit
def shift(a):
    row, column = cuda.grid(2)
    if column < 63:
        a[row, column] = a[row, column + 1]

shift[(4, 4), (16, 16)](cuda.to_device(np.arange(4096, dtype=np.float32).reshape(64, 64)))
"""
    _, report = fix(tmp_path, "--device", "emulator", script=script)
    assert report["fixes"] and report["fix_notes"][0].startswith("shift has a bug of its own: Race")
