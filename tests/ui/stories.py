"""A user at the screen, and a session whose GPU is the test."""

import asyncio
import contextlib
import re
import time

from msgspec.structs import replace

from tests import profiles
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Figure, Profile, SampledCall
from workbench.protocol.messages import Health, Progress, Settings
from workbench.ui.sources import LiveSource, RecordedSource
from workbench.ui.workbench import Workbench

SMALL, LARGE = (80, 24), (160, 48)
PATIENCE_S = 30


class User:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition, wish="a condition"):
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline_s, f"waited in vain for {wish} on:\n{self.screen}"
            await asyncio.sleep(0.01)

    async def sees(self, *patterns):
        await self.until(lambda: all(re.search(pattern, self.screen) for pattern in patterns), patterns)

    async def sees_no(self, pattern):
        await self.until(lambda: not re.search(pattern, self.screen), f"the end of {pattern}")

    async def enters(self, text):
        await self.press("ctrl+e", "ctrl+u", *text, "enter")


@contextlib.asynccontextmanager
async def watching(*feeds, size=SMALL, **options):
    """A profile stands for a recording of it."""
    feeds = [RecordedSource(lambda feed=feed: feed) if isinstance(feed, Profile) else feed for feed in feeds]
    try:
        async with Workbench(feeds, **options).run_test(size=size) as pilot:
            yield User(pilot)
    finally:
        for feed in feeds:
            if isinstance(feed, LiveSource):
                await feed.close()


class PretendSession:
    """Each job gives the next outcome that the test queues: a run, or an error to raise."""

    def __init__(self, *outcomes):
        self.profile, self.device, self.health = Profile(), profiles.DEVICE, Health()
        self.notice = self.progress = None
        self.live, self.asked, self.samplings, self.previous, self.stops = (), [], 0, {}, 0
        self.outcomes = asyncio.Queue()
        for outcome in outcomes:
            self.outcomes.put_nowait(outcome)

    async def start(self, *_):
        pass

    async def close(self):
        pass

    def stop(self):
        self.stops += 1

    async def run(self, target, overrides, arguments, **_):
        self.asked.append((target, overrides))
        self.progress = Progress(f"running {target}", 0.5, executing=True)
        if isinstance(run := await self.outcomes.get(), Exception):
            raise run
        self.previous |= {old.id: old for old in self.profile.runs if old.id == run.id and not old.unfinished}
        self.put(run)
        return [run]

    def put(self, run):
        runs = {old.id: old for old in self.profile.runs} | {run.id: run}
        self.profile, self.live = replace(profiles.profile(), runs=tuple(runs.values())), tuple(runs)

    def announce(self, *_):
        pass

    async def _refuse(self, *_):
        raise WorkbenchError("this GPU replays nothing")

    race = what_if = time_region = _refuse

    async def sample(self, run_ids):
        self.samplings += 1
        await asyncio.sleep(0.01)


def steady(name="relax", time_ns=134_000, **changes):
    """A kernel whose calls are alike, and whose time is well known."""
    one = profiles.kernel(name, time_ns)
    traced = dict.fromkeys(("min_time_ns", "mean_time_ns"), Figure(time_ns + 6000, "measured"))
    traced["total_time_ns"] = Figure(6 * (time_ns + 6000), "measured")
    timings = {cache: replace(timing, uncertainty=0.001) for cache, timing in one.timings.items()}
    return replace(
        one, **{"metrics": one.metrics | traced, "timings": timings, "sampled": SampledCall(2, 1, 6)} | changes
    )


def gpu(*outcomes, targets=("heat.py",)):
    feed = LiveSource("GPU", Settings(), targets, {}, ())
    output, feed.session = feed.session.output, PretendSession(*outcomes)
    feed.session.output = output
    return feed
