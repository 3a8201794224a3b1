"""The rules that change arithmetic, and what the verifier makes of their results."""

import pytest

from tests.fixing.workshop import port

KERNEL = """
SCALE = 0.7

@cuda.jit
def kernel(a, out, dt, count):
    i = cuda.grid(1)
    if i < a.size:
        x = a[i]
        {body}

a = cuda.to_device(np.linspace(1, 2, n, dtype="{dtype}"))
kernel[n, 32](a, cuda.device_array(n, "{dtype}"), 0.1, 7)
"""


def kernel(body, dtype="f4"):
    return KERNEL.format(body=body.replace("\n", "\n        "), dtype=dtype)


@pytest.mark.parametrize(
    "body",
    [
        "out[i] = 2 * math.pi * x + SCALE",
        "out[i] = x * dt + x / dt",
        "out[i] = max(x - 1.5, 0) * i / count",
        "s = t = 0\nfor k in range(count):\n    s += x * k\n    t += 0.1 * s\nout[i] = t if x > 1.1 else 0.3",
    ],
    ids=["constants", "argument", "integers", "sums"],
)
@pytest.mark.slow_except("sums")
def test_no_float64_is_left(record, body):
    shop = record(kernel(body))
    trial = shop.accept("float32")
    instructions = shop.benches[0].calls.replay(trial.setups[0]).program.function.instructions
    assert {item.opcode for item in instructions if "f64" in item.types} <= {"ld", "cvt"}
    assert trial.results == "rounded" and 0 < trial.error < 1e-6


def test_float64_that_was_asked_for_stays(record):
    assert not record(kernel("out[i] = 0.5 * x", "f8")).propose("float32")
    assert not record(kernel("out[i] = 0.5 * np.float64(x)")).propose("float32")


def test_powers_become_products_and_roots(record):
    shop = record(kernel("out[i] = 1 / (x + 1) ** 1.5 + math.pow(x, 2) ** -0.5 - pow(x - 3, 3.0) + x**SCALE", "f8"))
    assert shop.accept("powers").error < 1e-12
    assert "1 / math.sqrt(x + 1) ** 3 + math.sqrt(x ** 2) ** -1 - (x - 3) ** 3 + x**SCALE" in shop.text


def test_a_reciprocal_keeps_the_brackets(record):
    shop = record(kernel("out[i] = (x + 1) / (SCALE + 1) / x", "f8"))
    shop.accept("reciprocal")
    assert "(x + 1) * (1 / (SCALE + 1)) / x" in shop.text


@pytest.mark.parametrize(
    ("body", "later_call", "is_offered"),
    [
        ("out[i] = (i + count) % 5", "", True),
        ("out[i] = (i - 1) % count", "", False),
        ("out[i] = (i + count) % 5", "kernel[n, 32](a, a, 0.1, 2**33)", False),
        ("out[i] = (i + count) % 5", "kernel[n, 32](a, a, 0.1, -3)", False),
    ],
)
def test_unsigned_division_needs_every_call_to_fit(record, body, later_call, is_offered):
    shop = record(kernel(body) + f"for _ in range(20):\n    kernel[n, 32](a, a, 0.1, 9)\n{later_call}\n")
    assert bool(shop.propose("unsigned-division")) == is_offered


@pytest.mark.parametrize(("calls", "is_written"), [(2, True), (9, False)])
def test_the_sign_of_data_is_known_only_if_every_call_was_copied(record, calls, is_written):
    shop = record(f"""
        @cuda.jit
        def kernel(a, out):
            out[cuda.grid(1)] = a[cuda.grid(1)] % 7

        for _ in range({calls}):
            kernel[1, 32](np.arange(32, dtype="i4"), np.zeros(32))
    """)
    [edit] = shop.propose("unsigned-division")
    assert bool(edit.obstacle) != is_written


@pytest.mark.parametrize("kind", ["unroll", "unsigned-index", "register-cap"])
@pytest.mark.slow_except("unroll")
def test_edits_that_keep_the_results(record, kind):
    shop = record(kernel("s = 0.0\nfor k in range(count):\n    s += a[k] * x\nout[i] = s"))
    assert shop.accept(kind).results == "identical"


@pytest.mark.parametrize(
    ("old", "new"), [("i < a.size", "i < a.size - 1"), ("x * 2", "x * 2.1"), ("out[i] =", "a[i] = 0; out[i] =")]
)
def test_a_wrong_edit_is_refused_though_the_output_already_holds_the_right_values(record, old, new):
    shop = record(
        kernel("out[i] = x * 2").replace('cuda.device_array(n, "f4")', "cuda.to_device(2 * a.copy_to_host())")
    )
    assert shop.verify("unroll", shop.replace(old, new)) is None


def test_a_device_function_of_another_file_is_edited_unless_an_unverified_kernel_calls_it(record, tmp_path):
    (tmp_path / "helpers.py").write_text(
        port("from numba import cuda\nK = 0.3\n\n@cuda.jit(device=True)\ndef damp(x, by=2):\n    return K * x / by\n")
    )
    script = "import helpers\n" + kernel("out[i] = helpers.damp(x)")
    shop = record(script)
    shop.accept("float32")
    assert "float32(K) * x" in shop.version.files[str((tmp_path / "helpers.py").resolve())].text
    shop = record(script + "@cuda.jit\ndef unused(a):\n    a[0] = helpers.damp(a[0])\n")
    assert "did not verify" in shop.verify("float32", shop.propose("float32")[0]).edit.obstacle


def test_an_edit_that_adds_a_race_is_refused_though_its_results_are_right(record):
    shop = record("""
        @cuda.jit
        def flip(a, out):
            tile = cuda.shared.array(32, np.float64)
            tile[cuda.threadIdx.x] = a[cuda.threadIdx.x]
            cuda.syncthreads()
            out[cuda.threadIdx.x] = tile[31 - cuda.threadIdx.x]

        flip[1, 32](np.arange(32.0), np.zeros(32))
    """)
    assert shop.verify("unroll", shop.replace("cuda.syncthreads()", "cuda.syncwarp()"))
    assert shop.verify("unroll", shop.replace("cuda.syncthreads()", "pass")) is None


def test_a_conversion_is_kept_apart_from_a_keyword_before_its_bracket(record):
    shop = record(kernel("if(i + 1) % count == 0:\n    out[i] = x\nelse:\n    out[i] = 0"))
    assert shop.accept("unsigned-division").results == "identical"
    assert "if uint32(i + 1) % uint32(count) == 0:" in shop.text
