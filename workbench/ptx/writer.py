"""Writes a `syntax.Module` as PTX text."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from workbench.ptx.syntax import (
    Address,
    Expression,
    Function,
    Group,
    Immediate,
    Instruction,
    Label,
    Location,
    Module,
    Operand,
    Register,
    Symbol,
    Variable,
)

_INLINED = "$wb_inlined"  # the name of every inlined function


class _LineTable:
    """Numbers a module's source files, and writes its `.loc` directives."""

    def __init__(self, with_callers: bool) -> None:
        self._with_callers = with_callers
        self._files: dict[str, int] = {}
        self._columns: dict[Location, int] = {}  # `inlined_at` names a caller by its column too, so each has its own

    def write_location(self, location: Location) -> Iterator[str]:
        """Yield the directive for a location, after those of its callers."""
        caller = location.caller if self._with_callers else None
        if caller:
            yield from self.write_location(caller)
        inlined = f", function_name {_INLINED}, inlined_at {self._name(caller)}" if caller else ""
        yield f"\t.loc {self._name(location)}{inlined}"

    def _name(self, location: Location) -> str:
        column = self._columns.setdefault(location, len(self._columns)) if self._with_callers else 0
        return f"{self._files.setdefault(location.file, len(self._files) + 1)} {location.line} {column}"

    def write_end(self) -> Iterator[str]:
        """Yield the directives that the locations refer to."""
        yield from (write_file_directive(number, name) for name, number in self._files.items())
        if any(location.caller for location in self._columns):
            yield f".section .debug_str\n{{\n{_INLINED}:\n.b8 0\n}}"


def write(module: Module, with_callers: bool = False) -> str:
    """Write a module as PTX that ptxas accepts. Text that will be parsed again needs each inlined line's callers."""
    table = _LineTable(with_callers)
    target = ", ".join((module.target, *module.target_options))
    lines = [f".version {module.version}", f".target {target}", ".address_size 64", ""]
    aliases = [text for text in module.directives if text.startswith(".alias")]
    lines += [text for text in module.directives if text not in aliases]
    for function in module.functions.values():
        if not function.is_entry or function.body is None or len(module.functions) > 1:
            lines.append(_write_prototype(function, function.name in module.aliases))
    lines += [_write_variable(variable) + ";" for variable in module.variables]
    for function in module.functions.values():
        if function.body is not None:
            lines += [_write_header(function), "{", *_write_body(function, table), "}"]
    lines += aliases
    lines += table.write_end()
    return "\n".join(lines) + "\n"


def write_instruction(instruction: Instruction) -> str:
    """Write an instruction, with its guard and its semicolon."""
    guard = f"@{write_operand(instruction.guard)} " if instruction.guard else ""
    return f"{guard}{instruction.name} {', '.join(map(write_operand, instruction.operands))}".rstrip() + ";"


def _write_prototype(function: Function, is_alias: bool) -> str:
    """Declare a function, so that code and variables that come before it can name it."""
    if function.is_entry:
        function = replace(function, directives=())
    header = _write_header(function)
    return (header.removeprefix(".extern ") if is_alias else header) + ";"


def _write_header(function: Function) -> str:
    kind = ".entry" if function.is_entry else ".func"
    if function.body is None:
        kind = ".extern " + kind
    elif function.is_entry:
        kind = ".visible " + kind
    returns = f" ({', '.join(map(_write_variable, function.returns))})" if function.returns else ""
    params = ",".join("\n\t" + _write_variable(param) for param in function.params)
    return "\n".join((f"{kind}{returns} {function.name}({params}\n)", *function.directives))


def _write_body(function: Function, table: _LineTable) -> Iterator[str]:
    """Yield the lines between a function's braces."""
    by_type = defaultdict(list)
    parameters = {variable.name for variable in function.params + function.returns}
    for name, kind in function.registers.items():
        if name not in parameters:
            by_type[kind].append(name)
    yield from (f"\t.reg .{kind} {', '.join(names)};" for kind, names in by_type.items())
    yield from (f"\t{_write_variable(variable)};" for variable in function.variables)
    location = None
    for position, statement in enumerate(function.body or ()):
        if isinstance(statement, Instruction):
            if statement.location and statement.location != location:
                location = statement.location
                yield from table.write_location(location)
            if statement.opcode == "brx":
                index, targets = statement.operands
                yield f"$wb_targets{position}: .branchtargets {write_operand(targets)[1:-1]};"
                statement = replace(statement, operands=(index, Symbol(f"$wb_targets{position}")))
            yield "\t" + write_instruction(statement)
        elif isinstance(statement, Label):
            yield f"{statement.name}:"
        else:
            yield "\t" + statement.text


def _write_variable(variable: Variable) -> str:
    words = []
    if variable.linkage:
        words.append(f".{variable.linkage}")
    words.append(f".{variable.space}")
    if variable.align:
        words.append(f".align {variable.align}")
    words.append(f".{variable.type}")
    if variable.attributes:
        words.append(variable.attributes)
    if variable.count is None:
        words.append(variable.name)
    else:
        words.append(f"{variable.name}[{variable.count or ''}]")
    if variable.initializer:
        words.append(f"= {variable.initializer}")
    return " ".join(words)


def write_operand(operand: Operand) -> str:
    """Write an operand as it appears in an instruction."""
    match operand:
        case Register(name, negated):
            return "!" + name if negated else name
        case Immediate(text):
            return text
        case Symbol(name, offset):
            return f"{name}+{offset}" if offset else name
        case Address(base, offset, coordinates):
            place = f"{write_operand(base)}+{offset}" if offset else write_operand(base)
            return f"[{', '.join((place, *map(write_operand, coordinates)))}]"
        case Expression(parts):
            return "".join(part if isinstance(part, str) else write_operand(part) for part in parts)
        case Group("|", items):
            return "|".join(map(write_operand, items))
        case Group(bracket, items):
            return bracket + ", ".join(map(write_operand, items)) + ("}" if bracket == "{" else ")")


def write_vector(names: Iterable[str]) -> str:
    """Write registers as one vector operand."""
    return "{" + ", ".join(names) + "}"


def write_file_directive(number: int, path: str) -> str:
    """Write the directive that gives a source file its number."""
    return f'.file {number} "{_escape_path(path)}"'


def _escape_path(name: str) -> str:
    """Encode a path for `.file`, with an octal escape for quotes, backslashes and bytes outside printable ASCII."""
    return "".join(
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}" for byte in os.fsencode(name)
    )
