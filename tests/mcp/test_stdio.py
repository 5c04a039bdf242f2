"""Real server processes, and the SDK's client on their standard input and output."""

import json
import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from mcp import StdioServerParameters
from mcp.shared.exceptions import MCPError

from tests.checks.helpers import is_dead, lingering, until
from tests.mcp.clients import Connection, command, replace, write
from tests.trees import plant, tree_of

PROJECT = Path(__file__).parents[2]
SCRIPTS = sysconfig.get_path("scripts")
OLD = {f"pkg{n // 5}/m{n}.py": b"def f():\n    return fetch()\n" for n in range(20)}
NEW = {path: data.replace(b"fetch", b"prefetch") for path, data in OLD.items()}
# Applied twice, these would match again, and give "preprefetch".
REFACTOR = [replace(path, "fetch", "prefetch") for path in OLD]


@pytest.fixture
def launch(portal, root, state, tmp_path):
    def launch(config, protocol, killed=None):
        (tmp_path / "config.toml").write_text(config)
        start = [sys.executable, "-m", "tests.mcp.doomed", killed]
        program, *arguments = start if killed else [f"{SCRIPTS}/txcommit"]
        arguments += ["serve", "--root", str(root), "--state-dir", str(state)]
        arguments += ["--config", str(tmp_path / "config.toml")]
        server = StdioServerParameters(command=program, args=arguments, cwd=PROJECT)
        return Connection(portal, server, protocol, user=lambda _: "accept")

    return launch


def prepare(client):
    for path in OLD:
        assert client("read_file", path=path)["text"] == OLD[path].decode()
    tx = client.stage(*REFACTOR)
    assert client.refused("transaction_commit", **tx)["code"] == "ValidationFailed"
    report = client("transaction_validate", **tx)
    assert [result["state"] for result in report["results"]] == ["passed", "passed"]
    return {**tx, "key": "refactor", "digest": client("transaction_preview", **tx)["digest"]}


def test_a_refactor_lands_exactly_once_though_the_server_is_killed_twice(launch, root, protocol):
    plant(root, OLD)
    config = 'mode = "confirm"\n[[checks]]\nname = "python"\n'
    config += command('test "$(grep -rl prefetch . | wc -l)" -eq 20')

    with launch(config, protocol, killed="mid-commit") as client:
        request = prepare(client)
        with pytest.raises(MCPError, match="closed"):
            client("transaction_commit", **request)
    assert sum(data == NEW[path] for path, data in tree_of(root).items()) == 10

    with launch(config, protocol, killed="before the reply") as client:
        assert tree_of(root) == OLD
        assert client("commit_outcome", key="refactor")["state"] == "not_committed"
        error = client.refused("transaction_commit", **request)
        assert (error["outcome"], error["action"]) == ("not_committed", "new_transaction")
        request = prepare(client)
        with pytest.raises(MCPError, match="closed"):
            client("transaction_commit", **request)

    with launch(config, protocol) as client:
        outcome = client("commit_outcome", key="refactor")
        assert (outcome["state"], len(outcome["receipt"]["files"])) == ("committed", 20)
        assert client("transaction_commit", **request)["receipt"] == outcome["receipt"]
        resent = client("commit_files", edits=REFACTOR, key="refactor")
        assert resent["receipt"] == outcome["receipt"]
        assert len(client("transaction_history")["commits"]) == 1
        assert client("server_status", detail="full")["recovery"] == []
    assert tree_of(root) == NEW


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_polite_signal_lets_a_commit_finish_and_then_ends_the_server(launch, root, name):
    plant(root, OLD)
    with launch("", "2025-11-25", killed=name) as client, pytest.raises(MCPError, match="closed"):
        for path in OLD:
            client("read_file", path=path)
        client("commit_files", edits=REFACTOR)
    assert tree_of(root) == NEW


def test_cancelling_or_hanging_up_stops_a_commit_that_waits_for_checks(
    launch, root, state, tmp_path, protocol
):
    pid_file = tmp_path / "pid"
    with launch(command(list(lingering(pid_file).command)), protocol) as client:
        call = client.start("commit_files", edits=[write("a")], key="k")
        until(pid_file.exists)
        call.cancel()
        until(lambda: is_dead(pid_file))
        assert client("commit_outcome", key="k")["state"] == "not_committed"
        pid_file.unlink()
        client.start("commit_files", edits=[write("a")], key="k")
        until(pid_file.exists)
    until(lambda: is_dead(pid_file))
    assert tree_of(root) == {}


def block(page, language, holding):
    blocks = re.findall(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.S)
    return next(each for each in blocks if holding in each)


def test_the_documented_client_configuration_runs_mypy_and_pytest_on_the_copy(portal, root, state):
    source = b"def double(n: int) -> int:\n    return n * 2\n"
    test = b"from shop import double\n\n\ndef test_double():\n    assert double(2) == 4\n"
    plant(root, {"src/shop/__init__.py": source, "tests/test_shop.py": test})
    plant(
        root,
        {".gitignore": b".venv/\n", "txcommit.toml": block("checks.md", "toml", "mypy").encode()},
    )
    # The project's environment, with the package installed in editable mode.
    python = root / ".venv/bin/python"
    site = Path(sysconfig.get_path("purelib", "venv", {"base": root / ".venv"}))
    paths = f"{root / 'src'}\n{sysconfig.get_path('purelib')}\n"
    home = Path(sys.executable).resolve().parent
    plant(
        root, {".venv/pyvenv.cfg": f"home = {home}\n".encode(), site / "shop.pth": paths.encode()}
    )
    python.parent.mkdir()
    python.symlink_to(Path(sys.executable).resolve())
    before = tree_of(root)

    pasted = block("mcp.md", "json", "mcpServers").replace("/path/to/project", str(root))
    env = {"PATH": SCRIPTS + os.pathsep + os.defpath, "XDG_STATE_HOME": str(state.parent)}
    server = StdioServerParameters(**json.loads(pasted)["mcpServers"]["txcommit"], env=env)
    with Connection(portal, server) as client:
        client("read_file", path="src/shop/__init__.py")
        tx = client.stage(replace("src/shop/__init__.py", "n * 2", "str(n)"))
        failed = {each["name"]: each for each in client("transaction_validate", **tx)["results"]}
        assert "Incompatible return value type" in failed["mypy"]["log_tail"]
        assert "assert '2' == 4" in failed["pytest"]["log_tail"]
        assert tree_of(root) == before
        client("commit_files", edits=[replace("src/shop/__init__.py", "n * 2", "n + n")])
    assert b"n + n" in (root / "src/shop/__init__.py").read_bytes()


@pytest.mark.parametrize(("page", "holding"), [("hosts.md", "Host("), ("checks.md", "Host(")])
def test_the_documented_python_runs(root, monkeypatch, page, holding):
    plant(root, {"app/main.py": b"TIMEOUT = 5\n", "app/test_main.py": b"def test_it(): pass\n"})
    monkeypatch.chdir(root)
    monkeypatch.setattr("builtins.input", lambda prompt: "y")
    exec(block(page, "python", holding), {})
    assert (root / "app/main.py").read_text() == "TIMEOUT = 30\n"


def test_the_documented_configuration_is_valid(connect):
    status = connect(block("mcp.md", "toml", "[limits]"))("server_status")
    assert (status["mode"], status["policy"]["checks"]) == ("write", ["python", "json", "toml"])
