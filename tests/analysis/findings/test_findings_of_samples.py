from workbench.analysis.summary import ProfileSummary
from workbench.model.recordings import recordings


def test_no_sample_is_told_that_its_launch_lacks_a_dimension():
    kernels = [kernel for run in ProfileSummary(recordings()).runs for kernel in run.kernels]
    kinds = {finding.kind for kernel in kernels for finding in kernel.findings}
    assert "grid" in kinds
    assert "dimensions" not in kinds
