import pytest

import workbench
from workbench.model.changes import SUGGESTED, format_change, read_change
from workbench.model.errors import UsageError, WorkbenchError, without_folders
from workbench.model.profile import Change
from workbench.model.study import read_value


def test_a_study_is_planned_as_each_option_varied_alone_for_each_problem():
    study = workbench.study(problem={"n": [1, 2]}, options={"a": ["x", "y"], "b": [0, 1]})(lambda **params: params)
    assert study(b=1) == {"n": 1, "a": "x", "b": 1}
    planned = [tuple(params.values()) for params in study.plan(study.choices(emulated=False))]
    assert planned == [(n, *options) for n in (1, 2) for options in (("x", 0), ("y", 0), ("x", 1))]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"problem": {"n": 5}}, r"needs a list of values, such as \[5\]"),
        ({"options": {"kind": [float]}}, "use Python numbers"),
        ({"problem": {"n": [1]}, "options": {"n": [1]}}, "in both"),
        ({"emulated": {"n": [1]}}, "in neither"),
    ],
)
def test_a_badly_declared_study_is_refused(declared, cause):
    with pytest.raises(WorkbenchError, match=cause):
        workbench.study(**declared)


@pytest.mark.parametrize(
    ("typed", "listed", "value"),
    [
        ("2^20", [1], 2**20),
        (" 1e6", [1], 10**6),
        ("1_000", [1], 1000),
        ("3", [0.5], 3.0),
        ("16X8", [(1, 1)], (16, 8)),
        ("SOA", ["aos", "soa"], "soa"),
        ("false", [True], False),
        ("none", [32, None], None),
    ],
)
def test_values_are_read_as_people_type_them(typed, listed, value):
    found = read_value("p", typed, listed)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("typed", ["1.5", "nan", "", "1,000"])
def test_a_value_of_another_kind_is_refused(typed):
    with pytest.raises(UsageError, match="it takes a whole number"):
        read_value("n", typed, [1])


def test_what_ifs_read_back_and_odd_ones_are_refused():
    assert [format_change(read_change(text)) for text in ("Registers = 32", "prefer=L1")] == [
        "registers=32",
        "prefer=l1",
    ]
    for text in ("registers=4", "registers=lots", "prefer=l2"):
        with pytest.raises(UsageError):
            read_change(text)


@pytest.mark.parametrize(
    ("message", "saved"),
    [
        ("cannot open '/home/Alice Smith/run 1/in.txt'", "cannot open 'in.txt'"),
        ("at file:///srv/data/a.npy: gone", "at a.npy: gone"),
        ("not in /srv/a or /srv/b, home=/home/alice", "not in a or b, home=alice"),
        (r"command: C:\Users\Alice Smith\run.exe", "command: run.exe"),
        ("x / y / z, 3/4 and km/h", "x / y / z, 3/4 and km/h"),
    ],
)
def test_saved_messages_lose_their_folders(message, saved):
    assert without_folders(message) == saved


def test_auto_is_a_request_of_its_own():
    assert read_change("auto") == SUGGESTED != Change()
    assert format_change(SUGGESTED) == "auto"
