"""Made-up patches, for the tests of what shows one."""

from msgspec.structs import replace

from tests.profiles import detailed_run
from workbench.model.fixes import EditedFile, Fix, KernelTrials, OptionGain, OtherKernel, Patch, PatchedRun, Speedup


def speedup(value):
    return Speedup(value, 0.99 * value, 1.01 * value)


def fix(kind, gain=2.0, kernel="relax", **changes):
    whole = Fix(f"{kernel} {kind}", kernel, kind, "heat.py", 7, f"Do {kind}", "It helps.", "identical", True)
    return replace(whole, **{"speedup": speedup(gain)} | changes)


SWAP = fix(
    "swap-axes",
    5.2,
    title="Swap the x and y axes",
    reason="A warp's threads differ in x, so x should run along a row.",
    diff="@@ heat.py:6\n-    i, j = cuda.grid(2)\n+    j, i = cuda.grid(2)\n"
    "@@ heat.py:20\n-relax[b](a)\n+relax[red](a)",
)
FAST_MATH = fix(
    "fastmath",
    1.3,
    title="Use fast math",
    results="rounded",
    error=2.4e-7,
    in_patch=False,
    left_out="It changes rounding.",
    diff="@@ heat.py:4\n-@cuda.jit\n+@cuda.jit(fastmath=True)",
)
COMBINE = fix("combine-atomics", 30, "reduce", title="Combine the atomics", assumes="a and out never overlap")
BY_HAND = fix("column-order", 1.5, "reduce", in_patch=False, is_writable=False, left_out="Make a with order='F'.")


def patch(*made, **changes):
    kernels = (
        KernelTrials("relax", 0.75, ("swap-axes", "fastmath"), (), speedup(5.2), 3),
        KernelTrials("reduce", 0.25, ("combine-atomics", "column-order"), (), speedup(30), 3),
    )
    times = PatchedRun({"relax": (2.4e6, 4.6e5), "reduce": (8e5, 2.7e4)}, (6e5, 1.5e5), "step", speedup(4))
    whole = Patch(made or (SWAP, COMBINE, FAST_MATH, BY_HAND), kernels, state="finished", patched_run=times)
    return replace(whole, **changes)


def patch_of_file(path, *fixes, **changes):
    """A patch that turns a new file's `before` into `after`."""
    path.write_bytes(b"before\n")
    return patch(*fixes, files=(EditedFile(str(path), b"before\n", b"after\n"),), **changes)


def patched_run(made=None):
    run = detailed_run()
    kernels = tuple(replace(kernel, what_ifs=(), stalls={}) for kernel in run.kernels)
    return replace(run, kernels=kernels, patch=made or patch())


_CAP = OptionGain("register-cap", "Use a cap of 64 registers", "Launch it with maxnreg=64.", Speedup(1.25, 1.22, 1.28))
OTHERS = (
    OtherKernel("gemm", "closed", 0.3, refusal="it is closed, and its library comes without PTX"),
    OtherKernel("softmax", "triton", 0.2, ("a cap of 64 registers",), (_CAP,)),
)
