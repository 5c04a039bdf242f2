"""What a program changes in the copy is staged, and nothing else happens."""

import asyncio
import os
import random
import subprocess
import sys
import threading

import pytest

import txcommit
from tests.checks.helpers import is_dead, lingering, until
from tests.files.users import ORDINARY, STRANGER, TEAM, needs_root, run_or_skip
from tests.trees import FOLDER, Link, everything_in, mode_of, plant, tree_of

TREE = {"a": b"1\n2\n3\n4\n5\n", "b": b"b", "d/e/f": b"f", "d/g": b"g", "link": Link("a")}


def sh(script):
    return ["/bin/sh", "-c", script]


def state_of(root):
    files = (path for path in root.rglob("*") if not path.is_symlink())
    return everything_in(root), {str(path.relative_to(root)): mode_of(path) for path in files}


def assert_as_in_place(root, tmp_path, script):
    subprocess.run(["cp", "-a", root, twin := tmp_path / "twin"], check=True)
    subprocess.run(sh(script), cwd=twin, capture_output=True)
    before = state_of(root)
    with txcommit.Host([root], for_user=True) as host:
        (tx := host.open(root).begin()).run(sh(script + "; true"))
        assert state_of(root) == before
        receipt = tx.commit()
        assert state_of(root) == state_of(twin), script
        host.open(root).revert(receipt.id).commit()
    assert state_of(root) == before, script


@pytest.mark.parametrize(
    "script",
    [
        "sed -i s/3/three/ a; echo new > new; rm b",
        "chmod 755 a; (umask 77; mkdir private; echo > private/key); echo > x; chmod +x x",
        "rm -r d; mkdir -p empty/too",
        "mv d n; mv a n/e/a",
        "mv a t; mv b a; mv t b",
        "rm a; mkdir a; mv b a/b; mv d/g t; rm -r d; mv t d",
        "ln -sf b link; rm b; ln -s d b; ln -s /etc/passwd out",
        "rm link; echo file > link; mv d e; ln -s e d",
        "ln a hard; echo more >> hard; mv link moved",
        "echo > '~'; echo > 'a\\b'; echo > \"$(printf 'caf\\351\\n.')\"; echo > ./-rf",
        "echo 'export PYTHONPATH=src {copy}' > settings",
        "cat > settings <<END\nexport PYTHONPATH=src\nEND\n:",
    ],
)
def test_the_result_is_that_of_a_run_in_place(root, tmp_path, script):
    plant(root, TREE)
    assert_as_in_place(root, tmp_path, script)


@pytest.mark.parametrize("seed", range(25))
def test_so_is_that_of_random_commands(root, tmp_path, seed):
    chance, paths = random.Random(seed), ["a", "b", "d", "d/e", "d/g", "d/e/f", "n", "n/m"]
    forms = ["mv {} {}", "rm -r {}", "mkdir -p {}", "echo x >> {}", "cp -r {} {}", "touch {}"]
    forms += ["test -f {0} && chmod 700 {0}", "ln -s nowhere {}"]
    plant(root, TREE)
    commands = (chance.choice(forms).format(*chance.sample(paths, 2)) for _ in range(8))
    assert_as_in_place(root, tmp_path, "; ".join(commands))


def test_it_sees_what_is_staged_and_is_one_revision(root, tx):
    plant(root, TREE)
    tx.write("b", "staged")
    tx.move("d", "n")
    result = tx.run(sh("cat b n/g > c; echo more >> b; rm n/g; echo out; echo err >&2"))
    assert (result.output, result.changed) == ("out\nerr\n", ("b", "c", "n/g"))
    assert (tx.read("c").data, tx.revision) == (b"stagedg", 3)
    assert [edit["op"] for edit in tx.edits] == ["write", "move", "delete", "write", "write"]
    tx.undo()
    assert (tx.read("b").data, tx.glob("n/*"), tx.exists("c")) == (b"staged", ["n/g"], False)


def test_a_rewrite_with_the_same_size_and_time_is_seen_and_a_touch_is_not(root, workspace):
    plant(root, TREE)
    for content in (b"x", b"y", b"z"):
        with (tx := workspace.begin()).checkout() as folder:
            stat = (folder / "b").stat()
            (folder / "b").write_bytes(content)
            os.utime(folder / "b", ns=(stat.st_atime_ns, stat.st_mtime_ns))
            (folder / "a").write_bytes(TREE["a"])
        assert tx.last_run.changed == ("b",)
        tx.commit()


def test_a_moved_file_stays_the_same_file_however_large(root):
    plant(root, {"large": b"x" * 100})
    inode = (root / "large").stat().st_ino
    with txcommit.transaction(root, limits=txcommit.Limits(file_bytes=10)) as tx:
        tx.run(["mv", "large", "moved"])
    assert (root / "moved").stat().st_ino == inode


