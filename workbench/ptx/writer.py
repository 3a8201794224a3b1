"""Writes a `syntax.Module` as PTX text."""

import os
from collections import defaultdict
from collections.abc import Iterator

from workbench.ptx.syntax import (
    Address,
    Function,
    Group,
    Immediate,
    Instruction,
    Label,
    Module,
    Operand,
    Register,
    Symbol,
    Variable,
)


def write(module: Module) -> str:
    """Write a module as PTX that ptxas accepts."""
    files: dict[str, int] = {}
    lines = [f".version {module.version}", f".target {module.target}", ".address_size 64", ""]
    lines += [_write_header(function) + ";" for function in module.functions.values() if not function.is_entry]
    lines += [_write_variable(variable) + ";" for variable in module.variables]
    for function in module.functions.values():
        if function.body is not None:
            lines += [_write_header(function), "{", *_write_body(function, files), "}"]
    lines += [f'.file {number} "{_escape_path(name)}"' for name, number in files.items()]
    return "\n".join(lines) + "\n"


def write_instruction(instruction: Instruction) -> str:
    """Write an instruction, with its guard and its semicolon."""
    guard = f"@{write_operand(instruction.guard)} " if instruction.guard else ""
    name = ".".join((instruction.opcode, *instruction.modifiers))
    return f"{guard}{name} {', '.join(map(write_operand, instruction.operands))}".rstrip() + ";"


def _write_header(function: Function) -> str:
    if function.is_entry:
        kind = ".visible .entry"
    elif function.body is None:
        kind = ".extern .func"
    else:
        kind = ".func"
    returns = f" ({', '.join(map(_write_variable, function.returns))})" if function.returns else ""
    params = ",".join("\n\t" + _write_variable(param) for param in function.params)
    return "\n".join((f"{kind}{returns} {function.name}({params}\n)", *function.directives))


def _write_body(function: Function, files: dict[str, int]) -> Iterator[str]:
    """Yield the lines between a function's braces, adding each new source file to `files` with its number."""
    by_type = defaultdict(list)
    for name, kind in function.registers.items():
        by_type[kind].append(name)
    yield from (f"\t.reg .{kind} {', '.join(names)};" for kind, names in by_type.items())
    yield from (f"\t{_write_variable(variable)};" for variable in function.variables)
    location = None
    for statement in function.body or ():
        if isinstance(statement, Instruction):
            if statement.location and statement.location != location:
                location = statement.location
                file_number = files.setdefault(location.file, len(files) + 1)
                yield f"\t.loc {file_number} {location.line} 0"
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
        case Address(base, offset):
            return f"[{write_operand(base)}+{offset}]" if offset else f"[{write_operand(base)}]"
        case Group("|", items):
            return "|".join(map(write_operand, items))
        case Group(bracket, items):
            return bracket + ", ".join(map(write_operand, items)) + ("}" if bracket == "{" else ")")


def _escape_path(name: str) -> str:
    """Encode a path for `.file`, with an octal escape for quotes, backslashes and bytes outside printable ASCII."""
    return "".join(
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}" for byte in os.fsencode(name)
    )
