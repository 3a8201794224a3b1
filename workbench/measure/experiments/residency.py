"""Holds a lighter variant to as many resident blocks as the original has, so that it hides latency no better."""

from dataclasses import dataclass

from msgspec.structs import replace

from workbench.analysis.kernel.architectures import find_architecture
from workbench.analysis.kernel.occupancy import occupancy, register_limit, shared_for_blocks
from workbench.devices.interface import Loaded
from workbench.measure.replay import Replay
from workbench.model.profile import Resources, Shape
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.empty import with_ballast


@dataclass(frozen=True)
class MatchedVariant:
    kernel: Loaded
    shape: Shape
    equal: bool
    max_registers: int | None = None  # if it had to be built again


class ResidencyMatcher:
    """Starts building a variant at once. `result` builds it again if it must.

    Where the GPU's limits are unknown, the variant is left as it is, and is not called equal.
    """

    def __init__(self, subject: Replay, variant: FlatKernel, light: bool = False) -> None:
        """A `light` variant never carries the original's code."""
        self.subject, self.variant, self.shape = subject, variant, subject.captured.shape
        self.info = subject.launch.device.info
        self.plain = subject.build(variant, subject.captured.max_registers)
        self.knows_limits = find_architecture(self.info) is not None
        if not self.knows_limits:
            return
        self.wanted = self._resident(subject.captured.resources, self.shape)
        self.cap = register_limit(self.info, self.shape.threads_per_block, max(1, self.wanted))
        # Unless registers limit the original, having fewer changes nothing.
        few_registers = replace(subject.captured.resources, registers=16)
        wants_ballast = not light and self._resident(few_registers, self.shape) > self.wanted
        self.heavy = subject.build(with_ballast(variant, subject.program), self.cap) if wants_ballast else None

    def _resident(self, resources: Resources, shape: Shape) -> int:
        """Blocks on an SM. Room for more than the grid has makes no difference."""
        shared_bytes = resources.static_shared_bytes + shape.dynamic_shared_bytes
        fit = occupancy(self.info, shape.threads_per_block, resources.registers, shared_bytes)
        return min(fit.blocks_per_sm, -(-shape.blocks // self.info.sm_count))

    def _held(self, kernel: Loaded, shared_bytes: int = 0) -> MatchedVariant:
        """Shared memory that the variant no longer uses is still reserved, so that L1 stays the same size."""
        original = self.subject.captured.resources.static_shared_bytes + self.shape.dynamic_shared_bytes
        padding = max(original, shared_bytes) - kernel.resources.static_shared_bytes
        shape = replace(self.shape, dynamic_shared_bytes=max(padding, self.shape.dynamic_shared_bytes))
        return MatchedVariant(
            kernel, shape, self.knows_limits and self._resident(kernel.resources, shape) == self.wanted
        )

    def result(self) -> MatchedVariant:
        kernel = self.plain.result()
        held = self._held(kernel)
        if not self.knows_limits:
            return held
        if self._resident(kernel.resources, held.shape) < self.wanted:
            capped = self._held(self.subject.build(self.variant, self.cap).result())
            return MatchedVariant(capped.kernel, capped.shape, capped.equal, self.cap)
        if not held.equal and self.heavy and (heavy := self._held(self.heavy.result())).equal:
            return heavy
        if not held.equal and (shared_bytes := shared_for_blocks(self.info, self.wanted)):
            return self._held(kernel, shared_bytes)
        return held
