"""The commands. Each turns its arguments into a workload, and hands that to `present`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from msgspec.structs import replace
from typer.core import TyperCommand

from workbench.cli import options
from workbench.cli.options import (
    DeviceOption,
    FormatOption,
    HardwareOption,
    LinesOption,
    ModelOption,
    NoMouseOption,
    OutputFormat,
    OutputOption,
    SetOption,
    TimeoutOption,
    WeightOption,
    WhatIfOption,
)
from workbench.cli.present import OutputOptions, present
from workbench.model.errors import WorkbenchError
from workbench.model.fixable import check_fixable
from workbench.model.recordings import recorded_search, recording, recordings
from workbench.model.selection import select_kernels
from workbench.model.study import MODULE_PREFIX
from workbench.session.jobs import FIXING, FixJob, RunJob, TuneJob, Workload, list_compare_jobs
from workbench.session.options import (
    DEFAULTS,
    check_kernel_patterns,
    check_recording,
    choose_check_device,
    read_profiles,
    read_scope,
    read_seconds,
    read_settings,
    read_tolerance,
    split_name,
)
from workbench.system.driver import driver_present

_ANY_TARGET = "a sample, script.py, notebook.ipynb, program.cu, file.py:function or -m MODULE"

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def samples(
    context: typer.Context,
    format: FormatOption = None,
    output: OutputOption = None,
    device: DeviceOption = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    weight: WeightOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    hardware: HardwareOption = False,
    what_if: WhatIfOption = None,
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    lines: LinesOption = False,
    no_mouse: NoMouseOption = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Profile CUDA kernels: how long each takes, what limits it, and what that means for the program.

    With no command, open the workbench on the samples, or on recordings of them if there is no NVIDIA driver.
    """
    if version:
        from importlib import metadata

        print(f"gpuwb {metadata.version('gpuwb')}")
        raise typer.Exit
    settings = read_settings(
        device=device, model=model, timeout_s=timeout, hardware=hardware, what_ifs=what_if, python=python, via=via
    )
    output_options = OutputOptions(format=format, weight=weight, lines=lines, output=output, mouse=not no_mouse)
    if command := context.invoked_subcommand:
        if output_options != OutputOptions() or settings != DEFAULTS or device != DEFAULTS.device:
            raise WorkbenchError(f"options go after the command, as in: gpuwb {command} ... --format json")
        return
    from sample_kernels import SAMPLES

    options.check_output(output)
    recorded = recordings() if _uses_recordings(device, via) else None
    workload = Workload([RunJob(sample) for sample in SAMPLES], settings, recorded)
    raise typer.Exit(present(workload, output_options))


def _uses_recordings(device: str, via: str | None = None) -> bool:
    """Say whether the samples and lessons are shown from their recordings, rather than run."""
    return device == "recording" or (device == "auto" and not via and not driver_present())


def _read_target(
    target: str | None, arguments: list[str] | None, module: str | None, takes: str
) -> tuple[str, list[str]]:
    """Return what to run, and its arguments. After -m, the first operand is the module's first argument."""
    if module is not None:
        return MODULE_PREFIX + module, [*([] if target is None else [target]), *(arguments or [])]
    if target is None:
        raise WorkbenchError(f"name what to run: {takes}")
    return target, arguments or []


@app.command()
def run(
    target: options.TargetArgument = None,
    arguments: options.ScriptArguments = None,
    format: FormatOption = None,
    output: OutputOption = None,
    device: DeviceOption = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    assignments: SetOption = None,
    module: options.ModuleOption = None,
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    nvcc: options.NvccOption = None,
    skip: options.SkipOption = None,
    duration: options.DurationOption = None,
    kernel: options.KernelOption = None,
    region: options.RegionOption = None,
    weight: WeightOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    hardware: HardwareOption = False,
    what_if: WhatIfOption = None,
    lines: LinesOption = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="On the emulator, do not check for bugs.")] = False,
    no_mouse: NoMouseOption = False,
) -> None:
    """Profile a sample, script, notebook, module or study."""
    target, arguments = _read_target(target, arguments, module, _ANY_TARGET)
    scope = read_scope(skip=skip, duration=duration, kernels=kernel)
    settings = read_settings(
        device=device,
        model=model,
        timeout_s=timeout,
        hardware=hardware,
        what_ifs=what_if,
        regions=region,
        scope=scope,
        python=python,
        via=via,
        nvcc=nvcc,
        checking="off" if no_check else "on emulator",
    )
    overrides = options.read_overrides(assignments)
    if device == "recording":
        check_recording(settings, has_inputs=bool(overrides or arguments))
    options.check_output(output, target)
    recorded = recording(target) if device == "recording" else None
    workload = Workload([RunJob(target, overrides, arguments)], settings, recorded)
    output_options = OutputOptions(
        format=format, weight=weight, lines=lines, detail=bool(kernel), output=output, mouse=not no_mouse
    )
    raise typer.Exit(present(workload, output_options))


