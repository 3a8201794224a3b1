import pytest
from msgspec.structs import replace

from tests.profiles import kernel, profile, run
from tests.variants import searched
from workbench.model.file import load, save
from workbench.model.profile import MOST_EVENTS, Profile, Timeline
from workbench.model.replacing import may_replace
from workbench.model.selection import select
from workbench.session import autosave
from workbench.session.autosave import Autosaver

WHOLE, NEWER = profile(), profile(run(kernel(time_ns=9000)))
FAILED, STOPPED = profile(run(error="it broke")), profile(run(stopped="after 10 s"))
RUNNING = profile(run(unfinished=True))
TRIMMED = select(WHOLE, "relax")
INTERRUPTED_SEARCH = Profile(searches=(replace(searched().searches[0], state="stopped"),))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "EVERY_S", -1)
    monkeypatch.setattr(autosave, "SAVING_SHARE", float("inf"))
    return tmp_path / "heat.gpuwb"


@pytest.mark.parametrize(
    ("earlier", "later", "replaces"),
    [
        (WHOLE, NEWER, True),
        (FAILED, STOPPED, True),
        (FAILED, FAILED, True),
        (STOPPED, STOPPED, True),
        (TRIMMED, TRIMMED, True),
        (WHOLE, FAILED, False),
        (WHOLE, STOPPED, False),
        (WHOLE, RUNNING, False),
        (WHOLE, TRIMMED, False),
        (WHOLE, profile(run(trace_lost=True)), False),
        (WHOLE, profile(run(kernels=())), False),
        (WHOLE, profile(run(thread_errors=1)), False),
        (WHOLE, profile(run(replaced_itself=True)), False),
        (STOPPED, profile(run(thread_errors=1)), False),
        (profile(run(replaced_itself=True)), profile(run(replaced_itself=True)), True),
        (WHOLE, profile(run(skipped_launches=3)), False),
        (WHOLE, profile(run(skipped_s=0.5)), False),
        (profile(run(skipped_s=0.5)), profile(run(skipped_s=0.5)), True),
        (WHOLE, profile(run(timeline=Timeline(events=MOST_EVENTS + 1))), False),
        (STOPPED, FAILED, False),
        (STOPPED, select(STOPPED, "relax"), False),
        (FAILED, select(FAILED, "relax"), False),
        (searched(), INTERRUPTED_SEARCH, False),
    ],
)
def test_a_profile_replaces_only_one_that_is_no_better(path, earlier, later, replaces):
    save(earlier, path)
    assert may_replace(path, later) == replaces


@pytest.mark.parametrize(("last", "files"), [(NEWER, [NEWER]), (FAILED, [WHOLE, FAILED])])
def test_a_run_is_saved_beside_a_good_profile_until_it_has_ended_well(path, last, files):
    save(WHOLE, path)
    saving = Autosaver(path)
    for so_far in NEWER, RUNNING:  # the first looks whole, as it does between two runs of a study
        saving.offer(so_far)
        assert (load(path), load(saving.path)) == (WHOLE, so_far)
    saving.finish(last)
    assert [*map(load, sorted(path.parent.iterdir()))] == files


def test_a_failed_run_replaces_its_own_draft_but_not_an_earlier_success(path):
    saving = Autosaver(path)
    saving.offer(NEWER)
    saving.finish(FAILED)
    assert (saving.path, load(path)) == (path, FAILED)
    saving.finish(WHOLE)
    saving.finish(FAILED)
    assert (load(path), load(saving.path)) == (WHOLE, FAILED)


def test_a_draft_that_another_process_replaced_is_left_alone(path):
    saving = Autosaver(path)
    saving.offer(RUNNING)
    save(WHOLE, path)
    saving.finish(FAILED)
    assert (load(path), load(saving.path)) == (WHOLE, FAILED)
