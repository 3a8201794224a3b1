"""How often the gate misjudges a loop on a host that other processes keep busy. It needs no GPU.

python -m benchmarks.busy_host

A Python loop stands for the script. Its real step times go through the rules by which the gate judges and reruns.
"""

import itertools
import multiprocessing
import os
import random
import statistics
import time

from msgspec.structs import replace

from tests.analysis.compare.test_pairs import comparison
from tests.variants import stepping_run
from workbench.analysis.compare.gate import gate, needs_more_runs
from workbench.measure.steady_state import SAMPLES
from workbench.session.reruns import MOST_ROUNDS, ROUNDS_AT_A_TIME

GATES, STEPS_IN_SAMPLE, LIMIT = {1.0: 100, 1.2: 20}, 12, 0.05
BURST_S, REST_S = 1.0, 0.5  # the means for each of the other processes


def keep_busy():
    while True:
        end_s = time.perf_counter() + random.expovariate(1 / BURST_S)
        while time.perf_counter() < end_s:
            sum(range(1000))
        time.sleep(random.expovariate(1 / REST_S))


def time_loop(slowdown):
    """Run the loop with so many times its work, and return a run that holds its steps' times."""
    samples_ms, table = [], {}
    for _ in range(SAMPLES):
        started_s = time.perf_counter()
        for _, item in itertools.product(range(STEPS_IN_SAMPLE), range(round(4000 * slowdown))):
            table[item & 63] = str(item)
        samples_ms.append((time.perf_counter() - started_s) * 1e3 / STEPS_IN_SAMPLE)
    return stepping_run(samples_ms, steps=SAMPLES * STEPS_IN_SAMPLE)


def run_gate(slowdown):
    """Gate the loop against a slower one. Return the results before and after the reruns, and each one's runs."""

    def judge():
        return next(check.result for check in gate(comparison(*sides), LIMIT).checks if check.running_time)

    slowdowns = 1.0, slowdown
    sides = [[time_loop(each)] for each in slowdowns]
    first_result, rounds = judge(), 0
    while rounds < MOST_ROUNDS and needs_more_runs(comparison(*sides).pairs[0], LIMIT):
        for _ in range(ROUNDS_AT_A_TIME):
            rounds += 1
            for side in (1, 0) if rounds % 2 else (0, 1):
                [run] = sides[side]
                sides[side] = [replace(run, reruns=(*run.reruns, time_loop(slowdowns[side]).steady))]
    return first_result, judge(), rounds + 1


def main():
    for _ in range(2 * len(os.sched_getaffinity(0))):
        multiprocessing.Process(target=keep_busy, daemon=True).start()
    for slowdown, count in GATES.items():
        first, last, runs = zip(*(run_gate(slowdown) for _ in range(count)), strict=True)
        right = "pass" if slowdown == 1 else "regression"
        print(
            f"RESULT {slowdown}× the work: {last.count(right)} of {count} give {right}, with "
            f"{statistics.fmean(runs):.1f} runs of each on average. From one trace of each, {first.count(right)} do",
            flush=True,
        )


if __name__ == "__main__":
    main()
