from contextlib import ExitStack

import pytest

import txcommit


@pytest.fixture
def checked(root, state):
    """Opens the workspace under a host with these checks."""
    with ExitStack() as hosts:

        def open_workspace(*checks, **options):
            host = txcommit.Host([root], **{"state_dir": state, "checks": checks, **options})
            return hosts.enter_context(host).open(root)

        yield open_workspace


@pytest.fixture
def tally(tmp_path):
    return tmp_path / "tally"


@pytest.fixture
def pid_file(tmp_path):
    return tmp_path / "pid"
