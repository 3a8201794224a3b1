"""Makes a module's `printf` print nothing."""

import dataclasses

from workbench.ptx.parser import parse
from workbench.ptx.syntax import Module

_SILENT_VPRINTF = """
.version 8.0
.target sm_70
.address_size 64
.func (.param .b32 result) vprintf(.param .b64 format, .param .b64 arguments) {
    st.param.b32 [result], 0;
    ret;
}
"""


def silence_printf(module: Module) -> Module:
    """Put a function that only returns 0 in the place of the driver's `vprintf`."""
    if "vprintf" not in module.functions:
        return module
    return dataclasses.replace(module, functions=module.functions | parse(_SILENT_VPRINTF).functions)
