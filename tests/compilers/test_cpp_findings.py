"""The findings that read a kernel's C++."""

import shutil

import pytest

from workbench.analysis.findings.cpp_lines import name_local_arrays


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs g++")
@pytest.mark.slow
def test_only_a_real_local_array_and_a_costly_division_are_reported(gpuwb):
    _, run = gpuwb("run", "costs.cu", "--no-check")
    found = {
        (kernel["name"], finding["kind"], finding["line"]): finding["advice"]
        for kernel in run["kernels"]
        for finding in kernel["findings"]
        if finding["kind"] in ("local", "division")
    }
    assert len(run["kernels"]) == 5 and set(found) == {("tally", "local", 8), ("shuffle", "division", 23)}
    assert found["tally", "local", 8].endswith("a column of a __shared__ array.")


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs g++")
@pytest.mark.slow
def test_a_square_that_calls_pow_is_reported(gpuwb):
    [kernel] = gpuwb("run", "squares.cu", "--no-check")[1]["kernels"]
    [finding] = (item for item in kernel["findings"] if item["kind"] == "power")
    assert (finding["line"], finding["advice"]) == (4, "Multiply it out, as in d * d.")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("    float a[4], b[N][2];  // c[3]", ["a", "b"]),
        ("int i = 0, w[2] = {p[0], q[1]};", ["w"]),
        ("unsigned long long k[2]; const float* rows[3];", ["k", "rows"]),
        ("__align__(16) std::pair<int, int> pairs[4];", ["pairs"]),
        ("__shared__ float tile[32];", []),
        ("float x = fmaf(a, b[i], c[i]);", []),
        ("else a[i] = w * x[k];", []),
        ("return a[i];", []),
    ],
)
def test_the_arrays_that_a_line_declares_are_named(text, names):
    assert name_local_arrays(text) == names
