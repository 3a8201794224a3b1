"""PTX text to `syntax.Module`."""

import os
import re
from dataclasses import replace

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
    renamed,
)

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_FILE = re.compile(r'^[ \t]*\.file\s+(\d+)\s+"((?:[^"\\\n]|\\[0-3][0-7]{2}|\\[\\"tnrbf])*)"', re.MULTILINE)
_SPACE = re.compile(r"[\s\0]*")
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
    return _Parser(_COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)).module()


def parse_instructions(text: str, registers: dict[str, str], location: Location | None) -> list[Statement]:
    """Parse a snippet of labels and instructions, given the type of each register."""
    parser = _Parser(text + "}")
    parser.declared, parser.location = registers, location
    return list(parser.body(Function("", False, ())).body or ())


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self.files: dict[str, str] = {}
        self.location: Location | None = None
        self.locations: dict[tuple[str, ...], Location] = {}
        self.registers: dict[str, str] = {}  # those in use
        self.declared: dict[str, str] = {}  # by name, or for `%r<9>` by `%r<`
        self.scopes: list[dict[str, str]] = []  # the unique suffix of each name declared in a nested scope
        self.scope_count = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def peek(self) -> str:
        self.take(_SPACE)
        return self.text[self.position : self.position + 1]

    def error(self, what: str) -> Unsupported:
        line = self.text.count("\n", 0, self.position) + 1
        return Unsupported(f"cannot read line {line} of the PTX: {' '.join(what[:200].split())[:80]}")

    def statement(self) -> str:
        if match := self.take(_STATEMENT):
            return match[1].strip()
        raise self.error("it ends in the middle of a statement")

    def module(self) -> Module:
        header: dict[str, str] = {}
        variables: dict[str, Variable] = {}
        functions: dict[str, Function] = {}
        while self.peek():
            if match := self.take(_LINE_DIRECTIVE):
                header[match[1]] = match[2].split(",")[0].strip()
                if match[1] == "version":
                    end = self.text.find("\n.version", self.position)
                    found = _FILE.findall(self.text, self.position, len(self.text) if end < 0 else end)
                    self.files = {number: _unescaped(name) for number, name in found}
            elif match := self.take(_HEADER):
                function = self.function(match)
                if function.body is not None or function.name not in functions:
                    functions[function.name] = function
            elif not self.take(_SECTION) and not (text := self.statement()).startswith(".pragma"):
                variables |= {variable.name: variable for variable in self.declare(text)}
        if "version" not in header or "target" not in header:
            raise self.error("it has no .version or .target")
        return Module(header["version"], header["target"], tuple(variables.values()), functions)

    def function(self, header: re.Match[str]) -> Function:
        self.registers, self.declared, self.location = {}, {}, None
        returns, params = (
            tuple(variable for text in (group or "").split(",") if text.strip() for variable in self.declare(text))
            for group in (header[2], header[4])
        )
        directives = tuple("." + " ".join(text.split()) for text in header[5].split(".")[1:])
        function = Function(header[3], header[1] == "entry", params, returns, directives=directives)
        return self.body(function) if header[6] == "{" else function

    def body(self, function: Function) -> Function:
        body: list[Statement] = []
        variables: list[Variable] = []
        starts: list[int] = []
        while (character := self.peek()) != "}" or self.scopes:
            if character == "{":
                self.position += 1
                self.scope_count += 1
                self.scopes.append({"": f"_s{self.scope_count}"})
                starts.append(len(body))
            elif character == "}":
                self.position += 1
                start = starts.pop()
                body[start:] = _localise_labels(body[start:], self.scopes.pop()[""])
            elif match := self.take(_LINE_DIRECTIVE):
                self.locate(match[2])
            elif match := self.take(_LABEL):
                body.append(Label(match[1]))
            elif (text := self.statement()).startswith(".pragma") or ".callprototype" in text:
                body.append(Directive(text + ";"))
            elif character == ".":
                variables += self.declare(text)
            elif text:
                body.append(self.instruction(text))
        self.position += 1
        return replace(function, registers=self.registers, variables=tuple(variables), body=tuple(body))

    def locate(self, text: str) -> None:
        match = _LOC.match(text)
        if not match:
            raise self.error(".loc" + text)
        caller = None
        if match[4]:
            caller = self.locations.get(match.group(4, 5, 6)) or Location(self.files.get(match[4], ""), int(match[5]))
        location = self.locations[match.group(1, 2, 3)] = Location(self.files.get(match[1], ""), int(match[2]), caller)
        if location.line:  # line 0 marks compiler glue, which stays with the line before it
            self.location = location

    def declare(self, text: str) -> list[Variable]:
        """Record the registers, and return the variables, that a declaration introduces."""
        match = _DECLARATION.fullmatch(text.strip())
        words = re.findall(r"\.(\w+)", match[1]) if match else []
        space = next((word for word in words if word in (*SPACES, "reg")), None)
        kind = next((word for word in words if word in TYPE_BYTES), None)
        if not match or not space or not kind or "v2" in words or "v4" in words:
            raise self.error(text)
        qualifiers, pointer, pointee = match[1].partition(".ptr")
        align = re.search(r"\.align\s+(\d+)", qualifiers)
        linkage = words[0] if words[0] in ("extern", "visible", "weak", "common") else ""
        variables = []
        for declarator in match[2].split(","):
            parts = _DECLARATOR.fullmatch(declarator)
            if not parts:
                raise self.error(text)
            key = parts[1] + "<" if parts[2] else parts[1]
            suffix = self.scopes[-1].setdefault(key, self.scopes[-1][""]) if self.scopes else ""
            if space == "reg":
                self.declared[key + suffix] = kind
                continue
            count = None if parts[3] is None else int(parts[3] or 0)
            alignment = int(align[1]) if align else None
            attributes = (pointer + pointee).strip()
            variables.append(Variable(space, kind, key + suffix, alignment, count, match[3], linkage, attributes))
        return variables

    def instruction(self, text: str) -> Instruction:
        match = _INSTRUCTION.fullmatch(text)
        if not match:
            raise self.error(text)
        guard = Register(self.name(match[2]).name, bool(match[1])) if match[2] else None
        tokens = ["", *reversed(_TOKEN.findall(match[5]))]
        try:
            operands = self.operands(tokens, "")
        except (IndexError, ValueError, RecursionError):
            raise self.error(text) from None
        return Instruction(match[3], tuple(match[4].split(".")[1:]), operands, guard, self.location)

    def operands(self, tokens: list[str], closing: str) -> tuple[Operand, ...]:
        items: list[Operand] = []
        while tokens[-1] != closing:
            if items and tokens.pop() != ",":
                raise ValueError
            item = self.operand(tokens)
            if tokens[-1] == "|":
                tokens.pop()
                item = Group("|", (item, self.operand(tokens)))
            items.append(item)
        tokens.pop()
        return tuple(items)

    def operand(self, tokens: list[str]) -> Operand:
        token = tokens.pop()
        if token in _CLOSING:
            return Group(token, self.operands(tokens, _CLOSING[token]))
        if token == "[":
            base, offset = self.atom(tokens.pop()), _offset(tokens)
            if tokens.pop() != "]":
                raise ValueError
            return Address(base, offset)
        atom = self.atom(token)
        return Symbol(atom.name, _offset(tokens)) if isinstance(atom, Symbol) else atom

    def atom(self, token: str) -> Register | Symbol | Immediate:
        if token[0] == "!":
            return Register(self.name(token[1:]).name, negated=True)
        if token.lstrip("-")[0].isdigit():
            return Immediate(token)
        if not token[0].isalpha() and token[0] not in "_$%":
            raise ValueError
        return self.name(token)

    def name(self, name: str) -> Register | Symbol:
        family = name.rstrip("0123456789") + "<"
        suffix = ""
        for scope in self.scopes:  # the innermost has the last word
            suffix = scope.get(name) or scope.get(family) or suffix
        if kind := self.declared.get(name + suffix) or (name[-1].isdigit() and self.declared.get(family + suffix)):
            self.registers[name + suffix] = kind
            return Register(name + suffix)
        return Register(name) if name[0] == "%" or name == "_" else Symbol(name + suffix)


def _offset(tokens: list[str]) -> int:
    if tokens[-1] == "+":
        tokens.pop()
    elif not tokens[-1].startswith("-"):
        return 0
    return int(Immediate(tokens.pop()).value)


def _localise_labels(body: list[Statement], suffix: str) -> list[Statement]:
    """Give a scope's labels unique names, since inline assembly repeats them."""
    names = {statement.name: statement.name + suffix for statement in body if isinstance(statement, Label)}
    return [renamed(statement, names) for statement in body] if names else body


def _unescaped(name: str) -> str:
    """A file's name is written as in C, with an octal escape for each byte outside ASCII."""
    return os.fsdecode(os.fsencode(name).decode("unicode_escape").encode("latin-1"))
