"""Parses PTX text into a `syntax.Module`."""

import functools
import math
import os
import re
from dataclasses import dataclass, field, replace

from workbench.model.errors import Unsupported
from workbench.ptx.constants import flatten_initializer, fold_integers
from workbench.ptx.operands import NAME, OperandReader
from workbench.ptx.syntax import (
    OPAQUE_TYPES,
    SPACES,
    TYPE_BYTES,
    Directive,
    Function,
    Group,
    Instruction,
    Label,
    Location,
    Module,
    Register,
    Statement,
    Symbol,
    Variable,
    rename_in_statement,
)

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_FILE = re.compile(r'^[ \t]*\.file\s+(\d+)\s+"((?:[^"\\\n]|\\[0-3][0-7]{2}|\\[\\"tnrbf])*)"', re.MULTILINE)
_NAME = re.compile(NAME)
_WHITESPACE = re.compile(r"[\s\0]*")
_LINE_DIRECTIVE = re.compile(r"\.(version|target|address_size|file|loc)\b([^\n]*)")
_SECTION = re.compile(r"\.section\b[^{]*\{[^}]*\}")
_HEADER = re.compile(
    r"(?:\.(?:visible|extern|weak)\s*)?\.(entry|func)\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?"
    rf"(?:\(([^()]*)\)\s*)?({NAME})\s*(?:\(([^()]*)\))?((?:\.pragma[^;]*;|[^{{;])*)([{{;])"
)
_FUNCTION_DIRECTIVE = re.compile(r"\.pragma[^;]*;|\.[^.]+")
_LABEL = re.compile(rf"({NAME})\s*:(?!:)(?!\s*\.call(?:prototype|targets))")
_BRANCH_TARGETS = re.compile(rf"({NAME})\s*:\s*\.branchtargets([^;]*);")
_STATEMENT = re.compile(r'((?:[^;"]++|"[^"]*")*+);')
_LOC = re.compile(r"\s*(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_QUALIFIER = r"\.\w+(?:\s*\((?:[^()]|\([^()]*\))*\)|\s+(?:0x)?\d+)?\s*"
_DECLARATION = re.compile(rf"((?:{_QUALIFIER})++)({NAME}.*)", re.DOTALL)
# A name, then a number of registers or the dimensions of an array, then an initialiser.
_DECLARATOR = re.compile(
    rf"\s*({NAME})\s*(?:<\s*(\d+)\s*>|((?:\[[^]]*\]\s*)*))\s*(?:=\s*(\{{[^=]*\}}|\{{.*\}}|[^,]+))?\s*(?:,|\Z)",
    re.DOTALL,
)
_INSTRUCTION = re.compile(rf"(?:@\s*(!?)\s*({NAME})\s+)?([a-z]\w*)((?:\s*\.[\w:]+)*)\s*(.*)", re.DOTALL)
_VECTOR_LENGTHS = {"v2": 2, "v4": 4, "v8": 8}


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
    if ".reg" in text or ".loc " in text:  # these change the registers, or the location
        return _read_snippet(text, registers, location)
    return [
        Instruction(item.opcode, item.modifiers, item.operands, item.guard, location)
        if isinstance(item, Instruction)
        else item
        for item in _read_plain_snippet(text, tuple(filter(registers.__contains__, _NAME.findall(text))))
    ]


@functools.lru_cache(maxsize=16384)
def _read_plain_snippet(text: str, registers: tuple[str, ...]) -> list[Statement]:
    """Parse a snippet that declares nothing. The passes write the same ones for each run of a kernel."""
    return _read_snippet(text, dict.fromkeys(registers, ""), None)


def _read_snippet(text: str, registers: dict[str, str], location: Location | None) -> list[Statement]:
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
        self.vector_lengths: dict[str, int] = {}  # of the vectors among those
        self.scopes: list[_Scope] = []  # the nested `{ }` that are open, innermost last
        self.scope_count = 0
        self.branch_targets: dict[str, Group] = {}  # by the label of their list
        self.operands = OperandReader(self.resolve_name)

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
        directives: list[str] = []
        while self.peek():
            if match := self.take(_LINE_DIRECTIVE):
                header[match[1]] = match[2].strip()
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
                if text.startswith((".pragma", ".alias")):
                    directives.append(text + ";")
                elif text:
                    variables |= {variable.name: variable for variable in self.declare(text)}
        if "version" not in header or "target" not in header:
            raise self.make_error("it has no .version or .target")
        target, *options = (word.strip() for word in header["target"].split(","))
        options = [option for option in options if option != "debug"]  # which needs the sections that are skipped
        return Module(
            header["version"], target, tuple(variables.values()), functions, tuple(directives), tuple(options)
        )

    def find_source_files(self) -> dict[str, str]:
        """Look ahead for the paths that `.file` gives to numbers. Each of several joined modules has its own."""
        end = self.text.find("\n.version", self.position)
        if end < 0:
            end = len(self.text)
        return {number: _unescape_path(path) for number, path in _FILE.findall(self.text, self.position, end)}

    def read_function(self, header: re.Match[str]) -> Function:
        """Read the rest of a function whose header has just been matched."""
        self.registers, self.declared, self.vector_lengths, self.location = {}, {}, {}, None
        kind, return_list, name, param_list, directive_text, ending = header.groups()
        returns, params = self.declare_parameters(return_list), self.declare_parameters(param_list)
        directives = tuple(" ".join(text.split()) for text in _FUNCTION_DIRECTIVE.findall(directive_text))
        function = Function(name, kind == "entry", params, returns, directives=directives)
        return self.read_body(function) if ending == "{" else function

    def declare_parameters(self, text: str | None) -> tuple[Variable, ...]:
        """Declare each item in a function's list of parameters or results."""
        variables = []
        for declaration in (text or "").split(","):
            if declaration.strip():
                variables += self.declare(declaration, is_parameter=True)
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
                if table := _BRANCH_TARGETS.match(self.text, match.start()):
                    self.position = table.end()
                    self.branch_targets[table[1]] = _list_branch_targets(table[2])
                else:
                    body.append(Label(match[1]))
            else:
                text = self.read_statement()
                if text.startswith(".pragma") or ".callprototype" in text or ".calltargets" in text:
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

    def declare(self, text: str, is_parameter: bool = False) -> list[Variable]:
        """Record the registers, and return the variables, that a declaration introduces."""
        match = _DECLARATION.fullmatch(text.strip())
        words = re.findall(r"\.(\w+)", match[1].partition(".ptr")[0]) if match else []
        space = next((word for word in words if word in (*SPACES, "reg")), None)
        kind = next((word for word in words if word in TYPE_BYTES or word in OPAQUE_TYPES), None)
        if not match or not space or not kind:
            raise self.make_error(text)
        qualifiers, pointer, pointee = match[1].partition(".ptr")
        align = re.search(r"\.align\s+(\w+)", qualifiers)
        linkage = words[0] if words[0] in ("extern", "visible", "weak", "common") else ""
        vector_length = next((_VECTOR_LENGTHS[word] for word in words if word in _VECTOR_LENGTHS), 0)
        common = Variable(
            space, kind, "", int(align[1], 0) if align else None, None, None, linkage, (pointer + pointee).strip()
        )
        variables, position = [], 0
        while position < len(match[2]):
            parts = _DECLARATOR.match(match[2], position)
            if not parts:
                raise self.make_error(text)
            position = parts.end()
            name, family_size, brackets, initializer = parts.groups()
            if space == "reg":
                key = self.add_to_scope(name + "<" if family_size else name)
                self.declared[key] = kind
                if vector_length:
                    self.vector_lengths[key] = vector_length
                if not is_parameter:
                    continue
            for member in [f"{name}{number}" for number in range(int(family_size))] if family_size else [name]:
                variable = replace(common, name=self.add_to_scope(member), initializer=initializer)
                variables.append(self.give_dimensions(variable, brackets or "", vector_length))
        return variables

    def add_to_scope(self, name: str) -> str:
        """Declare a name in the innermost scope, and return it with that scope's suffix."""
        if not self.scopes:
            return name
        self.scopes[-1].names.add(name)
        return name + self.scopes[-1].suffix

    def give_dimensions(self, variable: Variable, brackets: str, vector_length: int) -> Variable:
        """Make a variable an array of one dimension, if it is a vector or an array of any number."""
        dimensions = []
        for text in re.findall(r"\[([^]]*)\]", brackets):
            length = fold_integers(text) if text.strip() else 0
            if length is None:
                raise self.make_error(variable.name + brackets)
            dimensions.append(length)
        if vector_length:
            dimensions.append(vector_length)
            variable = replace(variable, align=variable.align or vector_length * variable.size_bytes)
        if not dimensions:
            return variable
        count = math.prod(dimensions)
        if variable.initializer and (len(dimensions) > 1 or not count):
            items = flatten_initializer(variable.initializer, dimensions, "0.0" if variable.type[0] == "f" else "0")
            return replace(variable, count=count or len(items), initializer="{" + ", ".join(items) + "}")
        return replace(variable, count=count)

    def parse_instruction(self, text: str) -> Instruction:
        """Parse one instruction, given without its semicolon."""
        match = _INSTRUCTION.fullmatch(text)
        if not match:
            raise self.make_error(text)
        negation, predicate, opcode, modifiers, operand_text = match.groups()
        try:
            guard = Register(self.operands.read_name(predicate).name, bool(negation)) if predicate else None
            operands = self.operands.read(operand_text)
            if opcode == "brx":
                operands = operands[0], self.branch_targets[operand_text.rpartition(",")[2].strip()]
        except (LookupError, ValueError, RecursionError):
            raise self.make_error(text) from None
        return Instruction(opcode, tuple(modifiers.replace(".", " ").split()), operands, guard, self.location)

    def resolve_name(self, name: str) -> Register | Symbol | Group:
        """Find what a name means in the scopes that are open, and record a register as being in use.

        A vector register becomes a group of registers of its own.
        """
        if not self.scopes and name in self.registers:
            return Register(name)
        family = name.rstrip("0123456789") + "<"
        suffix = ""
        for scope in self.scopes:  # the innermost has the last word
            if name in scope.names or family in scope.names:
                suffix = scope.suffix
        key = name + suffix
        if key not in self.declared and name[-1].isdigit():
            key = family + suffix
        if key in self.vector_lengths:
            items = [f"{name}{suffix}${item}" for item in range(self.vector_lengths[key])]
            self.registers |= dict.fromkeys(items, self.declared[key])
            return Group("{", tuple(map(Register, items)))
        if key in self.declared:
            self.registers[name + suffix] = self.declared[key]
            return Register(name + suffix)
        if name[0] == "%" or name == "_":  # a special register, or the sink
            return Register(name)
        return Symbol(name + suffix)


def _list_branch_targets(text: str) -> Group:
    """Read the labels of a `.branchtargets`, in which `L<3>` stands for `L0, L1, L2`."""
    names = []
    for name, count in re.findall(rf"({NAME})(?:<(\d+)>)?", text):
        names += [f"{name}{number}" for number in range(int(count))] if count else [name]
    return Group("{", tuple(map(Symbol, names)))


def _localise_labels(body: list[Statement], suffix: str) -> list[Statement]:
    """Give a scope's labels unique names, since inline assembly repeats them."""
    names = {statement.name: statement.name + suffix for statement in body if isinstance(statement, Label)}
    return [rename_in_statement(statement, names) for statement in body] if names else body


def list_source_files(ptx: str) -> list[str]:
    """List the paths that a module's `.file` directives give, without parsing it."""
    return [_unescape_path(path) for _, path in _FILE.findall(ptx)]


def _unescape_path(name: str) -> str:
    """Decode the path in a `.file`, which is written as in C, with an octal escape for each byte outside ASCII."""
    return os.fsdecode(os.fsencode(name).decode("unicode_escape").encode("latin-1"))
