import pytest
from pytest import approx

from tests.importers.examples import runs, said, text, times, whole
from workbench.importers.join import join
from workbench.model.names import demangle, short_name
from workbench.model.profile import Figure, Resources


@pytest.mark.parametrize("timing", ["nvprof_summary.txt", "nvprof_trace.csv", "nsys_summary.csv", "legacy.csv"])
@pytest.mark.parametrize("order", [1, -1])
def test_times_weight_the_metrics_of_another_file(timing, order, opened):
    found = [*opened(text(timing).replace("C2070", "K80"), "times"), *runs("nvprof_metrics.csv")]
    [run] = join(found[::order])
    figure = whole(run, "gld_efficiency")
    assert times(run) == [("relax", 2, 3e6), ("reduce", 1, 1e6)]
    share = 2.75 / 3.5 if "trace" in timing else 3 / 4  # a trace shows that the kernels overlap
    assert (figure.value, figure.weight) == (approx(0.25 * share + 1 - share), "duration")
    assert (run.device.name, run.kernels[0].missing.get("trace")) == ("Tesla K80", None)
    assert "Joined by kernel" in said(run)


@pytest.mark.parametrize(
    "names",
    [
        ("nsys_summary.csv", "nvprof_summary.txt"),
        ("nvprof_metrics.csv", "nvprof_metrics.txt"),
        ("ncu.txt", "ncu_summary.txt"),
        ("legacy.csv", "nvprof_metrics.csv"),  # of another GPU
        ("typed.csv", "nvprof_metrics.csv"),
    ],
)
def test_files_that_give_the_same_figures_or_other_kernels_stay_apart(names):
    assert [run.name for run in runs(*names)] == list(names)


def test_a_trace_gives_the_times_in_place_of_ncus_replays(opened):
    [run] = join([*runs("ncu_long.csv"), *opened(text("nsys_summary.csv").replace("(us)", "(ms)"), "slow")])
    assert times(run) == [("relax", 2, 3e9), ("reduce", 1, 1e9)]
    assert run.kernels[1].value("sm_share") == 4 / 108
    assert "The times are those of slow" in said(run)


def test_a_kernel_in_only_one_file_is_kept_and_lowers_the_coverage(opened):
    [run] = join([*opened("kernel,time\nf,1ms\ng,3ms\n", "a"), *opened("kernel,ipc\nf,2\nh,1\n", "b")])
    assert times(run) == [("f", 1, 1e6), ("g", 1, 3e6), ("h", 1, None)]
    assert (whole(run, "ipc").value, whole(run, "ipc").coverage) == (2, approx(1 / 3))
    assert "2 of 3 kernels are in only one" in said(run)


def test_templates_join_by_their_arguments_and_never_across_them(opened):
    timing = opened('kernel,time\n"void f<float, (int)4>(T1 *)",1ms\n"void f<double, (int)4>(T1 *)",1ms\n')
    metrics = text("nvprof_metrics.csv").replace("relax(float*, int)", "void f<float, int=4>(float*)")
    [run] = join([*timing, *opened(metrics.replace("reduce(float*)", "void f<int, int=4>(int*)"))])
    assert [kernel.value("gld_efficiency") for kernel in run.kernels] == [0.25, None, 1]


def test_an_average_over_several_shapes_is_an_estimate_of_each(opened):
    [run] = join([*opened(text("nsys_trace.csv").replace("115,64", "115,32")), *runs("nvprof_metrics.csv")])
    assert [kernel.metrics["gld_efficiency"].origin for kernel in run.kernels] == ["estimated", "estimated", "imported"]
    assert whole(run, "gld_transactions").figure == Figure(4000, "estimated")


def test_several_shapes_are_pooled_for_a_row_that_has_none(opened):
    metrics = opened("kernel,grid,block,transactions,gld_efficiency\nf,1,32,100,20%\nf,2,32,300,100%\n")
    [[kernel]] = (run.kernels for run in join([*opened("kernel,calls,total time\nf,2,1ms\n"), *metrics]))
    assert (kernel.value("gld_transactions"), kernel.value("gld_efficiency"), kernel.shape) == (200, 0.8, None)


def test_a_figure_that_only_some_shapes_have_is_pooled_as_an_estimate(opened):
    metrics = opened("kernel,grid,block,transactions,ipc,registers\nf,1,32,100,2,16\nf,2,32,,,16\n")
    [[kernel]] = (run.kernels for run in join([*opened("kernel,calls,total time\nf,2,1ms\n"), *metrics]))
    assert [kernel.metrics[name] for name in ("gld_transactions", "ipc", "registers_per_thread")] == [
        *(Figure(100, "estimated"), Figure(2, "estimated"), Figure(16, "imported"))
    ]


def test_exact_shared_memory_replaces_that_which_a_trace_rounded(opened):
    [trace] = opened(text("nsys_trace.csv").replace("0.000,0.000", "0.000,0.001"))
    assert (trace.kernels[1].resources, trace.kernels[1].shape.dynamic_shared_bytes) == (None, 0)
    assert trace.kernels[1].texts == {"dynamic shared memory": "0.001 MB"}
    assert join([trace, *runs("ncu_long.csv")])[0].kernels[0].resources == Resources(24, 4096)


def test_figures_of_a_shape_that_was_not_timed_are_kept(opened):
    metrics = opened("kernel,grid,block,ipc\nf,1,32,1\nf,2,32,3\n")
    [run] = join([*opened("kernel,grid,block,time\nf,1,32,1ms\n"), *metrics])
    assert [(kernel.value("ipc"), kernel.value("total_time_ns")) for kernel in run.kernels] == [(1, 1e6), (3, None)]


@pytest.mark.parametrize(
    ("full", "short"),
    [
        ("Z10sum_aos_4iPKiPi", "sum_aos_4i"),
        ("_ZN2ns5scaleIfEEvPT_", "scale"),
        ("_ZSt4fillIfEvPT_", "fill"),
        ("void a::<unnamed>::scale<(int)4, b::c<float>>(T2 *, int)", "scale"),
        ("std::enable_if<!T7, void>::type blas::gemv<int, float>(T1)", "gemv"),
        ("step[v1,cw51cXTL](Array<float, 1, C, mutable, aligned>)", "step"),
        ("cudapy::__main__::step[abi:v1,cw51cXT…", "step"),
        ("cudapy::__main__::step$241(Array<float, int=1, C>)", "step"),
        ("cudapy::m::make::_3clocals_3e::step[abi:v2,cw5](int)", "make.step"),
        ("void scale<float, ns::Gri...", "scale"),
        *((name, name) for name in ("my kernel (v2)", "=SUM(A1:A2)", "[red]a[/red]", "<b>a</b>", "Z1", "1", "a.b")),
    ],
)
def test_functions_names_are_shortened_and_other_text_is_not(full, short):
    assert short_name(demangle(full)) == short


def test_kernels_with_one_short_name_stay_apart(opened):
    [run] = opened("kernel,time\na::f(int),1ms\nb::f(int),2ms\na::f(float),3ms\na::f(int),4ms\n")
    assert times(run) == [("f", 2, 5e6), ("f", 1, 2e6), ("f", 1, 3e6)]
    assert [kernel.signature for kernel in run.kernels] == ["a::f(int)", "b::f(int)", "a::f(float)"]


def test_rows_of_a_summary_stay_apart_though_their_names_are_cut_alike(opened):
    [run] = opened(text("nsys_summary.txt").replace("relax(float *, int)", "f<a…").replace("reduce(float *)", "f<a…"))
    assert times(run) == [("f", 2, 3e6), ("f", 1, 1e6)]
