import pytest

import txcommit
from tests.trees import FOLDER, Link, mode_of, plant, tree_of


def test_mkdir_makes_what_is_missing_and_is_undone(root, workspace):
    plant(root, old := {"d/f": b"", "link": Link("d")})
    edits = [{"op": "mkdir", "path": path} for path in ("d", "link", "link/a/b/", ".")]
    receipt = workspace.apply([*edits, {"op": "mkdir", "path": "private", "mode": "700"}])
    assert tree_of(root) == old | {"d/a/b": FOLDER, "private": FOLDER}
    assert mode_of(root / "private") == 0o700
    workspace.revert(receipt.id).commit()
    assert tree_of(root) == old


def test_a_copy_is_a_file_of_its_own_with_the_same_permissions(root, workspace):
    inside = {"key": b"secret", "e/link": Link("../key"), "empty": FOLDER}
    plant(root / "d", inside)
    (root / "d/key").chmod(0o600)
    (root / "d/e").chmod(0o750)
    tx = workspace.begin()
    tx.write("d/staged", "new")
    tx.apply([{"op": "copy", "source": "d", "destination": "n/d"}])
    tx.copy("d/key", "key")
    tx.commit()
    assert tree_of(root / "n/d") == tree_of(root / "d") == inside | {"staged": b"new"}
    assert [mode_of(root / it) for it in ("key", "n/d/key", "n/d/e")] == [0o600, 0o600, 0o750]
    assert (root / "key").stat().st_nlink == 1


def test_a_copy_relies_on_its_source_which_may_be_protected(root):
    plant(root, {"vendor/f": b"old"})
    tx = txcommit.transaction(root, protect=["vendor/"])
    tx.copy("vendor", "ours")
    plant(root, {"vendor/f": b"changed"})
    with pytest.raises(txcommit.Conflict):
        tx.commit()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (("mkdir", "d/f"), txcommit.AlreadyExists),
        (("mkdir", "d/f/g"), txcommit.NotAFile),
        (("mkdir", ".git/x"), txcommit.ProtectedPath),
        (("mkdir", "n", 755), txcommit.InvalidEdit),
        (("copy", "d/f", "d"), txcommit.AlreadyExists),
        (("copy", "d", "d/e"), txcommit.InvalidEdit),
        (("copy", ".", "e"), txcommit.InvalidEdit),
        (("copy", "missing", "e"), txcommit.NotFound),
        (("copy", "d/f", "../f"), txcommit.OutsideAuthority),
        (("insert", "d/f", 2, "x"), txcommit.InvalidEdit),
        (("insert", "d/f", -1, "x"), txcommit.InvalidEdit),
        (("insert", "d/f", True, "x"), txcommit.InvalidEdit),
        (("insert", "d/f", 0, b"x"), txcommit.InvalidEdit),
        (("insert", "missing", 0, "x"), txcommit.NotFound),
    ],
)
def test_what_is_refused_stages_nothing(root, workspace, call, error):
    plant(root, {"d/f": b"one\n"})
    tx = workspace.begin()
    with pytest.raises(error):
        getattr(tx, call[0])(*call[1:])
    assert (tx.revision, tx.preview().files, tx.preview().folders_created) == (0, (), ())


@pytest.mark.parametrize(
    ("old", "line", "text", "new"),
    [
        (b"a\nb\n", 0, "x", b"x\na\nb\n"),
        (b"a\nb\n", 1, "x\ny\n", b"a\nx\ny\nb\n"),
        (b"a\nb\n", 2, "x", b"a\nb\nx\n"),
        (b"a\nb", 2, "x", b"a\nb\nx"),
        (b"a\nb", 1, "\n", b"a\n\nb"),
        (b"a\nb", 0, "", b"\na\nb"),
        (b"", 0, "x", b"x\n"),
        (b"a\r\nb", 2, "x\ny\n", b"a\r\nb\r\nx\r\ny\r\n"),
        (b"a\nb\n", 1, "x\r\n", b"a\nx\nb\n"),
        (b"a\rb\r", 1, "x", b"a\rx\rb\r"),
        (b"a\nb\r\nc\r\n", 2, "x", b"a\nb\r\nx\r\nc\r\n"),
        (b"\xef\xbb\xbfa\n", 0, "é", "\ufeffé\na\n".encode()),
        ("a\r\n".encode("utf-16"), 1, "é", "a\r\né\r\n".encode("utf-16")),
        (b"caf\xe9\n", 1, "x", b"caf\xe9\nx\n"),
        (b"caf\xe9\n", 1, "é", txcommit.EncodingError),
        ("a\nb\n".encode("utf-16-le"), 1, "x", txcommit.EncodingError),
    ],
)
def test_insert_puts_whole_lines_after_a_line(root, workspace, old, line, text, new):
    plant(root, {"f": old})
    edits = [{"op": "insert", "path": "f", "line": line, "text": text}]
    if isinstance(new, bytes):
        workspace.apply(edits)
        assert tree_of(root) == {"f": new}
    else:
        with pytest.raises(new):
            workspace.apply(edits)


def test_among_several_readers_a_line_number_needs_its_version(root):
    plant(root, {"f": b"a\n"})
    workspace = txcommit.Host([root], require_read=True).open(root)
    workspace.note_shared()
    workspace.read("f")
    edit = {"op": "insert", "path": "f", "line": 1, "text": "x"}
    (file,) = workspace.apply([edit]).files
    with pytest.raises(txcommit.UnreadFile):
        workspace.apply([edit])
    workspace.apply([edit | {"expected": file.version}])
