from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from msgspec.structs import replace

from workbench.devices.emulator.models import find_model
from workbench.model.errors import UsageError
from workbench.model.profile import Search, Trial
from workbench.session.trial_store import TrialStore

SEARCH = Search("study", find_model("H100"), "2030-01-01", {"n": 1}, {"a": (1, 2, 4), "b": ("x", "y")})


def opened(search, source, storage, fresh=False, code=None):
    store = TrialStore(search, source, storage, fresh)
    store.open(code or {})
    return store


def finish(store, cost=lambda point: 1, most=1000):
    points = []
    while len(points) < most and (point := store.next()) is not None:
        store.tell((Trial(point, "timed", cost(point)),))
        points.append(point)
    return points


@pytest.mark.parametrize("storage", ["{}/search.log", "sqlite:///{}/search.db"])
def test_searchers_divide_the_space_and_take_over_what_one_left_unfinished(tmp_path, storage):
    first, second = (opened(SEARCH, "code", storage.format(tmp_path)) for _ in range(2))
    done, abandoned = finish(first, most=2), first.next()
    rest = finish(second)
    assert (len({*done, *rest}), len(rest), rest[-1]) == (6, 4, abandoned)


def test_another_model_of_gpu_or_problem_is_kept_apart(tmp_path):
    storage = str(tmp_path / "search.log")
    finish(opened(SEARCH, "code", storage))
    for other in (replace(SEARCH, device=find_model("T4")), replace(SEARCH, problem={"n": 2})):
        assert opened(other, "code", storage).trials() == ()
    assert len(opened(SEARCH, "code", storage).trials()) == 6
    assert opened(SEARCH, "code", storage, fresh=True).trials() == ()


def test_a_vast_space_is_searched_towards_its_best(tmp_path):
    def cost(point):
        return 1 + sum(abs(at - 30) for at in point)

    store = opened(replace(SEARCH, space=dict.fromkeys("abcd", tuple(range(100)))), "", str(tmp_path / "search.log"))
    points = finish(store, cost, most=100)
    assert len(set(points)) == 100
    assert sum(map(cost, points[-30:])) / 30 < 0.8 * 117  # the mean of the whole space


def test_starting_afresh_mends_a_damaged_journal_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_state_path", lambda _: tmp_path)
    finish(opened(SEARCH, "code", None))
    [journal] = tmp_path.glob("search-*.log")
    journal.write_bytes(journal.read_bytes().replace(b'"trial_id"', b'"', 1))
    with pytest.raises(UsageError, match="damaged"):
        opened(SEARCH, "code", None)
    assert len(finish(opened(SEARCH, "code", None, fresh=True))) == 6


@pytest.mark.parametrize("kept_bytes", [5, 1500, -1])
def test_a_search_resumes_after_a_write_that_was_cut_short(tmp_path, kept_bytes):
    journal = tmp_path / "search.log"
    finish(opened(SEARCH, "code", str(journal)), most=4)
    whole = journal.read_bytes()[:kept_bytes]
    journal.write_bytes(whole)
    store = opened(SEARCH, "code", str(journal))
    resumed = len(store.trials())
    assert resumed == whole.rpartition(b"\n")[0].count(b'"trials"')
    assert len(finish(store)) == 6 - resumed
    assert len(opened(SEARCH, "code", str(journal)).trials()) == 6


def test_only_a_search_whose_code_is_unchanged_resumes(tmp_path):
    def resumed(code):
        store = opened(SEARCH, "code", str(tmp_path / "search.log"), code=code)
        count = len(store.trials())
        store.add_code(code)
        finish(store, most=1)
        return count

    assert [resumed({"kern.py": digest}) for digest in "aabba"] == [0, 1, 0, 1, 2]


def test_a_search_whose_code_was_edited_while_it_ran_never_resumes(tmp_path):
    storage = str(tmp_path / "search.log")
    store = opened(SEARCH, "code", storage)
    for digest in "ab":
        store.add_code({"kern.py": digest})
        finish(store, most=1)
    assert [opened(SEARCH, "code", storage, code={"kern.py": digest}).trials() for digest in "ab"] == [(), ()]


def test_failures_are_tried_again_when_a_search_resumes(tmp_path):
    first = opened(SEARCH, "code", str(tmp_path / "search.log"))
    first.tell((Trial(first.take((1, 1)), "failed"),))
    assert len(finish(first)) == 5
    assert finish(opened(SEARCH, "code", str(tmp_path / "search.log"))) == [(1, 1)]


def test_the_journals_of_one_command_are_all_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_state_path", lambda _: tmp_path)
    searches = [replace(SEARCH, problem={"n": n}) for n in range(22)]
    for search in searches:
        finish(opened(search, "code", None), most=1)
    opened(SEARCH, "another study", None)
    assert [len(opened(search, "code", None).trials()) for search in searches] == [1] * 22


def take_one(storage, barrier):
    barrier.wait()
    return len(finish(opened(SEARCH, "code", storage), most=1))


def test_searchers_may_start_together_on_a_new_database(tmp_path):
    context, storage = get_context("spawn"), f"sqlite:///{tmp_path}/search.db"
    with context.Manager() as manager, ProcessPoolExecutor(4, context) as pool:
        assert list(pool.map(take_one, [storage] * 4, [manager.Barrier(4)] * 4)) == [1] * 4
