"""From what was found on a machine to what works there, and how to fix the rest."""

import re
import shlex

from workbench.analysis.kernel.architectures import ARCHITECTURES
from workbench.analysis.kernel.peaks import INTEGRATED_GB_PER_S, RATES
from workbench.doctor.facts import COMPILER, CUDA_13_PACKAGES, Ability, Diagnosis, DoctorCheck, Fix, MachineFacts

MAXWELL, TURING = (5, 0), (7, 5)  # the oldest GPUs that CUDA 12 and CUDA 13 compile for
NUMPY_LIMIT = (2, 5)  # the first that numba-cuda cannot compile with
NUMBA_CUDA = (0, 30)
OLDEST_VERSIONS = {"cuda-core": (0, 7), "cuda-pathfinder": (1, 8, 1)}  # numba-cuda itself accepts older ones

_DRIVER = Fix(
    "Install NVIDIA's driver, release 580 or later (525 or later will do for CUDA 12). On WSL, install it in Windows. "
    'Start a container with --gpus all. If the GPU is in another machine, add --via "ssh HOST" or '
    '--via "srun --gres=gpu:1".'
)
_REAL_DRIVER = Fix("Take CUDA's stubs folder out of LD_LIBRARY_PATH: its libcuda is only for linking.")
_OLDER_NVDISASM = Fix(
    "Install the nvdisasm of CUDA 12, from NVIDIA's toolkit or from conda-forge. gpuwb finds it on PATH, under "
    "CUDA_HOME, in the active conda environment, or in /usr/local/cuda*.",
    ("conda install -c conda-forge 'cuda-nvdisasm=12'",),
)
_NCU = Fix("For --hardware only: install NVIDIA Nsight Compute, and put its ncu on PATH.")
_PERMISSION = Fix(
    "For --hardware only: an administrator can open the counters to every user with this, and then rebuild the "
    "initramfs and reboot. Or start a container with --cap-add=SYS_ADMIN. On WSL, allow access to the counters in "
    "the NVIDIA Control Panel.",
    ("echo 'options nvidia NVreg_RestrictProfilingToAdminUsers=0' | sudo tee /etc/modprobe.d/nvidia-counters.conf",),
)


def diagnose(findings: MachineFacts) -> Diagnosis:
    """Something works only if a test kernel has just shown it. The checks explain the rest."""
    found = findings.found
    checks = (
        _python, _driver, _gpus, _gpu_tables, _libraries, _numpy, _versions, _compiler, _disassembler,
        _emulator, _launch, _cupti, _monitor, _counters, _simulator,
    )  # fmt: skip
    return Diagnosis(
        tuple(check for each in checks if (check := each(findings))),
        (
            Ability("recordings", "Recordings, saved profiles, imports and occupancy", True),
            Ability("emulator", "Counts without a GPU (--device emulator)", "emulator" in found),
            Ability("gpu", "Times and counts on the GPU", "launch" in found and "timing" in found),
            Ability("hardware", "Nsight Compute's counters (--hardware)", "timing" in found and "counters" in found),
        ),
    )


def _version(text: str, parts: int = 2) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:parts]))


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _why_cuda_12(findings: MachineFacts) -> str | None:
    for card in findings.gpus:
        if card.compute_capability < TURING:
            return f"CUDA 13 cannot compile for the {card.name}, which is older than Turing ({_dotted(TURING)})"
    if findings.driver_cuda and findings.driver_cuda < (13, 0):
        return f"the driver runs only CUDA {_dotted(findings.driver_cuda)} and earlier"
    return None


def _pip(findings: MachineFacts, verb: str, *names: str) -> str:
    """An environment that uv made has no pip."""
    if "pip" in findings.packages:
        return shlex.join([findings.executable, "-m", "pip", verb, *names])
    return shlex.join(["uv", "pip", verb, "--python", findings.executable, *names])


