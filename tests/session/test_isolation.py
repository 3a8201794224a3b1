"""A configuration is right only if it computed its results itself."""

import asyncio
from pathlib import Path

import pytest

from workbench.model.profile import ResultRef
from workbench.protocol.messages import Settings
from workbench.session.searcher import Searcher, SearchOptions
from workbench.session.session import Session

STUDY = f"{Path(__file__).parents[1]}/studies/leftovers.py:study"


def in_session(work):
    async def run():
        session = Session(Settings())
        try:
            return await work(session)
        finally:
            await session.close()

    return asyncio.run(run())


def test_only_the_configuration_that_skips_work_is_wrong_however_arrays_are_kept(tmp_path):
    async def tune(session):
        names = (await session.plan(STUDY, {}, ())).choices["name"]
        return await Searcher(session, SearchOptions(jobs=1, storage=str(tmp_path / "log"))).run(STUDY, {"name": names})

    doubted = {
        search.problem["name"]: [
            (search.options(trial.point)["blocks"], trial.outcome) for trial in search.trials if trial.reason
        ]
        for search in in_session(tune)
    }
    assert len(doubted) > 20
    assert doubted == {name: [(1, "wrong")] for name in doubted}


@pytest.mark.parametrize("name", ["device_output", "cached_output"])
@pytest.mark.slow_except("device_output")
def test_a_comparison_does_not_count_what_the_baseline_left_behind(name):
    async def compare(session):
        runs = await session.run(STUDY, {"name": [name]}, keep=True)
        return await session.interleave([ResultRef(run.id) for run in runs])

    assert [item.verdict for item in in_session(compare).agreements] == ["differ", "identical"]
