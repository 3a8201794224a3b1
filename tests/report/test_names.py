"""Long and alike kernel names, and closed kernels, in reports."""

import csv
import io
import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.profiles import kernel, profile, run
from tests.reports import csv_report, json_report, text_report
from workbench.analysis.compare.matching import match_kernels
from workbench.analysis.findings.host import host_findings
from workbench.model.closed import TOO_SMALL_TO_REPLAY
from workbench.model.file import load, save
from workbench.model.host import HostLine, Steady
from workbench.model.name_cutting import cut_names
from workbench.model.names import short_name
from workbench.model.profile import CLOSED, CUPY, Code, Figure, Kernel, Line, LineTime, Shape
from workbench.model.selection import select
from workbench.protocol.messages import Scope
from workbench.report.bugs import check_report
from workbench.report.components.grid import render_to_string
from workbench.report.components.source import source_lines
from workbench.report.names import fit_names

GEMM = "sm80_xmma_gemm_f32f32_f32f32_f32_{}_n_tilesize{}_stage3_warpsize2x2x1_ffma_execute_kernel__5x_cublas"
GEMMS = [GEMM.format("tn", "128x128x8"), GEMM.format("nn", "256x128x8"), GEMM.format("nn", "64x128x8")]
GELU = (
    "at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl(at::TensorIteratorBase&, int)"
    "::'lambda'(float), std::array<char*, 2ul>>(int)"
)
CUTLASS = "cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nt_align1>(cutlass_80_simt_sgemm::Params)"
NO_PTX = dict.fromkeys(("counting", "ablation", "regions"), "its library comes without PTX")


def printed(saved, detail=False):
    return render_to_string(text_report(saved, 80, detail=detail), 80)


def closed(number, name, blocks=8, missing=NO_PTX, **changes):
    metrics = {"total_time_ns": Figure(1e6, "measured"), "mean_time_ns": Figure(1e5, "measured")}
    shape = Shape((16, blocks, 1), (128, 1, 1), 33_792)
    return Kernel(str(number), name, 10, shape=shape, compiler=CLOSED, metrics=metrics, missing=missing, **changes)


def library_kernels():
    names = [*GEMMS, GEMMS[0], short_name(GELU), short_name(CUTLASS)]
    return [closed(10 + number, name, 8 + number) for number, name in enumerate(names)]


@pytest.mark.parametrize(
    ("full", "short"),
    [
        (GELU, "vectorized_elementwise_kernel<GeluCUDAKernelImpl>"),
        (CUTLASS, "cutlass_80_simt_sgemm_256x128_8x4_nt_align1"),
        ("cutlass::device_kernel<cutlass::gemm::GemmUniversal<int, 4>>(T::Params)", "device_kernel<GemmUniversal>"),
        (
            "at::elementwise_kernel<128, void at::gpu_kernel_impl_nocast<at::CUDAFunctor_add<float>>(int)>(int)",
            "elementwise_kernel<CUDAFunctor_add>",
        ),
        ("mine::Kernel2<float>(float*)", "Kernel2"),
    ],
)
def test_a_generic_kernel_is_named_by_what_it_runs(full, short):
    assert short_name(full) == short


def test_a_cut_name_keeps_the_words_that_tell_it_apart():
    assert list(cut_names([*GEMMS, short_name(GELU), "relax"], 28).values()) == [
        "sm80_xmma_gemm_f32f32…tn",
        "sm80_xmma_gemm…nn…256x128x8",
        "sm80_xmma_gemm…nn…64x128x8",
        "vectorized_elementwis…<Gelu>",
        "relax",
    ]


def test_a_cut_name_can_be_given_to_the_kernel_option():
    names = [*GEMMS, short_name(GELU), short_name(CUTLASS)]
    for name, cut in cut_names(names, 28).items():
        assert list(filter(Scope(kernels=(cut,)).keeps, names)) == [name]


@pytest.mark.parametrize("longest", range(16, 60, 3))
def test_fitted_names_fit_and_differ(longest):
    twins = [closed(number, "a" * 70 + "b" * number) for number in range(3)]
    kernels = [*library_kernels(), *twins, *(replace(twins[0], id=f"again {number}") for number in range(12))]
    labels = ["".join(label) for label in fit_names(kernels, longest)]
    assert len(set(labels)) == len(kernels)
    assert max(map(len, labels)) <= longest


