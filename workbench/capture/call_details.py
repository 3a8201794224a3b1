"""What is known of a launch that reaches the driver, which itself knows only bytes.

A parameter's word that lies in an array is taken for a pointer to all of it, inside a struct too. A compiler's adapter
may add names, types and exact extents.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from workbench.capture.call import Argument
from workbench.capture.launch import CapturedKernel, list_words
from workbench.capture.specialisation import Specialisation


@dataclass(frozen=True)
class CallDetails:
    """What a compiler's adapter knows of the launch that it is making."""

    name: str
    signature: str
    params: Sequence[str] = ()  # the name of each parameter
    dtypes: Sequence[str] = ()  # the NumPy type of what each points to, or ""
    arguments: Sequence[Argument] = ()
    array_sizes: Mapping[str, int] = field(default_factory=dict)  # the elements of each array
    host_arrays: Mapping[str, int] = field(default_factory=dict)  # the bytes of those that are copied for the call
    has_tables: bool = True  # whether an array of the program's may have been compiled in
    specialise: Callable[[str], Specialisation] | None = None  # given its entry, describes a Numba's kernel


call_details: ContextVar[Callable[[], CallDetails] | None] = ContextVar("call_details", default=None)


def note_details(captured: CapturedKernel, details: CallDetails) -> None:
    """Add to a kernel a call's array sizes, and the host arrays that were copied for it."""
    for name, size in details.array_sizes.items():
        captured.array_sizes[name] = max(size, captured.array_sizes.get(name, 0))
    if details.host_arrays:
        captured.host_arrays |= details.host_arrays
        captured.host_calls += 1


def find_arguments(
    params: Sequence[bytes], details: CallDetails, find_array: Callable[[int], range | None]
) -> list[Argument]:
    """Return the known arguments, and each other array that a parameter points into."""
    found = list(known := details.arguments)
    for position, param in enumerate(params):
        name = details.params[position] if position < len(details.params) else f"parameter {position + 1}"
        dtype = details.dtypes[position] if position < len(details.dtypes) else ""
        for word in list_words(param):
            if not any(word in argument.addresses for argument in known) and (array := find_array(word)):
                found.append(Argument(name, array, dtype))
    return list(dict.fromkeys(found))
