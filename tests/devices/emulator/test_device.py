import gc
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tests.devices.harness import launch, module, run, shape_of, words
from tests.devices.test_threads import LOCKED_INCREMENT, RECURSIVE
from workbench.analysis.kernel.architectures import architecture
from workbench.devices.emulator import Emulator
from workbench.devices.emulator import device as emulator_device
from workbench.devices.emulator.models import MODELS
from workbench.model.errors import DeviceError, Unsupported, WorkbenchError

ENDLESS = "forever: add.u32 %r2, %r2, 1; bra forever;"


def fault(emulator, body, before="", block=64, **options):
    with pytest.raises(DeviceError) as error:
        run(emulator, f"\n.loc 1 12 0\n{body}", 2, block, words(100), before=before, **options)
    return str(error.value)


def test_a_write_one_item_past_an_allocation_names_the_thread_and_line(emulator):
    assert fault(emulator, "st.global.u32 [%mine0], 1;") == (
        "test, block (1, 0, 0), thread (36, 0, 0), at example.py:12: "
        "out-of-bounds write of 4 bytes at offset 400 of an allocation of 400 bytes"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.u32 %r2, [%a0+-4];", "out-of-bounds read of 4 bytes at offset -4 of an allocation"),
        ("st.shared.v2.u64 [tile], {%d0, %d1};", "out-of-bounds write of 16 bytes at offset 0"),
        (
            "shape: .callprototype _ (); call %a0, shape;",
            "calls through a pointer that is not the address of a function",
        ),
        ("mov.u64 %d0, 0; ld.u32 %r2, [%d0];", "at 0x0, which is near no allocation"),
        ("red.global.add.u32 [%a0+400], 1;", "out-of-bounds atomic update"),
        ("st.shared.u32 [tile+8], 1;", "write of 4 bytes at offset 8 of a shared array of 8 bytes"),
        ("st.shared.u8 [dynamic], 1;", "offset 0 of a shared array of 0 bytes"),
        (".local .b8 own[6]; st.local.u32 [own+4], 1;", "offset 4 of a local array of 6 bytes"),
        ("cvta.shared.u64 %d0, tile; ld.global.u32 %r2, [%d0];", "out-of-bounds read"),
        ("mad.wide.u32 %d0, %t, 2, %a0; ld.global.u32 %r2, [%d0];", "(1, 0, 0), at example.py:12: misaligned read"),
        ("st.global.v2.u32 [%a0+4], {1, 2};", "misaligned write of 8 bytes at offset 4"),
        ("setp.eq.u32 %p0, %i, 70; @%p0 trap;", "block (1, 0, 0), thread (6, 0, 0), at example.py:12: the kernel abo"),
        ("setp.eq.u32 %p0, %t, 0; @%p0 bar.warp.sync -1; bar.sync 0;", "deadlock"),
    ],
)
def test_a_fault_is_explained(emulator, body, message):
    assert message in fault(emulator, body, ".shared .align 4 .b8 tile[8]; .extern .shared .b8 dynamic[];")


def test_a_fault_inside_numba_is_put_on_the_line_that_called_it(emulator):
    before = """.file 2 "/site-packages/numba/cuda/random.py"
        .func inner() {
        .loc 2 70 0
        trap; }"""
    assert "at example.py:12:" in fault(emulator, "call inner;", before)


def test_a_fault_in_a_script_without_an_extension_is_put_on_its_own_line(emulator):
    before = """.file 2 "/somewhere/simulate"
        .func inner() {
        .loc 2 70 0
        trap; }"""
    assert "at simulate:70:" in fault(emulator, "call inner;", before)


def test_a_vector_load_that_the_compiler_widened_past_a_shared_array_is_no_fault(emulator):
    body = "st.shared.u32 [tile+8], 7; ld.shared.v4.u32 {%r2, %r3, %r4, %r5}, [tile]; st.global.u32 [%mine0], %r4;"
    assert run(emulator, body, 2, 1, words(2), before=".shared .align 16 .b8 tile[12];")[0].tolist() == [7, 7]


def test_the_approximate_sine_of_a_zero_keeps_its_sign(emulator):
    body = "ld.global.f32 %f0, [%mine0]; sin.approx.f32 %f0, %f0; st.global.f32 [%mine0], %f0;"
    zeros = np.array([0.0, -0.0], np.float32)
    assert run(emulator, body, 1, 2, zeros)[0].tobytes() == zeros.tobytes()


