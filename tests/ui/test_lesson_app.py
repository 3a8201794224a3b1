# ruff: noqa: F811
import asyncio
import contextlib

import pytest
from textual.events import Key

from tests.conftest import has_gpu
from tests.learn.conftest import lesson_file  # noqa: F401
from tests.ui.stories import LARGE, SMALL, User
from workbench.learn.lesson import BUNDLED, read_lesson
from workbench.model.file import load
from workbench.model.selection import merge
from workbench.protocol.messages import Settings
from workbench.session.jobs import RunJob, Workload
from workbench.ui.lesson.app import LessonApp, OnDemandSource
from workbench.ui.sources import RecordedSource


@contextlib.asynccontextmanager
async def attending(*names, source=None, size=SMALL):
    lessons = [read_lesson(name) for name in names]
    source = source or RecordedSource(lambda: merge(load(lesson.recording, trusted=True) for lesson in lessons))
    async with LessonApp(lessons, source, {}).run_test(size=size) as pilot:
        yield User(pilot)


def test_a_class_predicts_sees_the_result_and_changes_a_parameter():
    async def story():
        async with attending(*BUNDLED) as user:
            await user.sees("Lessons", "1  Are my loads coalesced")
            await user.press("1")
            await user.sees(r"cells\[i, field\]", "Step 1 of 4", "recorded 20")
            assert "16 sectors" not in user.screen
            await user.press("a")
            await user.sees("✗ Not a, but c: Up to four times", "16 sectors where 4 would do")
            await user.press("question_mark", "pagedown")
            await user.sees("Line · explained", "esc comes back")
            await user.press("escape", "plus")
            await user.sees("b: Up to twice as many", "fields = 2")
            await user.press("e")
            await user.enters("7")
            await user.sees("Other values need a GPU")
            await user.press("right", "a")
            await user.sees("✓ Yes, a", "overturns the old", "layout=aos")
            await user.press("2")
            await user.sees("soa_sum", "esc lesson")
            await user.press("escape", "right", "right", "right")
            await user.sees("Lessons", "You predicted 1 of 2")

    asyncio.run(story())


def test_keys_that_arrive_together_act_in_order():
    async def story():
        async with attending("coalescing") as user:
            await user.sees("predict")
            for key in "c", "enter", *["right"] * 3:
                user.app.post_message(Key(key, None))
            await user.sees("You predicted 1 of 1")

    asyncio.run(story())


@pytest.mark.parametrize(("name", "size"), [*((name, SMALL) for name in BUNDLED), ("monte-carlo", LARGE)])
def test_every_question_and_explanation_fits_the_screen(name, size):
    async def story():
        async with attending(name, size=size) as user:
            for step in read_lesson(name).steps:
                await user.sees("predict")
                texts = [*step.code.strip("\n").split("\n"), *(choice.text for choice in step.choices)]
                await user.until(lambda texts=texts: all(text in user.screen for text in texts), texts)
                await user.press("enter")
                words = user.app.lesson_page.answer.explanation.split()
                await user.until(lambda words=words: all(word in user.screen for word in words), words)
                await user.press("v", "enter")

    asyncio.run(story())


@contextlib.asynccontextmanager
async def attending_live(lesson_file, clockwork):
    settings = Settings("0", python=None if has_gpu() else clockwork)
    source = OnDemandSource("GPU", Workload([RunJob(str(lesson_file.with_name("strided.py:strided")))], settings))
    source.forget_queue()
    try:
        async with attending(str(lesson_file), source=source) as user:
            yield user
    finally:
        await source.close()


@pytest.mark.slow
def test_a_live_lesson_runs_any_value_and_survives_a_failure(lesson_file, clockwork):
    async def story():
        async with attending_live(lesson_file, clockwork) as user:
            await user.sees(r"Strides \[and\] loops", "Threads read 8 apart")
            await user.press("b")
            await user.sees("✓ Yes, b", "It uses 22% of 72 sectors", "live")
            await user.press("e")
            await user.enters("100")
            await user.sees("No answer", "failed: AssertionError")
            await user.press("e")
            await user.enters("2")
            await user.sees("It uses 67% of 24 sectors")
            await user.press("right", "enter")
            await user.sees("a: Slower", "▲ slower", "Work takes time")
            assert len(user.app.source.profile.runs) == 5 and user.app.source.profile.interleaved

    asyncio.run(story())


@pytest.mark.slow
def test_an_edited_study_is_never_judged_by_runs_of_its_old_code(lesson_file, clockwork):
    study = lesson_file.with_name("strided.py")

    async def story():
        async with attending_live(lesson_file, clockwork) as user:
            await user.press("plus", "enter")
            await user.sees("All 16 sectors")
            study.write_text(study.read_text().replace("+= values[i * stride]", "= values[i * stride] * 2"))
            await user.press("right", "enter")
            await user.sees("Work takes time")
            once, _ = user.app.lesson_page.answer.runs.values()
            assert once.kernels[0].value("gld_transactions") == 8
            study.write_text("import nonesuch")
            await user.press("r")
            await user.sees("No module named")
            assert "Work takes time" not in user.screen

    asyncio.run(story())


@pytest.mark.slow
def test_a_prediction_outlasts_impatience_and_a_cancelled_run(lesson_file, clockwork):
    study, gate = lesson_file.with_name("strided.py"), lesson_file.with_name("gate")
    wait = f"import os, time\nwhile not os.path.exists({str(gate)!r}):\n    time.sleep(0.01)\n"
    study.write_text(wait + study.read_text())

    async def story():
        async with attending_live(lesson_file, clockwork) as user:
            await user.press("b", "enter", "enter")
            await user.sees("Step 1 of 2", "Running the experiment", "x cancel")
            await user.press("x")
            await user.sees("was not finished")
            gate.touch()
            await user.press("r")
            await user.sees("✓ Yes, b")

    asyncio.run(story())


def test_a_study_that_is_missing_is_reported_before_the_class_predicts(lesson_file, clockwork):
    lesson_file.with_name("strided.py").unlink()

    async def story():
        async with attending_live(lesson_file, clockwork) as user:
            await user.sees("Is anything wasted", "neither", "predict")

    asyncio.run(story())
