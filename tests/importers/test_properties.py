"""Damaged input is read or refused by name. Nothing else may be raised, by the readers or by the reports."""

import contextlib
import gzip
import io
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.console import Console

from tests.importers.examples import FILES, times, write_export
from tests.profiles import detailed_run, profile
from tests.ptx.test_flow import LOOP, PTX
from tests.reports import csv_report, json_report, text_report
from workbench.importers import join_imports, read_file
from workbench.model.errors import WorkbenchError
from workbench.model.file import save
from workbench.model.selection import merge
from workbench.ptx.parser import parse
from workbench.ptx.writer import write

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
pytestmark = pytest.mark.filterwarnings("error")

PIECES = (
    *("", "0", "-1", "1e308", "1e-320", "9" * 400, "1,234", "1.234", "0.0000000001", "nan", "n/a", "50%", "1ms", "²"),
    *(
        '"',
        ",",
        ";",
        "\t",
        "\n",
        "\r",
        " " * 3000,
        "\0",
        "\x1b[31m",
        "(",
        ")",
        "<",
        "[",
        "]",
        "=[",
        "==1== ",
        "---- --",
    ),
    *("{", "}", "%r1", ".reg", "@", "_Z", "\ufeff"),
)


@st.composite
def damaged(draw, text):
    """With a few words or lines replaced, repeated or removed, and perhaps cut off."""
    words = re.findall(r"[\w.%]+|\s+|.", text) if draw(st.integers(0, 3)) else text.splitlines(True)
    source = draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 4))):
        place = source.randrange(len(words))
        words[place] = source.choice([source.choice(PIECES), source.choice(words), words[place] * 2])
    whole = "".join(words)
    return whole[: source.randrange(len(whole) + 1)] if draw(st.integers(0, 4)) == 4 else whole


def read_and_report(*paths):
    try:
        found = join_imports(merge(map(read_file, paths)))
    except WorkbenchError as error:
        assert any(path.name in str(error) for path in paths)
        return
    assert len(json.loads(json_report(found, recording=True, lines=True))["runs"]) == len(found.runs)
    assert csv_report(found, recording=True).startswith("run,")
    Console(file=io.StringIO(), width=80).print(text_report(found, 80, recording=True, lines=True))
    save(found, paths[0].with_name("saved.gpuwb"))


@pytest.mark.parametrize("name", [*sorted(path.name for path in FILES.iterdir()), "own"])
@seeded
@given(data=st.data())
def test_a_damaged_text_file(name, tmp_path, data):
    text = csv_report(profile(detailed_run())) if name == "own" else (FILES / name).read_text()
    (path := tmp_path / "damaged").write_bytes(data.draw(damaged(text)).encode())
    read_and_report(path, FILES / data.draw(st.sampled_from(["nvprof_metrics.csv", "nsys_trace.csv"])))


@seeded
@given(content=st.binary(min_size=1) | st.text(min_size=1).map(str.encode), start=st.sampled_from([b"", b"NVR\0"]))
def test_any_bytes(tmp_path, content, start):
    (path := tmp_path / "noise").write_bytes(start + content)
    read_and_report(path)


@seeded
@given(source=st.randoms(use_true_random=True))
def test_a_damaged_database(tmp_path, source):
    (path := tmp_path / "export").unlink(missing_ok=True)
    content = bytearray(write_export(path).read_bytes())
    for place in source.sample([place for place, byte in enumerate(content) if byte], 3):
        content[place] = source.randrange(256)
    path.write_bytes(content)
    read_and_report(path)


@settings(seeded, max_examples=300)
@given(data=st.data())
def test_a_damaged_profile(tmp_path, data):
    runs = data.draw(st.sampled_from([[detailed_run()], read_file(FILES / "nsys_trace.csv").runs]))
    (path := tmp_path / "damaged").unlink(missing_ok=True)
    save(profile(*runs), path)
    text, source = gzip.decompress(path.read_bytes()).decode(), data.draw(st.randoms(use_true_random=True))
    number = source.choice(list(re.finditer(r"(?<=[:,\[])[\d.]+", text)))
    changed = text[: number.start()] + source.choice(["0", "1", "-1", "1e29", "4000000000"]) + text[number.end() :]
    packed = gzip.compress(data.draw(st.just(changed) | damaged(text)).encode())
    path.write_bytes(packed if source.random() < 0.9 else packed[: source.randrange(len(packed))])
    read_and_report(path)


@settings(seeded, max_examples=1000)
@given(text=damaged(PTX.format(LOOP)) | st.text())
def test_damaged_ptx(text):
    with contextlib.suppress(WorkbenchError):
        assert isinstance(write(parse(text)), str)


@seeded
@given(
    rows=st.lists(st.tuples(st.sampled_from("fgh"), st.integers(1, 10**10), st.booleans()), min_size=1),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_times_add_up_in_any_locale_and_unit(opened, rows, marks):
    lines = [
        f"{name};" + (f"{time_ns / 1e3:,.4f}us" if small else f"{time_ns / 1e6:,.6f} ms")
        for name, time_ns, small in rows
    ]
    [run] = opened("\n".join(["kernel;time", *lines]).translate(str.maketrans(",.", marks)))
    expected = {name: [time_ns for other, time_ns, _ in rows if other == name] for name, _, _ in rows}
    assert times(run) == [(name, len(each), sum(each)) for name, each in expected.items()]
