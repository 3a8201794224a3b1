"""The options, and the ptxas, that a kernel was first built with. Its PTX carries them, as a `.pragma`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

_PRAGMA = re.compile(r'^\.pragma "gpuwb-ptxas ([^"\n]*)";', re.MULTILINE)
_ARCHITECTURE, _REGISTER_CAP = ("-arch", "--gpu-name"), ("-maxrregcount", "--maxrregcount")
# The options that change the code, by their short and long names.
_CHANGES_CODE = re.compile(
    r"--?(O\d|opt-level|Ofc|Ofast-compile|c|compile-only|g|device-debug|ewp|extensible-whole-program|arch|gpu-name"
    r"|pic|position-independent-code|fmad|[df][ls]cm|(def|force)-(load|store)-cache|maxntid|minnctapersm"
    r"|(func-|device-function-)?maxrregcount|regUsageLevel|register-usage-level|ret-end|return-at-end|no-bb-merge"
    r"|dont-merge-basicblocks|opt-fp-atomics|optimize-float-atomics|allow-expensive-optimizations"
    r"|disable-optimizer-const(ant)?s|override-directive-values|legacy-bar-warp-wide-behavior"
    r"|device-stack-protector|sp-bounds-check)(=.*)?"
)


@dataclass(frozen=True)
class PtxasOptions:
    """How to run ptxas. Each option is one word, with its value."""

    words: tuple[str, ...] = ()
    program: str | None = None  # its path

    @property
    def architecture(self) -> str | None:
        """The GPU that the code is for, such as "sm_90a"."""
        return self._find_value(_ARCHITECTURE)

    @property
    def max_registers(self) -> int | None:
        """The cap on registers, if it is a number."""
        cap = self._find_value(_REGISTER_CAP) or ""
        return int(cap) or None if cap.isdigit() else None

    @property
    def is_relocatable(self) -> bool:
        """Whether the cubin must be linked before it is loaded."""
        return "-c" in self.words or "--compile-only" in self.words

    def list_words(self, target: str, max_registers: int | None) -> list[str]:
        """List the options for PTX with this `.target`, with another cap on registers if one is given."""
        replaced = _ARCHITECTURE + _REGISTER_CAP if max_registers else _ARCHITECTURE
        words = [word for word in self.words if word.partition("=")[0] not in replaced]
        # A cubin's header tells sm_90 from sm_80, but not from sm_90a.
        words.append(f"-arch={target if target.startswith(self.architecture or '') else self.architecture}")
        return [*words, f"--maxrregcount={max_registers}"] if max_registers else words

    def _find_value(self, names: Sequence[str]) -> str | None:
        options = (word.partition("=") for word in reversed(self.words))
        return next((value for name, _, value in options if name in names), None)


def with_options(ptx: str, options: Sequence[str], ptxas: str | None = None) -> str:
    """Make PTX carry these options, and this ptxas's path, through every pass. They replace any that it had."""
    words = " ".join(quote(word, errors="surrogateescape") for word in (ptxas or "", *_join_values(options)))
    text = split_options(ptx)[0].rstrip("\0\n")
    return f'{text}\n.pragma "gpuwb-ptxas {words}";\n'


def split_options(ptx: str) -> tuple[str, PtxasOptions]:
    """Take out of PTX the options that it carries. Of linked modules' options, the first one's are taken."""
    if not (pragma := _PRAGMA.search(ptx)):
        return ptx, PtxasOptions()
    program, *words = (unquote(word, errors="surrogateescape") for word in pragma[1].split(" "))
    return _PRAGMA.sub("", ptx), PtxasOptions(tuple(words), program or None)


def keep_code_options(words: Sequence[str]) -> list[str]:
    """Keep those of a command's options that change the code, each as one word."""
    return [word for word in _join_values(words) if _CHANGES_CODE.fullmatch(word)]


def _join_values(words: Sequence[str]) -> list[str]:
    """Join each value to the option before it: `-fmad false -O 3` becomes `-fmad=false -O3`."""
    joined: list[str] = []
    for word in filter(None, words):
        if word.startswith("-") or not joined:
            joined.append(word)
        else:
            joined[-1] += word if joined[-1] == "-O" else f"={word}"
    return joined
