import pytest

from etdrift.errors import RunnerUnavailableError
from etdrift.runners.native.installer import find_compiler, find_qemu
from etdrift.support.cores import ARM


@pytest.fixture(scope="session")
def arm_tools():
    """The cross compiler and a QEMU with every core."""
    try:
        return find_compiler(ARM), find_qemu("max")
    except RunnerUnavailableError as error:
        pytest.skip(str(error))
