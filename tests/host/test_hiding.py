"""A hidden file's content comes out by no way."""

import shutil
import subprocess
import sys

import pytest

import txcommit
from tests.trees import plant, tree_of

SECRET = "hunter2"
DATA = f"PASSWORD={SECRET}\n".encode()
TREE = {".env": DATA, "app/.env.local": DATA, "vault/a": DATA, "app/main.py": b"PASSWORD\n"}
HIDE = [*txcommit.SECRET_FILES, "/vault/"]
RENAME = "diff --git a/.env b/x\nsimilarity index 100%\n{0} from .env\n{0} to x\n"


@pytest.fixture
def hiding(root):
    plant(root, TREE)
    (root / "link").symlink_to(".env")
    (root / "door").symlink_to("vault")
    return txcommit.Host([root], hide=HIDE).open(root)


@pytest.mark.parametrize(
    "path", [".env", ".ENV", "link", "door/a", "app/../.env", "app/.env.local"]
)
def test_it_cannot_be_read_by_any_name(root, hiding, path):
    for reader in (hiding, hiding.begin()):
        for name in (path, root / path):
            with pytest.raises(txcommit.ProtectedPath, match="hidden"):
                reader.read(name)


def test_nor_from_a_workspace_further_down(root, hiding):
    inner = txcommit.Host([root], hide=HIDE).open(root / "vault")
    with pytest.raises(txcommit.ProtectedPath):
        inner.read("a")
    assert inner.grep("PASSWORD") == []


@pytest.mark.parametrize(
    "call",
    [
        ("replace", ".env", "PASSWORD=hunter", ""),
        ("write", ".env", ""),
        ("insert", "link", 0, ""),
        ("delete", ".env"),
        ("delete", "app"),
        ("chmod", ".env", 0o600),
        ("move", ".env", "x"),
        ("move", "vault", "open"),
        ("move", "app", "x"),
        ("copy", ".env", "x"),
        ("copy", "app", "x"),
        ("copy", "vault", "x"),
        ("symlink", "x", ".env"),
        ("apply_patch", RENAME.format("copy")),
        ("apply_patch", RENAME.format("rename")),
        ("apply_patch", "--- a/link\n+++ b/link\n@@ -1 +1 @@\n-PASSWORD=\n+x\n"),
        ("apply_patch", ".env\n<<<<<<< SEARCH\nPASSWORD=\n=======\n>>>>>>> REPLACE\n"),
    ],
)
def test_no_edit_reaches_it(hiding, call):
    tx = hiding.begin()
    with pytest.raises(txcommit.ProtectedPath) as refused:
        getattr(tx, call[0])(*call[1:])
    assert SECRET not in str(refused.value.as_dict()) and not tx.preview().files


def test_its_name_shows_and_a_search_passes_over_it(hiding):
    assert hiding.exists(".env") and ".env" in hiding.list() and "vault/a" in hiding.glob("**/a")
    for options in ({}, {"ignored": True}, {"regex": True}):
        assert [match.path for match in hiding.grep("PASSWORD", **options)] == ["app/main.py"]


@pytest.mark.parametrize(
    ("name", "is_hidden"),
    [
        *(
            (name, True)
            for name in (
                "a/.env.production",
                "prod.env",
                "id_rsa",
                "tls.key",
                "x.dist/prod.key/y",
                ".git/config",
            )
        ),
        *(
            (name, False)
            for name in (".env.example", "id_rsa.pub", ".gitignore", "env.py", "key.py")
        ),
    ],
)
def test_the_usual_secrets(root, hiding, name, is_hidden):
    with pytest.raises(txcommit.ProtectedPath if is_hidden else txcommit.NotFound):
        hiding.read(name)


def test_the_history_and_snapshots_keep_it_back(root, hiding, workspace):
    start = hiding.snapshot().id
    edits = [
        {"op": "delete", "path": ".env"},
        {"op": "write", "path": "app/main.py", "data": "new"},
    ]
    receipt = workspace.apply(
        [*edits, {"op": "move", "source": "vault", "destination": "app/.ssh"}]
    )
    for preview in (hiding.show(receipt.id), hiding.changes(start)):
        assert SECRET not in preview.diff + repr([file.hunks for file in preview.files])
        assert [file.path for file in preview.files if not file.hidden] == ["app/main.py"]
    with pytest.raises(txcommit.ProtectedPath):
        hiding.revert(receipt.id)
    tx = hiding.rewind(start)
    assert SECRET not in tx.preview().diff and ".env" in tx.skipped
    tx.commit()
    assert tree_of(root)["app/main.py"] == TREE["app/main.py"]


def test_a_revert_cannot_be_led_into_the_open(root, hiding, workspace):
    receipt = workspace.apply([{"op": "delete", "path": "app/main.py"}])
    tx = txcommit.Host([root], hide=["/app/main.py"]).open(root).begin()
    tx.move("app", "open")
    tx.symlink("app", "open")
    with pytest.raises(txcommit.ProtectedPath):
        tx.revert(receipt.id)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed.")
def test_a_copy_has_no_link_to_one_and_none_of_gits_passwords(root, hiding):
    plant(root.parent, {"shared": DATA, ".env": DATA})
    (root / ".env.shared").symlink_to("../shared")
    (root / "above").symlink_to("../.env")
    settings = {
        "remote.origin.url": f"https://me:{SECRET}@example.com/r",
        "http.extraheader": SECRET,
    }
    for arguments in (["init", "-q"], *(["config", *each] for each in settings.items())):
        subprocess.run(["git", "-C", root, *arguments], check=True)
    output = (
        hiding.begin().run(["sh", "-c", "cat .env.shared above .git/config; git remote -v"]).output
    )
    assert "https://example.com/r" in output and SECRET not in output


def test_a_program_does_not_get_it_unless_it_is_asked_for(root, hiding):
    script = (
        "import pathlib; print([p.read_text() for p in pathlib.Path().rglob('*') if p.is_file()])"
    )
    tx = hiding.begin()
    assert SECRET not in tx.run([sys.executable, "-c", script]).output
    assert SECRET in tx.run([sys.executable, "-c", script], include_ignored=[".env"]).output
    assert not tx.preview().files