@app.command()
def check(
    target: options.TargetArgument = None,
    arguments: options.ScriptArguments = None,
    format: Annotated[OutputFormat, typer.Option("--format", help="How to print the bugs.")] = "text",
    output: OutputOption = None,
    device: Annotated[
        str,
        typer.Option(
            "--device", metavar="N|emulator", show_default=False, help="The default is GPU 0, if there is a driver."
        ),
    ] = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    assignments: SetOption = None,
    module: options.ModuleOption = None,
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    nvcc: options.NvccOption = None,
    skip: options.SkipOption = None,
    duration: options.DurationOption = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            "--kernel", metavar="NAME", help="Check only kernels of this name; * matches any text. Repeatable."
        ),
    ] = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
) -> None:
    """Find races, uninitialised reads, bad indices and bad barriers. Exit with 5 if there are any."""
    target, arguments = _read_target(target, arguments, module, _ANY_TARGET)
    scope = read_scope(skip=skip, duration=duration, kernels=kernel)
    device = choose_check_device(device, target)
    settings = read_settings(
        device=device, model=model, timeout_s=timeout, scope=scope, python=python, via=via, nvcc=nvcc, checking="only"
    )
    options.check_output(output, target)
    workload = Workload([RunJob(target, options.read_overrides(assignments), arguments)], settings)
    raise typer.Exit(present(workload, OutputOptions(format=format, output=output)))


@app.command("open")
def open_profiles(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE[:NAME]...", help="Profiles. NAME picks a run or a kernel out of one.")
    ],
    format: FormatOption = None,
    output: OutputOption = None,
    weight: WeightOption = None,
    lines: LinesOption = False,
    kernel: options.KernelOption = None,
    no_mouse: NoMouseOption = False,
) -> None:
    """View saved profiles, or the output of nvprof, ncu, nsys or the legacy profiler, or a table of kernels."""
    options.check_output(output)
    profile = read_profiles(files)
    if kernel:
        scope = read_scope(skip=None, duration=None, kernels=kernel)
        check_kernel_patterns(scope, profile.runs)
        profile = select_kernels(profile, scope.keeps)
    detail = bool(kernel) or any(split_name(file)[1] for file in files)
    output_options = OutputOptions(
        format=format, weight=weight, lines=lines, detail=detail, output=output, mouse=not no_mouse
    )
    raise typer.Exit(present(Workload(recording=profile), output_options))


