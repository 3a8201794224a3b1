"""Compiles Triton kernels for sm_90 without a GPU, and makes launches of them on the emulator."""

import importlib.util

import pytest
from msgspec.structs import replace

from tests.ptx.others import make_replay

triton = pytest.importorskip("triton")


def import_file(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compile_kernel(function, types, constants, unaligned=(), **options):
    """Compile as a launch would whose addresses and integers are multiples of 16, but for those at `unaligned`."""
    kinds = iter(types.split())
    signature = {name: "constexpr" if name in constants else next(kinds) for name in function.arg_names}
    hints = {
        (at,): [["tt.divisibility", 16]]
        for at, kind in enumerate(signature.values())
        if kind[0] in "*i" and at not in unaligned
    }
    source = triton.compiler.ASTSource(function, signature, constants, hints)
    return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32), options)


def replay_of(compiled, source, grid, arguments, device=None):
    """Make a replay of a compiled kernel from its `KernelSource`, given arrays and NumPy scalars."""
    metadata = compiled.metadata
    scratch = [memoryview(bytes(8))] * (len(source.params) - len(arguments))
    replay = make_replay(
        source.read_ptx(), metadata.name, grid, 32 * metadata.num_warps, [*arguments, *scratch], device
    )
    replay.captured.shape = replace(replay.captured.shape, dynamic_shared_bytes=metadata.shared)
    replay.captured.signature, replay.captured.compiler = source.signature, source.compiler
    return replay
