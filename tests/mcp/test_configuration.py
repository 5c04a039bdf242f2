import pytest

import txcommit
from tests.mcp.clients import write
from txcommit.mcp import serve
from txcommit.mcp.configuration import load

CONFIG = """\
mode = "confirm"  # café
protect = ["secrets/"]
checks = ["json", { name = "tests", command = ["pytest", "-q"], timeout = 60 }]

[history]
commits = 0
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_file_is_read_as_people_save_it(tmp_path, encoding, newline):
    (path := tmp_path / "c.toml").write_text(CONFIG, encoding, newline=newline)
    settings = load(str(path), None)
    options = settings.host_options
    assert (settings.mode, options["protect"], options["history"]) == (
        "confirm",
        ["secrets/"],
        None,
    )
    assert [(check.name, check.command, check.timeout) for check in options["checks"]] == [
        ("json", [], 300),
        ("tests", ["pytest", "-q"], 60),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "cannot be read"),
        (b"protected = ['a']", "'protected' is unknown"),
        (b"mode = 'readonly'", "'read-only'"),
        (b"[[checks]]\nname = 'json'\nmode = 'confirm'", r"'checks\[0\].mode' is unknown"),
        (b"[[checks]]\nname = 't'\ncommand = 'pytest -q'", "command.*valid list"),
        (b"checks = ['mypy']", "needs a command"),
        (b"[limits]\npaths = 0", "greater than 0"),
        (b"\nmode = write", "line 2"),
        (b"# caf\xe9", "UTF-8"),
        (b"#" * 2_000_000, "larger than"),
    ],
    ids=range(10),
)
def test_a_mistake_stops_the_server_with_its_cause(root, data, cause):
    if data is not None:
        (root / "c.toml").write_bytes(data)
    with pytest.raises(txcommit.InvalidConfig, match=cause):
        serve([str(root)], state_dir=None, config=str(root / "c.toml"), mode=None)


def test_the_file_is_protected_whatever_it_allows(connect):
    client = connect('allow = ["*.toml", "*.props"]\nprotect = ["secrets/"]')
    client("read_file", path="txcommit.toml")
    for path in ("txcommit.toml", "TXCOMMIT.toml", "secrets/a", "a.csproj"):
        assert client.refused("commit_files", edits=[write(path)])["code"] == "ProtectedPath"
    client("commit_files", edits=[write("a.props")])
