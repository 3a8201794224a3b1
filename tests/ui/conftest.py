import asyncio
import contextlib
import inspect
import shutil
import subprocess

import pytest

from tests.ui.tmux import SCALE, Tmux


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Stories are coroutines."""
    if not inspect.iscoroutinefunction(story := pyfuncitem.obj):
        return None
    asyncio.run(story(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(story).parameters}))
    return True


@pytest.fixture
def tmux(tmp_path):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    (tmp_path / "scale.py").write_text(SCALE)
    server = Tmux(tmp_path)
    yield server
    with contextlib.suppress(subprocess.CalledProcessError):  # the test may have ended it
        server("kill-server")
