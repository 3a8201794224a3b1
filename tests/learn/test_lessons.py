import json
import re
import typing
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.cli.conftest import call, timed  # noqa: F401
from workbench.learn.answer import find_answer
from workbench.learn.lesson import BUNDLED, Choice, PanelName, read_lesson
from workbench.learn.values import FIGURES
from workbench.model.errors import UsageError
from workbench.model.file import load

# ruff: noqa: F811


def answers(name):
    lesson = read_lesson(name)
    profile = load(lesson.recording)
    return {step.title: [(step, find_answer(step, values, profile)) for values in step.grid] for step in lesson.steps}


@pytest.mark.parametrize("name", BUNDLED)
def test_a_recording_answers_every_step_at_every_value(name):
    for found in answers(name).values():
        assert len(found) > 1
        for _, each in found:
            assert each.choice is not None and each.figures
            assert not re.search("unknown|throttled|[{}–]", each.explanation)


@pytest.mark.parametrize(
    ("name", "title", "expected"),
    [
        ("whole-program", "The plain mean", ["Clearly higher", "About the same", "Clearly lower"]),
        ("monte-carlo", "What to fix first", ["Its grid is too small"] * 3),
        ("monte-carlo", "Four streams", ["Hardly at all", "Up to 2.5 times", "Over 2.5 times"]),
        ("load-time", "A clock on each side", ["A few, wherever the data is"] * 3),
        ("load-time", "The real wait", ["Over 400", "100 to 400", "Under 100"]),
        ("coalescing", "Does it cost time?", [*["About as long"] * 3, "Up to four times as long"]),
        ("coalescing", "Wide loads", ["Nothing", "About a tenth", "Nothing"]),
    ],
)
def test_the_right_choice_follows_the_figures(name, title, expected):
    assert [step.choices[each.choice].text for step, each in answers(name)[title]] == expected


@pytest.mark.parametrize("name", BUNDLED)
def test_the_explanations_for_other_gpus_name_figures_that_exist(name):
    lesson = read_lesson(name)
    profile = load(lesson.recording)
    for step in lesson.steps:
        for choice in step.choices:
            forced = replace(step, choices=(replace(choice, when=()),))
            assert "unknown" not in find_answer(forced, step.grid[0], profile).explanation


def test_a_step_whose_runs_are_the_same_still_prints(call):
    call("learn", "5", "--copy", ".")
    file = Path("coalescing.toml")
    file.write_text(file.read_text().replace('layout = "aos"', 'layout = "soa"'))
    status, out, _ = call("learn", file, "--device", "recording")
    assert status == 0 and "a: The same number" in out and "A:  ·" not in out


def test_an_unknown_figure_gives_no_answer_rather_than_the_last():
    lesson = read_lesson("coalescing")
    choices = Choice(text="x", when=("dram_bytes > 0",), then="x"), Choice(text="y", then="y")
    step = replace(lesson.steps[0], choices=choices)
    found = find_answer(step, step.grid[0], load(lesson.recording))
    assert (found.choice, found.explanation) == (None, "dram_bytes is unknown: it was not measured.")


