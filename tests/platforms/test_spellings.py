"""Volumes that take several spellings of a name for one."""

import pytest

from tests.platforms.folding import Real, Simulated
from tests.platforms.systems import WINDOWS as ON_WINDOWS
from txcommit import errors
from txcommit.testing import MACOS, WINDOWS

FILES = {"Readme.md": b"one\n", "Src/Main.py": b"two\n", "Src/Lib/util.py": b"three\n"}
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


@pytest.fixture(params=["real", "simulated macos", "simulated windows"])
def volume(request, state):
    if request.param == "real":
        volume = Real(request.getfixturevalue("folding_root"), state)
    else:
        volume = Simulated(MACOS if request.param.endswith("macos") else WINDOWS)
    volume.plant(FILES)
    return volume


@pytest.fixture
def workspace(volume):
    with volume.host() as host:
        yield host.open(volume.root)


def renamed(files, old, new):
    return {
        new + path[len(old) :] if (path + "/").startswith(old + "/") else path: data
        for path, data in files.items()
    }


def test_two_spellings_are_one_staged_file_that_keeps_its_own(volume, workspace):
    tx = workspace.begin()
    tx.write("SRC/main.PY", b"2\n")
    tx.replace("src/MAIN.py", "2", "22")
    tx.write("New/File", b"first")
    tx.write("NEW/file", b"second")
    assert tx.read("Src/Main.py").data == b"22\n"
    with pytest.raises(errors.AlreadyExists):
        tx.create("README.MD", b"")
    assert [file.path for file in tx.commit().files] == ["New/File", "Src/Main.py"]
    assert volume.files() == FILES | {"Src/Main.py": b"22\n", "New/File": b"second"}


def test_a_new_file_is_spelt_as_its_creation_asked(volume, workspace):
    tx = workspace.begin()
    with pytest.raises(errors.NotFound):
        tx.read("docs/notes")
    tx.write("Docs/Notes", b"n")
    tx.write("docs/more", b"m")
    tx.commit()
    assert volume.files() == FILES | {"Docs/Notes": b"n", "Docs/more": b"m"}


def by_move(tx, root, old, new):
    tx.move(old, new)


def by_git_patch(tx, root, old, new):
    moves = zip(FILES, renamed(FILES, old, new), strict=True)
    tx.apply_patch(
        "".join(
            f"diff --git a/{a} b/{b}\nsimilarity index 100%\nrename from {a}\nrename to {b}\n"
            for a, b in moves
            if a != b
        )
    )


def by_lsp(tx, root, old, new):
    folder = "file:///" + root.replace("\\", "/").lstrip("/")
    change = {"kind": "rename", "oldUri": f"{folder}/{old}", "newUri": f"{folder}/{new}"}
    tx.apply_workspace_edit({"documentChanges": [change]})


@pytest.mark.parametrize("how", [by_move, by_git_patch, by_lsp])
@pytest.mark.parametrize(("old", "new"), [("Readme.md", "README.md"), ("Src", "src")])
def test_a_case_only_rename_works_and_can_be_reverted(volume, workspace, how, old, new):
    if how is by_lsp and ON_WINDOWS and volume.fs:
        pytest.skip("a simulated path has no drive, which a URI needs on Windows")
    tx = workspace.begin()
    how(tx, volume.root, old, new)
    assert {file.kind for file in tx.preview().files} == {"moved"}
    receipt = tx.commit()
    assert volume.files() == renamed(FILES, old, new)
    workspace.revert(receipt.id).commit()
    assert volume.files() == FILES


def test_nested_renames_and_an_edit_land_together(volume, workspace):
    tx = workspace.begin()
    tx.move("Src", "SRC")
    tx.move("src/lib", "SRC/LIB")
    tx.move("src/main.py", "SRC/main.py")
    tx.write("src/MAIN.py", b"2")
    tx.write("src/New", b"n")
    receipt = tx.commit()
    wanted = {"SRC/main.py": b"2", "SRC/LIB/util.py": b"three\n", "SRC/New": b"n"}
    assert volume.files() == wanted | {"Readme.md": b"one\n"}
    workspace.revert(receipt.id).commit()
    assert volume.files() == FILES


