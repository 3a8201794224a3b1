import asyncio
import contextlib

import pytest

from tests.conftest import has_gpu
from tests.ui.stories import LARGE, SMALL, User
from workbench.learn.lesson import BUNDLED, read_lesson
from workbench.model.files import load, merge
from workbench.ui.classroom import Classroom, OnDemand
from workbench.ui.feeds import Recording
from workbench.worker.protocol import Settings


@contextlib.asynccontextmanager
async def attending(*names, feed=None, size=SMALL):
    lessons = [read_lesson(name) for name in names]
    feed = feed or Recording(lambda: merge(load(lesson.recording, trusted=True) for lesson in lessons))
    async with Classroom(lessons, feed, {}).run_test(size=size) as pilot:
        yield User(pilot)


def test_a_class_predicts_sees_the_result_and_changes_a_parameter():
    async def story():
        async with attending(*BUNDLED) as user:
            await user.sees("Lessons", "5  Are my loads coalesced")
            await user.press("5")
            await user.sees(r"cells\[i, field\]", "Step 1 of 4", "recorded 20")
            assert "16 sectors" not in user.screen
            await user.press("a")
            await user.sees("✗ Not a, but c: Four times", "16 sectors where 4 would do")
            await user.press("plus")
            await user.sees("b: Twice as many", "fields = 2")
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


@pytest.mark.parametrize(("name", "size"), [*((name, SMALL) for name in BUNDLED), ("monte-carlo", LARGE)])
def test_every_question_and_explanation_fits_the_screen(name, size):
    async def story():
        async with attending(name, size=size) as user:
            for step in read_lesson(name).steps:
                await user.sees("predict")
                texts = [*step.code.strip("\n").split("\n"), *(choice.text for choice in step.choices)]
                await user.until(lambda texts=texts: all(text in user.screen for text in texts), texts)
                await user.press("enter")
                words = user.app._lesson.answer.explanation.split()
                await user.until(lambda words=words: all(word in user.screen for word in words), words)
                await user.press("v", "enter")

    asyncio.run(story())


def test_a_live_lesson_runs_any_value_and_survives_a_failure(lesson_file, clockwork):
    async def story():
        settings = Settings("0", python=None if has_gpu() else clockwork)
        feed = OnDemand("GPU", settings, [str(lesson_file.with_name("strided.py:strided"))], {}, ())
        feed.forget_queue()
        try:
            async with attending(str(lesson_file), feed=feed) as user:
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
                assert len(feed.profile.runs) == 5 and feed.profile.races
        finally:
            await feed.close()

    asyncio.run(story())
