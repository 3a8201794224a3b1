import errno
import gzip
import json
import math
import os
import stat
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from tests.profiles import CODE, detailed_run, kernel, profile, run
from workbench.model import file, recordings
from workbench.model.errors import WorkbenchError
from workbench.model.file import load, save
from workbench.model.profile import DeviceInfo, Figure, Kernel, Profile, Run
from workbench.model.selection import merge, select


@pytest.fixture
def saved(tmp_path):
    save(profile(), tmp_path / "heat.gpuwb")
    return tmp_path / "heat.gpuwb"


def test_a_profile_survives_saving(tmp_path):
    params = {"n": -4, "x": 2.0, "on": True, "block": (16, 16), "kind": "µ", "cap": None}
    original = profile(run(params=params, choices={"n": (-4, 8)}))
    save(original, tmp_path / "a")
    assert load(tmp_path / "a") == original
    assert repr(load(tmp_path / "a").runs[0].params) == repr(params)


def test_an_infinite_parameter_is_kept_as_text(tmp_path):
    save(profile(run(params={"cutoff": math.inf})), tmp_path / "a")
    assert load(tmp_path / "a").runs[0].params == {"cutoff": "inf"}


def test_a_new_file_has_ordinary_permissions_and_an_old_one_keeps_its_own(saved):
    (plain := saved.with_name("plain")).touch()
    assert saved.stat().st_mode == plain.stat().st_mode
    saved.chmod(0o600)
    save(profile(), saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(WorkbenchError, match=r"heat\.gpuwb: No space left"):
        save(Profile(), saved)
    assert load(saved) == profile()
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_to_a_link_writes_through_it(saved):
    (link := saved.with_name("latest")).symlink_to(saved)
    save(Profile(), link)
    assert link.is_symlink()
    assert load(saved) == Profile()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing/a", "no folder"), (".", "is a folder"), ("notes", "not a gpuwb profile"), ("x" * 300, "too long")],
)
def test_saving_refuses_what_it_cannot_or_must_not_write(tmp_path, name, cause):
    (tmp_path / "notes").write_text("precious")
    with pytest.raises(WorkbenchError, match=cause):
        save(profile(), tmp_path / name)
    assert (tmp_path / "notes").read_text() == "precious"


def test_a_profile_that_could_not_be_opened_is_not_saved(saved):
    with pytest.raises(WorkbenchError, match="code that is not in the profile"):
        save(Profile((run(),)), saved)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"print(1)", "is not a gpuwb profile"),
        (lambda data: gzip.compress(b"hello"), "is not a gpuwb profile"),
        (lambda data: gzip.compress(b'{"format":"other","version":1}'), "is not a gpuwb profile"),
        (lambda data: gzip.compress(b'{"x":' + b"[" * 100_000), "is not a gpuwb profile"),
        (lambda data: data[:-3], "is damaged: it is cut off"),
        (lambda data: data[:90] + bytes(8) + data[98:], "is damaged"),
        (lambda data: gzip.compress(b'{"format":"gpuwb","version":999,"profile":[]}'), "is in format 999, newer"),
    ],
)
def test_a_bad_file_is_refused_by_name(saved, spoil, cause):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(WorkbenchError, match=rf"heat\.gpuwb {cause}"):
        load(saved)


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        (b'"code":"c"', b'"code":"d"', "code that is not"),
        (b'"calls":6', b'"calls":0', "no calls"),
        (b'"calls":6', b'"calls":"six"', "Expected `int`"),
        (b'"value":0.88', b'"value":-1', "gld_efficiency is negative"),
        (b'"value":0.88', b'"value":1e308', "out of range"),
        (b'"value":0.88', b'"value":1e999', "out of range"),
        (b"[256,1,1]", b"[256,0,1]", "size 0"),
        (b"[133680,134000,134960]", b"[]", "without samples"),
        (b"[133680,134000,134960]", b"[1,-5,3]", "samples_ns is negative"),
        (b'"whole":134000', b'"whole":0', "under 1 ns"),
        (b'"id":"reduce"', b'"id":"relax"', "same id"),
        (b'"gld_efficiency"', b'"luck"', "metric luck"),
        (b"2026-03-04", b"yesterday", "date"),
        (b"heat.py", b"\xff\xfe", "(?i:utf-8)"),
        (b'{"gld_transactions":6291456}', b'{"luck":1}', "metric luck"),
        (b'"needed":1572864', b'"needed":0', "line 7 whose requests and transactions"),
        (b'"requests":393216', b'"requests":0', "line 7 whose requests and transactions"),
        (b'"width_bytes":4', b'"width_bytes":4000000000', "bytes wide"),
        (b"[0,16,32,", b"[", "without 32 lanes"),
        (b"[0,16,32,", b"[0,16,32000000000,", "too far apart"),
        (b"[0,16,32,", b"[0,-16,32,", "lanes is negative"),
        (b'"new_state":0.25', b'"new_state":25', "stall reason"),
        (b'{"prefer":"l1"}', b"{}", "not one change"),
        (b'{"prefer":"l1"}', b'{"prefer":"l1","auto":true}', "not one change"),
        (b'"compiler":"numba"', b'"pending":["replay"]', "launches were not captured"),
        (b'"compiler":"numba"', b'"compiler":"numba","pending":["replay","replay"]', "listed twice"),
        (b'"compiler":"numba"', b'"compiler":"numba","pending":[""]', "has no name"),
        (b'"compiler":"numba"', b'"compiler":"a\\nb"', "not one word"),
        (b'"date"', b'"thread_errors":-1,"date"', "thread_errors is negative"),
        (b'"max_registers":32', b'"max_registers":0', "cap of 0"),
        (b'"after"', b'"later"', "only one of its two timings"),
        (b'"median_ns":500000', b'"median_ns":0', "median time"),
        (b'"bytes_per_s":3200000000000.0', b'"bytes_per_s":0', "ceiling of 0"),
    ],
)
def test_an_inconsistent_file_is_refused(saved, good, bad, cause):
    save(profile(run(), replace(detailed_run(), id="d")), saved)
    saved.write_bytes(gzip.compress(gzip.decompress(saved.read_bytes()).replace(good, bad)))
    with pytest.raises(WorkbenchError, match=f"is damaged: .*{cause}"):
        load(saved)


