import asyncio
from pathlib import Path

import pytest

from tests.conftest import has_gpu
from workbench.analysis.compare.ratio import TimeEstimate, ratio
from workbench.model.errors import WorkbenchError
from workbench.model.profile import ResultRef
from workbench.protocol.messages import Settings
from workbench.session.session import Session

STUDIES = Path(__file__).parents[1] / "studies/spinning.py"


@pytest.fixture
def interleave(clockwork, monkeypatch):
    """Times the runs of some targets, or their kernels, interleaved."""
    if has_gpu():
        monkeypatch.setenv("TURNS", "4000")

    async def run(*targets, overrides=None, kernel=None, keep=True):
        session = Session(Settings(python=None if has_gpu() else clockwork))
        try:
            for number, target in enumerate(targets):
                await session.run(target, overrides, keep=keep, label=str(number))
            return await session.interleave([ResultRef(run.id, kernel) for run in session.profile.runs])
        finally:
            await session.close()

    return lambda *targets, **options: asyncio.run(run(*targets, **options))


def outcomes(timing):
    first, *others = map(TimeEstimate.sampled, timing.samples_ns)
    return [ratio(first, other, "in turn").outcome for other in others]


@pytest.mark.parametrize("kernel", [None, "0"])
@pytest.mark.slow_except("None")
def test_variants_are_interleaved_and_their_results_compared(interleave, kernel):
    found = interleave(f"{STUDIES}:returning", overrides={"flaw": ["none", "slow", "wrong"]}, kernel=kernel)
    assert outcomes(found) == ["slower", "faster"]
    assert [item.verdict for item in found.agreements] == ["identical", "differ"]


@pytest.mark.slow
def test_different_problems_are_not_said_to_disagree(interleave):
    [agreement] = interleave(f"{STUDIES}:small", overrides={"n": ["128", "256"], "a": ["0"], "b": ["0"]}).agreements
    assert (agreement.verdict, "different inputs" in agreement.sentence) == ("unknown", True)


@pytest.mark.parametrize("suffix", ["", ":main"])
@pytest.mark.slow
def test_two_versions_of_a_program_each_import_their_own_files(interleave, tmp_path, suffix):
    for name, factor in (("old", 2.0), ("new", 2.000001)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "kernels.py").write_text(f"{STUDIES.read_text()}\nFACTOR = {factor}")
        (tmp_path / name / "run.py").write_text(
            "import kernels\ndef main(): kernels.doubled(512, kernels.turns(0, 0), kernels.FACTOR)\n"
            "if __name__ == '__main__': main()"
        )
    found = interleave(*(f"{tmp_path}/{name}/run.py{suffix}" for name in ("old", "new")))
    assert found.agreements[0].verdict == "agree"
    assert outcomes(found)[0] in ("same", "too close to call")


@pytest.mark.slow
def test_a_study_whose_calls_differ_is_run_again_rather_than_replayed(interleave, tmp_path):
    body = "\n@workbench.study(options={'a': [0, 2]})\ndef uneven(a):\n"
    body += "    return [doubled(512, size * turns(a, 1)) for size in (1, 3, 9)]"
    (tmp_path / "uneven.py").write_text(STUDIES.read_text() + body)
    found = interleave(f"{tmp_path}/uneven.py:uneven")
    assert (found.cache, outcomes(found)) == (None, ["faster"])


@pytest.mark.slow
def test_launches_that_are_no_longer_held_cannot_be_interleaved(interleave):
    with pytest.raises(WorkbenchError, match="no longer holds"):
        interleave(f"{STUDIES}:silent", keep=False)
