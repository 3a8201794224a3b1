import pytest

from workbench.devices.emulator import Emulator


@pytest.fixture
def emulator():
    return Emulator()


@pytest.fixture(scope="session")
def gpu():
    from workbench.devices.gpu.driver import Gpu

    return Gpu(0)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)
