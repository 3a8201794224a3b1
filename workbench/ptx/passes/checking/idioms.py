"""Recognises plain loads and stores that do not follow the memory model's rules, but are correct all the same."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.ptx import effects
from workbench.ptx.accesses import Access, AddressRange
from workbench.ptx.passes.checking.dependences import Dependences, Origin, is_test_of_equality, reads_thread_number
from workbench.ptx.passes.checking.phases import find_phases
from workbench.ptx.syntax import Address, Function, Immediate, Instruction, Operand, Register, iter_leaves

_STRONG = frozenset({"volatile", "relaxed", "acquire", "release"})
_SWAPS = frozenset({"cas", "exch"})
_RETESTS = frozenset({"min", "max", "cas", "or", "and", "volatile"})  # a float's minimum starts with a volatile load
_FIELD_BYTES = 8  # a struct's copy leaves out a field that has been loaded already
# numba-cuda-mlir notes an error, such as a range's step of 0, with an atomic that is no part of the user's algorithm.
_ERROR_CODE = frozenset({AddressRange("global", "__numba_cuda_mlir_error_code")})


def has_strong_form(instruction: Instruction) -> bool:
    """Tell whether an access is an atomic, or a load or store that is volatile or has a memory order."""
    return instruction.opcode in ("atom", "red") or not _STRONG.isdisjoint(instruction.modifiers)


def is_fence(instruction: Instruction) -> bool:
    """Tell whether an instruction publishes its thread's earlier accesses."""
    if instruction.opcode in ("membar", "fence"):
        return True
    return "release" in instruction.modifiers or "acq_rel" in instruction.modifiers


def _reads_place_in_grid(instruction: Instruction) -> bool:
    """Tell whether an instruction reads its thread's number, or its block's."""
    return reads_thread_number(instruction) or any(name.startswith("%ctaid") for name in effects.list_read(instruction))


