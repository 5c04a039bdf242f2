import subprocess
import sys
import types
from pathlib import Path

import pytest

import txcommit
from tests.cli.running import NEW, OLD
from tests.trees import everything_in, tree_of
from txcommit.cli import app
from txcommit.cli.exits import Exit


@pytest.mark.parametrize("before", [True, False])
def test_shared_options_go_before_or_after_the_subcommand(
    cli, root, patch, state, tmp_path, monkeypatch, before
):
    monkeypatch.chdir(tmp_path)
    shared, own = ["-C", root.name, "--state-dir", "kept", "--json"], ["apply", patch.name]
    assert len(cli(*(shared + own if before else own + shared)).json["files"]) == 2
    assert (tree_of(root), (tmp_path / "kept").is_dir(), state.exists()) == (NEW, True, False)


@pytest.mark.parametrize(
    "arguments",
    [["-C", ""], ["-C", "missing"], ["-C", "a"], ["--dry-rum"], ["-p", "-1"], ["another-file"]],
)
def test_a_wrong_command_line_writes_nothing_and_answers_in_json(cli, root, patch, arguments):
    result = cli("apply", patch, *arguments, "--json")
    assert (result.code, result.json["code"]) == (Exit.USAGE, "UsageError")
    assert everything_in(root) == OLD


def test_a_missing_input_is_named(cli, root):
    result = cli("apply", "fix.patch")
    assert result.code == Exit.USAGE
    assert repr(str(root / "fix.patch")) in result.err


@pytest.mark.parametrize("name", app.txcommit.commands)
def test_help_has_an_example(cli, name):
    result = cli(name, "--help")
    assert result.code == 0
    assert f"txcommit {name}" in result.out.decode().partition("Example")[2]


def test_the_manual_gives_every_exit_code():
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    assert [code for code in Exit if f"\n| {code:d} |" not in manual] == []


def test_python_dash_m_is_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "txcommit", "--version"], text=True)
    assert printed == f"txcommit {txcommit.__version__}\n"


def test_serve_passes_its_options_on(cli, monkeypatch):
    calls = []
    server = types.SimpleNamespace(serve=lambda roots, **options: calls.append((roots, options)))
    monkeypatch.setitem(sys.modules, "txcommit.mcp", server)
    monkeypatch.setitem(sys.modules, "mcp", types.ModuleType("mcp"))
    cli("serve", "--root", "x")
    cli(
        "--state-dir",
        "s",
        "serve",
        "--root=x",
        "--root=y",
        "--config=c",
        "--mode=read-only",
        "--tools=files",
        "--author=a",
    )
    assert calls == [
        (["x"], {"state_dir": None, "config": None, "mode": None, "tools": None, "author": None}),
        (
            ["x", "y"],
            {"state_dir": "s", "config": "c", "mode": "read-only", "tools": "files", "author": "a"},
        ),
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["serve", "--root", "nowhere"],
        ["serve", "--root", "plain"],
        ["status", "--state-dir", "plain"],
    ],
)
def test_a_folder_that_is_none_is_a_usage_error_that_names_it(cli, root, words):
    (root / "plain").touch()
    result = cli(*words)
    assert result.code == Exit.USAGE
    assert words[-1] in result.err


def test_serve_says_how_to_install_its_extra(root):
    script = "import sys; sys.modules['mcp'] = None; from txcommit.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "serve", "--root", root],
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert result.returncode == Exit.USAGE
    assert b"pip install 'txcommit[mcp]'" in result.stderr