@pytest.mark.parametrize(
    ("ending", "exit_code", "words"),
    [("exit 3", 3, "code 3"), ("kill -9 $$", -9, "signal 9"), ("sleep 60", None, "timed out")],
)
def test_a_failure_stages_nothing_and_leaves_no_trace(root, tx, ending, exit_code, words):
    plant(root, TREE | {".gitignore": b"cache"})
    with tx.checkout() as folder:
        before = state_of(folder), (folder / "b").stat().st_mtime_ns
    mess = "echo said; echo x > a; touch b cache new ../beside; rm -r d/e; chmod 0 d"
    with pytest.raises(txcommit.CommandFailed, match=words) as caught:
        tx.run(sh(f"{mess}; {ending}"), timeout=0.3)
    assert (caught.value.exit_code, caught.value.output) == (exit_code, "said\n")
    with tx.checkout() as folder:
        assert (state_of(folder), (folder / "b").stat().st_mtime_ns) == before
        assert os.listdir(folder.parent) == [root.name]
    assert tx.preview().files == ()


def test_other_exit_codes_can_be_good(tx):
    assert tx.run(sh("echo $NAME > f; exit 1"), ok=(0, 1), env={"NAME": "x"}).exit_code == 1
    assert tx.read("f").data == b"x\n"


def test_an_error_in_a_checkout_stays_the_callers_own(tx):
    with pytest.raises(FileNotFoundError), tx.checkout() as folder:
        (folder / "new").touch()
        (folder / "missing").read_bytes()
    assert tx.revision == 0


@pytest.mark.parametrize(
    ("command", "options", "error"),
    [
        (["./missing"], {}, txcommit.CommandFailed),
        ("ruff format", {}, txcommit.InvalidEdit),
        ([], {}, txcommit.InvalidEdit),
        (["a\0"], {}, txcommit.InvalidEdit),
        (["true"], {"ok": "0"}, txcommit.InvalidEdit),
        (["true"], {"stdin": "text"}, txcommit.InvalidEdit),
        (["echo"], {"on_output": int}, txcommit.CommandFailed),
        (["true"], {"timeout": 0}, txcommit.InvalidEdit),
        (["true"], {"env": {"A": 1}}, txcommit.InvalidEdit),
    ],
)
def test_a_bad_call_is_a_typed_error(tx, command, options, error):
    with pytest.raises(error):
        tx.run(command, **options)


def test_no_edit_as_data_runs_anything(workspace):
    with pytest.raises(txcommit.InvalidEdit):
        workspace.apply([{"op": "run", "command": ["true"]}])


@pytest.mark.parametrize("how", ["checkpoint", "rollback", "close"])
def test_a_cancelled_run_leaves_no_process(host, tx, pid_file, how):
    def checkpoint():
        if pid_file.exists():
            if how == "checkpoint":
                raise TimeoutError
            threading.Thread(target=tx.rollback if how == "rollback" else host.close).start()

    with pytest.raises(txcommit.CommandFailed, match="cancelled") as caught:
        tx.run(lingering(pid_file).command, checkpoint=checkpoint)
    assert (is_dead(pid_file), caught.value.output) == (True, "started\n")


@pytest.mark.parametrize("escape", ["", "setsid", "setsid /usr/bin/env X=1 env -i"])
def test_nor_does_one_that_starts_a_daemon(root, tx, pid_file, escape):
    daemon = f"{escape} /bin/sh -c 'echo $$ > {pid_file}; exec /bin/sleep 60' >/dev/null 2>&1 &"
    plant(root, {"start": f"{daemon}\nuntil test -s {pid_file}; do sleep 0.01; done".encode()})
    tx.run(["sh", "start"])
    assert is_dead(pid_file)


def test_a_killed_owner_leaves_no_process_and_its_copy_is_repaired(root, tx, state, pid_file):
    plant(root, TREE)
    tx.run(["true"])
    script = f"echo x > a; rm b; touch new; setsid sh -c 'echo $$ > {pid_file}; exec sleep 60'"
    code = f"import txcommit; txcommit.transaction().run({sh(script)!r})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=root) as owner:
        until(lambda: pid_file.exists() and pid_file.read_text())
        owner.kill()
    until(lambda: is_dead(pid_file))
    with tx.checkout() as folder:
        assert everything_in(folder) == TREE


