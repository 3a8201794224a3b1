"""What the driver says that one multiprocessor (SM) can hold."""

from typing import Annotated

from msgspec import Meta, Struct

# The bounds are far beyond any GPU. They make a damaged profile fail as it is read.
Count = Annotated[int, Meta(ge=1, le=2**20)]
Bytes = Annotated[int, Meta(ge=0, le=2**24)]


class SmLimits(Struct, frozen=True):
    """Saved with a profile, so that its occupancy is known even if gpuwb has no entry for its GPU."""

    max_warps_per_sm: Count
    max_blocks_per_sm: Count
    max_threads_per_block: Count
    registers_per_sm: Count
    max_registers_per_block: Count
    shared_bytes_per_sm: Bytes
    max_shared_bytes_per_block: Bytes
    reserved_shared_bytes: Bytes
