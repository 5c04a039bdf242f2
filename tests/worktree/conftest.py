import pytest


@pytest.fixture
def tx(workspace):
    return workspace.begin()


@pytest.fixture
def pid_file(tmp_path):
    return tmp_path / "pid"
