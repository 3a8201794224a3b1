"""How often a comparison is wrong, and how quickly a search finds the best. It needs a GPU.

python -m benchmarks.comparing [verdicts] [search]
"""

import asyncio
import collections
import itertools
import statistics
import sys
import time
from pathlib import Path

from benchmarks.peers.harness import in_child, show
from workbench.analysis.compare.times import Side, compare_times
from workbench.analysis.compare.tuning import choose_winner, count_tried
from workbench.model.selection import merge
from workbench.protocol.messages import Settings
from workbench.session.searcher import Searcher, SearchOptions
from workbench.session.session import Session

STUDIES = Path(__file__).with_name("studies.py")
PLANTED_IN = ("stream", "short_chain", "long_chain", "transcendental")
COPIES, PLANTED_COPIES, PROCESSES = 7, 4, 6


def pairs_of(first, second, planted):
    kernels = zip(first.kernels, second.kernels, strict=True)
    return [(Side(first, one), Side(second, two)) for one, two in kernels if not planted or one.name in PLANTED_IN]


async def twins(settings, scale, copies, planted_copies):
    """The ratios of the kernels timed in turn, and the profile without them."""
    session, runs, found = Session(settings, output=len), [], []
    for planted, count in ((False, copies), (True, planted_copies)):
        overrides = {"scale": [str(scale)], "copy": [*map(str, range(count))], "planted": [str(planted)]}
        runs.append(await session.run(f"{STUDIES}:twins", overrides, keep=True))
    profile = session.profile
    for planted, pairs in enumerate((itertools.combinations(runs[0], 2), itertools.product(*runs))):
        for sides in (sides for pair in pairs for sides in pairs_of(*pair, planted) if copies > 1):
            await session.interleave([side.ref for side in sides])
            found.append((planted, sides[0].kernel.name, compare_times(session.profile, *sides)))
    await session.close()
    return found, profile


def verdicts(settings=None, scale=2**12):
    found, profile = asyncio.run(twins(settings or Settings(), scale, COPIES, PLANTED_COPIES))
    profiles = [asyncio.run(twins(settings or Settings(), scale, 1, 1))[1] for _ in range(PROCESSES - 1)]
    for one, other in itertools.permutations([profile, *profiles], 2):
        both = merge([one, other])
        for planted, second in enumerate((both.runs[len(one.runs)], both.runs[-1])):
            if planted or id(one) < id(other):
                for sides in pairs_of(both.runs[0], second, planted):
                    found.append((planted, sides[0].kernel.name, compare_times(both, *sides)))
    groups = collections.defaultdict(list)
    for planted, name, item in found:
        for key in (name, "all"):
            groups["3% slower" if planted else "itself", item.ratio.basis, key].append(item)
    rows = []
    for key, items in sorted(groups.items(), key=lambda group: (*group[0][:2], group[0][2] == "all")):
        ratios, outcomes = [item.ratio.value for item in items], [item.ratio.outcome for item in items]
        counts = [outcomes.count(name) for name in ("faster", "slower", "same", "too close to call")]
        time_us = "" if key[2] == "all" else f"{items[0].baseline.time_ns / 1000:.1f}"
        spread = (f"{value:.4f}" for value in (min(ratios), statistics.median(ratios), max(ratios)))
        rows.append([*key, time_us, len(items), *counts, *spread])
    columns = ["against", "timed", "kernel", "µs", "count", "faster", "slower", "same", "too close"]
    show("Verdicts", [*columns, "least ratio", "median", "most"], rows)


def with_do_bench(n, won):
    """The fastest configuration, when it was known, and its time beside the winner's. It checks no result."""
    from numba import cuda
    from triton.testing import do_bench

    from benchmarks.studies import TILINGS, matrix_of, transposer

    def time_ms(options):
        launch = transposer(n, **options)
        return do_bench(lambda: launch(out, matrix), return_mode="median")

    matrix, out = matrix_of(n), cuda.device_array((n, n), "f4")
    space = [dict(zip(TILINGS, values, strict=True)) for values in itertools.product(*TILINGS.values())]
    best, ended_s = min(space, key=time_ms), time.time()
    return best, ended_s, time_ms(best), time_ms(won)


def search(settings=None, n=4096):
    async def run():
        session = Session(settings or Settings(), output=len)
        try:
            return await Searcher(session, SearchOptions(fresh=True)).run(f"{STUDIES}:tiling", {"n": [str(n)]})
        finally:
            await session.close()

    started_s = time.time()
    [found] = asyncio.run(run())
    ours_s, trial = time.time() - started_s, choose_winner(found).trial
    won = found.options(trial.point) | {"max_registers": trial.max_registers}
    print(
        f"{count_tried(found)} configurations in {ours_s:.1f} s:",
        dict(collections.Counter(t.outcome for t in found.trials)),
    )
    started_s = time.time()
    best, ended_s, best_ms, won_ms = in_child(with_do_bench, n, won)
    rows = [
        ["gpuwb tune", f"{ours_s:.1f}", won, f"{1000 * won_ms:.1f}"],
        ["compiled in turn, do_bench", f"{ended_s - started_s:.1f}", best, f"{1000 * best_ms:.1f}"],
        ["ratio", f"{ours_s / (ended_s - started_s):.2f}", "", f"{won_ms / best_ms:.3f}"],
    ]
    show("A search of a tiled transpose", ["", "seconds", "best", "its µs by do_bench"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("verdicts", "search"):
        globals()[part]()
