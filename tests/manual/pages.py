"""The manual, as Markdown's own parser reads it. A new page in docs/ is found by itself."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path
from shutil import which

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# With no PATH, these are all that a line can run. gpuwb prints its arguments.
_SHELL = r"""
gpuwb() { local IFS=$'\t'; printf '%s\n' "$*"; }
python3() { shift; "$@"; }
sbatch() { eval "${@: -1}"; }
PATH=/nonexistent
"""


@functools.cache
def tokens(page):
    found = MarkdownIt().enable("table").parse(page.read_text())
    return [each for token in found for each in (token, *(token.children or ()))]


def blocks(language=None):
    """Fenced in that language, or all of them."""
    found = (token for page in PAGES for token in tokens(page) if token.type in ("fence", "code_block"))
    return [token.content for token in found if language in (None, token.info)]


def block_with(words):
    [found] = (block for block in blocks() if words in block)
    return found


def snippets(pattern):
    """The lines of blocks, and the spans of code in the text, that match."""
    spans = (token.content for page in PAGES for token in tokens(page) if token.type == "code_inline")
    lines = (line.strip() for block in blocks() if not block.startswith("$ ") for line in block.splitlines())
    return sorted({text.partition("  #")[0].strip() for text in (*spans, *lines) if re.match(pattern, text)})


def has_placeholder(text):
    """Such as TARGET, [B] or text|json, but not T4."""
    return bool(re.search(r"(?<![\w$])[A-Z]+(?!\w)|[|\[]", text))


def invocations(line):
    """The arguments of each gpuwb that a shell would start for this line."""
    with tempfile.TemporaryDirectory() as folder:
        shell = [which("bash"), "-ec", _SHELL + line]
        printed = subprocess.run(shell, cwd=folder, capture_output=True, text=True, check=True).stdout
    return [[*filter(None, each.split("\t"))] for each in printed.splitlines()]
