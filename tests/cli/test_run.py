import subprocess
import sys

from tests.trees import everything_in, plant

OLD = {".gitignore": b"*.log", "a": b"old\n"}
SCRIPT = "sed -i s/old/new/ a; touch x.log; printf 'said \\033[2J'"


def test_it_commits_what_the_program_changed_and_undo_takes_that_back(cli, root, state):
    plant(root, OLD)
    result = cli("run", "--", "sh", "-c", SCRIPT)
    assert (result.code, everything_in(root)) == (0, OLD | {"a": b"new\n"})
    assert result.err == "said \\x1b[2J\nNot kept, because git ignores it: x.log.\n"
    assert (cli("undo").code, everything_in(root)) == (0, OLD)
    assert (cli("gc", "--json").json["copies"], list(state.glob("copies/*"))) == (1, [])


def test_a_dry_run_prints_the_diff_alone(cli, root):
    plant(root, OLD)
    result = cli("run", "--dry-run", "sh", "-c", SCRIPT)
    assert result.out.startswith(b"diff --git a/a b/a") and result.out.endswith(b"+new\n")
    assert (result.code, everything_in(root)) == (0, OLD)


def test_a_program_that_fails_changes_nothing_unless_its_code_is_named(cli, root):
    plant(root, OLD)
    result = cli("run", "--", "sh", "-c", "echo why; rm a; exit 3")
    assert (result.code, result.err.count("why"), everything_in(root)) == (11, 1, OLD)
    assert [cli("run", *words).code for words in (["missing"], [])] == [11, 2]
    assert cli("run", "--ok", "3", "--", "sh", "-c", "rm a; exit 3").code == 0
    assert not (root / "a").exists()


def test_the_program_reads_what_is_piped_in(root):
    command = [sys.executable, "-m", "txcommit", "run", "--", "tee", "f"]
    subprocess.run(command, cwd=root, input=b"piped", check=True, capture_output=True)
    assert everything_in(root) == {"f": b"piped"}


def test_a_commit_of_folders_alone_is_told(cli):
    assert b"only folders" in cli("run", "mkdir", "d").out
    assert b"Done. No file changed" in cli("run", "true").out
