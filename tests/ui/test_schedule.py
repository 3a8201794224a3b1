"""The order in which the screen makes the samples' runs."""

import itertools
from functools import partial

import pytest
from msgspec.structs import replace

from tests.profiles import kernel, run
from tests.ui import stories
from tests.ui.stories import PretendSession, watching
from workbench.model.recordings import RECORDED
from workbench.protocol.messages import Scope, Settings
from workbench.session.jobs import InterleaveJob, RunJob, Workload
from workbench.session.schedule import start_with_defaults
from workbench.session.updates import find_run
from workbench.ui.sources import LiveSource

MONTE_CARLO, BLACK_SCHOLES, AOS_SOA = RECORDED


class Samples(PretendSession):
    """Each sample has three runs, and each run ends when the test lets it."""

    async def run(self, target, overrides, arguments, only=None, **_):
        self.run_counts[target] = 3
        self.asked.append((target, only))
        await self.outcomes.get()
        name = f"{target} n={only}" if only else target
        self.put(made := run(kernel("soa_sum" if only == 2 else "other"), id=name, target=target, name=name))
        return [made]

    def allow(self, count):
        for _ in range(count):
            self.outcomes.put_nowait(None)


class PausedSamples(Samples):
    """Each run pauses three times. Its third step gives its verdict."""

    async def run(self, target, overrides, arguments, only=None, **_):
        [made] = await super().run(target, overrides, arguments, only)
        self.asked[-1] = made.id, 0
        return self.pause(made.id, 1)

    async def analyse(self, run_id):
        self.asked.append((run_id, self.paused[run_id]))
        await self.outcomes.get()
        return self.pause(run_id, self.paused[run_id] + 1)

    def pause(self, run_id, steps):
        made = find_run(self.profile, run_id)
        pending = {1: ("ablation", "line-times"), 2: ("ablation", "line-times"), 3: ("line-times",), 4: ()}[steps]
        self.put(made := replace(made, kernels=(replace(made.kernels[0], pending=pending),), unfinished=bool(pending)))
        self.paused = {each: count for each, count in {**self.paused, run_id: steps}.items() if count < 4}
        return [] if pending else [made]


def samples(kernels=(), session=Samples):
    workload = Workload([RunJob(name) for name in RECORDED], Settings(scope=Scope(kernels=kernels)))
    return LiveSource("GPU", workload, partial(session, ()))


async def test_every_samples_defaults_run_before_any_variant():
    source = samples()
    async with watching(source) as user:
        source.session.allow(3)
        await user.sees("monte-carlo +2 more to run", "aos-soa +2 more to run")
        assert "Waiting" not in user.screen
        source.session.allow(6)
        await user.sees("aos-soa +3 runs")
    variants = itertools.product(RECORDED, (1, 2))
    assert source.session.asked == [*((name, 0) for name in RECORDED), *variants]


async def test_the_cursor_pulls_a_samples_runs_forward():
    source = samples()
    async with watching(source) as user:
        await user.until(lambda: source.session.asked)
        await user.press("end")
        source.session.allow(5)
        await user.until(lambda: len(source.session.asked) == 6)
    firsts = [(MONTE_CARLO, 0), (AOS_SOA, 0), (BLACK_SCHOLES, 0)]
    assert source.session.asked == [*firsts, (AOS_SOA, 1), (AOS_SOA, 2), (MONTE_CARLO, 1)]


async def test_a_run_that_a_key_asks_for_goes_before_the_samples():
    source = samples()
    async with watching(source) as user:
        source.session.allow(1)
        await user.sees("monte-carlo +2 more to run")
        await user.press("r", "end")
        source.session.allow(1)
        await user.until(lambda: len(source.session.asked) == 3)
    assert source.session.asked[-1] == (MONTE_CARLO, None)


