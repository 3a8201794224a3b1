"""Keys that arrive together, as over a slow link, with no frame drawn between them.

For a longer search: BURST_SEEDS=50 pytest tests/ui/test_bursts.py
"""

import asyncio
import os
import random
from pathlib import Path

import pytest
from textual.events import Key, Paste, Resize
from textual.geometry import Size
from textual.keys import key_to_character

from tests.patches import patch_of_file, patched_run
from tests.profiles import emulated_run, profile, run, script_run
from tests.ui.steady_runs import steady_profile, steady_run
from tests.ui.stories import LARGE, SMALL, fixing_gpu, gpu, steady, watching
from tests.ui.test_lesson_app import attending
from tests.variants import interleaved_profile, searched
from workbench.importers.detect import import_file
from workbench.learn.lesson import BUNDLED
from workbench.model.recordings import recordings
from workbench.model.selection import merge
from workbench.ui.pages import PAGES
from workbench.ui.pages.compare_state import chosen_pair, comparison_of
from workbench.ui.pages.source_state import source_cursors

SEEDS = range(int(os.environ.get("BURST_SEEDS", "1")))
SIZES = SMALL, LARGE, (120, 30), (60, 16), (200, 20), (20, 6)
MOVES = "up down left right pageup pagedown home end tab shift+tab shift+up shift+down enter enter escape escape space"
SIGNS = "plus minus comma full_stop left_square_bracket right_square_bracket question_mark backspace"
KEYS = [*MOVES.split() * 2, *SIGNS.split(), *"12345678abcdefgimnoprstuvwxHL"]  # all but q, which quits
IMPORTS = sorted((Path(__file__).parents[1] / "importers" / "files").iterdir())


def study_run(**changes):
    values = {"params": {"n": 64, "tile": 8}, "choices": {"n": (64,), "tile": (8, 16)}, "options": ("tile",)}
    return run(steady(), steady("reduce"), **values | changes)


SOURCES = {
    "recordings": recordings,
    "comparisons": lambda: merge([interleaved_profile(), searched()]),
    "imports": lambda: merge(map(import_file, IMPORTS)),
    "programs": lambda: merge(map(profile, [script_run(), emulated_run(), run(kernels=(), error="It broke.")])),
    "live": lambda: gpu(study_run()),
    "steady": lambda: merge([steady_profile(), steady_profile(steps=0), profile(script_run())]),
    "steady-live": lambda: gpu(steady_run()),
}


@pytest.fixture(autouse=True)
def _save_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def send(user, *keys):
    """Queue all the keys before the app reads the first. A crash is raised when the app is closed."""
    handled = asyncio.Event()
    for key in keys:
        user.app.post_message(Key(key, key_to_character(key)))
    user.app.call_later(handled.set)
    await user.until(lambda: handled.is_set() or user.app.return_code is not None)
    assert user.app.return_code is None, f"{keys} closed the screen"


async def send_random_bursts(user, rng, openings):
    """Send a burst after each opening, and now and then resize the terminal."""
    for opening in openings:
        keys = [*opening, *rng.choices(KEYS, k=rng.randint(1, 12))]
        print(user.app.size, *keys)
        await send(user, *keys)
        if rng.random() < 0.15:
            size = user.app._driver._size = Size(*rng.choice(SIZES))
            user.app.post_message(Resize(size, size))
        await asyncio.sleep(0.02)  # time for a frame
        while len(user.app.screen_stack) > 1:
            await send(user, "escape")
    assert user.screen.strip()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", SOURCES)
async def test_random_bursts_leave_every_page_running(name, seed):
    rng = random.Random(f"{name} {seed}")
    pages = [[str(number)] for number in range(1, len(PAGES) + 1)] * 3
    async with watching(SOURCES[name](), size=SIZES[seed % len(SIZES)]) as user:
        await send_random_bursts(user, rng, rng.sample(pages, len(pages)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("live", [True, False])
async def test_random_bursts_leave_the_fixes_running(live, seed, tmp_path):
    rng = random.Random(seed)
    runs = [patched_run(patch_of_file(tmp_path / "heat.py")) for _ in range(50)]
    openings = [
        ["4", *keys.split()] for keys in ("", "f", "f enter", "n space", "space a enter", "a", "w", "n enter")
    ] * 3
    async with watching(fixing_gpu(*runs) if live else profile(runs[0]), size=SIZES[seed % len(SIZES)]) as user:
        await send_random_bursts(user, rng, rng.sample(openings, len(openings)))


@pytest.mark.parametrize("seed", SEEDS)
async def test_random_bursts_leave_every_lesson_running(seed):
    rng = random.Random(seed)
    async with attending(*BUNDLED, size=SIZES[seed % len(SIZES)]) as user:
        openings = [
            ["escape"] * 3 + [str(number)] + ["right"] * step + ["a"]
            for number, lesson in enumerate(user.app.lesson_page.lessons, 1)
            for step in range(len(lesson.steps))
        ]
        await send_random_bursts(user, rng, openings)


async def test_a_steps_answer_does_not_follow_the_cursor_to_another_lesson():
    async with attending(*BUNDLED) as user:
        await user.press("enter", "a", "escape", "down", "down", "down", "enter")
        await user.sees("Step 1 of", "predict")
        assert user.app.lesson_page.position.lesson.path.stem == BUNDLED[3]


async def test_a_key_that_comes_with_the_one_that_opens_a_page_acts_on_its_new_list():
    async with watching(recordings()) as user:
        await user.press("7", "end", "1", "space", "down", "space")
        await send(user, "c", "up")
        await user.sees("Compared", "u unmarks", "▸")
        assert chosen_pair(user.app.view) is comparison_of(user.app.view).pairs[0]


async def test_a_burst_moves_the_cursor_of_a_page_that_has_not_been_drawn():
    async with watching(recordings()) as user:
        await send(user, "3", "home", "down", "down")
        cursors = source_cursors(user.app.view)
        assert cursors.line == cursors.lines[2]


async def test_a_burst_opens_fills_and_closes_a_dialog_and_goes_on():
    source = gpu(study_run())
    async with watching(source) as user:
        await user.sees("reduce")
        await send(user, "e", *"129", "backspace", "8", "down", *"16", "enter", "4")
        await user.sees("Findings")
        await user.until(lambda: len(source.session.asked) == 2)
        assert source.session.asked[1] == ("heat.py", {"n": ["128"], "tile": ["16"]})


async def test_pasted_text_comes_before_the_enter_that_follows_it():
    async with watching(profile()) as user:
        await user.press("s")
        user.app.post_message(Paste("pasted"))
        await send(user, "enter")
        await user.sees("Saved pasted.gpuwb")


async def test_a_burst_opens_and_closes_a_sheet():
    async with watching(profile()) as user:
        await send(user, "question_mark", "escape", "4")
        await user.sees("Findings")
        assert len(user.app.screen_stack) == 1


async def test_a_burst_enlarges_the_timeline_before_tab_chooses_a_panel():
    async with watching(recordings()) as user:
        await send(user, "6", "enter", "tab")
        await user.sees("┏ Timeline")
        assert "Calls" not in user.screen


async def test_a_page_keeps_its_cursor_for_each_device():
    async with watching(recordings(), recordings()) as user:
        await send(user, "3", "home", "down", "d", "home", "d")
        cursors = source_cursors(user.app.view)
        assert cursors.line == cursors.lines[1]
