"""Absurd values that are typed or pasted into the dialogs."""

import pytest
from textual.widgets import Input, Static

from tests.profiles import run
from tests.ui.stories import gpu, steady, watching

PARAMETERS = {"params": {"n": 64, "x": 1.5}, "choices": {"n": (64,), "x": (1.5, 2.5)}, "options": ("x",)}
NUMBERS = "9" * 5000, "9999**99", "1e999", "nan", "\0"


@pytest.mark.parametrize(
    ("keys", "texts", "warning"),
    [
        (["e"], NUMBERS, "n cannot be"),
        (["e"], ["2**99", "1e200", "-1e30"], "does not fit in 64 bits"),
        (["e", "down"], NUMBERS, "x cannot be"),
        (["8", "t", "down"], [*NUMBERS, "1.5,,"], "x cannot be"),
        (["8", "t", "up"], [*NUMBERS, "-1"], "budget"),
        (["t"], [f"registers={number}" for number in NUMBERS], "a what-if is"),
        (["s"], ["a" * 5000, "a/" * 5000], "cannot save"),
        (["s"], ["a\0b", "~\0"], "null character"),
    ],
)
async def test_an_absurd_value_is_refused_and_the_dialog_stays_open(keys, texts, warning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with watching(gpu(run(steady(), **PARAMETERS))) as user:
        await user.sees("relax")
        await user.press(*keys)
        for text in texts:
            assert isinstance(user.app.focused, Input)
            user.app.focused.value = text
            await user.press("enter")
            assert warning in str(user.app.screen.query_one("#warning", Static).content)