async def test_cancelling_drops_the_variants():
    source = samples()
    async with watching(source) as user:
        source.session.allow(1)
        await user.sees("monte-carlo +2 more to run")
        await user.press("x")
        await user.sees("Cancelled", "Not run yet")
        await user.sees_no("more to run")
    assert len(source.session.asked) == 2


async def test_verdicts_come_before_the_other_figures_of_all_but_the_selected_run():
    source = samples(session=PausedSamples)
    async with watching(source) as user:
        source.session.allow(1)
        await user.until(lambda: source.chosen_runs)
        source.session.allow(35)
        await user.until(lambda: not source.busy)
    asked = source.session.asked
    defaults = [*itertools.product(RECORDED, (0, 1)), *((name, 2) for name in RECORDED)]
    names = [f"{name} n={n}" for name in RECORDED for n in (1, 2)]
    variants = [*itertools.product(names, (0, 1)), *((name, 2) for name in names)]
    assert asked[:28] == [*defaults, (MONTE_CARLO, 3), *variants]
    assert [step for _, step in asked[28:]] == [3] * 8


async def test_a_paused_runs_figures_are_to_come_until_it_is_cancelled():
    source = samples(session=PausedSamples)
    async with watching(source) as user:
        source.session.allow(2)
        await user.sees("monte-carlo +2 more to run")
        await user.until(lambda: user.app.view.status.current_target == BLACK_SCHOLES)
        assert user.app.view.is_pending(user.app.view.selected, "ablation")
        await user.press("x")
        await user.until(lambda: not user.app.view.status.waiting)
        assert not user.app.view.is_pending(user.app.view.selected, "ablation")
    assert len(source.session.asked) == 3


async def test_stopping_a_sample_drops_the_variants_but_analyses_the_runs_that_were_made():
    source = samples(session=PausedSamples)
    async with watching(source) as user:
        source.session.allow(2)
        await user.until(lambda: len(source.session.asked) == 3)
        source.stop()
        source.session.allow(10)
        await user.until(lambda: not source.busy)
    assert [(each.id, each.unfinished) for each in source.profile.runs] == [
        (MONTE_CARLO, False),
        (BLACK_SCHOLES, False),
    ]


async def test_a_kernel_that_only_a_variant_has_is_not_reported_as_unmatched():
    source = samples(kernels=("soa_sum",))
    async with watching(source) as user:
        source.session.allow(3)
        await user.sees("aos-soa +2 more to run")
        assert not source.errors


@pytest.mark.parametrize(
    "jobs",
    [[RunJob(AOS_SOA)], [RunJob(AOS_SOA), RunJob("a.py")], [RunJob(AOS_SOA), RunJob(MONTE_CARLO), InterleaveJob([])]],
)
def test_other_workloads_keep_their_order(jobs):
    assert start_with_defaults(jobs) == jobs


@pytest.mark.slow
@pytest.mark.parametrize("timed", [False, True])
async def test_a_real_worker_takes_turns_and_the_profile_keeps_each_samples_runs_together(
    timed, clockwork, monkeypatch
):
    monkeypatch.setattr(stories, "PATIENCE_S", 120)
    jobs = [
        RunJob(BLACK_SCHOLES, {"n": ["256"], "block": ["64", "256"], "arithmetic": ["float32"], "items": ["1"]}),
        RunJob(AOS_SOA, {"n": ["256"], "fields": ["4"], "read": ["all"], "layout": ["aos", "soa"]}),
    ]
    source = LiveSource("GPU", Workload(jobs, Settings(python=clockwork) if timed else Settings(device="emulator")))
    async with watching(source) as user:
        await user.until(lambda: not source.busy)
        runs = source.profile.runs
        assert [(each.target, each.id) for each in runs] == [
            (BLACK_SCHOLES, "0"), (BLACK_SCHOLES, "2"), (AOS_SOA, "1"), (AOS_SOA, "3")
        ]  # fmt: skip
        assert all(each.kernels and not each.error and not each.unfinished for each in runs)
        assert set(source.status.live) == ({"0", "1", "2", "3"} if timed else set())
