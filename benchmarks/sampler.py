"""Whether the host sampler gives a line its true share of the time. It needs no GPU.

python -m benchmarks.sampler
"""

import collections
import inspect
import itertools
import time

import numpy as np

from workbench.recorder.host_sampler import HostSampler

RUN_S = 5
LINE_TIMES_S = 3e-4, 3e-3, 3e-2


# Each function returns a result, and the time that it spent on other lines than its costly ones.
def search(values, array):
    found = -1 in values  # costly
    return found, 0


def assign(values, array):
    array[:] = values  # costly
    return array, 0


def search_last(values, array):
    return -1 in values, 0  # costly


def call(values, array):
    total = sum(values)  # costly
    return total, 0


def loop(values, array):
    total = 0
    for value in values:  # costly
        total += value**3 % 7 + value**2 % 5  # costly
    return total, 0


def release(values, array):
    np.sin(array, out=array)  # costly
    return array, 0


def before_another(values, array):
    started_s = time.perf_counter()
    found = -1 in values  # costly
    found = -2 in values, -3 in values, -4 in values
    return found, (time.perf_counter() - started_s) * 3 / 4


def after_another(values, array):
    started_s = time.perf_counter()
    found = -1 in values
    found = -2 in values, -3 in values, -4 in values  # costly
    return found, (time.perf_counter() - started_s) / 4


def make_inputs(function, line_s):
    """Make arguments on which a function takes about so long."""
    size = 10_000
    for _ in range(3):
        inputs = list(range(size)), np.ones(size)
        started_s = time.perf_counter()
        function(*inputs)
        size = int(size * line_s / (time.perf_counter() - started_s))
    return inputs


def run_steps(function, inputs, wait_s):
    """Alternate the function with a wait, as for a GPU. Return the time spent on its costly lines."""
    spent_s, end_s = 0, time.perf_counter() + RUN_S
    while (started_s := time.perf_counter()) < end_s:
        _, other_s = function(*inputs)
        spent_s += time.perf_counter() - started_s - other_s
        time.sleep(wait_s)
    return spent_s


def measure(function, line_s):
    """Return the sampled time of a function's costly lines, as a ratio to the time on its own clock."""
    lines, first = inspect.getsourcelines(function)
    costly = [first + at for at, text in enumerate(lines) if text.endswith("# costly\n")]
    inputs, sampler = make_inputs(function, line_s), HostSampler(time.monotonic_ns)
    started_ns = time.monotonic_ns()
    sampler.start()
    spent_s = run_steps(function, inputs, line_s)
    sampler.stop()
    samples, by_line_ns = sampler.read(started_ns), collections.Counter()
    for number, time_ns in zip(samples.site_numbers, samples.times_ns - samples.starts_ns, strict=True):
        by_line_ns[samples.sites[number].line] += time_ns
    return sum(by_line_ns[line] for line in costly) / 1e9 / spent_s


def main():
    ratios = []
    functions = search, assign, search_last, call, loop, release, before_another, after_another
    for function, line_s in itertools.product(functions, LINE_TIMES_S):
        ratios.append(measure(function, line_s))
        print(f"{function.__name__:15}{line_s * 1e3:5g} ms  read {ratios[-1]:.2f}×", flush=True)
    close = sum(abs(ratio - 1) <= 0.1 for ratio in ratios)
    print(f"RESULT {close} of {len(ratios)} are within 10%, from {min(ratios):.2f}× to {max(ratios):.2f}×")


if __name__ == "__main__":
    main()
