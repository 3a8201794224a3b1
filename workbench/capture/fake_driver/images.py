"""Finds the PTX of a module that a program loads. The emulator cannot run a binary itself."""

import ctypes
from typing import Any

from workbench.capture.fake_driver.errors import refuse
from workbench.capture.fake_driver.memory import find_host_address
from workbench.capture.kernel_sources import KernelSource
from workbench.capture.linked_cubins import find_registered_source
from workbench.model.profile import OWN_PTX
from workbench.system.elf import ELF_MAGIC, read_elf_image

_FATBIN_MAGIC = bytes.fromhex("50ed55ba")


def find_source(image: Any) -> KernelSource:
    """Return the source of an image, which is given by its address or as bytes."""
    address = find_host_address(image)
    start = ctypes.string_at(address, len(ELF_MAGIC))
    if start not in (ELF_MAGIC, _FATBIN_MAGIC):
        return KernelSource(OWN_PTX, ctypes.string_at(address).decode)
    if start == _FATBIN_MAGIC or not (source := find_registered_source(read_elf_image(address))):
        refuse("loading a binary whose PTX it has not seen")
    return source
