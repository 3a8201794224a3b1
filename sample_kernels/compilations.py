"""The kernels that each run of a sample compiles, so that the screen can have them compiled ahead on other cores.

A kernel that is missing here is compiled when its run needs it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Compilation(NamedTuple):
    """A call of a function in a sample's module that returns a kernel."""

    module: str
    function: str
    arguments: tuple[Any, ...]
    signature: str | None = None  # unless the kernel's decorator has one


def list_compilations(sample: str, params: Mapping[str, Any]) -> list[Compilation]:
    """List the kernels of one run of a sample."""
    match sample:
        case "monte-carlo":
            module, precision = "sample_kernels.monte_carlo", params["precision"]
            return [
                Compilation(module, "make_pair_energies", (precision, params["max_registers"], params["positions"])),
                Compilation(module, "make_accept_or_reject", (precision,)),
            ]
        case "black-scholes":
            options = params["arithmetic"], params["items"]
            return [Compilation("sample_kernels.black_scholes", "make_kernel", options, "(float32[::1],) * 5")]
        case "aos-soa":
            options = params["layout"], params["fields"] if params["read"] == "all" else 1
            return [Compilation("sample_kernels.aos_soa", "make_kernel", options, "int32[::1], int32[:, ::1]")]
    return []