def test_endless_recursion_stops_at_the_emulators_limit(emulator):
    body = "{ .param .b32 a; .param .b64 b; .param .b64 c; st.param.b32 [a], -1; call (c), triangle, (a, b); }"
    assert "256 calls deep, which is the emulator's limit" in fault(emulator, body, RECURSIVE)


def test_the_emulator_goes_on_working_after_a_fault(emulator):
    fault(emulator, "trap;")
    assert run(emulator, "st.global.u32 [%mine0], %i;", 1, 3, words(3))[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("vmad.u32.u32.u32 %r2, %r2, %r2, %r2;", "vmad.u32.u32.u32"),
        ("min.xorsign.abs.f32 %f0, %f0, %f0;", "min.xorsign.abs.f32"),
        ("txq.width.b32 %r2, [%d0];", "txq.width.b32"),
        ("mov.u32 %r2, %gridid;", "mov.u32 %gridid"),
    ],
)
def test_an_unknown_instruction_is_named_with_its_line(emulator, body, named):
    ptx = module(emulator, f"\n.loc 1 7 0\n{body}")
    with pytest.raises(Unsupported) as error:
        emulator.load(ptx, "test", name="blur")
    assert str(error.value) == f"blur: the emulator cannot run the PTX instruction {named}, at example.py:7"


@pytest.mark.parametrize("body", ["bar.sync 1, 64;", "bar.arrive 1, 64;", "bar.red.popc.u32 %r2, 1, 64, %p0;"])
def test_a_barrier_for_part_of_a_block_is_refused_as_a_named_barrier(emulator, body):
    with pytest.raises(Unsupported, match=r"named barriers, which are for part of a block, .* at example\.py:7"):
        emulator.load(module(emulator, f"\n.loc 1 7 0\n{body}"), "test")


@pytest.mark.parametrize(
    ("grid", "block", "shared_bytes", "reason"),
    [
        (0, 32, 0, "a grid must be"),
        ((1, 65536), 32, 0, "a grid must be"),
        (1, (1, 1, 65), 0, "a block must be"),
        (1, (64, 32), 0, "at most 1,024 threads, not 2,048"),
        (1, 32, 227 * 1024 + 1, "232,449 bytes of shared memory, and the limit is 232,448"),
    ],
)
def test_a_launch_beyond_the_gpus_limits_is_refused(emulator, grid, block, shared_bytes, reason):
    with pytest.raises(DeviceError, match=f"H100.* would refuse to launch test: .*{reason}"):
        run(emulator, "", grid, block, words(1), shared_bytes=shared_bytes)


@pytest.mark.parametrize(("bound", "reason"), [(".maxntid 32, 1, 1", "at most 32"), (".reqntid 32", "compiled for")])
def test_launch_bounds_are_enforced(emulator, bound, reason):
    kernel = emulator.load(module(emulator, "", arrays=1).replace("array0)", f"array0) {bound}"), "test")
    launch(emulator, kernel, shape_of(1, 32), words(1))
    with pytest.raises(DeviceError, match=reason):
        launch(emulator, kernel, shape_of(1, 64), words(1))


def test_a_block_whose_registers_do_not_fit_is_refused_until_they_are_capped(emulator):
    loads = "".join(f"ld.volatile.global.u32 %x{k}, [%a0];" for k in range(100))
    stores = "".join(f"st.volatile.global.u32 [%a0], %x{k};" for k in range(100))
    ptx = module(emulator, f".reg .b32 %x<100>; {loads} {stores}", arrays=1)
    with pytest.raises(DeviceError, match=r"with 1\d\d registers.* fits has 512 threads.*max_registers=64"):
        launch(emulator, emulator.load(ptx, "test"), shape_of(1, 1024), words(1))
    capped = emulator.load(ptx, "test", 64)
    launch(emulator, capped, shape_of(1, 1024), words(1))
    assert capped.resources.registers == 64
    assert capped.resources.spill_bytes > 0


def test_a_rewritten_copy_of_a_kernel_keeps_its_name(emulator):
    emulator.load(module(emulator, ""), "test", name="blur")
    assert fault(emulator, "trap;").startswith("blur, block")