def test_a_study_that_launches_nothing_says_so():
    lesson = read_lesson("coalescing")
    profile, step = load(lesson.recording), lesson.steps[-1]
    idle = replace(profile, runs=tuple(replace(run, kernels=()) for run in profile.runs))
    assert find_answer(step, step.grid[0], idle).explanation.endswith("dtype=float64 launched no kernel.")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("uses {gld_efficiency}", "uses {gld_eficiency}", "step 1: there is no figure 'gld_eficiency'; is it gld_eff"),
        ("{stride} apart", "{time_ns} apart", "comes before the run"),
        ("> 99%", "= 1", "cannot read the condition"),
        ('"traffic"', '"trafic"', "trafic"),
        ('"traffic"', '"traffic", run = "x"', "there is no run x"),
        ("moral =", "morale =", "unknown field `morale`"),
        ('title = "A loop"', "title = A loop", "line"),
        ("> 99%", "> 99", "write 99%"),
        ("> 99%", "is high", "is a number"),
        ("is slower", "is Slower", "never 'Slower'; it is faster or slower"),
        ("is slower", "is slower and calls > 1", "each is one of"),
        ("{stride} apart", "{stride apart", "a brace has no partner"),
        ('["often.outcome is slower"]', '"often.outcome is slower"', "in step 2, choice 1, when"),
        ('"traffic"', '"verdict"', "the panel verdict compares runs"),
        ("[8, 1]", "[8, 8, 1]", "stride twice"),
        ("[8, 1]", f"{list(range(65))}", "over 64"),
        ('when = ["gld_efficiency > 99%"], ', "", "only the last choice"),
        pytest.param("[8, 1]", f"[{'9' * 5000}]", "a whole number of thousands of digits", id="5000 digits"),
        pytest.param("[8, 1]", f"[0x{'f' * 5000}]", "<= 9223372036854775807, in step 1, vary", id="5000 hex digits"),
        ("turns = 50", f"turns = {-(2**70)}", ">= -9223372036854775808, in step 2, runs"),
        pytest.param("> 99%", f"> {'9' * 5000}", "length <= 500, in step 1, choice 1, when 1", id="long condition"),
        pytest.param("Work takes time.", "{" * 20_000, "length <= 10000, in step 2, moral", id="long text"),
        ("strided.py:", "\\u0000.py:", "null character"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(lesson_file, old, new, cause):
    lesson_file.write_text(lesson_file.read_text().replace(old, new))
    with pytest.raises(UsageError, match=re.escape(cause)):
        read_lesson(str(lesson_file))


def test_a_name_too_long_for_a_file_is_refused():
    with pytest.raises(UsageError, match="neither a file nor a lesson"):
        read_lesson("a" * 5000)


def test_a_file_saved_on_windows_reads_the_same(lesson_file):
    clean = read_lesson(str(lesson_file))
    lesson_file.write_text(lesson_file.read_text(), "utf-8-sig", newline="\r\n")
    assert read_lesson(str(lesson_file)) == clean


@pytest.mark.slow
def test_a_lesson_is_recorded_and_then_needs_no_gpu(call, timed, lesson_file):
    assert "has no recording" in call("learn", lesson_file, "--device", "recording")[2]
    assert call("learn", lesson_file, "--record", "--device", "0", *timed)[0] == 0
    status, out, _ = call("learn", lesson_file, "--device", "recording", "--set", "stride=1", "--format", "json")
    steps = json.loads(out)["steps"]
    assert (status, [step["answer"] for step in steps]) == (0, ["a", "a"])
    assert steps[0]["explanation"] == "All 16 sectors are used."
    status, _, error = call("learn", lesson_file, "--device", "recording", "--set", "stride=2")
    assert status == 2 and "has stride = 8, 1" in error

    kept = lesson_file.with_suffix(".gpuwb").read_bytes()
    lesson_file.write_text(lesson_file.read_text().replace("[8, 1]", "[100]"))
    status, _, error = call("learn", lesson_file, "--record", "--device", "0", *timed)
    assert status == 1 and "that stride is too long" in error
    assert lesson_file.with_suffix(".gpuwb").read_bytes() == kept


def test_a_copy_works_as_it_is_and_is_not_replaced(call):
    assert call("learn", "5", "--copy", "mine")[0] == 0
    assert {path.name for path in Path("mine").iterdir()} == {"coalescing.toml", "coalescing.gpuwb", "wide_loads.py"}
    original = call("learn", "5", "--device", "recording")
    assert call("learn", "mine/coalescing.toml", "--device", "recording") == original
    assert "16 sectors where 4 would do" in original[1] and "recorded" in original[1]
    assert "First, use --copy" in call("learn", "5", "--record")[2]
    assert "will not be replaced" in call("learn", "5", "--copy", "mine")[2]


def test_the_manual_lists_every_figure_and_panel_and_its_example_runs(call):
    manual = (Path(__file__).parents[2] / "docs" / "lessons.md").read_text()
    assert [name for name in (*FIGURES, *typing.get_args(PanelName), *BUNDLED) if f"`{name}`" not in manual] == []
    Path("example.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    Path("example.gpuwb").write_bytes(read_lesson("memory-or-math").recording.read_bytes())
    assert re.search(r"a: Yes\nIt is 1\.\d\d× as fast", call("learn", "example.toml", "--device", "recording")[1])