def test_a_move_respells_only_its_last_name(volume, workspace):
    tx = workspace.begin()
    tx.move("SRC/Main.py", "SRC/main.py")
    tx.move("README.MD", "src/lib/Notes")
    tx.commit()
    wanted = {"Src/main.py": b"two\n", "Src/Lib/Notes": b"one\n", "Src/Lib/util.py": b"three\n"}
    assert volume.files() == wanted


def test_a_moved_folder_keeps_the_spelling_of_all_in_it(volume, workspace):
    tx = workspace.begin()
    tx.read("src/lib/UTIL.py")
    tx.move("src", "SRC")
    tx.move("src", "Other")
    tx.commit()
    assert volume.files() == renamed(FILES, "Src", "Other")


def test_a_file_that_is_deleted_and_made_again_takes_the_new_spelling(volume, workspace):
    tx = workspace.begin()
    tx.delete("readme.md")
    tx.create("README.md", b"new")
    receipt = tx.commit()
    assert volume.files() == renamed(FILES, "Readme.md", "README.md") | {"README.md": b"new"}
    workspace.revert(receipt.id).commit()
    assert volume.files() == FILES


def test_renaming_there_and_back_or_undoing_it_changes_nothing(volume, workspace):
    tx = workspace.begin()
    tx.move("Readme.md", "README.md")
    tx.move("README.md", "Readme.md")
    tx.move("Src", "src")
    tx.undo()
    assert not tx.commit().files
    assert volume.files() == FILES


def test_a_rename_is_carried_over_a_change_by_somebody_else(volume, workspace):
    tx = workspace.begin()
    tx.move("Src", "src")
    volume.plant({"Src/Main.py": b"theirs\n"})
    tx.rebase()
    tx.commit()
    assert volume.files() == renamed(FILES | {"Src/Main.py": b"theirs\n"}, "Src", "src")


def test_a_file_created_meanwhile_in_another_spelling_is_a_conflict(volume, workspace):
    tx = workspace.begin()
    tx.create("new", b"ours")
    volume.plant({"NEW": b"theirs"})
    with pytest.raises(errors.Conflict):
        tx.commit()
    assert volume.files() == FILES | {"NEW": b"theirs"}


@pytest.mark.parametrize(("first", "second"), [(COMPOSED, DECOMPOSED), ("straße", "strasse")])
def test_names_are_one_file_exactly_when_the_volume_says_so(volume, workspace, first, second):
    volume.plant({first: b"1", second: b"2"})
    before = volume.files()
    tx = workspace.begin()
    tx.write(second, b"second")
    tx.write(first, b"first")
    tx.commit()
    if len(before) == len(FILES) + 2:
        assert volume.files() == FILES | {first: b"first", second: b"second"}
    else:
        (listed,) = before.keys() - FILES.keys()
        assert volume.files() == FILES | {listed: b"first"}


def test_a_name_that_the_volume_keeps_apart_never_overwrites_its_neighbour(volume, workspace):
    volume.plant({"probe-straße": b"", "probe-strasse": b"", "straße": b"kept"})
    apart = "probe-straße" in volume.files() and "probe-strasse" in volume.files()
    tx = workspace.begin()
    tx.read("straße")
    tx.write("strasse", b"new")
    tx.commit()
    found = volume.files()
    assert (found["straße"], found.get("strasse")) == (
        (b"kept", b"new") if apart else (b"new", None)
    )


@pytest.mark.parametrize("path", [".GIT/config", "Src/.Git/hooks/x", ".TXCOMMIT/lock", "a.CSPROJ"])
def test_protection_holds_in_every_spelling(volume, workspace, path):
    volume.plant({".git/config": b"kept"})
    with pytest.raises(errors.ProtectedPath):
        workspace.begin().write(path, b"x")
    with pytest.raises(errors.ProtectedPath):
        workspace.begin().move("Readme.md", path)