def test_the_wrong_parameters_are_refused(emulator):
    kernel = emulator.load(module(emulator, ""), "test")
    with pytest.raises(DeviceError, match="takes 2 parameters, not 1"):
        emulator.launch(kernel, shape_of(1, 1), [bytes(8)])
    with pytest.raises(DeviceError, match="needs 8 bytes for array1, not 4"):
        emulator.launch(kernel, shape_of(1, 1), [bytes(8), bytes(4)])


@pytest.mark.parametrize("name", MODELS)
def test_every_model_runs_and_assembles_a_kernel(name):
    emulator = Emulator(name.lower())
    kernel = emulator.load(module(emulator, "st.global.u32 [%mine0], %i;", arrays=1), "test")
    assert launch(emulator, kernel, shape_of(1, 2), words(2))[0].tolist() == [0, 1]
    assert 0 < kernel.resources.registers <= architecture(emulator.info.compute_capability).max_registers_per_thread
    assert emulator.info.emulated


def test_an_unknown_model_is_answered_with_the_known_ones():
    with pytest.raises(WorkbenchError, match="no model 'K80'; choose from H100, A100, T4, L4, RTX"):
        Emulator("K80")


def test_the_emulator_is_imported_without_cuda_libraries():
    code = "import sys, workbench.devices.emulator; sys.exit(bool({'cuda', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_memory_is_accounted_for_and_bounded_by_the_model():
    emulator = Emulator("T4")
    address = emulator.allocate(1000)
    assert emulator.free_bytes() == emulator.info.memory_bytes - 1000
    assert emulator.extent(address + 999) == (address, 1000)
    with pytest.raises(DeviceError, match="the modelled GPU has"):
        emulator.allocate(emulator.info.memory_bytes)
    with pytest.raises(DeviceError, match="do not fit in an allocation of 1,000"):
        emulator.read(address + 1, 1000)
    emulator.free(address)
    with pytest.raises(DeviceError, match="no allocation starts there"):
        emulator.free(address)


def test_a_kernels_variables_last_as_long_as_it_does(emulator):
    kernel = emulator.load(module(emulator, "red.global.add.u32 [calls], 1;", ".global .u32 calls;", 0), "test")
    for _ in range(2):
        emulator.launch(kernel, shape_of(2, 3), [])
    assert emulator.read(kernel.global_address("calls"), 4).view(np.uint32) == 12
    del kernel
    gc.collect()
    assert emulator.free_bytes() == emulator.info.memory_bytes


def test_code_is_decoded_once_unless_each_copy_needs_its_own_variables(emulator):
    plain, counting = module(emulator, ""), module(emulator, "red.global.add.u32 [calls], 1;", ".global .u32 calls;")
    assert emulator.load(plain, "test") is emulator.load(plain, "test") is not emulator.load(plain, "test", 32)
    first, second = (emulator.load(counting, "test") for _ in range(2))
    assert first.global_address("calls") != second.global_address("calls")


def test_kernels_reach_host_memory_only_while_it_is_mapped(emulator):
    host = np.zeros(17, np.uint32)
    kernel = emulator.load(module(emulator, "st.global.u32 [%mine0], %i;", arrays=1), "test")
    params = [(host.ctypes.data + 4).to_bytes(8, "little")]
    emulator.map_host(host.ctypes.data + 1, host.nbytes - 1)
    emulator.launch(kernel, shape_of(1, 16), params)
    assert host[1:].tolist() == list(range(16))
    emulator.unmap_host(host.ctypes.data + 1)
    with pytest.raises(DeviceError, match="out-of-bounds"):
        emulator.launch(kernel, shape_of(1, 16), params)


def test_printing_formats_each_threads_arguments(emulator, capsys):
    def text(name, value):
        return f".global .b8 {name}[{len(value) + 1}] = {{{', '.join(map(str, value))}, 0}};"

    before = f"""{text("format", b"%d: %5.2f%% %s %lld;")} {text("word", b"of")}
        .extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);"""
    body = """
        .local .align 8 .b8 values[32]; cvt.rn.f64.u32 %d0, %i; mov.u64 %d1, word;
        st.local.u32 [values], %i; st.local.f64 [values+8], %d0; st.local.v2.u64 [values+16], {%d1, -5};
        cvta.local.u64 %d2, values; mov.u64 %d3, format;
        { .param .b64 a; .param .b64 b; .param .b32 c; st.param.b64 [a], %d3; st.param.b64 [b], %d2;
          call (c), vprintf, (a, b); }"""
    run(emulator, body, 2, 1, before=before)
    assert capsys.readouterr().out == "0:  0.00% of -5;1:  1.00% of -5;"