def _install(findings: MachineFacts, *before: str) -> Fix | None:
    """An extra that suits the machine is kept."""
    if findings.system != "linux":
        return None
    has_12 = _version(findings.packages.get("cuda-bindings", ""))[:1] == (12,)
    extra = "cu12" if has_12 or _why_cuda_12(findings) else "cu13"
    return Fix(
        f"{'Replace the CUDA 13 libraries with' if before else 'Install'} the {extra} extra. Run this in gpuwb's "
        "source folder, or put the path of its wheel in place of the dot.",
        (*before, _pip(findings, "install", f".[{extra}]")),
    )


def _python(findings: MachineFacts) -> DoctorCheck:
    if findings.system == "linux":
        return DoctorCheck("Python", "ok", f"{findings.python}, {findings.executable}")
    fix = Fix('Run kernels on Linux or WSL, or from here with --via "ssh HOST" --python PATH.')
    return DoctorCheck("Python", "note", f"{findings.python} on {findings.system}, where kernels cannot run", fix)


def _driver(findings: MachineFacts) -> DoctorCheck:
    if not findings.driver_present:
        return DoctorCheck("Driver", "note", "none was found", _DRIVER if findings.system == "linux" else None)
    if not findings.driver_cuda:
        error = findings.failed["driver"]
        return DoctorCheck("Driver", "problem", error, _REAL_DRIVER if error.endswith("(34)") else _DRIVER)
    detail = f"runs CUDA {_dotted(findings.driver_cuda)}"
    if findings.driver_cuda < (12, 0):
        return DoctorCheck("Driver", "problem", f"{detail}, and gpuwb needs 12.0", _DRIVER)
    return DoctorCheck("Driver", "ok", detail)


def _gpus(findings: MachineFacts) -> DoctorCheck | None:
    if not findings.driver_cuda:
        return None
    visible = findings.variables.get("CUDA_VISIBLE_DEVICES")
    if findings.gpus:
        detail = "; ".join(
            f"{number}: {card.name} (compute capability {_dotted(card.compute_capability)})"
            for number, card in enumerate(findings.gpus)
        ) + ("" if visible is None else f"; CUDA_VISIBLE_DEVICES is {visible!r}")
        if findings.gpus[0].compute_capability < MAXWELL:
            fix = Fix(f"Use a GPU of compute capability {_dotted(MAXWELL)} or later, or --device emulator.")
            return DoctorCheck("GPUs", "problem", f"{detail}; GPU 0 is too old for CUDA 12", fix)
        return DoctorCheck("GPUs", "ok", detail)
    error = findings.failed.get("gpus", "the driver lists none")
    unhide = Fix("Show the GPUs again. In a batch job, ask the scheduler for one.", ("unset CUDA_VISIBLE_DEVICES",))
    if visible == "":
        return DoctorCheck("GPUs", "problem", "CUDA_VISIBLE_DEVICES is empty, which hides them all", unhide)
    if visible is not None and error.endswith(("(100)", "(101)")):  # no device, and an invalid one
        return DoctorCheck("GPUs", "problem", f"CUDA_VISIBLE_DEVICES is {visible!r}, and {error}", unhide)
    advice = (
        "See whether the driver's own tool finds a GPU. After an update of the driver, reboot. "
        'On a login node, add --via "srun --gres=gpu:1".'
    )
    return DoctorCheck(
        "GPUs", "problem", error, _REAL_DRIVER if error.endswith("(34)") else Fix(advice, ("nvidia-smi",))
    )


def _gpu_tables(findings: MachineFacts) -> DoctorCheck | None:
    """Say what is lost for each GPU that gpuwb's tables lack."""
    notes = []
    for card in dict.fromkeys(findings.gpus):
        cc = card.compute_capability
        if cc not in ARCHITECTURES:
            notes.append(f"The {card.name} is unknown, so its occupancy uses the limits that the driver reports")
        if card.integrated and cc not in INTEGRATED_GB_PER_S:
            notes.append(f"The {card.name}'s peak bandwidth is unknown, so it has no peaks or lower bounds")
        elif cc not in RATES:
            notes.append(f"The {card.name}'s arithmetic rates are unknown, so it has no peak FLOP/s or lower bounds")
    if not notes:
        return None
    return DoctorCheck(
        "GPU limits", "note", ". ".join([*notes, "Times, counts and ablation do not need gpuwb's tables"])
    )


