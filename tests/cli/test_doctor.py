import json
import shutil
import subprocess

import pytest

from workbench.doctor import examine, probes
from workbench.doctor.facts import Card, ProbeResult
from workbench.model.errors import Unsupported

# A CUDA 12.4 driver with one V100, which can be listed and nothing more.
DRIVER = r"""
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuInit(int flags) {
    char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (getenv("FAKE_CRASH")) abort();
    if (getenv("FAKE_HANG")) pause();
    return visible && !*visible ? 100 : 0;
}
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Tesla [V100]"); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 75 ? 7 : 0; return 0; }
"""


@pytest.fixture
def fake_driver(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_the_emulator_works_though_the_simulator_is_left_on(call, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    status, out, _ = call("doctor", "--format", "json", "--via", "env CUDA_VISIBLE_DEVICES=")
    report = json.loads(out)
    assert status == 0
    assert report["works"] == {"recordings": True, "emulator": True, "gpu": False, "hardware": False}
    assert report["findings"]["variables"] == {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "1"}
    assert report["checks"][-1]["fix"]["commands"] == ["unset NUMBA_ENABLE_CUDASIM"]


def test_the_driver_and_its_gpus_are_listed(call, fake_driver):
    _, out, _ = call("doctor")
    assert "runs CUDA 12.4" in out
    assert "0: Tesla [V100] (compute capability 7.0)" in out
    assert "no   Times and counts on the GPU" in out


def test_the_disassembler_is_tried_on_code_for_the_gpu(monkeypatch):
    monkeypatch.setattr(probes, "gpus", lambda: [Card("T4", (7, 5))])
    assert probes.disassembly() == "T4"
    monkeypatch.setattr(probes, "gpus", lambda: [Card("L4", (8, 9))])
    monkeypatch.setattr("workbench.ptx.nvdisasm.find_disassemblers", lambda: ["false"])
    with pytest.raises(Unsupported, match=r"^nvdisasm could not read"):
        probes.disassembly()


def test_hidden_gpus_are_explained(call, fake_driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    _, out, _ = call("doctor")
    assert "CUDA_VISIBLE_DEVICES is empty" in out
    assert "\n    unset CUDA_VISIBLE_DEVICES\n" in out
    assert examine._run_probe_process("gpus", 60).cause == "no_device"


@pytest.mark.parametrize(("fault", "limit_s", "said"), [("CRASH", 60, "crashed: Abort"), ("HANG", 1, "no answer in 1")])
def test_a_probe_fails_alone(fake_driver, monkeypatch, fault, limit_s, said):
    monkeypatch.setenv(f"FAKE_{fault}", "1")
    assert said in examine._run_probe_process("gpus", limit_s).error
    assert examine._run_probe_process("driver", 60) == ProbeResult([12, 4])


def test_a_python_without_gpuwb_is_bad_usage(call):
    status, out, err = call("doctor", "--python", "false")
    assert (status, out) == (2, "")
    assert "cannot examine" in err


def test_the_counters_probe_hands_its_kernel_to_ncu(device, monkeypatch, tmp_path):
    ncu = tmp_path / "ncu"
    ncu.write_text("#!/bin/sh\ngrep -aq _number && echo '==ERROR== ERR_NVGPUCTRPERM'; exit 1\n")
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(probes, "_open_device", lambda _: device)
    with pytest.raises(Unsupported, match="ERR_NVGPUCTRPERM"):
        probes.counters()


@pytest.mark.gpu
def test_a_gpu_works(call):
    report = json.loads(call("doctor", "--format", "json")[1])
    assert report["works"]["gpu"], report["checks"]
    assert [check for check in report["checks"] if check["state"] == "problem"] == []
