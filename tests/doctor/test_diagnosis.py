import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace

from workbench.doctor.diagnosis import NUMBA_CUDA, NUMPY_LIMIT, OLDEST_VERSIONS, diagnose
from workbench.doctor.facts import Card, MachineFacts

LIBRARIES = {
    "nvvm": "libnvvm.so.4",
    "nvrtc": "libnvrtc.so.13",
    "nvJitLink": "libnvJitLink.so.13",
    "ptxas": "13.0",
    "nvdisasm": "13.0",
    "cupti": "libcupti.so.13",
    "emulator": "H100",
}
TIMED = LIBRARIES | {"launch": "H100", "timing": "H100"}
PACKAGES = {"pip": "25", "numpy": "2.4.6", "numba-cuda": "0.30.4", "cuda-bindings": "13.0.1", "nvidia-nvvm": "13.0"}
HEALTHY = MachineFacts(
    system="linux",
    python="3.12.1",
    executable="/my env/python",
    packages=PACKAGES,
    driver_present=True,
    driver_cuda=(13, 0),
    gpus=(Card("H100", (9, 0)),),
    found=TIMED | {"counters": "dram_bytes"},
)
V100 = (Card("V100", (7, 0)),)
PIP = "'/my env/python' -m pip"


def examined(**changes):
    diagnosis = diagnose(replace(HEALTHY, **changes))
    return {each.name: each for each in diagnosis.checks}, [each.name for each in diagnosis.abilities if each.works]


def test_a_healthy_machine_has_nothing_to_fix():
    checks, works = examined()
    assert {(check.state, check.fix) for check in checks.values()} == {("ok", None)}
    assert works == ["recordings", "emulator", "gpu", "hardware"]


@pytest.mark.parametrize(("changes", "reason"), [({"driver_cuda": (12, 4)}, "CUDA 12.4"), ({"gpus": V100}, "Turing")])
def test_cuda_13_is_replaced_where_it_cannot_run(changes, reason):
    checks, works = examined(**changes, found=LIBRARIES, failed={"launch": "no"})
    assert reason in checks["CUDA libraries"].detail
    assert [check.fix.commands for check in checks.values() if check.fix] == [
        (f"{PIP} uninstall cuda-bindings nvidia-nvvm", f"{PIP} install '.[cu12]'")
    ]
    assert works == ["recordings", "emulator"]


@pytest.mark.parametrize(("ptxas", "state"), [("12.9", "ok"), ("13.0", "problem")])
def test_cuda_12_suits_an_old_gpu_unless_the_newer_assembler_is_found(ptxas, state):
    checks, _ = examined(gpus=V100, packages=PACKAGES | {"cuda-bindings": "12.9"}, found=TIMED | {"ptxas": ptxas})
    assert (checks["CUDA libraries"].state, checks["Compiler"].state) == ("ok", state)


@pytest.mark.parametrize(("changes", "extra"), [({}, "cu13"), ({"driver_cuda": (12, 2)}, "cu12")])
def test_a_missing_extra_is_chosen_for_the_driver(changes, extra):
    checks, works = examined(**changes, packages={}, found={}, failed=dict.fromkeys(LIBRARIES, "no module"))
    assert checks["CUDA libraries"].fix.commands == (f"uv pip install --python '/my env/python' '.[{extra}]'",)
    assert [name for name, check in checks.items() if check.state == "problem"] == ["CUDA libraries"]
    assert works == ["recordings"]


def test_a_mac_is_not_told_to_install_what_it_cannot_have():
    diagnosis = diagnose(MachineFacts(system="darwin", python="3.13.0", executable="python"))
    assert [check.name for check in diagnosis.checks if check.fix] == ["Python"]


def test_a_new_numpy_explains_the_failed_kernels():
    found = {name: text for name, text in LIBRARIES.items() if name != "emulator"}
    failed = dict.fromkeys(["emulator", "launch"], "AttributeError")
    checks, works = examined(packages=PACKAGES | {"numpy": "2.5.0rc1"}, found=found, failed=failed)
    assert [check.fix.commands for check in checks.values() if check.fix] == [(f"{PIP} install 'numpy<2.5'",)]
    assert works == ["recordings"]


