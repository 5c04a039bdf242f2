import pytest

import txcommit
from tests.trees import Link, everything_in, plant, tree_of


def test_a_workspace_must_lie_under_a_root(root, tmp_path, host):
    plant(
        tmp_path, {"project-2/f": b"", "project/out": Link("../project-2"), "project/.git/f": b""}
    )
    for path in (tmp_path, tmp_path / "project-2", root / "out", root / ".."):
        with pytest.raises(txcommit.OutsideAuthority):
            host.open(path)
    with pytest.raises(txcommit.ProtectedPath):
        host.open(root / ".git")
    with pytest.raises(txcommit.ProtectedPath):
        txcommit.transaction(root / ".git")
    with pytest.raises(txcommit.NotFound):
        host.open(root / "missing")
    with pytest.raises(txcommit.NotAFile):
        txcommit.Host([root / ".git/f"])
    with pytest.raises(txcommit.InvalidConfig):
        txcommit.Host([])


@pytest.mark.parametrize(
    "path", ["../secret", "d/../../secret", "{outside}", "up/secret", "abs", "dangling"]
)
def test_no_path_or_link_leads_out(root, tmp_path, workspace, path):
    secret = tmp_path / "secret"
    plant(tmp_path, {"secret": b"S"})
    plant(root, {"d/f": b"", "up": Link(".."), "abs": Link(str(secret)), "dangling": Link("../n")})
    path = path.format(outside=secret)
    for call in (workspace.read, lambda path: workspace.begin().write(path, "x")):
        with pytest.raises(txcommit.OutsideAuthority):
            call(path)


def test_a_link_that_points_out_can_itself_be_moved_and_deleted(root, tmp_path, workspace):
    plant(root, {"one": Link(str(tmp_path)), "two": Link("..")})
    with workspace.begin() as tx:
        tx.move("one", "d/one")
        tx.delete("two")
    assert tree_of(root) == {"d/one": Link(str(tmp_path))}


def test_only_the_user_may_make_a_link_that_points_out(root, workspace):
    tx = workspace.begin()
    for target in ("..", "/", "d/../../x"):
        with pytest.raises(txcommit.OutsideAuthority):
            tx.symlink("l", target)
    tx.symlink("d/l", "../x")
    with pytest.raises(txcommit.OutsideAuthority):
        tx.move("d/l", "l")
    tx.symlink("first", "second/..")
    tx.symlink("second", ".")
    with pytest.raises(txcommit.OutsideAuthority):
        tx.commit()
    with txcommit.transaction(root) as tx:
        tx.symlink("l", "..")
    assert tree_of(root) == {"l": Link("..")}


@pytest.mark.parametrize(
    "path",
    [
        ".git/config",
        "sub/.git",
        "sub/.GiT/hooks/x",
        ".hg/hgrc",
        ".svn/x",
        ".jj/x",
        "a/.TXCOMMIT/journal",
        ".git./x",
        ".git /x",
        "GIT~1/x",
        ".git::$INDEX_ALLOCATION/x",
        ".g\u200cit/x",
        "state/x",
        "STATE/x",
        "to_git/config",
        "host.toml",
    ],
)
def test_some_paths_are_always_protected(root, path):
    plant(root, {".git/config": b"", "to_git": Link(".git"), "f": b""})
    options = {"state_dir": root / "state", "allow": ["*"], "protect_always": [root / "host.toml"]}
    for tx in (
        txcommit.Host([root], **options).open(root).begin(),
        txcommit.transaction(root, **options),
    ):
        with pytest.raises(txcommit.ProtectedPath):
            tx.write(path, "x")
        with pytest.raises(txcommit.ProtectedPath):
            tx.move("f", path)


@pytest.mark.parametrize("path", [".gitignore", ".github/ci.yml", "a.git", ".txcommit-notes.md"])
def test_names_that_only_resemble_them_are_not(root, workspace, path):
    workspace.apply([{"op": "create", "path": path}])
    assert tree_of(root) == {path: b""}


@pytest.mark.parametrize("inner", [".git/HEAD", "e/.hg/store", "app.csproj"])
def test_a_folder_that_holds_something_protected_stays(root, workspace, inner):
    plant(root, {f"d/{inner}": b""})
    tx = workspace.begin()
    for call in (lambda: tx.delete("d"), lambda: tx.move("d", "n")):
        with pytest.raises(txcommit.ProtectedPath):
            call()


def test_patterns_and_their_exceptions(root):
    plant(root, {"secrets/key": b"", "App.CSPROJ": b"readable"})
    host = txcommit.Host([root], protect=["/secrets/", "*.lock"], allow=["ok.props", "my.lock"])
    tx = host.open(root).begin()
    for path in (
        "App.CSPROJ",
        "d/Directory.Build.props",
        "x.targets",
        "d/Poetry.LOCK",
        "secrets/n",
    ):
        with pytest.raises(txcommit.ProtectedPath):
            tx.write(path, "x")
    with pytest.raises(txcommit.ProtectedPath):
        host.open(root / "secrets").begin().write("key", "x")
    tx.write("ok.props", "x")
    tx.write("my.lock", "x")
    assert tx.read("App.CSPROJ").text == "readable"
    with txcommit.transaction(root) as tx:
        tx.write("App.CSPROJ", "the user may")


def test_our_own_state_cannot_be_read(root):
    with txcommit.Host([root], state_dir=root / "state") as host:
        workspace = host.open(root)
        workspace.apply([{"op": "create", "path": "f"}])
        for path in (".txcommit/journal", "state/history"):
            with pytest.raises(txcommit.ProtectedPath):
                workspace.read(path)


def test_a_read_only_host_reads_and_no_more(root, state):
    plant(root, {"f": b"1"})
    workspace = txcommit.Host([root], read_only=True).open(root)
    assert workspace.read("f").data == b"1"
    tx = workspace.begin()
    for call in (lambda: tx.write("f", "2"), lambda: tx.commit(key="k"), workspace.purge_history):
        with pytest.raises(txcommit.ReadOnlyHost):
            call()
    assert (everything_in(root), state.exists()) == ({"f": b"1"}, False)


def test_a_workspace_replaced_by_a_link_is_not_committed_to(root, tmp_path, host):
    plant(tmp_path, {"project/sub/f": b"1", "outside/f": b"1"})
    tx = host.open(root / "sub").begin()
    tx.write("f", "2")
    (root / "sub").rename(root / "moved")
    (root / "sub").symlink_to(tmp_path / "outside")
    with pytest.raises(txcommit.TxCommitError):
        tx.commit()
    assert everything_in(tmp_path / "outside") == {"f": b"1"}


def test_a_closed_host_refuses_work(host, workspace):
    tx = workspace.begin()
    host.close()
    for call in (tx.commit, workspace.begin, lambda: host.open(workspace.root)):
        with pytest.raises(txcommit.TransactionClosed):
            call()


@pytest.mark.parametrize(
    "option",
    [{"lock_timeout": None}, {"limits": 3}, {"history": txcommit.HistoryLimits("3")}],
    ids=str,
)
def test_an_option_of_the_wrong_type_is_refused_at_once(root, option):
    with pytest.raises(txcommit.InvalidConfig, match=next(iter(option))):
        txcommit.Host([root], **option)
