"""The files in which Inductor, the compiler of torch.compile, writes its Triton kernels."""

import ast
import hashlib
import linecache
from dataclasses import dataclass
from pathlib import Path

from workbench.capture.user_code import INDUCTORS_FILE

_SHOWN_NAME = "inductor_kernel.py"


@dataclass(frozen=True)
class GeneratedFile:
    """One kernel's file in Inductor's cache."""

    path: str
    text: str  # empty if it has been deleted

    @classmethod
    def read(cls, path: str) -> "GeneratedFile | None":
        """Read a file, or return None if its name is not one that Inductor gives."""
        if not INDUCTORS_FILE.search(path):
            return None
        try:
            return cls(path, Path(path).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return cls(path, "")

    @property
    def is_users_kernel(self) -> bool:
        """Whether it is Inductor's copy of a kernel that the user wrote, and launched from a compiled function."""
        return "triton_heuristics.user_autotune(" in self.text

    def publish(self) -> str:
        """Put the text into `linecache`, and return its path there, whose last part is the name that is shown.

        The decorator that holds Inductor's settings is blanked: it is long, and says nothing of the kernel's code.
        """
        path = f"inductor/{hashlib.sha256(self.path.encode()).hexdigest()[:12]}/{_SHOWN_NAME}"
        lines = self.text.splitlines(keepends=True)
        try:
            statements = ast.parse(self.text).body
        except SyntaxError:
            statements = []
        for function in statements:
            if isinstance(function, ast.FunctionDef) and function.decorator_list:
                first, last = function.decorator_list[0].lineno, function.decorator_list[-1].lineno
                lines[first - 1 : last - 1] = ["\n"] * (last - first)
        linecache.cache[path] = 0, None, lines, path
        return path