def test_an_edit_made_meanwhile_is_a_conflict_that_rebase_merges(root, tx):
    plant(root, TREE)
    with tx.checkout() as folder:
        plant(folder, {"a": b"one\n2\n3\n4\n5\n"})
        plant(root, {"a": b"1\n2\n3\n4\nfive\n", "b": b"theirs"})
    with pytest.raises(txcommit.Conflict) as caught:
        tx.commit()
    assert caught.value.paths == ("a",)
    tx.rebase()
    tx.commit()
    assert tree_of(root) == TREE | {"a": b"one\n2\n3\n4\nfive\n", "b": b"theirs"}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("rm b", "echo theirs > b"),
        ("echo ours > b", "rm b"),
        ("echo ours > b", "chmod 600 b"),
        ("echo ours > new", "echo theirs > new"),
        ("echo ours > d/new", "rm -r d"),
        ("echo ours > binary", "printf '\\0theirs' > binary"),
        ("rm -r d", "echo theirs > d/e/f"),
        ("mv b moved", "echo theirs > b"),
        ("rm link", "ln -sf b link"),
    ],
)
def test_no_edit_made_meanwhile_is_lost(root, tx, ours, theirs):
    plant(root, TREE | {"binary": b"\0"})
    with pytest.raises(txcommit.Conflict):
        with tx.checkout() as folder:
            subprocess.run(sh(ours), cwd=folder, check=True)
            subprocess.run(sh(theirs), cwd=root, check=True)
            expected = state_of(root)
        tx.commit()
    assert state_of(root) == expected


def test_what_is_staged_during_a_checkout_is_not_overwritten(root, tx):
    plant(root, TREE)
    with pytest.raises(txcommit.Conflict), tx.checkout() as folder:
        tx.write("b", "staged")
        plant(folder, {"b": b"in the copy"})
    assert tx.read("b").data == b"staged"


@pytest.mark.parametrize(
    ("script", "options", "error"),
    [
        ("echo > a; echo > b", {"protect": ["b"]}, txcommit.ProtectedPath),
        ("echo > a; echo > x.csproj", {}, txcommit.ProtectedPath),
        ("ln -s /etc/passwd out", {}, txcommit.OutsideAuthority),
        ("seq 99 > a", {"limits": txcommit.Limits(file_bytes=50)}, txcommit.LimitExceeded),
        ("touch x y z", {"limits": txcommit.Limits(paths=2)}, txcommit.LimitExceeded),
        ("true", {"limits": txcommit.Limits(copy_bytes=100)}, txcommit.LimitExceeded),
        ("true", {"read_only": True}, txcommit.ReadOnlyHost),
    ],
)
def test_the_hosts_rules_hold_as_for_any_edit(root, script, options, error):
    plant(root, TREE)
    tx = txcommit.Host([root], **options).open(root).begin()
    with pytest.raises(error):
        tx.run(sh(script))
    assert (tx.revision, tx.preview().files) == (0, ())


def test_a_program_needs_no_read_and_licenses_no_overwrite(root):
    plant(root, TREE)
    workspace = txcommit.Host([root], require_read=True).open(root)
    with workspace.begin() as tx:
        tx.run(sh("echo more >> a"))
    with pytest.raises(txcommit.UnreadFile):
        workspace.begin().write("a", "blind")


def test_staged_code_runs_only_with_the_approvers_leave(root, tmp_path):
    asked = []
    tx = txcommit.transaction(root, approve=lambda preview: asked.append(preview.commands))
    tx.write("script", f"touch {tmp_path}/ran")
    with pytest.raises(txcommit.NotApproved):
        tx.run(["sh", "script"])
    assert (asked[0][0].command, (tmp_path / "ran").exists()) == (("sh", "script"), False)


def test_a_key_names_the_command_so_that_a_retry_applies_nothing(root, workspace):
    receipts = set()
    for _ in range(2):
        (tx := workspace.begin()).run(sh("echo once >> log"))
        receipts.add(tx.commit(key="k"))
    assert (len(receipts), tree_of(root)) == (1, {"log": b"once\n"})


def test_what_is_not_staged_is_reported(root, tx):
    kept = {".gitignore": b"*.log\nbuild/\n", "old.log": b"old", "d/x.log": b"", "build/o": b""}
    plant(root, kept | {"d/f": b"", "e": FOLDER})
    script = """
        cat old.log; echo new > old.log; mkdir cache n; touch build/o n/f n/f.log cache/x
        echo '*' > cache/.gitignore; rm -r d; mkfifo fifo; mkdir .hg; chmod 700 e
    """
    result = tx.run(sh(script))
    assert result.ignored == ("cache/", "d/x.log", "n/f.log", "old.log")
    assert (result.output, sorted(result.skipped)) == ("old", [".hg", "d/", "e/", "fifo"])
    tx.commit()
    assert everything_in(root) == kept | {"e": FOLDER, "n/f": b""}


