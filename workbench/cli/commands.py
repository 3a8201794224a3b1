"""The commands. Each reads its arguments and hands over to `present`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from msgspec.structs import replace
from typer.core import TyperCommand

from workbench.cli import options
from workbench.cli.options import (
    DEFAULTS,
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
from workbench.cli.present import Job, OutputOptions, present
from workbench.importers import join_imports
from workbench.model.errors import WorkbenchError
from workbench.model.file import merge
from workbench.model.recordings import recorded_search, recording, recordings
from workbench.model.study import MODULE_PREFIX
from workbench.system.driver import driver_present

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
    """Profile Numba CUDA kernels: how long each takes, what limits it, and what that means for the program.

    With no command, open the workbench on the samples, or on recordings of them if there is no NVIDIA driver.
    """
    if version:
        from importlib import metadata

        print(f"gpuwb {metadata.version('gpuwb')}")
        raise typer.Exit
    settings = options.read_settings(device, model, timeout, hardware, what_if, python, via)
    view = OutputOptions(format, weight, lines, output, not no_mouse)
    if command := context.invoked_subcommand:
        if view != OutputOptions() or settings != DEFAULTS or device != DEFAULTS.device:
            raise WorkbenchError(f"options go after the command, as in: gpuwb {command} ... --format json")
        return
    from sample_kernels import SAMPLES

    if output:
        options.check_output(output)
    raise typer.Exit(present(Job(recordings() if _recorded(device, via) else None, tuple(SAMPLES), settings), view))


def _recorded(device: str, via: str | None = None) -> bool:
    """Whether what comes with gpuwb is shown from its recordings."""
    return device == "recording" or (device == "auto" and not via and not driver_present())


@app.command()
def run(
    target: Annotated[
        str | None,
        typer.Argument(metavar="TARGET", help="monte-carlo, black-scholes, aos-soa, script.py or file.py:function"),
    ] = None,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="Passed to the script.")] = None,
    format: FormatOption = None,
    output: OutputOption = None,
    device: DeviceOption = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    assignments: SetOption = None,
    module: options.ModuleOption = None,
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    skip: options.SkipOption = None,
    duration: options.DurationOption = None,
    kernel: options.KernelOption = None,
    region: options.RegionOption = None,
    weight: WeightOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    hardware: HardwareOption = False,
    what_if: WhatIfOption = None,
    lines: LinesOption = False,
    no_mouse: NoMouseOption = False,
) -> None:
    """Profile a sample, script, module or study."""
    if module is not None:
        target, arguments = MODULE_PREFIX + module, [*([] if target is None else [target]), *(arguments or ())]
    if target is None:
        raise WorkbenchError("name what to run: a sample, script.py, file.py:function or -m MODULE")
    settings = replace(
        options.read_settings(device, model, timeout, hardware, what_if, python, via),
        scope=options.read_scope(skip, duration, kernel),
        regions=tuple(map(options.read_region, region or ())),
    )
    overrides = options.read_overrides(assignments or ())
    if device == "recording":
        options.check_recording(settings, bool(overrides or arguments))
    if output:
        options.check_output(output, target)
    job = Job(recording(target) if device == "recording" else None, (target,), settings, overrides, arguments or ())
    raise typer.Exit(present(job, OutputOptions(format, weight, lines, output, not no_mouse)))


@app.command("open")
def open_profiles(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE[:NAME]...", help="Profiles. NAME picks a run or a kernel out of one.")
    ],
    format: FormatOption = None,
    output: OutputOption = None,
    weight: WeightOption = None,
    lines: LinesOption = False,
    no_mouse: NoMouseOption = False,
) -> None:
    """View saved profiles, or the output of nvprof, ncu, nsys or the legacy profiler, or a table of kernels."""
    if output:
        options.check_output(output)
    job = Job(join_imports(merge(map(options.read_profile, files))))
    raise typer.Exit(present(job, OutputOptions(format, weight, lines, output, not no_mouse)))


class _WithArguments(TyperCommand):
    """What follows `--` is for the scripts, and would otherwise be taken for more operands."""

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
            "--fail-slower", metavar="5%", help="Print, and exit with 3 if anything is slower by more, or 4 if unsure."
        ),
    ] = None,
    format: FormatOption = None,
    output: OutputOption = None,
    device: DeviceOption = DEFAULTS.device,
    model: ModelOption = DEFAULTS.model,
    assignments: SetOption = None,
    python: options.PythonOption = None,
    via: options.ViaOption = None,
    skip: options.SkipOption = None,
    duration: options.DurationOption = None,
    kernel: options.KernelOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    hardware: HardwareOption = False,
    what_if: WhatIfOption = None,
    no_mouse: NoMouseOption = False,
) -> None:
    """Set kernels, runs or profiles side by side. One alone has its variants compared."""
    from workbench.cli.compare_inputs import read_compare_inputs

    limit = None if fail_slower is None else options.read_limit(fail_slower)
    if limit and len(operands) < 2:
        raise WorkbenchError("--fail-slower needs a baseline and what to check, as in: gpuwb compare old.gpuwb heat.py")
    settings = replace(
        options.read_settings(device, model, timeout, hardware, what_if, python, via),
        scope=options.read_scope(skip, duration, kernel),
    )
    overrides = options.read_overrides(assignments or ())
    compare_inputs = read_compare_inputs(operands, device == "recording", output, settings.scope)
    targets = tuple(compare_inputs.targets.values())
    if not targets:
        unscoped = replace(settings, scope=replace(settings.scope, kernels=()))
        options.check_recording(unscoped, bool(overrides or context.obj))
        options.check_kernel_patterns(settings.scope, compare_inputs.runs(compare_inputs.saved))
    if output:
        options.check_output(output, *targets)
    job = Job(None if targets else compare_inputs.saved, targets, settings, overrides, context.obj, compare_inputs)
    raise typer.Exit(present(job, OutputOptions(format, output=output, mouse=not no_mouse, limit=limit)))


@app.command()
def tune(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A sample, or a study as file.py:function.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The study's sys.argv.")] = None,
    assignments: SetOption = None,
    budget: Annotated[
        str | None,
        typer.Option("--budget", metavar="TIME", help="Try nothing new after this long, such as 90s or 10m."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", metavar="N", min=1, max=64, help="Workers that compile at once.")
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
    """Search a study's options, and the register cap, for the fastest."""
    from workbench.session.searcher import SearchOptions

    settings = options.read_settings(device, model, timeout, False, None, python, via)
    overrides = options.read_overrides(assignments or ())
    budget_s = None if budget is None else options.read_seconds("--budget", "a time such as 90s or 10m", budget, "s")
    plan = SearchOptions(budget_s, jobs, storage, fresh)
    if device == "recording":
        options.check_recording(settings, bool(overrides or arguments or plan != SearchOptions()))
    if output:
        options.check_output(output, target)
        if storage and os.path.realpath(storage) == os.path.realpath(output):
            raise WorkbenchError(f"cannot save {output}: it is the --storage")
    profile = recorded_search(target) if device == "recording" else None
    job = Job(profile, (target,), settings, overrides, arguments or (), plan=plan)
    raise typer.Exit(present(job, OutputOptions(format, output=output, mouse=not no_mouse)))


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
            "--device", metavar="N|recording", show_default=False, help="The default is GPU 0, if there is a driver."
        ),
    ] = DEFAULTS.device,
    python: options.PythonOption = None,
    timeout: TimeoutOption = DEFAULTS.timeout_s,
    no_mouse: NoMouseOption = False,
) -> None:
    """Guided demonstrations: predict, see the experiment, and read why."""
    from workbench.cli import learn as lessons

    settings = options.read_settings(device, DEFAULTS.model, timeout, False, None, python, None)
    if device == "emulator":
        raise WorkbenchError("a lesson needs a GPU or --device recording, since the emulator has no clock")
    overrides, view = options.read_overrides(assignments or ()), OutputOptions(format, mouse=not no_mouse)
    raise typer.Exit(lessons.learn(lesson, None if _recorded(device) else settings, overrides, view, record, copy))


@app.command()
def occupancy(
    cc: Annotated[str, typer.Option("--cc", metavar="MAJOR.MINOR", help="Compute capability, such as 9.0.")],
    threads: Annotated[int, typer.Option("--threads", metavar="N", help="Threads per block.")],
    registers: Annotated[int, typer.Option("--registers", metavar="N", help="Registers per thread.")],
    shared: Annotated[int, typer.Option("--shared", metavar="BYTES", help="Shared memory per block.")] = 0,
    format: Annotated[OutputFormat, typer.Option("--format", help="How to print the answer.")] = "text",
) -> None:
    """Work out theoretical occupancy, and what limits it."""
    from workbench.cli.printing import print_occupancy
    from workbench.report.occupancy import Question

    capability = options.read_capability(cc)
    options.check_block(capability, threads, registers, shared)
    print_occupancy(Question(capability, threads, registers, shared), format)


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
    from workbench.cli.printing import print_doctor
    from workbench.doctor.examine import examine

    settings = options.read_settings(DEFAULTS.device, DEFAULTS.model, timeout, False, None, python, via)
    print_doctor(examine(settings), format)
