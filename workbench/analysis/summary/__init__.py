"""What is reported about a profile, a run, a set of kernels and one kernel.

A summary is frozen, and computes each part when it is first asked for, so making one costs nothing. The text report,
the panels, JSON, CSV and the DataFrames only render it.
"""

from workbench.analysis.summary.kernel import KernelSummary
from workbench.analysis.summary.program import ProgramSummary
from workbench.analysis.summary.run import ProfileSummary, RunSummary

__all__ = ["KernelSummary", "ProfileSummary", "ProgramSummary", "RunSummary"]