def _libraries(findings: MachineFacts) -> DoctorCheck:
    name, packages = "CUDA libraries", findings.packages
    if not {"numba-cuda", "cuda-bindings"} <= packages.keys():
        return DoctorCheck(name, "problem" if findings.gpus else "note", "no extra is installed", _install(findings))
    detail = f"numba-cuda {packages['numba-cuda']}, for CUDA {_version(packages['cuda-bindings'])[0]}"
    if (reason := _why_cuda_12(findings)) and _version(packages["cuda-bindings"]) >= (13,):
        stale = [each for each in CUDA_13_PACKAGES if each in packages]
        fix = _install(findings, _pip(findings, "uninstall", "cuda-bindings", *stale))
        return DoctorCheck(name, "problem", f"{detail}, but {reason}", fix)
    if _version(packages["numba-cuda"]) != NUMBA_CUDA:
        return DoctorCheck(name, "problem", f"{detail}, but gpuwb needs {_dotted(NUMBA_CUDA)}", _install(findings))
    return DoctorCheck(name, "ok", detail)


def _numpy(findings: MachineFacts) -> DoctorCheck | None:
    if not (version := findings.packages.get("numpy")) or "numba-cuda" not in findings.packages:
        return None
    if _version(version) < NUMPY_LIMIT:
        return DoctorCheck("NumPy", "ok", version)
    fix = Fix("Install an older NumPy.", (_pip(findings, "install", f"numpy<{_dotted(NUMPY_LIMIT)}"),))
    return DoctorCheck("NumPy", "problem", f"{version} is too new: numba-cuda cannot compile with it", fix)


def _versions(findings: MachineFacts) -> DoctorCheck | None:
    """Find the libraries that are new enough for numba-cuda, but not for gpuwb."""
    old = {
        name: f"{name}>={_dotted(oldest)}"
        for name, oldest in OLDEST_VERSIONS.items()
        if name in findings.packages and _version(findings.packages[name], 3) < oldest
    }
    if not old:
        return None
    detail = "; ".join(f"{name} is {findings.packages[name]}, and gpuwb needs {wanted}" for name, wanted in old.items())
    return DoctorCheck("Versions", "problem", detail, Fix("Upgrade them.", (_pip(findings, "install", *old.values()),)))


def _compiler(findings: MachineFacts) -> DoctorCheck | None:
    if "numba-cuda" not in findings.packages:
        return None
    if errors := [f"{name}: {findings.failed[name].split('. ')[0]}" for name in COMPILER if name in findings.failed]:
        return DoctorCheck("Compiler", "problem", "; ".join(errors), _repair(findings))
    found = findings.found
    detail = ", ".join(found[name] if name in found[name] else f"{name} {found[name]}" for name in COMPILER)
    if (reason := _why_cuda_12(findings)) and _version(found["ptxas"]) >= (13,) and _libraries(findings).state == "ok":
        stale = [each for each in CUDA_13_PACKAGES if each in findings.packages]
        fix = _install(findings, _pip(findings, "uninstall", *stale)) if stale else _install(findings)
        return DoctorCheck("Compiler", "problem", f"{detail}; ptxas is CUDA 13's, but {reason}", fix)
    return DoctorCheck("Compiler", "ok", detail)


def _disassembler(findings: MachineFacts) -> DoctorCheck | None:
    """A missing or unsuitable compiler is another check's to explain."""
    if "disassembly" in findings.found:
        return DoctorCheck("Disassembler", "ok", f"nvdisasm read a test kernel for the {findings.found['disassembly']}")
    error = findings.failed.get("disassembly", "")
    if not error.startswith("nvdisasm could not read"):
        return None
    detail = (
        f"{error.split('. ')[0]}. There will be no SASS, instruction counts, FLOP counts or lower bounds. "
        "Times, memory counts, ablation and clocks do not need it"
    )
    if findings.gpus[0].compute_capability < TURING:
        return DoctorCheck("Disassembler", "note", detail, _OLDER_NVDISASM)
    fix = Fix("Upgrade nvdisasm.", (_pip(findings, "install", "--upgrade", "nvidia-cuda-nvdisasm"),))
    return DoctorCheck("Disassembler", "note", detail, fix)