def test_threads_can_allocate_and_free(emulator):
    before = ".extern .func (.param .b64 address) malloc(.param .b64 size); .extern .func free(.param .b64 address);"
    body = """
        .param .b64 a; .param .b64 b; st.param.b64 [a], 4; call (b), malloc, (a); ld.param.b64 %d0, [b];
        st.u32 [%d0], %i; ld.u32 %r2, [%d0]; st.global.u32 [%mine0], %r2; call free, (b);"""
    assert run(emulator, body, 1, 5, words(5), before=before)[0].tolist() == [0, 1, 2, 3, 4]
    assert emulator.free_bytes() == emulator.info.memory_bytes


def test_malloc_returns_null_while_the_heap_is_full(emulator):
    before = ".extern .func (.param .b64 address) malloc(.param .b64 size); .extern .func free(.param .b64 address);"
    body = """
        .param .b64 a; .param .b64 b; st.param.b64 [a], 256; call (b), malloc, (a); ld.param.b64 %d0, [b];
        setp.ne.u64 %p0, %d0, 0; selp.u32 %r2, 1, 0, %p0; st.global.u32 [%mine0], %r2; bar.sync 0; call free, (b);"""
    emulator.limit_heap(512)
    assert run(emulator, body, 2, 3, words(6), before=before)[0].tolist() == [1, 1, 0] * 2


@pytest.fixture
def ticking(monkeypatch):
    """A clock on which a second passes whenever it is read."""
    seconds = iter(range(10**9))
    monkeypatch.setattr(emulator_device, "monotonic", lambda: next(seconds))


def test_progress_is_reported_as_blocks_end(ticking):
    reports = []
    run(Emulator(progress=lambda *report: reports.append(report)), "st.global.u32 [%a0], 1;", 4000, 256, words(1))
    assert reports.pop() == ("emulating test", None)
    texts, fractions = zip(*reports, strict=True)
    assert set(texts) == {"emulating test"}
    assert fractions == tuple(sorted(fractions))
    assert 0 < fractions[0] < fractions[1] < 1


def test_a_launch_on_course_to_pass_the_limit_stops_early_and_says_how_to_go_on(ticking):
    reports = []
    with pytest.raises(DeviceError, match=r"at least [\d,]+ s.*smaller size.*--device emulator"):
        run(Emulator(progress=lambda *report: reports.append(report), launch_limit_s=600), "", 10**9, 256)
    assert len(reports) < 20


def test_a_launch_too_short_for_any_progress_does_not_report_its_end(monkeypatch):
    monkeypatch.setattr(emulator_device, "monotonic", lambda: 0)
    reports = []
    run(Emulator(progress=lambda *report: reports.append(report)), "st.global.u32 [%a0], 1;", 4, 32, words(1))
    assert reports == []


@pytest.mark.parametrize("body", [ENDLESS, LOCKED_INCREMENT], ids=["loop", "lock"])
def test_an_endless_kernel_stops_at_the_limit(ticking, body):
    with pytest.raises(DeviceError, match="was stopped"):
        run(Emulator(launch_limit_s=50), body, 1, 64, np.ones(2, np.uint32))


def test_an_interrupt_cancels_an_endless_kernel(ticking):
    emulator = Emulator(progress=lambda *_: next(countdown, None) or signal.raise_signal(signal.SIGINT))
    countdown = iter(range(5, 0, -1))
    with pytest.raises(KeyboardInterrupt):
        run(emulator, ENDLESS, 1, 64)
    emulator.progress = None
    assert run(emulator, "st.global.u32 [%mine0], 5;", 1, 1, words(1))[0] == 5


def test_working_memory_does_not_grow_with_the_grid(emulator):
    body = ".local .align 4 .b8 own[64]; st.local.u32 [own], %i; st.shared.u32 [tile], %i;"
    kernel = emulator.load(module(emulator, body, ".shared .align 4 .b8 tile[4096];", 0), "test")
    peaks = []
    for blocks in (256, 256, 2560):
        tracemalloc.start()
        emulator.launch(kernel, shape_of(blocks, 256), [])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.05 * peaks[1]


def test_freed_allocations_leave_nothing_behind():
    emulator = Emulator()
    tracemalloc.start()
    try:
        for _ in range(2000):
            emulator.free(emulator.allocate(64))
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept_bytes < 20_000
