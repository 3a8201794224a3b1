"""How often the gate fails a script against itself, and how often it catches a slower host."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from benchmarks.where.harness import GPUWB, HERE, MD, carrying_on

# md's host lines, mended: the cell lists stay on the GPU, and the atoms are checked only after the last step.
MD_EDITS = {
    "    log = []\n": (
        "    log = []\n"
        "    no_counts = np.zeros(ncell**3, np.int32)\n"
        "    counts = cuda.to_device(no_counts)\n"
        "    members = cuda.to_device(np.zeros((ncell**3, cells.MAX_PER_CELL), np.int32))\n"
    ),
    (
        "        counts = cuda.to_device(np.zeros(ncell**3, np.int32))\n"
        "        members = cuda.to_device(np.zeros((ncell**3, cells.MAX_PER_CELL), np.int32))\n"
    ): "        counts.copy_to_device(no_counts)\n",
    "        atoms = d_atoms.copy_to_host()\n        check_finite(atoms)\n": "",
    ", momentum_drift(atoms)))\n": "))\n",
    "log[-1][1:3]])\n": "log[-1][1:3]])\n    check_finite(d_atoms.copy_to_host())\n",
}


def gate(bench):
    gate_scripts(bench)
    with carrying_on("md"):
        gate_md(bench)


def gate_scripts(bench):
    """Gate a script against a copy of itself, and against a copy that takes 20% longer on the host."""
    source = (HERE / "gated.py").read_text()
    copies = {"old": source, "same": source, "slower": source.replace("EXTRA = 0.0", "EXTRA = 0.2")}
    for name, text in copies.items():
        (bench.folder / f"{name}.py").write_text(text)

    def run_gate(numbered):
        number, name = numbered
        scripts = [bench.folder / "old.py", bench.folder / f"{name}.py"]
        options = ["--fail-slower", "5%", "--format", "json", "-o", bench.folder / f"gate-{number}-{name}.gpuwb"]
        with carrying_on(f"gate {number}"):
            command = [*GPUWB, "compare", *scripts, *options, "--", *bench.script_arguments]
            output = bench.execute(f"gate-{number}-{name}", command)
            steps_us = " ".join(re.findall(r"^µs (\d+)", output.stderr, re.MULTILINE))
            print(f"{number} {name}: exit {output.status} in {output.seconds:.0f} s, steps of {steps_us} µs")
            return output.status

    names = (["same"] * 5 + ["slower"]) * (1 if bench.tiny else 20)
    with ThreadPoolExecutor(bench.jobs) as pool:
        statuses = list(pool.map(run_gate, enumerate(names)))
    for name, right in ("same", 0), ("slower", 3):
        own = [status for status, other in zip(statuses, names, strict=True) if other == name]
        print(f"RESULT gate, {name}: {own.count(right)} of {len(own)} exit {right}, which is right")


def gate_md(bench):
    mended = shutil.copytree(MD.parent, bench.folder / "mended", dirs_exist_ok=True) / MD.name
    source = MD.read_text()
    for old, new in MD_EDITS.items():
        if source.count(old) != 1:
            raise ValueError(f"md.py no longer holds {old!r} once")
        source = source.replace(old, new)
    mended.write_text(source)
    output = bench.execute("gate-md", [*GPUWB, "compare", mended, MD, "--fail-slower", "5%", "--", *bench.md_arguments])
    print(*[line for line in output.stderr.splitlines() if line.startswith("RESULT")], sep="\n")
    print(output.stdout[-1000:] or output.stderr[-1000:])
    print(f"RESULT gate, md against its mended copy: exit {output.status}, and 3 is right ({output.seconds:.0f} s)")
