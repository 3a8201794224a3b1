"""What `gpuwb doctor` found on a machine, and what it concludes."""

from typing import Literal

from msgspec import Struct

State = Literal["ok", "note", "problem", "unknown"]

COMPILER = ("nvvm", "nvrtc", "nvJitLink", "ptxas", "nvdisasm")  # its parts, each with a probe
VARIABLES = ("CUDA_VISIBLE_DEVICES", "NUMBA_ENABLE_CUDASIM")
# CUDA 12's packages have other names, so installing them would leave these to be found first.
CUDA_13_PACKAGES = (
    "nvidia-cuda-cccl",
    "nvidia-cuda-crt",
    "nvidia-cuda-cupti",
    "nvidia-cuda-nvcc",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-runtime",
    "nvidia-nvjitlink",
    "nvidia-nvvm",
)
PACKAGES = (
    "gpuwb",
    "pip",
    "numpy",
    "numba",
    "numba-cuda",
    "cuda-bindings",
    "cuda-core",
    "cuda-pathfinder",
    *CUDA_13_PACKAGES,
)


class Card(Struct, frozen=True):
    name: str
    compute_capability: tuple[int, int]
    integrated: bool = False


class MachineFacts(Struct, frozen=True, kw_only=True):
    """A probe is in `found` or in `failed`, or in neither if what it needs is missing."""

    system: str  # as `sys.platform`
    python: str
    executable: str
    variables: dict[str, str] = {}
    packages: dict[str, str] = {}
    driver_present: bool = False
    driver_cuda: tuple[int, int] | None = None  # the newest CUDA that it runs
    gpus: tuple[Card, ...] = ()
    counters_restricted: bool | None = None  # the driver's own setting
    found: dict[str, str] = {}
    failed: dict[str, str] = {}


class Fix(Struct, frozen=True):
    advice: str
    commands: tuple[str, ...] = ()


class DoctorCheck(Struct, frozen=True):
    name: str
    state: State
    detail: str
    fix: Fix | None = None


class Ability(Struct, frozen=True):
    name: str
    description: str
    works: bool


class Diagnosis(Struct, frozen=True):
    checks: tuple[DoctorCheck, ...]
    abilities: tuple[Ability, ...]