def test_the_size_limit_holds_on_disk_and_unpacked(saved):
    saved.write_bytes(gzip.compress(bytes(2**20)) * 1000)
    with pytest.raises(WorkbenchError, match="unpacks to over the limit of 256 MiB"):
        load(saved)
    os.truncate(saved, file.MAX_BYTES + 1)
    with pytest.raises(WorkbenchError, match="is over the limit"):
        load(saved)


def test_merging_keeps_runs_apart_and_each_with_its_own_code():
    other = Profile((run(),), {"c": replace(CODE, ptx=())})
    merged = merge([profile(), other, profile()])
    assert len({each.id for each in merged.runs}) == 3
    assert [merged.code[each.kernels[0].code].ptx for each in merged.runs] == [CODE.ptx, (), CODE.ptx]


def test_a_name_selects_a_run_or_a_kernel():
    both = profile(run(busy_ns=5), run(kernel("solo", code=None), id="s", name="heat.py n=2"))
    assert select(both, "heat.py n=2") == Profile(both.runs[1:], trimmed=True)
    [picked] = select(both, "reduce").runs
    assert ([each.name for each in picked.kernels], picked.busy_ns) == (["reduce"], None)
    with pytest.raises(WorkbenchError, match=r"'heat.py n=2'; kernels: relax, reduce, solo"):
        select(both, "nothing")


def test_recordings_come_in_the_samples_order(tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "FOLDER", tmp_path)
    for name in recordings.RECORDED:
        save(profile(run(target=name)), tmp_path / f"{name}.gpuwb")
    assert [each.target for each in recordings.recordings().runs] == ["monte-carlo", "black-scholes", "aos-soa"]
    with pytest.raises(WorkbenchError, match=r"no recording of heat\.py"):
        recordings.recording("heat.py")


def test_the_recordings_deserve_the_trust_with_which_they_are_loaded():
    paths = sorted(recordings.FOLDER.glob("*.gpuwb"))
    assert len(paths) >= len(recordings.RECORDED)
    assert [load(path) for path in paths] == [load(path, trusted=True) for path in paths]


def read_saved(name):
    """Return a kept file's profile as it loads, and as it is stored."""
    path = Path(__file__).with_name("saved") / name
    return json.loads(msgspec.json.encode(load(path))), json.loads(gzip.decompress(path.read_bytes()))["profile"]


def test_a_profile_in_format_1_opens_whole():
    """The file is never made again. A field that is renamed or dropped needs a migration."""
    loaded, stored = read_saved("format-1.gpuwb")
    kernels = [each for loaded_run in loaded["runs"] for each in loaded_run["kernels"]]
    assert "numba" in {each.pop("compiler", "") for each in kernels}
    assert loaded == stored


def test_a_profile_in_format_2_opens_whole():
    """The file came from a run on the emulator, and is never made again either."""
    loaded, stored = read_saved("format-2.gpuwb")
    assert loaded == stored
    assert {each["compiler"] for each in loaded["runs"][0]["kernels"]} == {"numba"}


TRACED = Kernel("k", "k", 1)
DISASSEMBLED = kernel(metrics={"gld_requests": Figure(8, "counted"), "inst_executed": Figure(90, "estimated")})
UNFINISHED = {"unfinished": True}


@pytest.mark.parametrize(
    ("old", "about", "compiler", "pending"),
    [
        pytest.param(kernel(), {}, "numba", (), id="finished"),
        pytest.param(
            TRACED,
            UNFINISHED,
            "numba",
            ("replay", "counting", "ablation", "disassembly", "lifetimes"),
            id="only traced",
        ),
        pytest.param(DISASSEMBLED, UNFINISHED, "numba", ("lifetimes",), id="partly analysed"),
        pytest.param(replace(DISASSEMBLED, missing={"lifetimes": "no"}), UNFINISHED, "numba", (), id="analysed"),
        pytest.param(
            replace(TRACED, missing={"counting": "Numba did not launch it"}), UNFINISHED, "", (), id="foreign"
        ),
        pytest.param(TRACED, {"imported_from": ("nsys",)}, "", (), id="imported"),
    ],
)
def test_a_kernel_of_format_1_gains_its_compiler_and_pending_experiments(saved, old, about, compiler, pending):
    save(profile(run(replace(old, compiler=""), **about)), saved)
    assert load(saved).runs[0].kernels[0].compiler == ""  # nothing is inferred in the present format
    saved.write_bytes(gzip.compress(gzip.decompress(saved.read_bytes()).replace(b'"version":2', b'"version":1')))
    [migrated] = load(saved).runs[0].kernels
    assert migrated == replace(old, compiler=compiler, pending=migrated.pending)
    assert set(migrated.pending) == set(pending)


def test_picking_kernels_drops_what_is_said_of_the_unchecked_others():
    kernels = tuple(Kernel(name, name, 1) for name in ("mine", "gemm"))
    unchecked = {"mine": "it is too large", "gemm": "it has no PTX"}
    run = Run("0", "a.py", "a.py", DeviceInfo(), kernels=kernels, is_checked=True, unchecked=unchecked)
    assert select(Profile((run,)), "mine").runs[0].unchecked == {"mine": "it is too large"}
