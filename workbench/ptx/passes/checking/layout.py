"""The layout of the checks' own memory: access records, the state of a block and of a thread, and reports."""

from dataclasses import dataclass
from enum import IntEnum

from workbench.model.profile import AccessKind

# A record describes one access in 64 bits, so that one atomic can replace it. From the highest bits to the lowest:
#
#     block | clock | thread | source | repeated | update | value
#
# Blocks are numbered on from one launch to the next, so a record below a launch's `floor` is left over from an earlier
# one. A thread's clock advances whenever it synchronises. `source` is a position in `CheckPlan.sources`. A store has a
# hash of its `value`, and is marked as `repeated` once another thread has stored the same. An `update` also
# stands for the load of the element just before it, so it races with another store whatever the value.
VALUE_BITS = 10
VALUE_MASK = (1 << VALUE_BITS) - 1
UPDATE = 1 << VALUE_BITS
REPEATED = 2 << VALUE_BITS
SOURCE_SHIFT = VALUE_BITS + 2
THREAD_BITS = 10
LEAST_BLOCK_BITS = 22
RECORD_BYTES = 8

# A record that is reported has its kind of access in place of the hash.
KIND_CODES: dict[AccessKind, int] = {"store": 1, "load": 2, "atomic": 3}

# The records that are kept of each element, by kind. Two loads, or two atomics, never race with each other. Of all
# those that nothing has ordered, the two whose threads are furthest apart are enough to find any race with a store.
# Each of these records has an array of its own, called a plane, so that neighbouring threads use neighbouring words.
RECORDS_KEPT: dict[AccessKind, int] = {"store": 1, "load": 2, "atomic": 2}

# Marks memory as not yet written: a NaN as float16, float32 or float64, and as an integer neither 0 nor -1.
POISON_WORD = 0xFFFA7EA5
BAD_POINTER = 1 << 63  # marks a pointer that was made from a bad index
END_OF_KERNEL = (1 << 22) - 1  # stands for the line at which a thread leaves, if that is not a `return`


@dataclass(frozen=True)
class RecordLayout:
    """Where the fields of a record lie, for one kernel."""

    source_bits: int
    block_bits: int

    @property
    def thread_shift(self) -> int:
        """The position of the thread's number."""
        return SOURCE_SHIFT + self.source_bits

    @property
    def clock_shift(self) -> int:
        """The position of the clock."""
        return self.thread_shift + THREAD_BITS

    @property
    def block_shift(self) -> int:
        """The position of the block's number."""
        return 64 - self.block_bits

    @property
    def last_clock(self) -> int:
        """The highest clock that a record can hold. Later accesses count as ordered within their block."""
        return (1 << self.block_shift - self.clock_shift) - 1

    @property
    def block_mask(self) -> int:
        """The bits that name the block."""
        return 2**64 - (1 << self.block_shift)

    @property
    def warp_mask(self) -> int:
        """The bits that name the block and the warp."""
        return self.block_mask | 0x3E0 << self.thread_shift

    @property
    def thread_mask(self) -> int:
        """The bits that name the block and the thread."""
        return self.block_mask | 0x3FF << self.thread_shift


class Problem(IntEnum):
    """What a check found. A race is given by the other access's record, which is larger than any of these."""

    NONE = 0
    UNWRITTEN = 1
    OUTSIDE = 2
    REPEAT = 4  # which is no problem: this times a bit of the thread's filter of the stores that it has repeated
    LEAST_RECORD = 1 << 36


class BlockState(IntEnum):
    """Byte offsets in the state of a block, in shared memory."""

    ARRIVAL = 0  # the latest barrier: its count, its site and a thread that came to it
    EXITS = 8  # for even and odd counts: the latest line at which a thread left, and that thread
    CLOCKS = 24  # for even and odd counts: the highest clock
    SLOT = 32  # of the pool that holds the records of shared memory
    EXITED = 36  # how many threads have left
    ACQUIRED = 40  # the union of its threads' filters
    REPEATED = 44  # the union of their Bloom filters of the stores whose value they have also stored
    FIRST_BAD_BARRIER = 48  # its count
    SIZE = 56


class ThreadState(IntEnum):
    """Byte offsets in the state of a thread, in local memory. A clock here is that of the latest such event."""

    ACQUIRED = 4  # a Bloom filter of the addresses whose atomics it has observed
    BLOCK_CLOCK = 8
    WARP_CLOCK = 12  # `syncwarp` of the whole warp
    LANES_CLOCK = 16  # `syncwarp` of only some lanes
    LANES = 20
    SHUFFLE_CLOCK = 24  # a shuffle or vote, which comes after its lanes' loads but does not publish their stores
    GRID_CLOCK = 28
    RELEASES = 32  # the address of the table of releases
    ROW_BYTES = 40
    ROW_MASK = 44
    BLOCK = 48  # the address of the block's state
    SIZE = 56


class Releases(IntEnum):
    """Byte offsets in the table that says what fences have published. After its header, it has a row for each block.

    An entry is two clocks, before which accesses have been published to the block and to the grid.
    """

    PASSED_ON = 0  # for each of a filter's 32 bits: what the threads that used such an address had acquired
    GRID_CLOCKS = 128  # for even and odd grid barriers: the highest clock
    HEADER_BYTES = 136
    # In a row
    ADDRESSES = 0  # a Bloom filter of those on which the block has made atomics
    BLOCK_ENTRY = 8
    WARP_ENTRIES = 16
    THREAD_ENTRIES = 272


class Reports(IntEnum):
    """Byte offsets in the buffer of reports. Each site has a few entries, and the first thread to claim one fills it.

    An entry is eight words: its claims, the thread's record, the problem, and details. For an access those are its
    region, if it may reach several, and then its indices or else its offset.
    """

    ZEROS = 0  # which a suppressed load reads
    SINK = 32  # which a suppressed store or atomic changes
    HEADER_BYTES = 64
    ENTRY_BYTES = 64


ENTRIES_PER_SITE = 5  # unwritten, outside, and a race within a warp, within a block and between blocks
MOST_INDICES = 4
