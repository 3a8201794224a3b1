"""--format html, markdown and perfetto, and a report's name after -o."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import workbench
from tests.profiles import emulated_run, kernel, profile, run, script_run
from workbench.cli import headless
from workbench.cli.headless import HeadlessOutcome
from workbench.model.errors import WorkbenchError
from workbench.model.file import load, save
from workbench.model.profile import Bug, BugThread
from workbench.report.compare.pairs import sentence

ROOT = Path(__file__).parents[2]
MD = ROOT / "docs/md.gpuwb"
OPENINGS = {"html": "<!DOCTYPE html>", "markdown": "## ", "perfetto": '{"displayTimeUnit"'}


@pytest.fixture
def runs_as(monkeypatch):
    """Makes the next run give this profile."""

    def choose(shown):
        failed = [each for each in shown.runs if each.error]
        monkeypatch.setattr(headless, "run_headless", lambda *_: HeadlessOutcome(shown, shown.runs, failed))

    return choose


@pytest.mark.parametrize("format", OPENINGS)
@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["open", MD], "kinetic_energy"),
        (["compare", ROOT / "profiles/aos-soa.gpuwb"], "soa_sum"),
        (["fix", "--device", "recording"], "forward"),
        (["tune", "black-scholes", "--device", "recording"], "fast-math"),
    ],
)
def test_each_command_prints_each_format(call, command, words, format):
    status, out, _ = call(*command, "--format", format)
    assert (status, out.startswith(OPENINGS[format]), words in out) == (0, True, True)


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_a_fix_shows_its_outcome_and_then_its_diffs(call, format):
    out = call("fix", "--device", "recording", "--format", format)[1]
    assert out.index("17.0× faster") < out.index("2.58× faster") < out.index("+    unit, sample = cuda.grid(2)\n")


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_the_gates_verdict_comes_first_and_sets_the_status(call, format):
    save(profile(run(kernel())), Path("old.gpuwb"))
    save(profile(run(kernel(time_ns=500_000))), Path("new.gpuwb"))
    status, out, err = call("compare", "old.gpuwb", "new.gpuwb", "--fail-slower", "5%", "--format", format)
    first = out if format == "markdown" else out.partition("<main>")[2]
    assert re.match(r"(\*\*|\s*<p class=.verdict.><span[^>]*>)The gate of 5.0% failed", first)
    assert (status, "The gate of 5.0% failed" in err) == (3, True)


def test_a_note_that_may_quote_an_exception_goes_only_to_stderr(call, monkeypatch):
    save(profile(run(target="old.py", name="old.py")), Path("old.gpuwb"))
    both = profile(run(target="old.py", name="old.py"), run(id="s"))
    outcome = HeadlessOutcome(both, both.runs[1:], notes=["heat.py failed when it was run again: SECRET"])
    monkeypatch.setattr(headless, "run_headless", lambda *_: outcome)
    status, out, err = call("compare", "old.gpuwb", "heat.py", "--format", "markdown")
    assert (status, "relax" in out, "SECRET" in out, "SECRET" in err) == (0, True, False, True)


@pytest.mark.slow
def test_a_check_leads_with_its_count_of_bugs(call):
    status, out, _ = call(
        "check", f"{ROOT}/tests/cli/race.py", "--device", "emulator", "--format", "markdown", "-o", "r.html"
    )
    assert (status, out.startswith("**1 bug found in 1 launch of 1 kernel.**")) == (5, True)
    assert "Lost update between blocks on total" in out and "total[0] += 1" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("name", "format"), [("a.html", "html"), ("a.HTM", "html"), ("a.md", "markdown"), ("a.pftrace", "perfetto")]
)
def test_a_reports_name_chooses_its_format_and_it_replaces_an_earlier_one(call, name, format):
    status, out, err = call("open", ROOT / "profiles/fix.gpuwb", "-o", name)
    assert (status, "What to do first" in out, err) == (0, True, f"Saved the report as {name}\n")
    assert call("open", MD, "-o", name, "--format", format)[:2] == (0, "")
    assert Path(name).read_text() == call("open", MD, "--format", format)[1]


def test_a_trace_may_be_named_as_json(call):
    assert call("open", MD, "--format", "perfetto", "-o", "trace.json")[:2] == (0, "")
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_a_profile_is_saved_while_a_report_is_printed(call):
    assert call("open", MD, "--format", "html", "-o", "a.gpuwb")[1].startswith(OPENINGS["html"])
    assert load(Path("a.gpuwb")) == load(MD)


@pytest.mark.parametrize("name", ["README.md", "index.html", "a.pftrace"])
def test_a_report_replaces_no_other_file(call, name):
    call("open", MD, "-o", name)
    for content in MD.read_bytes(), b"# Mine\n", Path(name).read_bytes() + b"My own notes\n":
        Path(name).write_bytes(content)
        status, out, err = call("run", "absent.py", "-o", name)
        assert (status, out, "is not a gpuwb report" in err, Path(name).read_bytes()) == (2, "", True, content)


def test_a_failed_run_goes_beside_an_earlier_report(call, runs_as):
    runs_as(profile(run(error="ValueError")))
    assert call("run", "heat.py", "-o", "a.html")[0] == 1 and "ValueError" in Path("a.html").read_text()
    runs_as(profile())
    assert call("run", "heat.py", "-o", "a.html")[0] == 0
    runs_as(profile(run(error="KeyError")))
    status, _, err = call("run", "heat.py", "-o", "a.html")
    assert (status, "a.html was not replaced" in err) == (1, True)
    assert "Error" not in Path("a.html").read_text() and "KeyError" in Path("a.partial.html").read_text()


@pytest.mark.parametrize("suffix", [".html", ".md", ".pftrace"])
def test_a_trimmed_report_replaces_only_an_incomplete_one(call, runs_as, suffix):
    whole, beside = Path(f"a{suffix}"), Path(f"a.partial{suffix}")
    call("open", MD, "-o", whole)
    before = whole.read_bytes()
    runs_as(replace(load(MD), trimmed=True))
    status, _, err = call("run", "heat.py", "-o", whole)
    assert (status, f"{whole} was not replaced" in err, whole.read_bytes()) == (0, True, before)
    assert "incomplete profile" in beside.read_text()
    for command in ("run", "heat.py"), ("open", MD):
        assert call(*command, "-o", beside)[2] == f"Saved the report as {beside}\n"
    assert beside.read_bytes() == before


@pytest.mark.parametrize(("signal", "is_replaced"), [(None, True), (2, False)])
def test_bugs_excuse_a_failure_but_not_an_interruption(call, monkeypatch, signal, is_replaced):
    call("open", MD, "-o", "a.md")
    bug = Bug("bounds", "relax", BugThread(None, "load", (0, 0, 0), (0, 0, 0)))
    failed = profile(run(error="a kernel faulted", bugs=(bug,)))
    outcome = HeadlessOutcome(failed, failed.runs, failed.runs, signal=signal)
    monkeypatch.setattr(headless, "run_headless", lambda *_: outcome)
    call("run", "heat.py", "-o", "a.md")
    assert ("a kernel faulted" in Path("a.md").read_text()) == is_replaced


def test_the_text_is_printed_even_if_a_run_turns_out_to_have_no_trace(call, runs_as):
    runs_as(profile(emulated_run()))
    status, out, err = call("run", "heat.py", "-o", "a.pftrace")
    assert (status, "relax" in out, "no timeline" in err, Path("a.pftrace").exists()) == (2, True, True, False)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run absent.py --device emulator --format perfetto", "the emulator does not measure time"),
        ("fix absent.py --device emulator -o a.pftrace", "the emulator does not measure time"),
        ("check absent.py --format perfetto", "gpuwb check does not measure time"),
        ("run absent.py -o nowhere/a.html", "no folder"),
        ("occupancy --cc 9.0 --threads 32 --registers 8 --format html", "text"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(call, command, cause):
    status, out, err = call(*command.split())
    assert (status, out, cause in err, "absent.py" in err) == (2, "", True, False)


def test_a_page_is_not_poured_into_a_terminal(call, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    status, out, err = call("open", MD, "--format", "html")
    assert (status, out, "-o report.html" in err) == (2, "", True)


def test_a_report_is_utf8_in_any_locale_and_only_a_page_imports_jinja():
    command = [sys.executable, "-X", "importtime", "-m", "workbench", "open", MD, "--format", "markdown"]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "461 µs" in done.stdout.decode() and b"workbench.report" in done.stderr and b"jinja2" not in done.stderr


def test_results_give_and_save_the_same_reports(call):
    results = workbench.load(MD)
    for format, name in ("html", "a.html"), ("markdown", "a.md"), ("perfetto", "a.pftrace"):
        printed = call("open", MD, "--format", format)[1]
        assert getattr(results, f"to_{format}")() == results.save(name).read_text() == printed
    Path("mine.md").write_text("# Mine")
    with pytest.raises(WorkbenchError, match="not a gpuwb report"):
        results.save("mine.md")


def test_a_notebook_gets_the_page_in_a_frame_that_runs_none_of_it(tmp_path):
    save(profile(script_run(names=('"><script>',))), tmp_path / "a.gpuwb")
    results = workbench.load(tmp_path / "a.gpuwb")
    frame = re.fullmatch(
        r'<iframe [^<]*sandbox="allow-same-origin"[^<]* srcdoc="([^"<>]*)"></iframe>', results._repr_html_()
    )
    assert html.unescape(frame[1]).replace('<base href="about:srcdoc">', "") == results.to_html()


@pytest.mark.parametrize("option", [("--timeout", "5"), ("--model", "T4"), ("--budget", "5s")])
def test_the_recorded_fix_refuses_options_that_it_would_ignore(call, option):
    status, out, err = call("fix", "--device", "recording", *option)
    assert (status, out, "no option but --format" in err) == (2, "", True)


def test_the_recorded_fix_is_saved_as_a_report_or_a_profile(call):
    assert [call("fix", "--device", "recording", "-o", name)[0] for name in ("fix.md", "fix.gpuwb")] == [0, 0]
    assert "forward" in Path("fix.md").read_text() and load(Path("fix.gpuwb")).runs[0].patch


def test_runs_of_one_name_are_named_by_their_files(call):
    for name, runs in {"old": [run()], "new": [run(), run(id="2", name="other")]}.items():
        save(profile(*runs), Path(f"{name}.gpuwb"))
    opened = json.loads(call("open", "old.gpuwb", "new.gpuwb", "--format", "json")[1])["runs"]
    assert [each["name"] for each in opened] == ["heat.py file=old.gpuwb", "heat.py file=new.gpuwb", "other"]


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_runs_that_still_have_one_name_are_numbered(call, format):
    out = call("open", str(MD), str(MD), "--format", format)[1].replace("`", "")
    assert ("defaults #1" in out, "defaults #2" in out) == (True, True)


def test_a_picked_kernel_says_why_it_has_no_trace(call):
    status, _, err = call("open", f"{MD}:kick", "--format", "perfetto")
    assert (status, "only some of the run's kernels were picked" in err) == (2, True)


def test_functions_of_one_name_in_two_namespaces_are_ranked_apart(call):
    signatures = "fluid::step<float>(float*)", "fluid::step<double>(double*)", "solid::step<float>(float*)"
    kernels = [replace(kernel("step"), id=str(number), signature=text) for number, text in enumerate(signatures)]
    save(profile(run(*kernels)), Path("steps.gpuwb"))
    items = json.loads(call("open", "steps.gpuwb", "--format", "json")[1])["runs"][0]["priorities"]
    ranked = [(re.search(r"step \((\w+)\)", item["title"])[1], item["share"]) for item in items]
    assert ranked == [("fluid", pytest.approx(2 / 3)), ("solid", pytest.approx(1 / 3))]


def test_a_warning_keeps_the_case_of_a_files_name():
    clauses = "old.csv does not name its GPU", "the GPU was shared"
    assert list(map(sentence, clauses)) == ["old.csv does not name its GPU.", "The GPU was shared."]