@pytest.mark.parametrize("detail", [False, True])
def test_each_kernel_takes_one_row_of_the_table(detail):
    kernels = [kernel(), *library_kernels()]
    report = printed(profile(run(*kernels)), detail=detail)
    [table] = [paragraph for paragraph in report.split("\n\n") if paragraph.startswith("kernel ")]
    rows = table.partition("\nWhole program")[0].splitlines()[1:]
    assert len(rows) == len(kernels)
    assert "[16×8]" in table
    assert "[16×11]" in table


def test_closed_kernels_share_one_note_and_keep_their_other_reasons():
    small = closed(20, "fill", missing=dict.fromkeys(("replay", *NO_PTX), TOO_SMALL_TO_REPLAY))
    waiting = closed(21, "ncclKernel", missing=dict.fromkeys(("replay", *NO_PTX), "it waits for other GPUs"))
    report = " ".join(printed(profile(run(kernel(), *library_kernels(), small, waiting))).split())
    assert "8 closed kernels come without PTX, so they have times only, replayed for 6. --hardware gives" in report
    assert report.count("PTX") == 1
    assert "ncclKernel: No timing: it waits for other GPUs" in report


def test_kernels_saved_under_their_old_names_pair_with_new_ones(tmp_path):
    old = [closed(0, "Kernel2", signature=CUTLASS), closed(1, "vectorized_elementwise_kernel", signature=GELU)]
    new = [replace(each, name=short_name(each.signature)) for each in old]
    save(profile(run(*old)), tmp_path / "old.gpuwb")
    assert match_kernels(load(tmp_path / "old.gpuwb").runs[0].kernels, new).keys() == {"0", "1"}


def test_json_and_csv_give_the_compiler():
    saved = profile(run(closed(0, "gemm")))
    assert json.loads(json_report(saved))["runs"][0]["kernels"][0]["compiler"] == "closed"
    rows = csv.DictReader(io.StringIO(csv_report(saved)))
    assert [row["compiler"] for row in rows if (row["scope"], row["metric"]) == ("kernel", "calls")] == ["closed"]


def test_picking_a_kernel_does_not_change_what_a_host_line_is_blamed_for():
    launched = closed(1, "gemm", launched_from=(Line("train.py", 71),))
    host = HostLine("train.py", 71, "main", 1_500_000, 1_500_000, launch_ns=100_000, samples=100)
    steady = Steady(0, 2_000_000, 2_000_000, {"1": 500_000}, 0, 1_500_000, steps=10)
    whole = profile(run(closed(0, "fill"), launched, steady=steady, host_lines=(host,)))
    for each in whole, select(whole, "fill"):
        assert [finding.title for finding in host_findings(each.runs[0])] == ["Launch overhead"]


def test_the_users_lines_of_a_cupy_kernel_come_before_the_generated_ones():
    times = LineTime(Line("huber.cu", 12), 0.6), LineTime(Line("train.py", 14), 0.3)
    huber = kernel("huber", compiler=CUPY, line_times=times, lines=(), sites=())
    assert [line.file for line in source_lines(huber, Code((), {}))] == ["train.py", "huber.cu"]
    assert "generated:12 60%" in printed(profile(run(huber)))


@pytest.mark.parametrize(("ranks", "title"), [([1], "heat.py rank 1 · "), ([0, 1], "heat.py · ")])
def test_the_title_names_a_process_if_no_other_launched_anything(ranks, title):
    saved = profile(*(run(id=str(rank), name=f"heat.py rank {rank}", process=f"rank {rank}") for rank in ranks))
    assert printed(saved).startswith(title)
    assert render_to_string(check_report(saved, 80), 80).startswith(title)


def test_a_parent_is_named_as_a_process_beside_its_children():
    saved = profile(run(), run(id="child", name="heat.py process 1", process="process 1"))
    assert "main process" in printed(saved) and "defaults" not in printed(saved)


@pytest.mark.parametrize("name", ["add (cell 4)", "add (float32)", "add [64×4]", "add #2"])
def test_a_name_as_it_is_printed_picks_its_kernel(name):
    assert list(filter(Scope(kernels=(name,)).keeps, ["add", "add2"])) == ["add"]
    assert Scope(kernels=(name.replace("add", "add<float, 4>"),)).keeps("add<float, 4>")


def test_advice_for_several_runs_says_whose_figures_it_gives():
    shown = " ".join(printed(load(Path(__file__).parents[2] / "profiles" / "aos-soa.gpuwb")).split())
    assert "With fields=32: Its calls take" in shown
