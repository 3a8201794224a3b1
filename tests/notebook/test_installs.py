"""No shell command of a notebook changes the user's packages."""

import subprocess

import pytest

from workbench.recorder.notebook.installs import disable_installs, is_skipped

INSTALLS = [
    *("pip install numba", "cd repo && pip install .", "cd repo;pip3 -q install .", "sudo -E apt-get -y install nvcc"),
    *("{sys.executable} -m pip install cupy", "CUDA=1 /opt/bin/pip install .", "yes | conda install cudatoolkit"),
    *("(cd repo; uv pip install .)", "if true; then pip uninstall -y numba; fi", "time pip install numba"),
    *("python -u -m pip install a", "pip --cache-dir b install a", "conda env update", '"$PY" -m pip install a'),
    *("timeout 60 pip install a", "cat list | xargs pip install", "echo 'numba' && pip install numba"),
]
OTHERS = ["pip list | grep numba", "echo pip install numba", "make install", "./pipeline update", "conda info"]
OTHERS += ["make || echo 'no (pip install a first)'", "make  # pip install a; it's slow", "conda run python update.py"]


@pytest.mark.parametrize("command", INSTALLS + OTHERS)
def test_a_line_is_skipped_if_any_of_its_commands_installs(command, capsys):
    assert is_skipped(command) == (command in INSTALLS) == (command in capsys.readouterr().err)


def test_the_rest_of_a_script_runs(tmp_path, capsys):
    (tmp_path / "pip").write_text("#!/bin/sh\necho installed")
    (tmp_path / "pip").chmod(0o755)
    script = "echo first\nif true; then ./pip install a \\\n  b\nfi\n  ./pip install c && echo last"
    assert subprocess.check_output(["sh", "-c", disable_installs(script)], cwd=tmp_path) == b"first\nlast\n"
    assert capsys.readouterr().err.count("so it skipped: ./pip install") == 2


def test_a_file_that_a_script_writes_is_left_as_it_is():
    script = "cat > setup.sh <<'END'\npip install a\nEND\npip install b"
    assert disable_installs(script) == script.replace("pip install b", ": b")
