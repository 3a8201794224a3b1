from tests.profiles import kernel, profile, run
from tests.ui.stories import gpu, watching
from workbench.model.file import load, save
from workbench.session.autosave import Autosaver

GOOD = profile(run(kernel(time_ns=9000)))


async def test_a_good_output_file_stays_while_a_target_is_still_to_end(tmp_path):
    save(GOOD, path := tmp_path / "out.gpuwb")
    async with watching(gpu(run(), targets=("heat.py", "wave.py")), autosaver=Autosaver(path)) as user:
        await user.until((tmp_path / "out.partial.gpuwb").exists)
    assert load(path) == GOOD


async def test_a_good_output_file_is_replaced_once_the_last_target_has_ended(tmp_path):
    save(GOOD, path := tmp_path / "out.gpuwb")
    async with watching(gpu(run()), autosaver=Autosaver(path)) as user:
        await user.until(lambda: load(path) == profile())
    assert [*tmp_path.iterdir()] == [path]


async def test_the_dialog_does_not_replace_a_good_profile_with_a_failed_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(GOOD, path := tmp_path / "heat.gpuwb")
    async with watching(profile(run(error="it broke"))) as user:
        await user.press("s", "enter", "enter")
        await user.sees("heat.gpuwb holds a more complete profile")
    assert load(path) == GOOD
