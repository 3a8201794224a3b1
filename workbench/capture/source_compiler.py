"""The process that compiles edited kernels. It needs no GPU, and never imports the user's modules.

It imports one Numba, through that compiler's own `source_compiler.py`. Each socket that it is then sent gets a forked
child, which answers `CompileRequest`s on it.
"""

import collections
import functools
import pickle
import sys
import warnings
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol, cast

import msgspec

from workbench.capture.editable import CompiledSource, CompileRequest, FunctionText, NumbaParts, UserFunction
from workbench.model.profile import NUMBA, NUMBA_MLIR
from workbench.system.fork_server import serve_forks

_ADAPTERS = {NUMBA: "workbench.capture.numba.source_compiler", NUMBA_MLIR: "workbench.capture.mlir.source_compiler"}


class _Adapter(Protocol):
    """A module of `_ADAPTERS`."""

    PARTS: NumbaParts

    def prepare(self, context: object) -> None: ...

    def compile_device_function(self, jitted: Any, signature: Any) -> None: ...

    def compile_kernel(self, jitted: Any, argument_types: tuple[Any, ...]) -> CompiledSource: ...


def _compile_request(request: CompileRequest, adapter: _Adapter) -> CompiledSource:
    """Define a kernel's functions from their edited source, and compile it."""
    namespaces: list[dict[str, Any]] = [{"__name__": "edited"} for _ in request.functions]
    defined = [_define(*parts) for parts in zip(request.functions, request.texts, namespaces, strict=True)]
    jitted = [adapter.PARTS.dispatcher(function, options) for function, _, options in defined]
    for described, namespace in zip(request.functions, namespaces, strict=True):
        for name, position in described.callees.items():
            _set_dotted(namespace, name, jitted[position])
    for function, (_, signatures, _) in reversed(list(zip(jitted, defined, strict=True))[1:]):
        for signature in signatures:
            adapter.compile_device_function(function, signature)
        if signatures:
            function.disable_compile()
    argument_types = tuple(
        _rearrange(kind, adapter.PARTS.types) if position in request.rearranged else kind
        for position, kind in enumerate(pickle.loads(request.pickled_types))
    )
    return adapter.compile_kernel(jitted[0], argument_types)


def _rearrange(array: Any, types: Any) -> Any:
    """Give the type of an array in column order, or for records that of a namedtuple with an array for each field."""
    if not isinstance(array.dtype, types.Record):
        return array.copy(layout="F")
    fields, readonly = array.dtype.fields, not array.mutable
    arrays = [types.Array(field.type, array.ndim, array.layout, readonly) for field in fields.values()]
    return types.BaseTuple.from_types(arrays, collections.namedtuple("Fields", fields))


def _define(described: UserFunction, text: FunctionText, namespace: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Define a Python function in a namespace with its globals. Return it, its signatures and its options."""
    values, defaults, signatures, options = pickle.loads(described.pickled)
    exec(text.imports, namespace)
    for name, value in values.items():
        _set_dotted(namespace, name, value)
    exec(text.additions, namespace)
    definitions: dict[str, Any] = {}
    exec(text.definition, namespace, definitions)
    function = definitions[described.name]
    function.__defaults__ = defaults
    return function, signatures, options | dict(text.options)


def _set_dotted(namespace: dict[str, Any], name: str, value: object) -> None:
    """Set `name`, or for `physics.RCUT` that attribute of a module that stands in for the user's."""
    *modules, last = name.split(".")
    for module in modules:
        namespace = vars(namespace.setdefault(module, ModuleType(module)))
    namespace[last] = value


def _answer_request(adapter: _Adapter, message: bytes) -> bytes:
    request = msgspec.msgpack.decode(message, type=CompileRequest)
    try:
        answer = _compile_request(request, adapter)
    except Exception as error:
        answer = CompiledSource(error=type(error).__name__)
    return msgspec.msgpack.encode(answer)


def main(descriptor: int, compiler: str, major: int, minor: int) -> None:
    """Compile with this Numba for this compute capability, until the socket is closed."""
    adapter = cast(_Adapter, import_module(_ADAPTERS[compiler]))
    warnings.simplefilter("ignore")
    adapter.prepare(SimpleNamespace(device=SimpleNamespace(compute_capability=(major, minor), id=0)))
    serve_forks(descriptor, functools.partial(_answer_request, adapter))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
