import json
import signal
from typing import NamedTuple

import pytest

from tests.cli.running import OLD, PATCH
from tests.trees import plant
from txcommit.cli.app import run


class Result(NamedTuple):
    code: int
    out: bytes
    err: str

    @property
    def json(self):
        assert self.err == ""
        return json.loads(self.out)


@pytest.fixture
def cli(root, monkeypatch, capfdbinary):
    """Runs the command in this process, in `root`."""
    monkeypatch.chdir(root)

    def call(*arguments):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            code = run([str(each) for each in arguments])
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        out, err = capfdbinary.readouterr()
        return Result(code, out, err.decode())

    return call


@pytest.fixture
def saved(tmp_path):
    """Saves bytes, or a value as JSON, outside the workspace."""

    def save(content):
        path = tmp_path / f"input-{len(list(tmp_path.iterdir()))}"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save


@pytest.fixture
def patch(root, saved):
    """A patch from OLD, which is planted, to NEW."""
    plant(root, OLD)
    return saved(PATCH)


@pytest.fixture
def use_fs(monkeypatch):
    return lambda fs: monkeypatch.setattr("txcommit.host.host.native", lambda: fs)
