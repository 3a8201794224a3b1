"""One finding for a fault that several lines have."""

import json
import re
from pathlib import Path

from tests.report.test_reports import as_text
from tests.reports import json_report
from tests.ui.stories import LARGE, watching
from workbench.analysis.summary import ProfileSummary
from workbench.model.file import load
from workbench.model.recordings import recording
from workbench.model.selection import select

MD = Path(__file__).parents[2] / "docs" / "md.gpuwb"


def float64_run():
    return select(recording("black-scholes"), "black-scholes arithmetic=accidental-float64")


def float64_finding():
    [run] = json.loads(json_report(float64_run()))["runs"]
    return next(finding for finding in run["kernels"][0]["findings"] if finding["kind"] == "float64")


def test_json_has_every_line_with_a_bare_literal_once():
    finding = float64_finding()
    places = [finding, *finding["more_lines"]]
    assert len({place["line"] for place in places}) == len(places) > 3
    assert all(re.search(r"\d\.\d", place["source"]) for place in places)


def test_the_further_lines_come_costliest_first():
    kernel = next(each for each in ProfileSummary(load(MD)).runs[0].kernels if each.kernel.name == "forces")
    shares = {timed.line: timed.share for timed in kernel.kernel.line_times}
    found = {finding.kind: finding for finding in kernel.findings}
    further = [shares.get(line, 0) for line in found["sectors"].more_lines]
    assert further == sorted(further, reverse=True)
    assert further[0] > further[-1]
    assert re.search(r"Lines [\d, ]+ of physics.py do this too", found["float64"].evidence)


def test_the_report_quotes_the_main_line_first_and_names_the_rest():
    finding = float64_finding()
    numbers = [str(place["line"]) for place in [finding, *finding["more_lines"]]]
    text = as_text(float64_run(), 200).partition("1.  Float64")[2]
    assert re.findall(r"black_scholes.py:(\d+)", text)[:3] == numbers[:3]
    assert f"Lines {', '.join(sorted(numbers[1:]))} do this too." in " ".join(text.split())


async def test_the_source_page_marks_the_further_lines_and_points_to_the_main_one():
    finding = float64_finding()
    further = [place["line"] for place in finding["more_lines"]]
    async with watching(float64_run(), size=LARGE) as user:
        await user.press("3")
        await user.sees(*(rf"!.* {number} " for number in further))
        await user.press(*["down"] * 20)  # to the kernel's last line
        await user.sees(rf"▸!.* {max(further)} ", f"the same fault as black_scholes.py:{finding['line']}")
