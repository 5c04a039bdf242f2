from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from tests.mcp.clients import Connection
from txcommit.mcp.configuration import load
from txcommit.mcp.server import make_server, start_host


@pytest.fixture
def portal():
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture(params=["2025-11-25", "2026-07-28"])
def protocol(request):
    return request.param


@pytest.fixture
def connect(portal, root, state):
    """The SDK's client, on a server in this process. `config` is the configuration's text."""
    with ExitStack() as stack:

        def connect(config=None, *, mode=None, tools=None, roots=(root,), **options):
            if config is not None:
                (root / "txcommit.toml").write_text(config)
            settings = load(config and str(root / "txcommit.toml"), mode, tools)
            host = stack.enter_context(start_host(roots, state, settings))
            return stack.enter_context(Connection(portal, make_server(host, settings), **options))

        yield connect


@pytest.fixture
def client(connect):
    return connect()