def test_paths_name_the_real_project_and_lead_to_the_copy(root, tx):
    script = 'pwd; pwd > where; ln -s "$PWD/where" link; echo > "$0"; echo > "${1#--to=}"'
    result = tx.run([*sh(script), root / "first", f"--to={root}/second"])
    assert (result.output, everything_in(root)) == (f"{root}\n", {})
    tx.commit()
    where = {"where": f"{root}\n".encode(), "link": Link(root / "where")}
    assert everything_in(root) == where | {"first": b"\n", "second": b"\n"}


def test_a_path_that_two_reads_cut_in_two_is_replaced_too(root, tx):
    pieces = []
    script = 'printf %s "${PWD%????}"; sleep 0.1; printf %s "${PWD#"${PWD%????}"} /"'
    assert tx.run(sh(script), on_output=pieces.append).output == "".join(pieces) == f"{root} /"


def test_a_file_that_is_moved_to_an_ignored_path_is_not_lost(root, tx):
    plant(root, {".gitignore": b"*.log\nold/", "old/x": b"", "z.log": b"z"})
    plant(root, {"a": b"a", "b": b"b", "c": b"c"})
    tx.run(sh("cp a a.log; rm a; mv b old; echo >> old/b; mv c z.log"))
    tx.commit()
    moved = {"a.log": b"a", "old/b": b"b\n", "z.log": b"c", "old/x": b""}
    assert tree_of(root, skip=[".gitignore"]) == moved


def test_a_folder_is_not_replaced_while_it_holds_what_the_copy_lacked(root, tx):
    plant(root, {".gitignore": b"cache/", "d/f": b"", "d/cache/x": b""})
    with pytest.raises(txcommit.AlreadyExists, match="'cache'"):
        tx.run(sh("rm -r d; echo > d"))


def test_a_file_is_not_deleted_by_a_move_out_of_the_workspace(root, tx):
    plant(root, TREE)
    with pytest.raises(txcommit.OutsideAuthority):
        tx.run(["mv", "a", ".."])
    assert list(tx.run(["cp", "a", ".."]).skipped) == ["../a"]


def test_no_tree_is_too_deep_to_be_cleared_away(tx):
    deep = "import os\nfor _ in range(3000): os.mkdir('deep'); os.chdir('deep')"
    with pytest.raises(txcommit.LimitExceeded):
        tx.run([sys.executable, "-c", deep])
    assert tx.run(["ls"]).output == ""


def test_nothing_is_looked_at_or_removed_through_a_link_in_a_folders_place(root, tx):
    plant(root, TREE)
    result = tx.run(sh("mv d n; ln -s n d; echo > n/e/new"))
    assert (result.ignored, tx.read("d/e/new").path) == ((), "n/e/new")


def test_words_that_only_look_like_pythons_options_stay(tx):
    assert tx.run(["echo", "python", "-I", "env", "-i"]).output == "python -I env -i\n"


def test_a_cancelled_task_ends_once_its_program_is_dead(tx, pid_file):
    async def main():
        assert (await tx.run_async(["echo", "hello"])).output == "hello\n"
        task = asyncio.create_task(tx.run_async(lingering(pid_file).command))
        await asyncio.to_thread(until, pid_file.exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert (is_dead(pid_file), tx.revision) == (True, 1)


@needs_root
@pytest.mark.parametrize(
    "script",
    [
        "mv d/key n; echo more >> n",
        "cp -a d/key n",
        "mv d/key b",
        "mv d n; sed -i s/e/E/ n/key",
        "sed -i.orig s/e/E/ d/key",
        "echo > d/new",
    ],
)
def test_owner_group_and_acl_are_those_of_a_run_in_place(root, tmp_path, tx, script):
    plant(root, {"d/key": b"secret", "b": b"b"})
    os.chown(root / "d/key", ORDINARY, TEAM)
    run_or_skip("setfacl", "-m", f"u:{STRANGER}:rw,g::-,o::-", root / "d/key")
    run_or_skip("setfacl", "-m", f"d:u:{STRANGER}:r,u:{STRANGER}:rx,o::-", root / "d")
    subprocess.run(["cp", "-a", root, twin := tmp_path / "twin"], check=True)
    subprocess.run(sh(script), cwd=twin, check=True)
    tx.run(sh(script))
    tx.commit()

    def permissions(top):
        return [
            subprocess.check_output(["getfacl", "-n", it], cwd=top)
            for it in sorted(state_of(top)[1])
        ]

    assert (state_of(root), permissions(root)) == (state_of(twin), permissions(twin))


def test_what_is_put_in_a_folder_that_was_made_private_is_private(root, tx):
    plant(root, TREE)
    tx.run(sh("chmod 700 d; echo secret > d/e/new"))
    tx.commit()
    assert mode_of(root / "d/e/new") == 0o600


def test_a_run_that_changes_nothing_keeps_the_redo(tx):
    tx.write("f", "work")
    tx.undo()
    tx.run(["true"])
    assert tx.redo() and tx.read("f").data == b"work"
