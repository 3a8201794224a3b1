"""Findings in the words of each compiler."""

import pytest

from workbench.analysis.findings.evidence import KernelEvidence
from workbench.analysis.findings.finding import Finding
from workbench.analysis.findings.wording import fit_to_compiler
from workbench.model.profile import CLOSED, CUDA_CPP, CUPY, NUMBA, TORCH_COMPILE, TRITON, Code, Kernel, Line

FAST_MATH = "Try cuda.jit(fastmath=True), on device functions too, and check the results."
CAP, CARVEOUT = "Use cuda.jit(max_registers=64).", 'Use cuda.jit(shared_memory_carveout="MaxL1").'
TILE = "Load each tile once into cuda.shared.array, call cuda.syncthreads(), and loop over the tile."
POWER = "Multiply it out, as in d * d, or write d ** 2 with an integer."


def fit(compiler, kind, advice, name="k", source="", **fields):
    case = KernelEvidence(Kernel("1", name, 1, compiler=compiler), None, Code((), {"k.cu": {1: source}}))
    finding = fit_to_compiler(Finding(kind, "", "", advice, **fields), case)
    return finding and finding.advice


@pytest.mark.parametrize(
    ("compiler", "kind", "advice", "words"),
    [
        (NUMBA, "what-if", CAP, CAP),
        (CUDA_CPP, "transcendental", FAST_MATH, "Try --use_fast_math"),
        (CUDA_CPP, "power", POWER, "as in d * d."),
        (CUPY, "transcendental", FAST_MATH, 'options=("--use_fast_math",)'),
        (CUPY, "reuse", TILE, "__syncthreads()"),
        (CUPY, "what-if", CARVEOUT, "preferred_shared_memory_carveout = 0"),
        (TRITON, "what-if", CAP, "maxnreg=64"),
        (TRITON, "reuse", TILE, "tl.load"),
        (TORCH_COMPILE, "sectors", "", ".contiguous()"),
        (CLOSED, "grid", "", "Give the call more to do"),
    ],
)
def test_advice_is_in_the_compilers_words(compiler, kind, advice, words):
    assert words in fit(compiler, kind, advice)


@pytest.mark.parametrize(
    ("compiler", "kind", "advice"),
    [
        (TRITON, "divergence", ""),
        (TRITON, "what-if", CARVEOUT),
        (TORCH_COMPILE, "banks", ""),
        (TORCH_COMPILE, "what-if", CAP),
        (CLOSED, "occupancy", CAP),
    ],
)
def test_advice_that_the_user_cannot_follow_is_left_out(compiler, kind, advice):
    assert fit(compiler, kind, advice) is None


def test_cupys_generated_kernels_are_advised_on_the_call_and_on_the_users_own_arithmetic():
    assert "cupy.ascontiguousarray" in fit(CUPY, "sectors", "", name="cupy_add__float32")
    elementwise = "CUPY_FOR(i, _ind.size()) {"
    assert fit(CUPY, "reuse", TILE, source=elementwise) is None
    assert fit(CUPY, "power", POWER, source=elementwise, line=Line("k.cu", 1)) is None
    assert fit(CUPY, "power", POWER, source=elementwise, line=Line("train.py", 9)).endswith("d * d.")


def test_the_reason_that_there_is_little_to_gain_is_kept():
    assert fit(TRITON, "banks", "Little to gain.", matters=False) == "Little to gain."
