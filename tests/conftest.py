import pytest

import txcommit


@pytest.fixture(autouse=True)
def state(tmp_path_factory, monkeypatch):
    """The default state directory, for this test and its child processes alone."""
    home = tmp_path_factory.mktemp("state").resolve()
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    return home / "txcommit"


@pytest.fixture
def root(tmp_path):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def host(root, state):
    with txcommit.Host([root], state_dir=state) as host:
        yield host


@pytest.fixture
def workspace(host, root):
    return host.open(root)