def _repair(findings: MachineFacts) -> Fix | None:
    if versions := _versions(findings):
        return versions.fix
    return _libraries(findings).fix or _install(findings)


def _trial(findings: MachineFacts, name: str, probe: str, success: str) -> DoctorCheck | None:
    """A failure that another check explains needs no fix of its own."""
    if "numba-cuda" not in findings.packages or probe not in findings.found | findings.failed:
        return None
    if probe in findings.found:
        return DoctorCheck(name, "ok", success.format(findings.found[probe]))
    causes = [_libraries, _numpy, _versions, _compiler, *([_driver, _gpus] if probe == "launch" else [])]
    explained = any(check.state == "problem" for cause in causes if (check := cause(findings)))
    advice = "Check that the GPU has free memory, and that no other process has it to itself."
    fix = Fix(advice, ("nvidia-smi",)) if probe == "launch" else _install(findings)
    return DoctorCheck(name, "problem", f"a test kernel failed: {findings.failed[probe]}", None if explained else fix)


def _emulator(findings: MachineFacts) -> DoctorCheck | None:
    return _trial(findings, "Emulator", "emulator", "compiled and ran a test kernel")


def _launch(findings: MachineFacts) -> DoctorCheck | None:
    return _trial(findings, "Launch", "launch", "ran a test kernel on the {}")


def _cupti(findings: MachineFacts) -> DoctorCheck | None:
    if "numba-cuda" not in findings.packages:
        return None
    library = findings.found.get("cupti", "CUPTI")
    if "timing" in findings.found:
        return DoctorCheck("CUPTI", "ok", f"{library} timed a test kernel")
    if "cupti" in findings.failed:
        return DoctorCheck("CUPTI", "problem", findings.failed["cupti"], _repair(findings))
    if error := findings.failed.get("timing"):
        advice = "Run outside any other profiler or debugger, with a driver that is at least as new as CUPTI."
        return DoctorCheck("CUPTI", "problem", error, _install(findings) if "ModuleNotFound" in error else Fix(advice))
    return DoctorCheck("CUPTI", "unknown", f"{library} loads, but only a launch on a GPU can test it")


def _monitor(findings: MachineFacts) -> DoctorCheck | None:
    if "monitor" in findings.found:
        return DoctorCheck("NVML", "ok", f"gives the GPU's {findings.found['monitor']}")
    if error := findings.failed.get("monitor"):
        return DoctorCheck("NVML", "note", f"{error}, so throttling or other processes may go unreported")
    return None


def _counters(findings: MachineFacts) -> DoctorCheck | None:
    """With a restricted driver, a capability or access to a device file may still admit a user. Only `ncu` can tell."""
    if not findings.driver_present:
        return None
    if "counters" in findings.found:
        return DoctorCheck("Counters", "ok", "permitted: ncu read them for a test kernel")
    error = findings.failed.get("counters", "no test kernel ran")
    if "ERR_NVGPUCTRPERM" in error:
        return DoctorCheck("Counters", "note", "not permitted: the driver refused ncu (ERR_NVGPUCTRPERM)", _PERMISSION)
    setting = {
        True: "The driver restricts them, and whether it admits you is unknown",
        False: "The driver opens them to every user",
        None: "Permission is unknown, as the driver does not show its setting",
    }[findings.counters_restricted]
    return DoctorCheck(
        "Counters", "unknown", f"{error.rstrip('.')}. {setting}", _NCU if "not on PATH" in error else None
    )


def _simulator(findings: MachineFacts) -> DoctorCheck | None:
    if findings.variables.get("NUMBA_ENABLE_CUDASIM", "").strip() in ("", "0"):
        return None
    detail = "NUMBA_ENABLE_CUDASIM is set. gpuwb ignores it, but outside gpuwb your kernels run on Numba's simulator"
    return DoctorCheck("Simulator", "note", detail, Fix("Turn Numba's simulator off.", ("unset NUMBA_ENABLE_CUDASIM",)))
