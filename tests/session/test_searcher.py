"""Searches in real workers: on the GPU where there is one, and otherwise with made-up times."""

import asyncio
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.conftest import has_gpu
from tests.variants import searched
from workbench.analysis.compare.tuning import choose_finalists, choose_winner, count_tried
from workbench.model.errors import TargetError, UsageError
from workbench.model.file import load, save
from workbench.model.profile import Trial
from workbench.protocol.messages import Settings
from workbench.session import searcher as searching
from workbench.session.searcher import Searcher, SearchOptions
from workbench.session.session import Session
from workbench.session.trial_store import TrialStore

STUDIES = Path(__file__).parents[1] / "studies/spinning.py"


@pytest.fixture
def search(clockwork, monkeypatch, tmp_path):
    """Gives the profile. `until` cancels the search once it is true of it."""
    if has_gpu():
        monkeypatch.setenv("TURNS", "4000")

    async def run(name, overrides=None, until=None, file=STUDIES, settings=None, **plan):
        def changed():
            if until and session.profile.searches and until(session.profile.searches[0]) and not work.cancelling():
                work.cancel()

        session = Session(settings or Settings(python=None if has_gpu() else clockwork), changed)
        searcher = Searcher(session, SearchOptions(**{"jobs": 1, "storage": str(tmp_path / "search.log"), **plan}))
        work = asyncio.create_task(searcher.run(f"{file}:{name}", overrides))
        await asyncio.wait([work])
        await session.close()
        return session.profile if work.cancelled() or work.result() else None

    return lambda *arguments, **options: asyncio.run(run(*arguments, **options))


def won(search):
    return search.options(choose_winner(search).trial.point)


def test_a_small_space_is_searched_fully_and_the_winner_is_timed_again_and_explained(search, tmp_path):
    profile = search("small", jobs=2)
    [found] = profile.searches
    assert (found.state, count_tried(found), found.problem, won(found)) == (
        "finished",
        12,
        {"n": 512},
        {"a": 2, "b": 1},
    )
    assert "dropped" in {trial.outcome for trial in found.trials}
    assert found.finalists[0].point == (0, 0)
    assert choose_winner(found).against_start.high < 0.6
    assert [run.name for run in profile.runs] == ["spinning.py:small", "spinning.py:small a=2 b=1"]
    assert profile.interleaved[0].agreements[0].verdict == "identical"
    save(profile, tmp_path / "search.gpuwb")
    assert load(tmp_path / "search.gpuwb") == profile


def test_a_configuration_that_is_wrong_or_fails_is_a_row_and_cannot_win(search):
    [found] = search("returning").searches
    rows = {found.options(trial.point)["flaw"]: trial for trial in found.trials if not trial.max_registers}
    assert won(found) == {"flaw": "none"}
    assert (rows["wrong"].outcome, rows["wrong"].reason[:32]) == ("wrong", "The results differ in 512 of 512")
    assert {rows[flaw].outcome for flaw in ("compile", "fault", "crash")} == {"failed"}
    assert "failed to compile" in rows["compile"].reason
    assert ("faulted" if has_gpu() else "out-of-bounds") in rows["fault"].reason
    assert "signal" in rows["crash"].reason


@pytest.mark.slow
def test_a_study_that_returns_nothing_is_checked_by_what_its_kernels_write(search):
    [found] = search("silent").searches
    assert won(found) == {"flaw": "none"}
    assert [trial.point for trial in found.trials if trial.outcome == "wrong"] == [(1,)]


@pytest.mark.slow
def test_each_problem_has_a_search_of_its_own(search):
    searches = search("small", {"n": ["128", "256"], "a": ["0", "2"], "b": ["1"]}).searches
    assert [(found.problem["n"], count_tried(found), won(found)["a"]) for found in searches] == [
        (128, 2, 2),
        (256, 2, 2),
    ]


def test_an_interrupted_search_resumes_but_not_after_an_edit(search, tmp_path):
    file = Path(shutil.copy(STUDIES, tmp_path))
    [first] = search("small", file=file, until=lambda found: count_tried(found) >= 5).searches
    assert (first.state, choose_winner(first)) == ("stopped", None)
    [second] = search("small", file=file).searches
    assert {trial for trial in first.trials if any(trial.point)} < set(second.trials)
    assert (count_tried(second), won(second)) == (12, {"a": 2, "b": 1})
    file.write_text(file.read_text() + "# edited\n")
    assert count_tried(search("small", file=file, until=count_tried).searches[0]) == 1


def test_a_large_space_is_sampled_without_repeats(search):
    [found] = search("large", until=lambda found: count_tried(found) >= 40, budget_s=600).searches
    assert len([trial for trial in found.trials if not trial.max_registers]) == 40 < found.size


def test_the_emulator_checks_every_configuration_and_names_no_winner(search):
    [found] = search("silent", settings=Settings("emulator")).searches
    assert sorted(trial.outcome for trial in found.trials) == ["checked", "checked", "wrong"]
    assert (found.state, choose_winner(found)) == ("finished", None)