class Idioms:
    """Finds a kernel's idioms. Two accesses with the same entry in `places` are sure to have the same address."""

    def __init__(
        self, function: Function, accesses: Mapping[Instruction, Access], places: Mapping[Instruction, Address]
    ) -> None:
        self._function, self._places = function, places
        self._accesses = {
            item: access
            for item, access in accesses.items()
            if access.space != "local" and access.regions != _ERROR_CODE
        }
        self.flow = Dependences(function, self._accesses)
        self._volatile_data = self._find_volatile_data()
        self._stores = [item for item in self._accesses if item.opcode == "st" and not self.is_strong(item)]

    def is_strong(self, instruction: Instruction) -> bool:
        """Tell whether an access is an atomic, or a load or store that is meant to meet other threads' accesses."""
        return has_strong_form(instruction) and instruction not in self._volatile_data

    def _find_volatile_data(self) -> set[Instruction]:
        """Find the volatile accesses to shared memory that signal nothing, as in a reduction that has no `syncwarp`.

        Their array has no atomics, and no loop waits for a volatile value to change.
        """
        strong = [item for item in self._accesses if has_strong_form(item)]
        volatile = {item for item in strong if "volatile" in item.modifiers and self._accesses[item].space == "shared"}
        if any(item in self.flow.list_all_tested_loads(item) for item in volatile):
            return set()
        atomics = [self._accesses[item] for item in strong if item not in volatile]
        return {item for item in volatile if not any(map(self._accesses[item].may_alias, atomics))}

    def find_signalling_stores(self) -> set[Instruction]:
        """Find the plain stores that stand in for atomics, in an array that also has real ones.

        One comes straight after a fence, and sets a flag or releases a lock. Or an atomic on the array has chosen its
        thread, as when the last to arrive resets a counter.
        """
        strong = [item for item in self._accesses if self.is_strong(item)]
        found, after_fence = set(), False
        for instruction in self._function.instructions:
            if instruction.opcode == "st" and instruction in self._accesses:
                atomics = {item for item in strong if self._is_same_array(item, instruction)}
                if atomics and (after_fence or not atomics.isdisjoint(self.flow.list_tested_loads(instruction))):
                    found.add(instruction)
            if instruction in self._accesses or is_fence(instruction):
                after_fence = instruction.opcode in ("membar", "fence")
        return found

    def find_loads_of_marks(self) -> set[Instruction]:
        """Find the loads of an array in which a kernel only marks elements, as a breadth-first search does.

        Such a kernel stores nothing that depends on the thread, only tests what it loads from the array, and tests an
        element before it marks one. Two threads that both find an element unmarked then do the same thing twice.
        But a test of another element must not see the marks, or they spread by as many steps as the schedule allows.
        """
        if any(map(self.is_strong, self._accesses)) or not all(map(self._is_mark, self._stores)):
            return set()
        found = set()
        for load in (item for item, access in self._accesses.items() if access.kind == "load"):
            stores = [store for store in self._stores if self._is_same_array(store, load)]
            tests = [self._list_tests_first(store) for store in stores]
            if not stores or not all(tests) or not self.flow.is_only_tested(load):
                continue
            own_tests = {test for each in tests for test in each}
            unmarked = [value for test in own_tests for value in self._list_compared(test)]
            changing = {*unmarked, *map(self._find_stored, stores)}
            is_blind = self._is_only_equated(load) and changing.isdisjoint(self._list_compared(load))
            if load in own_tests or is_blind:
                found.add(load)
        return found

    def find_tests_of_levels(self) -> set[Instruction]:
        """Find the loads in `depth[i] == level`, where the kernel only gives `level + 1` to elements that are free."""
        found = set()
        for load in (item for item in self._accesses if item.opcode == "ld" and not self.is_strong(item)):
            if not self._is_only_equated(load) or len(levels := set(self._list_compared(load))) != 1:
                continue
            [level] = levels
            writes = self._list_writes(load)
            if isinstance(level, Address) and writes and all(self._sets_next_level(item, level) for item in writes):
                found.add(load)
        return found

    def find_tests_before_stores(self) -> set[Instruction]:
        """Find the loads that only spare a store, as in `if not changed[0]: changed[0] = True`."""
        found = set()
        for store in self._stores:
            for load in (item for item in self._list_tests_first(store) if self._places[item] == self._places[store]):
                writes = self._list_writes(load)
                if self.is_strong(load) or not all(item in self._stores and self._is_uniform(item) for item in writes):
                    continue
                if len(set(map(self._find_stored, writes))) == 1 and self.flow.list_consequences([load]) == {store}:
                    found.add(load)
        return found

    def find_tests_before_atomics(self) -> set[Instruction]:
        """Find the loads that only spare an atomic, as in `if v > best[0]: cuda.atomic.max(best, 0, v)`.

        Such an atomic makes the test again, so a stale value changes nothing.
        """
        retesting = [
            item for item in self._accesses if self.is_strong(item) and not _RETESTS.isdisjoint(item.modifiers)
        ]
        writes = [item for item in self._accesses if item.opcode != "ld"]
        found = set()
        for load in {load for atomic in retesting for load in self.flow.list_tested_loads(atomic)}:
            if self.is_strong(load) or not self.flow.is_only_tested(load):
                continue
            guarded = [item for item in writes if load in self.flow.list_tested_loads(item)]
            is_stored = any(self._is_same_array(store, load) for store in self._stores)
            is_retested = any(self._is_same_array(item, load) for item in retesting)
            if not is_retested or is_stored:
                continue
            if all(item in retesting and self._is_same_array(item, load) for item in guarded):
                own = [item for item in retesting if self._is_same_array(item, load)]
                if self.flow.list_consequences([load]) <= {*own, *self.flow.list_consequences(own)}:
                    found.add(load)
        return found

    def find_tests_before_swap_loops(self) -> set[Instruction]:
        """Find the same where the atomic is a loop that starts with a plain load, as numba-cuda-mlir's float max is."""
        found = set()
        for guess, swap in self._list_swap_loops():
            is_one_statement = guess.location and guess.location == swap.location
            if self.is_strong(guess) or not is_one_statement:
                continue
            if any(self._is_same_array(store, swap) for store in self._stores):
                continue
            for load in self.flow.list_all_tested_loads(guess):
                if not self.is_strong(load) and self._is_same_array(load, swap) and self.flow.is_only_tested(load):
                    guarded = (item for item in self._accesses if load in self.flow.list_all_tested_loads(item))
                    if all(item is swap or item.opcode == "ld" for item in guarded):
                        found.add(load)
        return found

    def find_first_guesses(self) -> set[Instruction]:
        """Find the loads that give a compare-and-swap loop its first guess. If that is stale, the loop goes round."""
        return {guess for guess, _ in self._list_swap_loops()}

    def find_tests_before_claims(self) -> set[Instruction]:
        """Find the loads that look whether a slot is free before a compare-and-swap claims it, as in a hash table.

        If the slot has been taken since, the swap fails and tells the thread so.
        """
        found = set()
        for swap in self._list_swaps():
            if not self.flow.is_result_used(swap) or self.flow.list_loads(swap.operands[2]):
                continue
            loads = [item for item in self.flow.list_tested_loads(swap) if self._is_same_field(item, swap)]
            if not any(self._is_same_field(store, swap) for store in self._stores):
                found |= {item for item in loads if not self.is_strong(item)}
        return found

    def find_relaxations(self) -> set[Instruction]:
        """Find the stores that choose between an element's own value and one that is computed from its array.

        So does `d[i, j] = min(d[i, j], d[i, k] + d[k, j])`. Where it keeps the value, it is as good as no store.
        """
        found = set()
        for store in (item for item in self._stores if isinstance(item.operands[1], Register)):
            value = store.operands[1]
            chosen = {self._places[item] for item in self.flow.list_chosen_loads(value)}
            inputs = {self._places[item] for item in self.flow.list_loads(value) if self._is_same_array(item, store)}
            if chosen == {self._places[store]} and chosen < inputs:
                found.add(store)
        return found

    def find_halves_of_updates(self) -> set[Instruction]:
        """Find the stores whose value or condition comes from a load of the same element, and those loads.

        Two elements that are rewritten from each other, as in a swap or a butterfly, are no such update.
        """
        halves = {}
        for store in (item for item in self._accesses if item.opcode == "st"):
            place = self._places[store]
            tests = (item for item in self.flow.list_tested_loads(store) if self._places[item] == place)
            own = [item for item in self.flow.list_loads(store.operands[1]) if self._places[item] == place]
            own += [item for item in tests if self.flow.always_precedes(item, store)]
            halves[store] = [item for item in own if not self.flow.is_left_to_one_thread(store, item)]
        updated = {self._places[store] for store, loads in halves.items() if loads}
        found = set()
        for store, loads in halves.items():
            partners = (item for item in self.flow.list_loads(store.operands[1]) if self._places[item] in updated)
            if loads and not any(self._is_other_element(item, store) for item in partners):
                found |= {store, *loads}
        return found

    def find_locked(self) -> set[Instruction]:
        """Find the accesses that may come between taking a lock and releasing it."""
        swaps = [item for item in self._accesses if not _SWAPS.isdisjoint(item.modifiers)]
        takes = {item for item in swaps if self.flow.is_result_used(item) and self._sets_constant(item)}
        writes = (item for item in self._accesses if item.opcode == "st" or item in swaps)
        releases = {item for item in writes if item not in takes and self._sets_constant(item)}
        pairs = [(take, release) for take in takes for release in releases if self._is_same_field(take, release)]
        if not pairs:
            return set()
        ends = {item for pair in pairs for item in pair}
        latest = find_phases(self._function, lambda item: item if item in ends else None)
        return {item for item in self._accesses if item not in ends and not takes.isdisjoint(latest[item])}

    def _sets_constant(self, write: Instruction) -> bool:
        """Tell whether a store or a swap writes a value that is in the code."""
        inputs = self.flow.trace(write.operands[-1])
        return all(item.opcode == "mov" and not effects.list_read(item) for item in inputs)

    def _list_swaps(self) -> list[Instruction]:
        """List the compare-and-swaps."""
        return [item for item in self._accesses if item.opcode == "atom" and "cas" in item.modifiers]

    def _list_swap_loops(self) -> Iterator[tuple[Instruction, Instruction]]:
        """Yield the load of each first guess, with its compare-and-swap."""
        for swap in self._list_swaps():
            inputs = self.flow.list_loads(swap.operands[2])
            if swap in inputs:
                yield from ((item, swap) for item in inputs if item.opcode == "ld" and self._is_same_array(item, swap))

    def find_struct_copies(self) -> set[Instruction]:
        """Find the loads that seem to copy a struct whole, padding and all: of nearby fields, and only stored."""
        loads = [item for item in self._accesses if item.opcode == "ld"]
        stored = [load for load in loads if all(map(self.flow.is_only_stored, effects.list_written(load)))]
        by_start = {effects.address_of(load): load for load in stored}
        found = {load for load in stored if len(effects.list_written(load)) > 1}
        for load, gap in itertools.product(stored, range(_FIELD_BYTES + 1)):
            start = effects.address_of(load)
            if other := by_start.get(replace(start, offset=start.offset + self._accesses[load].width_bytes + gap)):
                found |= {load, other}
        return found

    def find_idle_bytes(self, load: Instruction, width_bytes: int) -> frozenset[int]:
        """Find the bytes of a vector load that are at most stored again, as a `float4`'s spare fourth field is."""
        elements = list(iter_leaves(load.operands[0])) if load.opcode == "ld" else []
        if len(elements) < 2:
            return frozenset()
        is_idle = [not isinstance(item, Register) or self.flow.is_only_stored(item.name) for item in elements]
        return frozenset(at for at in range(width_bytes) if is_idle[at * len(elements) // width_bytes])

    def _is_same_array(self, first: Instruction, second: Instruction) -> bool:
        """Tell whether two accesses are known to reach the same arrays."""
        regions = self._accesses[first].regions
        return regions is not None and regions == self._accesses[second].regions

    def _is_same_field(self, first: Instruction, second: Instruction) -> bool:
        """Tell whether two accesses reach the same arrays, and the same field if those hold structs."""
        return self._is_same_array(first, second) and self._places[first].offset == self._places[second].offset

    def _is_other_element(self, first: Instruction, second: Instruction) -> bool:
        """Tell whether two accesses are to one array, through different pointers."""
        return self._is_same_array(first, second) and self._places[first].base != self._places[second].base

    def _is_mark(self, store: Instruction) -> bool:
        """Tell whether every thread stores the same value here, at a place that its own number does not give."""
        address_inputs = self.flow.trace(effects.address_of(store).base)
        return self._is_uniform(store) and not any(map(_reads_place_in_grid, address_inputs))

    def _is_uniform(self, store: Instruction) -> bool:
        """Tell whether every thread stores the same value here."""
        inputs = self.flow.trace(store.operands[1])
        if any(item.opcode in effects.MEMORY and item.space != "param" for item in inputs):
            return False
        if any(len(self.flow.definitions[name]) > 1 for item in inputs for name in effects.list_written(item)):
            return False
        return not any(map(_reads_place_in_grid, inputs))

    def _list_tests_first(self, store: Instruction) -> list[Instruction]:
        """List the loads of its own element that a store depends on, or failing that the nearest of its own array."""
        own = [load for load in self.flow.list_all_tested_loads(store) if self._places[load] == self._places[store]]
        return own or [load for load in self.flow.list_tested_loads(store) if self._is_same_array(load, store)]

    def _sets_next_level(self, write: Instruction, level: Origin) -> bool:
        """Tell whether a write gives a level plus a constant to an element that does not have that level."""
        value = self._find_stored(write)
        if not isinstance(value, Instruction) or value.opcode != "add" or not isinstance(value.operands[2], Immediate):
            return False
        if self.flow.find_origin(value.operands[1]) != level:
            return False
        if "cas" in write.modifiers:
            return self.flow.find_origin(write.operands[2]) != level
        if write.opcode != "st":
            return "min" in write.modifiers
        return any(level not in self._list_compared(test) for test in self._list_tests_first(write))

    def _list_writes(self, load: Instruction) -> list[Instruction]:
        """List the stores and atomics that may reach a load's array."""
        access = self._accesses[load]
        return [item for item, other in self._accesses.items() if item.opcode != "ld" and other.may_alias(access)]

    def _is_only_equated(self, load: Instruction) -> bool:
        """Tell whether a loaded value goes nowhere but into `==` and `!=`."""
        return all(map(is_test_of_equality, self.flow.list_uses(load)))

    def _list_compared(self, load: Instruction) -> list[Origin]:
        """List the values with which a loaded one is compared."""
        return [self._find_value(operand, load) for operand in self.flow.list_compared(load)]

    def _find_stored(self, write: Instruction) -> Origin:
        """Find the value that a store or an atomic brings."""
        return self._find_value(write.operands[-1], write)

    def _find_value(self, operand: Operand, access: Instruction) -> Origin:
        """Find an operand's origin. An integer is cut to the width of an access, since -1 has several spellings."""
        origin = self.flow.find_origin(operand)
        return origin % 256 ** self._accesses[access].width_bytes if isinstance(origin, int) else origin
