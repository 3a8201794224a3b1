import sys

import pytest

from workbench.model.errors import UsageError
from workbench.model.study import Study, study
from workbench.model.target import Target, parse_target
from workbench.recorder.loading import load_function

STUDIES = """\
import workbench

LIMIT = 3

@workbench.study(problem={"n": [1024]}, options={"mode": ["a", "b"]}, emulated={"n": [8]})
def sized(n, mode):
    print(n, mode)

def plain():
    print("plain")

if __name__ == "__main__":
    print("as a script")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    for name in ("studies.py", "notes.txt", "with:colon.py", "json.py"):
        (tmp_path / name).write_text(STUDIES)
    return tmp_path


def load(text, arguments=()):
    function = load_function(parse_target(text, arguments))
    return function if isinstance(function, Study) else study()(function)


def plan(loaded, overrides, emulated):
    return loaded.plan(loaded.choose(overrides, emulated))


@pytest.mark.parametrize("file", ["studies.py", "with:colon.py"])
def test_a_file_alone_is_a_script(file):
    assert parse_target(file, ["x"]) == Target("script", file, arguments=("x",))


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("studies.py:plain", "plain\n"),
        ("studies.py:sized", "1024 a\n1024 b\n"),
        ("with:colon.py:plain", "plain\n"),
    ],
)
def test_a_target_runs_what_it_names_and_nothing_else(capsys, text, printed):
    loaded = load(text)
    for params in plan(loaded, {}, emulated=False):
        loaded(**params)
    assert capsys.readouterr().out == printed


def test_a_file_does_not_replace_the_module_of_the_same_name():
    import json

    load("json.py:plain")
    assert sys.modules["json"] is json


def test_the_emulator_gets_its_own_sizes_unless_the_user_sets_others():
    target = load("studies.py:sized")
    assert plan(target, {}, emulated=True) == [{"n": 8, "mode": "a"}, {"n": 8, "mode": "b"}]
    assert plan(target, {"n": ["2**5"], "mode": ["b"]}, emulated=True) == [{"n": 32, "mode": "b"}]


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("monte-karlo", (), "neither a file nor a sample; the samples are monte-carlo"),
        ("absent.py:plain", (), "absent.py is neither a file nor a sample"),
        (".", (), "neither a file nor a sample"),
        ("studies.py:absent", (), "studies.py has no function absent"),
        ("studies.py:LIMIT", (), "studies.py has no function LIMIT"),
        ("notes.txt:plain", (), "notes.txt is not a Python file"),
        ("aos-soa", ("--size",), "takes no arguments; use --set"),
    ],
)
def test_a_bad_target_is_refused_with_the_cause(text, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        load(text, arguments)


@pytest.mark.parametrize(
    ("text", "overrides", "cause"),
    [
        ("studies.py:sized", {"size": ["1"]}, "no parameter size; its parameters are n, mode"),
        ("studies.py:plain", {"n": ["1"]}, "it has no parameters"),
        ("studies.py:sized", {"mode": ["c"]}, "mode cannot be 'c': it takes a or b"),
    ],
)
def test_a_bad_override_is_refused_with_what_is_allowed(text, overrides, cause):
    with pytest.raises(UsageError, match=cause):
        load(text).choose(overrides, emulated=False)
