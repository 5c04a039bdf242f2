"""The many ways in which Windows can name a file."""

import ctypes
import os
import subprocess

import pytest

import txcommit
from tests.faults import Meddled
from tests.platforms.systems import not_under_wine, windows_only
from tests.trees import plant, tree_of
from txcommit import errors
from txcommit.fs import native

pytestmark = windows_only

FILES = {"a.txt": b"a\n", "A Long Folder/Secret.csproj": b"s\n"}
DEEP = "/".join(["d" * 100] * 3) + "/f"


@pytest.fixture(autouse=True)
def planted(root):
    plant(root, FILES | {".git/config": b"kept"})


def prefixed(path):
    return "\\\\?\\" + str(path)


def short(path):
    buffer = ctypes.create_unicode_buffer(1024)
    assert ctypes.windll.kernel32.GetShortPathNameW(str(path), buffer, len(buffer))
    if os.path.basename(buffer.value) == path.name:
        pytest.skip("this volume makes no 8.3 names")
    return buffer.value


SPELLINGS = {
    "small drive letter": lambda path: str(path)[0].lower() + str(path)[1:],
    "other case": lambda path: str(path).swapcase(),
    "slashes": lambda path: path.as_posix() + "/",
    "prefixed": prefixed,
    "short": short,
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_of_the_root_is_the_same_workspace(tmp_path, state, spell):
    root = tmp_path.resolve() / "The Long Project"
    plant(root, FILES)
    assert native().resolve(spell(root)) == root.as_posix()
    with txcommit.Host([spell(root)], state_dir=state) as host:
        tx = host.open(root).begin()
        tx.write(os.path.join(spell(root), "A.TXT"), b"new")
        assert [file.path for file in tx.commit().files] == ["a.txt"]
    assert tree_of(root) == FILES | {"a.txt": b"new"}


def test_a_uri_may_escape_its_colon_and_have_a_small_drive_letter(root, workspace):
    uri = f"file:///{root.drive[0].lower()}%3A{root.as_uri()[10:]}/a.txt"
    start = {"line": 0, "character": 0}
    edit = {"range": {"start": start, "end": start}, "newText": "b"}
    tx = workspace.begin()
    tx.apply_workspace_edit({"changes": {uri: [edit]}})
    tx.commit()
    assert tree_of(root) == FILES | {"a.txt": b"ba\n"}


@pytest.mark.parametrize(
    "path",
    ["a.txt.", "a.txt ", "d./f", "nul", "d\\COM1.py", "a.txt:stream", "a.txt::$DATA", "a*", "a\tb"],
)
def test_a_name_that_windows_would_change_is_refused(workspace, path):
    with pytest.raises(errors.InvalidPath, match="Windows"):
        workspace.begin().write(path, b"x")


@pytest.mark.parametrize("name", ["a.txt:stream", "nul"])
def test_save_refuses_them_too(root, state, name):
    with pytest.raises((errors.InvalidPath, errors.IoError)):
        txcommit.save(f"{root}\\{name}", b"x", state_dir=state)
    assert tree_of(root) == FILES


@pytest.mark.parametrize(
    "path", [".git.\\config", ".git \\config", ".git::$INDEX_ALLOCATION/config", "GIT~1/config"]
)
def test_no_disguise_opens_a_protected_folder(workspace, path):
    with pytest.raises(errors.ProtectedPath):
        workspace.begin().write(path, b"x")


@pytest.mark.parametrize(
    ("name", "rest"), [(".git", "/config"), ("A Long Folder/Secret.csproj", "")]
)
def test_the_volumes_own_alias_of_a_protected_name_is_refused(root, workspace, name, rest):
    alias = (root / name).with_name(os.path.basename(short(root / name)))
    assert os.path.samefile(alias, root / name)
    with pytest.raises((errors.InvalidPath, errors.ProtectedPath)):
        workspace.begin().write(f"{alias.relative_to(root)}{rest}", b"x")


@pytest.mark.parametrize("path", ["..\\out", "C:out", "\\out", "\\\\.\\NUL"])
def test_no_form_of_path_leads_out(workspace, path):
    with pytest.raises(errors.OutsideAuthority):
        workspace.begin().write(path, b"x")


@pytest.mark.parametrize("prefix", ["\\\\", "//", "\\\\?\\UNC\\", "\\??\\UNC\\"])
def test_a_path_on_another_server_is_refused_unresolved(root, state, prefix):
    def never_the_server(name, arguments):
        assert "server.invalid" not in str(arguments), f"{name} would have logged in there"

    with txcommit.Host([root], state_dir=state, fs=Meddled(never_the_server)) as host:
        with pytest.raises(errors.OutsideAuthority):
            host.open(root).begin().write(f"{prefix}server.invalid\\share\\f", b"x")
        with pytest.raises(errors.OutsideAuthority):
            host.open(f"{prefix}server.invalid\\share")


def test_paths_may_be_longer_than_260_characters(root, workspace):
    for data in (b"created", b"replaced"):
        tx = workspace.begin()
        tx.write(DEEP, data)
        tx.commit()
        assert tree_of(prefixed(root)) == FILES | {DEEP: data}


@not_under_wine("a path of that length cannot be resolved")
def test_so_may_the_path_of_a_save(root, state):
    for data in (b"created", b"replaced"):
        txcommit.save(root / DEEP, data, state_dir=state)
        assert tree_of(prefixed(root)) == FILES | {DEEP: data}


@not_under_wine("there are no junctions")
def test_a_junction_is_a_link(root, tmp_path, workspace):
    plant(tmp_path, {"outside/f": b"theirs"})
    for name, target in (("out", tmp_path / "outside"), ("in", root / "A Long Folder")):
        subprocess.run(["cmd", "/c", "mklink", "/J", root / name, target], check=True)
    tx = workspace.begin()
    with pytest.raises(errors.OutsideAuthority):
        tx.write("out/f", b"ours")
    tx.write("in/f", b"ours")
    tx.move("in", "moved")
    tx.delete("out")
    tx.commit()
    assert (root / "moved/f").read_bytes() == (root / "A Long Folder/f").read_bytes() == b"ours"
    assert not os.path.lexists(root / "out")
    assert tree_of(tmp_path / "outside") == {"f": b"theirs"}