def test_the_version_limits_are_those_of_the_package():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert any(
        each.startswith("numpy") and each.endswith("<{}.{}".format(*NUMPY_LIMIT)) for each in project["dependencies"]
    )
    assert ">={}.{}.".format(*NUMBA_CUDA) in project["optional-dependencies"]["cu13"][0]
    for name, version in OLDEST_VERSIONS.items():
        for extra in ("cu12", "cu13"):
            assert f"{name}>={'.'.join(map(str, version))};" in " ".join(project["optional-dependencies"][extra])


def test_a_refusal_of_the_counters_costs_only_hardware():
    checks, works = examined(found=TIMED, failed={"counters": "for administrators (ERR_NVGPUCTRPERM)"})
    assert "NVreg_RestrictProfilingToAdminUsers=0" in checks["Counters"].fix.commands[0]
    assert works == ["recordings", "emulator", "gpu"]


@pytest.mark.parametrize(("restricted", "said"), [(True, "restricts"), (False, "every user"), (None, "does not show")])
def test_permission_is_unknown_until_ncu_has_tried(restricted, said):
    checks, _ = examined(found=TIMED, failed={"counters": "ncu is not on PATH"}, counters_restricted=restricted)
    assert checks["Counters"].state == "unknown"
    assert said in checks["Counters"].detail


def test_a_gpu_that_cannot_be_timed_does_not_work():
    checks, works = examined(found=LIBRARIES | {"launch": "H100"}, failed={"timing": "another profiler"})
    assert (checks["CUPTI"].state, checks["CUPTI"].detail) == ("problem", "another profiler")
    assert works == ["recordings", "emulator"]


def test_a_disassembler_that_refuses_the_gpu_costs_only_its_own_figures():
    refusal = 'nvdisasm could not read the kernel: CUDA architecture "SM70" is deprecated. Please use CUDA toolkit 13.0'
    packages, found = PACKAGES | {"cuda-bindings": "12.9"}, TIMED | {"ptxas": "12.9"}
    failure = {"failed": {"disassembly": refusal}, "causes": {"disassembly": "unsupported"}}
    assert "Disassembler" not in examined(gpus=V100, **failure)[0]  # CUDA 13's ptxas is then at fault
    checks, works = examined(gpus=V100, packages=packages, found=found, **failure)
    assert checks["Disassembler"].state == "note"
    assert '"SM70" is deprecated. There will be no SASS' in checks["Disassembler"].detail
    assert "nvdisasm of CUDA 12" in checks["Disassembler"].fix.advice
    assert "gpu" in works


@pytest.mark.parametrize(
    ("card", "said"),
    [
        (Card("X", (14, 0)), "limits that the driver reports"),
        (Card("X", (10, 7)), "arithmetic rates are unknown"),
        (Card("X", (14, 1), integrated=True), "peak bandwidth is unknown"),
    ],
)
def test_what_an_unknown_gpu_loses_is_named(card, said):
    checks, works = examined(gpus=(card,))
    assert checks["GPU limits"].state == "note"
    assert said in checks["GPU limits"].detail
    assert "gpu" in works


def test_silence_from_nvml_is_noted():
    checks, _ = examined(failed={"monitor": "NVML does not give the GPU's clock"})
    assert checks["NVML"].state == "note"


def test_an_old_pathfinder_explains_a_missing_ptxas():
    found = {name: text for name, text in LIBRARIES.items() if name != "ptxas"}
    packages = PACKAGES | {"cuda-pathfinder": "1.8.0", "cuda-core": "0.7.0"}
    checks, _ = examined(packages=packages, found=found, failed={"ptxas": "ptxas was not found"})
    assert {check.fix.commands for check in checks.values() if check.fix} == {
        (f"{PIP} install 'cuda-pathfinder>=1.8.1'",)
    }


@pytest.mark.parametrize(("cause", "advice"), [("stub_driver", "stubs folder"), ("no_device", "Make the GPUs visible")])
def test_the_fix_for_missing_gpus_follows_the_cause_and_not_the_message(cause, advice):
    variables = {"CUDA_VISIBLE_DEVICES": "7"}
    checks, _ = examined(gpus=(), found=LIBRARIES, variables=variables, failed={"gpus": "no"}, causes={"gpus": cause})
    assert advice in checks["GPUs"].fix.advice
