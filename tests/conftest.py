import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

import txcommit

if sys.platform != "linux":
    # The rest need Linux's tools, signals, modes or mounts.
    _PORTABLE = ("fs", "platforms")
    collect_ignore = [
        str(each) for each in Path(__file__).parent.iterdir() if each.name not in _PORTABLE
    ]

# A shell starts a background job with Ctrl-C ignored, and every child process would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="try all of what the usual run samples")


@pytest.fixture
def another_mount(tmp_path):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs a second mount")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder).resolve()


@pytest.fixture(autouse=True)
def state(request, tmp_path_factory, monkeypatch):
    """The default state directory, for this test and its child processes alone."""
    if getattr(request, "param", None) == "another mount":
        home = request.getfixturevalue("another_mount")
    else:
        home = tmp_path_factory.mktemp("state").resolve()
    for variable in ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(home))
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
