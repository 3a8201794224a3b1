"""Whether the host sampler gives a line its true share of the time. It needs no GPU.

python -m benchmarks.sampler
"""

import collections
import inspect
import itertools
import time

import numpy as np

from workbench.recorder.host_sampler import HostSampler

RUN_S = 10
LINE_TIMES_S = 3e-4, 3e-3, 3e-2


class Clock:
    """Reads a clock with an operator, since a call would hand the GIL to the sampler between two lines."""

    __getitem__ = staticmethod(time.clock_gettime)


clock, NOW = Clock(), time.CLOCK_MONOTONIC


# Each function returns the time of its costly lines, and a result.
def search(values, array):
    started_s = clock[NOW]
    found = -1 in values  # costly
    return clock[NOW] - started_s, found


def assign(values, array):
    started_s = clock[NOW]
    array[:] = values  # costly
    return clock[NOW] - started_s, array


def call(values, array):
    started_s = clock[NOW]
    total = sum(values)  # costly
    return clock[NOW] - started_s, total


def loop(values, array):
    started_s, total = clock[NOW], 0
    for value in values:  # costly
        total += value**3 % 7 + value**2 % 5  # costly
    return clock[NOW] - started_s, total


def release(values, array):
    started_s = clock[NOW]
    np.sin(array, out=array)  # costly
    return clock[NOW] - started_s, array


def before_a_call(values, array):
    started_s = clock[NOW]
    found = -1 in values  # costly
    return clock[NOW] - started_s, sum(values, found)


def after_another(values, array):
    found = -1 in values
    started_s = clock[NOW]
    found |= -2 in values  # costly
    return clock[NOW] - started_s, found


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
    while time.perf_counter() < end_s:
        spent_s += function(*inputs)[0]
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
    functions = search, assign, call, loop, release, before_a_call, after_another
    for function, line_s in itertools.product(functions, LINE_TIMES_S):
        ratios.append(measure(function, line_s))
        print(f"{function.__name__:15}{line_s * 1e3:5g} ms  read {ratios[-1]:.2f}×", flush=True)
    close = sum(abs(ratio - 1) <= 0.1 for ratio in ratios)
    print(f"RESULT {close} of {len(ratios)} are within 10%, from {min(ratios):.2f}× to {max(ratios):.2f}×")


if __name__ == "__main__":
    main()