class _WithArguments(TyperCommand):
    """A command that puts what follows `--` in `context.obj`, for the scripts, rather than among its operands."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.obj = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@app.command(cls=_WithArguments)
def compare(
    context: typer.Context,
    operands: Annotated[
        list[str],
        typer.Argument(
            metavar="A [B]... [-- ARGS]", help="Targets to run, or profiles as FILE[:NAME]. A is the baseline."
        ),
    ],
    fail_slower: Annotated[
        str | None,
        typer.Option(
            "--fail-slower",
            metavar="5%",
            help="Print, and exit with 3 if anything is slower by more than this, or 4 if that is undecided.",
        ),
    ] = None,
    format: FormatOption = None,
    output: OutputOption = None,
    device: DeviceOption = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    assignments: SetOption = None,
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    nvcc: options.NvccOption = None,
    skip: options.SkipOption = None,
    duration: options.DurationOption = None,
    kernel: options.KernelOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    hardware: HardwareOption = False,
    what_if: WhatIfOption = None,
    no_mouse: NoMouseOption = False,
) -> None:
    """Compare kernels, runs or profiles with a baseline. Given only one, compare its variants."""
    from workbench.cli.compare_inputs import read_compare_inputs

    gate_limit = None if fail_slower is None else options.read_gate_limit(fail_slower)
    if gate_limit and len(operands) < 2:
        raise WorkbenchError("--fail-slower needs a baseline and what to check, as in: gpuwb compare old.gpuwb heat.py")
    scope = read_scope(skip=skip, duration=duration, kernels=kernel)
    settings = read_settings(
        device=device,
        model=model,
        timeout_s=timeout,
        hardware=hardware,
        what_ifs=what_if,
        scope=scope,
        python=python,
        via=via,
        nvcc=nvcc,
    )
    overrides, arguments = options.read_overrides(assignments), context.obj
    inputs = read_compare_inputs(operands, device == "recording", output, scope)
    recorded = None
    if not inputs.targets:
        # --kernel is the one option of a run that also applies to files.
        without_kernels = replace(settings, scope=replace(scope, kernels=()))
        check_recording(without_kernels, has_inputs=bool(overrides or arguments))
        check_kernel_patterns(scope, inputs.runs(inputs.saved))
        recorded = inputs.saved
    workload = Workload(list_compare_jobs(inputs, overrides, arguments, gate_limit), settings, recorded)
    options.check_output(output, *workload.targets)
    output_options = OutputOptions(format=format, output=output, mouse=not no_mouse, gate_limit=gate_limit)
    raise typer.Exit(present(workload, output_options))


@app.command()
def tune(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A sample, or a study as file.py:function.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The study's sys.argv.")] = None,
    assignments: SetOption = None,
    budget: Annotated[
        str | None,
        typer.Option(
            "--budget", metavar="TIME", help="Start no new configuration after this long, such as 90s or 10m."
        ),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", metavar="N", min=1, max=64, help="How many workers compile in parallel.")
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(
            "--storage", metavar="FILE|URL", help="Keep the search in this Optuna storage, which others may share."
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget an earlier search, rather than resume it.")] = False,
    format: FormatOption = None,
    output: OutputOption = None,
    device: DeviceOption = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    no_mouse: NoMouseOption = False,
) -> None:
    """Search a study's options, and the limit on registers per thread, for the fastest configuration."""
    from workbench.session.searcher import SearchOptions

    settings = read_settings(device=device, model=model, timeout_s=timeout, python=python, via=via)
    overrides = options.read_overrides(assignments)
    budget_s = None if budget is None else read_seconds(budget, option="--budget", takes="a time such as 90s or 10m")
    search_options = SearchOptions(budget_s=budget_s, jobs=jobs, storage=storage, fresh=fresh)
    if device == "recording":
        check_recording(settings, has_inputs=bool(overrides or arguments or search_options != SearchOptions()))
    options.check_output(output, target)
    if output and storage and os.path.realpath(storage) == os.path.realpath(output):
        raise WorkbenchError(f"cannot save {output}: it is the --storage")
    recorded = recorded_search(target) if device == "recording" else None
    workload = Workload([TuneJob(target, overrides, arguments or (), options=search_options)], settings, recorded)
    raise typer.Exit(present(workload, OutputOptions(format=format, output=output, mouse=not no_mouse)))


