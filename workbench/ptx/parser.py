"""Parses PTX text into a `syntax.Module`."""

import os
import re
from dataclasses import dataclass, field, replace

from workbench.model.errors import Unsupported
from workbench.ptx.syntax import (
    SPACES,
    TYPE_BYTES,
    Address,
    Directive,
    Function,
    Group,
    Immediate,
    Instruction,
    Label,
    Location,
    Module,
    Operand,
    Register,
    Statement,
    Symbol,
    Variable,
    rename_in_statement,
)

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_FILE = re.compile(r'^[ \t]*\.file\s+(\d+)\s+"((?:[^"\\\n]|\\[0-3][0-7]{2}|\\[\\"tnrbf])*)"', re.MULTILINE)
_WHITESPACE = re.compile(r"[\s\0]*")
_LINE_DIRECTIVE = re.compile(r"\.(version|target|address_size|file|loc)\b([^\n]*)")
_SECTION = re.compile(r"\.section\b[^{]*\{[^}]*\}")
_HEADER = re.compile(
    rf"(?:\.(?:visible|extern|weak)\s+)?\.(entry|func)\s*(?:\(([^()]*)\)\s*)?({_NAME})\s*(?:\(([^()]*)\))?([^{{;]*)([{{;])"
)
_LABEL = re.compile(rf"({_NAME})\s*:(?!:)(?!\s*\.callprototype)")
_STATEMENT = re.compile(r"([^;]*);")
_LOC = re.compile(r"\s*(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_DECLARATION = re.compile(rf"((?:\.\w+(?:\(\.\w+\)|\s+\d+)?\s*)++)({_NAME}[^=]*)(?:=\s*(.*))?", re.DOTALL)
_DECLARATOR = re.compile(rf"\s*({_NAME})\s*(?:<(\d+)>|\[(\d*)\])?\s*")
_INSTRUCTION = re.compile(rf"(?:@(!?)({_NAME})\s+)?([a-z]\w*)((?:\.[\w:]+)*)\s*(.*)", re.DOTALL)
_NUMBER = r"-?(?:0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}|0[xX][\da-fA-F]+U?|0[bB][01]+U?|\d+\.?\d*(?:[eE][-+]?\d+)?U?)"
_TOKEN = re.compile(rf"{_NUMBER}|!?{_NAME}(?:\.[xyzw]\b)?|\S")
_CLOSING = {"{": "}", "(": ")"}


def parse(text: str) -> Module:
    """Parse one module, or several joined end to end, as Numba gives them under `debug=True`."""
    return _Parser(_COMMENT.sub(_remove_comment, text)).read_module()


def _remove_comment(match: re.Match[str]) -> str:
    """Replace a comment with its line breaks, so that errors name the right line. A quoted string is kept."""
    if match[1]:
        return match[1]
    return "\n" * match[0].count("\n")


def parse_instructions(text: str, registers: dict[str, str], location: Location | None) -> list[Statement]:
    """Parse a snippet of labels and instructions, given the type of each register."""
    parser = _Parser(text + "}")
    parser.declared, parser.location = registers, location
    return list(parser.read_body(Function("", False, ())).body or ())


@dataclass
class _Scope:
    """A nested `{ }` in a function. Its names get a suffix, so that they stay unique once scopes are flattened."""

    suffix: str
    start: int  # the position of its first statement in the function's body
    names: set[str] = field(default_factory=set)  # those declared in it, spelt as in `_Parser.declared`


class _Parser:
    """A cursor in PTX text that has no comments. The `read_` methods consume what they return."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self.files: dict[str, str] = {}
        self.location: Location | None = None
        self.locations: dict[tuple[str, ...], Location] = {}
        self.registers: dict[str, str] = {}  # those in use
        self.declared: dict[str, str] = {}  # by name, or for `%r<9>` by `%r<`
        self.scopes: list[_Scope] = []  # the nested `{ }` that are open, innermost last
        self.scope_count = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Match a pattern at the cursor, and move past it if it matches."""
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def peek(self) -> str:
        """Skip whitespace and return the next character, or "" at the end."""
        self.take(_WHITESPACE)
        return self.text[self.position : self.position + 1]

    def make_error(self, what: str) -> Unsupported:
        """Make the error for text that cannot be parsed at the cursor."""
        line = self.text.count("\n", 0, self.position) + 1
        return Unsupported(f"cannot read line {line} of the PTX: {' '.join(what[:200].split())[:80]}")

    def read_statement(self) -> str:
        """Read up to the next semicolon."""
        if match := self.take(_STATEMENT):
            return match[1].strip()
        raise self.make_error("it ends in the middle of a statement")

    def read_module(self) -> Module:
        """Read the whole text."""
        header: dict[str, str] = {}
        variables: dict[str, Variable] = {}
        functions: dict[str, Function] = {}
        while self.peek():
            if match := self.take(_LINE_DIRECTIVE):
                header[match[1]] = match[2].split(",")[0].strip()
                if match[1] == "version":
                    self.files = self.find_source_files()
            elif match := self.take(_HEADER):
                function = self.read_function(match)
                if function.body is not None or function.name not in functions:
                    functions[function.name] = function
            elif self.take(_SECTION):
                continue  # debug information
            else:
                text = self.read_statement()
                if not text.startswith(".pragma"):
                    variables |= {variable.name: variable for variable in self.declare(text)}
        if "version" not in header or "target" not in header:
            raise self.make_error("it has no .version or .target")
        return Module(header["version"], header["target"], tuple(variables.values()), functions)

    def find_source_files(self) -> dict[str, str]:
        """Look ahead for the paths that `.file` gives to numbers. Each of several joined modules has its own."""
        end = self.text.find("\n.version", self.position)
        if end < 0:
            end = len(self.text)
        return {number: _unescape_path(path) for number, path in _FILE.findall(self.text, self.position, end)}

    def read_function(self, header: re.Match[str]) -> Function:
        """Read the rest of a function whose header has just been matched."""
        self.registers, self.declared, self.location = {}, {}, None
        kind, return_list, name, param_list, directive_text, ending = header.groups()
        returns, params = self.declare_parameters(return_list), self.declare_parameters(param_list)
        directives = tuple("." + " ".join(text.split()) for text in directive_text.split(".")[1:])
        function = Function(name, kind == "entry", params, returns, directives=directives)
        return self.read_body(function) if ending == "{" else function

    def declare_parameters(self, text: str | None) -> tuple[Variable, ...]:
        """Declare each item in a function's list of parameters or results."""
        variables = []
        for declaration in (text or "").split(","):
            if declaration.strip():
                variables += self.declare(declaration)
        return tuple(variables)

    def read_body(self, function: Function) -> Function:
        """Read a function's statements, up to its closing brace, and flatten their scopes."""
        body: list[Statement] = []
        variables: list[Variable] = []
        while (character := self.peek()) != "}" or self.scopes:
            if character == "{":
                self.position += 1
                self.scope_count += 1
                self.scopes.append(_Scope(f"_s{self.scope_count}", len(body)))
            elif character == "}":
                self.position += 1
                scope = self.scopes.pop()
                body[scope.start :] = _localise_labels(body[scope.start :], scope.suffix)
            elif match := self.take(_LINE_DIRECTIVE):
                self.set_location(match[2])
            elif match := self.take(_LABEL):
                body.append(Label(match[1]))
            else:
                text = self.read_statement()
                if text.startswith(".pragma") or ".callprototype" in text:
                    body.append(Directive(text + ";"))
                elif character == ".":
                    variables += self.declare(text)
                elif text:
                    body.append(self.parse_instruction(text))
        self.position += 1
        return replace(function, registers=self.registers, variables=tuple(variables), body=tuple(body))

    def set_location(self, text: str) -> None:
        """Take the source line of the instructions that follow from the operands of a `.loc`."""
        match = _LOC.match(text)
        if not match:
            raise self.make_error(".loc" + text)
        caller = None
        if match[4]:
            caller = self.locations.get(match.group(4, 5, 6)) or Location(self.files.get(match[4], ""), int(match[5]))
        location = Location(self.files.get(match[1], ""), int(match[2]), caller)
        self.locations[match.group(1, 2, 3)] = location
        if location.line:  # line 0 marks compiler glue, which stays with the line before it
            self.location = location

    def declare(self, text: str) -> list[Variable]:
        """Record the registers, and return the variables, that a declaration introduces."""
        match = _DECLARATION.fullmatch(text.strip())
        words = re.findall(r"\.(\w+)", match[1]) if match else []
        space = next((word for word in words if word in (*SPACES, "reg")), None)
        kind = next((word for word in words if word in TYPE_BYTES), None)
        if not match or not space or not kind or "v2" in words or "v4" in words:
            raise self.make_error(text)
        qualifiers, pointer, pointee = match[1].partition(".ptr")
        align = re.search(r"\.align\s+(\d+)", qualifiers)
        linkage = words[0] if words[0] in ("extern", "visible", "weak", "common") else ""
        variables = []
        for declarator in match[2].split(","):
            parts = _DECLARATOR.fullmatch(declarator)
            if not parts:
                raise self.make_error(text)
            name, register_count, array_length = parts.groups()
            key = name + "<" if register_count else name
            suffix = ""
            if self.scopes:
                self.scopes[-1].names.add(key)
                suffix = self.scopes[-1].suffix
            if space == "reg":
                self.declared[key + suffix] = kind
                continue
            count = None if array_length is None else int(array_length or 0)
            alignment = int(align[1]) if align else None
            attributes = (pointer + pointee).strip()
            variables.append(Variable(space, kind, key + suffix, alignment, count, match[3], linkage, attributes))
        return variables

    def parse_instruction(self, text: str) -> Instruction:
        """Parse one instruction, given without its semicolon."""
        match = _INSTRUCTION.fullmatch(text)
        if not match:
            raise self.make_error(text)
        negation, predicate, opcode, modifiers, operand_text = match.groups()
        guard = Register(self.resolve_name(predicate).name, bool(negation)) if predicate else None
        tokens = ["", *reversed(_TOKEN.findall(operand_text))]  # a stack, in which "" marks the end
        try:
            operands = self.read_operands(tokens, "")
        except (IndexError, ValueError, RecursionError):
            raise self.make_error(text) from None
        return Instruction(opcode, tuple(modifiers.split(".")[1:]), operands, guard, self.location)

    def read_operands(self, tokens: list[str], closing: str) -> tuple[Operand, ...]:
        """Pop a comma-separated list of operands, and the token that closes it."""
        items: list[Operand] = []
        while tokens[-1] != closing:
            if items and tokens.pop() != ",":
                raise ValueError
            item = self.read_operand(tokens)
            if tokens[-1] == "|":
                tokens.pop()
                item = Group("|", (item, self.read_operand(tokens)))
            items.append(item)
        tokens.pop()
        return tuple(items)

    def read_operand(self, tokens: list[str]) -> Operand:
        """Pop one operand."""
        token = tokens.pop()
        if token in _CLOSING:
            return Group(token, self.read_operands(tokens, _CLOSING[token]))
        if token == "[":
            base, offset = self.parse_atom(tokens.pop()), _read_offset(tokens)
            if tokens.pop() != "]":
                raise ValueError
            return Address(base, offset)
        atom = self.parse_atom(token)
        return Symbol(atom.name, _read_offset(tokens)) if isinstance(atom, Symbol) else atom

    def parse_atom(self, token: str) -> Register | Symbol | Immediate:
        """Parse a token that is a register, a symbol or a number."""
        if token[0] == "!":
            return Register(self.resolve_name(token[1:]).name, negated=True)
        if token.lstrip("-")[0].isdigit():
            return Immediate(token)
        if not token[0].isalpha() and token[0] not in "_$%":
            raise ValueError
        return self.resolve_name(token)

    def resolve_name(self, name: str) -> Register | Symbol:
        """Find what a name means in the scopes that are open, and record a register as being in use."""
        family = name.rstrip("0123456789") + "<"
        suffix = ""
        for scope in self.scopes:  # the innermost has the last word
            if name in scope.names or family in scope.names:
                suffix = scope.suffix
        kind = self.declared.get(name + suffix)
        if not kind and name[-1].isdigit():
            kind = self.declared.get(family + suffix)
        if kind:
            self.registers[name + suffix] = kind
            return Register(name + suffix)
        if name[0] == "%" or name == "_":  # a special register, or the sink
            return Register(name)
        return Symbol(name + suffix)


def _read_offset(tokens: list[str]) -> int:
    """Pop the `+8` or `-8` that may follow a base address. Return 0 if there is none."""
    if tokens[-1] == "+":
        tokens.pop()
    elif not tokens[-1].startswith("-"):
        return 0
    return int(Immediate(tokens.pop()).value)


def _localise_labels(body: list[Statement], suffix: str) -> list[Statement]:
    """Give a scope's labels unique names, since inline assembly repeats them."""
    names = {statement.name: statement.name + suffix for statement in body if isinstance(statement, Label)}
    return [rename_in_statement(statement, names) for statement in body] if names else body


def _unescape_path(name: str) -> str:
    """Decode the path in a `.file`, which is written as in C, with an octal escape for each byte outside ASCII."""
    return os.fsdecode(os.fsencode(name).decode("unicode_escape").encode("latin-1"))
