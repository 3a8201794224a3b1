"""Opens a recording on a pseudo-terminal, visits every page and quits. The argument is the checkout's folder."""

import sys

sys.path.append(sys.argv[1])  # last, so that `workbench` is the installed one

from benchmarks.screen import A_TIME, EACH_PAGE
from benchmarks.terminal import Terminal

with Terminal(["--device", "recording"]) as terminal:
    terminal.wait_for(A_TIME)
    for key in EACH_PAGE:
        terminal.press(key)
        terminal.read(0.5)
    terminal.wait_for(A_TIME)
    terminal.press("q")
    try:
        while terminal.read(30):
            pass
    except EOFError:
        pass
    if terminal.process.wait(30):
        sys.exit(f"the screen failed:\n{terminal.text}")