@app.command()
def fix(
    target: Annotated[str | None, typer.Argument(metavar="TARGET", help="script.py or file.py:function")] = None,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="Passed to the script.")] = None,
    patch: Annotated[
        Path | None, typer.Option("--patch", metavar="FILE", help="Save the patch, for git apply.")
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Make the patch's edits in your files.")] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(
            "--tolerance", metavar="1e-5", help="Also take edits that change rounding, up to this relative error."
        ),
    ] = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            "--kernel", metavar="NAME", help="Edit only kernels of this name; * matches any text. Repeatable."
        ),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option("--budget", metavar="TIME", help="Try no more edits after this long, such as 30s or 5m."),
    ] = None,
    format: Annotated[OutputFormat, typer.Option("--format", help="How to print the results.")] = "text",
    output: OutputOption = None,
    device: DeviceOption = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    assignments: SetOption = None,
    module: options.ModuleOption = None,
    python: options.PythonOption = None,
    nvcc: options.NvccOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
) -> None:
    """Try edits on a program's kernels, and print a patch with its measured speed-up. It runs the program twice."""
    from workbench.cli.fix import FixOutputOptions, fix_and_print, print_recorded_fix
    from workbench.session.patch_files import check_patch_path

    if device == "recording":
        given = target, module, patch, apply, tolerance is not None, kernel, budget, assignments, python, nvcc
        if any(given) or timeout != DEFAULTS.timeout_s or model != DEFAULTS.model:
            raise WorkbenchError("the recorded fix takes no target and no option but --format and -o")
        print_recorded_fix(format, output)
        return
    target, arguments = _read_target(target, arguments, module, "script.py, program.cu, file.py:function or -m MODULE")
    check_fixable(target)  # before it says what it is about to do
    settings = read_settings(device=device, model=model, timeout_s=timeout, python=python, nvcc=nvcc, scope=FIXING)
    job = FixJob(
        target,
        options.read_overrides(assignments),
        arguments,
        tolerance=read_tolerance(tolerance),
        budget_s=None if budget is None else read_seconds(budget, option="--budget", takes="a time such as 30s or 5m"),
        kernels=kernel or (),
    )
    options.check_output(output, target)
    if patch:
        check_patch_path(patch)
        if output and output.resolve() == patch.resolve():
            raise WorkbenchError(f"--patch and -o both name {patch}. Give each a file of its own")
    output_options = FixOutputOptions(format=format, output=output, patch_file=patch, apply=apply)
    raise typer.Exit(fix_and_print(Workload([job], settings), output_options))


@app.command()
def learn(
    lesson: Annotated[
        str | None, typer.Argument(metavar="[LESSON]", help="A lesson's number or name, or a .toml file.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Start the steps at this value. Repeatable.")
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Run every step at all its values, and save that beside the lesson.")
    ] = False,
    copy: Annotated[
        Path | None, typer.Option("--copy", metavar="FOLDER", help="Copy the lesson's files, to write another.")
    ] = None,
    format: Annotated[
        Literal["text", "json"] | None, typer.Option("--format", help="Print the lesson, with its answers, and exit.")
    ] = None,
    device: Annotated[
        str,
        typer.Option(
            "--device",
            metavar="N|emulator|recording",
            show_default=False,
            help="The default is GPU 0, if there is a driver.",
        ),
    ] = DEFAULTS.device,
    python: options.PythonOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    no_mouse: NoMouseOption = False,
) -> None:
    """Take a guided lesson: predict a result, see the experiment, and read why."""
    from workbench.cli import learn as lessons

    settings = read_settings(device=device, timeout_s=timeout, python=python)
    status = lessons.learn(
        lesson,
        settings=None if _uses_recordings(device) else settings,
        overrides=options.read_overrides(assignments),
        options=OutputOptions(format=format, mouse=not no_mouse),
        record=record,
        copy_to=copy,
    )
    raise typer.Exit(status)


@app.command()
def occupancy(
    cc: Annotated[str, typer.Option("--cc", metavar="MAJOR.MINOR", help="Compute capability, such as 9.0.")],
    threads: Annotated[int, typer.Option("--threads", metavar="N", help="Threads per block.")],
    registers: Annotated[int, typer.Option("--registers", metavar="N", help="Registers per thread.")],
    shared: Annotated[int, typer.Option("--shared", metavar="BYTES", help="Shared memory per block.")] = 0,
    format: Annotated[
        Literal["text", "json", "csv"], typer.Option("--format", help="How to print the answer.")
    ] = "text",
) -> None:
    """Calculate theoretical occupancy, and the resource that limits it."""
    from workbench.cli.output_formats import print_occupancy
    from workbench.report.occupancy import OccupancyQuery

    capability = options.read_capability(cc)
    options.check_block(capability, threads, registers, shared)
    print_occupancy(OccupancyQuery(capability, threads, registers, shared), format)


@app.command()
def doctor(
    format: Annotated[Literal["text", "json"], typer.Option("--format", help="How to print the report.")] = "text",
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    timeout: Annotated[
        float, typer.Option("--timeout", metavar="SECONDS", help="How long each probe may take.")
    ] = DEFAULTS.timeout_s,
) -> None:
    """Say what works on this machine, and how to fix the rest."""
    from workbench.cli.output_formats import print_doctor
    from workbench.doctor.examine import examine

    settings = read_settings(timeout_s=timeout, python=python, via=via)
    print_doctor(examine(settings), format)