def test_a_starting_point_that_fails_ends_the_search(search):
    with pytest.raises(TargetError, match=r"starting point.*failed to compile"):
        search("returning", {"flaw": ["compile", "none"]})


def test_a_file_that_is_not_a_journal_is_left_alone(search, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="not an Optuna journal"):
        search("small", storage=str(tmp_path / "notes.txt"))
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_starting_point_whose_results_do_not_repeat_ends_the_search(search):
    with pytest.raises(TargetError, match="seed its random inputs"):
        search("unseeded")


@pytest.fixture
def impatient(clockwork, monkeypatch):
    monkeypatch.setattr(searching, "STUCK_TIMES", 0)
    return Settings(timeout_s=3, python=None if has_gpu() else clockwork)


@pytest.mark.slow
def test_a_finalist_that_stalls_ends_the_search_without_a_winner(search, impatient):
    [found] = search("stalling_later", settings=impatient).searches
    assert (choose_winner(found), found.notes) == (
        None,
        ("The finalists could not be timed: it had not finished after 18 s",),
    )


@pytest.mark.slow
def test_what_ran_out_of_time_beside_other_workers_is_tried_again_alone(search, impatient, monkeypatch, tmp_path):
    monkeypatch.setenv("MARKS", str(tmp_path))
    [found] = search("stalling", settings=impatient, jobs=2).searches
    assert won(found) == {"role": "waits"}
    assert [trial.reason for trial in found.trials if trial.point == (1,)] == ["it had not finished after 6 s"]


@pytest.mark.slow
def test_a_configuration_stuck_in_python_does_not_keep_the_others_from_the_gpu(search, monkeypatch, tmp_path):
    monkeypatch.setenv("MARKS", str(tmp_path))
    [found] = search("holding", until=lambda found: count_tried(found) == 2, jobs=2).searches
    assert {trial.point for trial in found.trials if trial.time_ns} == {(0,), (2,)}


@pytest.mark.slow
def test_running_out_of_memory_is_tried_again_alone_but_not_an_error_that_speaks_of_it(search, monkeypatch, tmp_path):
    monkeypatch.setenv("MARKS", str(tmp_path))
    [found] = search("greedy", jobs=2).searches
    assert [trial.reason for trial in found.trials if not trial.time_ns] == ["ValueError"]


def test_a_storage_that_fails_midway_is_named_without_its_own_words(search, monkeypatch):
    def fail(*_):
        raise RuntimeError("postgresql://me:secret@host")

    monkeypatch.setattr(TrialStore, "tell", fail)
    with pytest.raises(UsageError, match=r"storage failed: RuntimeError$"):
        search("small")


def test_a_capped_finalist_meets_its_own_configuration_without_the_cap():
    start, plain = Trial((0, 0), "timed", 900), Trial((1, 1), "timed", 500)
    capped = [Trial((1, 1), "timed", 400 + cap, max_registers=cap) for cap in range(32, 37)]
    assert choose_finalists(replace(searched().searches[0], trials=(start, plain, *capped))) == [start, *capped, plain]


LAZY = """
from pathlib import Path

import numpy as np
from numba import cuda

import workbench


@workbench.study(options={"way": ["plain", "imported", "linked"]})
def lazy(way):
    factor = __import__("factor").FACTOR if way == "imported" else 2
    if way == "linked":
        twice = cuda.declare_device("twice", "int32(int32)", link=str(Path(__file__).with_name("twice.cu")))
    else:
        twice = cuda.jit(lambda x: factor * x, device=True)

    @cuda.jit
    def kernel(out):
        out[0] = twice(out[0])

    kernel[1, 1](out := cuda.to_device(np.int32([1])))
    return out
"""


@pytest.mark.slow
def test_a_search_says_that_it_resumes_and_starts_again_after_an_edit_to_any_code_that_it_ran(search, tmp_path):
    def tune():
        [found] = search("lazy", file=tmp_path / "lazy.py", settings=Settings()).searches
        wrong = sorted(found.options(trial.point)["way"] for trial in found.trials if trial.reason)
        return wrong, "".join(found.notes)[:25]

    (tmp_path / "lazy.py").write_text(LAZY)
    (tmp_path / "factor.py").write_text("FACTOR = 2")
    (tmp_path / "factor.h").write_text("#define FACTOR 2")
    (tmp_path / "twice.cu").write_text(
        f'#include "{tmp_path}/factor.h"\n'
        'extern "C" __device__ int twice(int *result, int x) { *result = FACTOR * x; return 0; }'
    )
    assert tune() == ([], "")
    assert tune() == ([], "Resumed an earlier search")
    (tmp_path / "factor.py").write_text("FACTOR = 30")
    assert tune() == (["imported"], "The study's code has chan")
    (tmp_path / "factor.h").write_text("#define FACTOR 3")
    assert tune() == (["imported", "linked"], "The study's code has chan")
