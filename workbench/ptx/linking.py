"""Links modules of PTX into one, as a linker does with their binaries."""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.ptx.parser import parse
from workbench.ptx.syntax import Function, Module, Register, Symbol, Variable, iter_leaves, rename_in_statement
from workbench.ptx.writer import write

_NAME = re.compile(r"[A-Za-z_$][\w$]*")
_SYMBOL = re.compile(r"(?<![\w$.])[A-Za-z_$]")  # in an initialiser, where a number such as 0f3F800000 also has letters
_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_PUBLIC_FUNCTION = re.compile(rf"\.(visible|weak|extern)\s+\.(?:entry|func)\s*(?:\([^()]*\)\s*)?({_NAME.pattern})")

_parse_cached = functools.lru_cache(maxsize=4)(parse)


def link(texts: Sequence[str]) -> str:
    """Join modules, of which the first gives the target. A symbol that none of them defines stays `.extern`."""
    texts = list(dict.fromkeys(texts))
    if len(texts) == 1:
        return texts[0]
    modules = [parse(text) for text in texts]
    uses = Counter(name for module in modules for name in _list_symbols(module))
    variables: dict[str, Variable] = {}
    functions: dict[str, Function] = {}
    strong_functions: set[str] = set()
    for number, (text, module) in enumerate(zip(texts, modules, strict=True)):
        linkages = {match[2]: match[1] for match in _PUBLIC_FUNCTION.finditer(text)}
        public = linkages.keys() | {variable.name for variable in module.variables if variable.linkage}
        new_names = {name: f"{name}${number}" for name in _list_symbols(module) - public if uses[name] > 1}
        for variable in module.variables:
            variable = _rename_variable(variable, new_names)
            if variable.name not in variables or _rank(variable) > _rank(variables[variable.name]):
                variables[variable.name] = variable
        for function in module.functions.values():
            function = _rename_function(function, new_names)
            if function.body is None:
                functions.setdefault(function.name, function)
            elif function.name not in strong_functions:
                functions[function.name] = function
                if linkages.get(function.name) != "weak":
                    strong_functions.add(function.name)
    version = max((module.version for module in modules), key=lambda text: tuple(map(int, text.split("."))))
    pragmas = dict.fromkeys(text for module in modules for text in module.directives if text.startswith(".pragma"))
    linked = Module(version, modules[0].target, tuple(variables.values()), functions, tuple(pragmas))
    return write(linked, with_callers=True)


def list_ptx_entries(ptx: str) -> list[str]:
    """List the names of a module's kernels, without parsing it."""
    return _ENTRY.findall(ptx)


def keep_kernel(ptx: str, entry: str) -> str:
    """Return the PTX that one kernel needs, without the others."""
    if len(list_ptx_entries(ptx)) == 1:
        return ptx
    return write(extract_kernel(_parse_cached(ptx), entry), with_callers=True)


def extract_kernel(module: Module, entry: str) -> Module:
    """Return a module with only one kernel, and the functions and variables that it uses.

    One that calls through pointers stays whole, since any function may be called.
    """
    variables, used = {variable.name: variable for variable in module.variables}, [entry]
    for name in used:  # which grows
        found: set[str] = set()
        if name in module.functions:
            for instruction in module.functions[name].instructions:
                if instruction.opcode == "call" and any(isinstance(item, Register) for item in instruction.operands):
                    return module
                leaves = (leaf for operand in instruction.operands for leaf in iter_leaves(operand))
                found.update(leaf.name for leaf in leaves if isinstance(leaf, Symbol))
        elif name in variables:
            found.update(_NAME.findall(variables[name].initializer or ""))
        used += found.difference(used)
    return replace(
        module,
        variables=tuple(variable for variable in module.variables if variable.name in used),
        functions={name: function for name, function in module.functions.items() if name in used},
    )


def list_plain_variables(module: Module) -> list[Variable]:
    """List the global and constant variables that the host may set or read.

    One that starts as a pointer to another is left out: the driver sets it, to an address of the process that loads it.
    """
    return [
        variable
        for variable in module.variables
        if variable.space in ("global", "const") and not _SYMBOL.search(variable.initializer or "")
    ]


def _list_symbols(module: Module) -> set[str]:
    """List the names of a module's functions and of its variables that outlast a call."""
    inner = [variable for function in module.functions.values() for variable in function.variables]
    lasting = [variable for variable in inner if variable.space not in ("param", "local")]
    return {*module.functions, *(variable.name for variable in (*module.variables, *lasting))}


def _rank(variable: Variable) -> int:
    """Rank the declarations of one variable: a definition beats a weak one, which beats `.extern`."""
    return {"extern": 0, "weak": 1, "common": 1}.get(variable.linkage, 2)


def _rename_variable(variable: Variable, names: Mapping[str, str]) -> Variable:
    """Rename a variable, and the symbols whose addresses it starts with."""
    initializer = variable.initializer and _NAME.sub(lambda name: names.get(name[0], name[0]), variable.initializer)
    return replace(variable, name=names.get(variable.name, variable.name), initializer=initializer)


def _rename_function(function: Function, names: Mapping[str, str]) -> Function:
    """Rename a function, and the symbols that it declares and uses."""
    if not names:
        return function
    return replace(
        function,
        name=names.get(function.name, function.name),
        variables=tuple(_rename_variable(variable, names) for variable in function.variables),
        body=function.body and tuple(rename_in_statement(statement, names) for statement in function.body),
    )
