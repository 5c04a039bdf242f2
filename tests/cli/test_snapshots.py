from tests.trees import plant, tree_of


def write(cli, saved, content, *options):
    return cli("apply", saved({"op": "write", "path": "f", "data": content}), *options)


def test_snapshot_diff_rewind_and_undo(cli, root):
    plant(root, old := {"a": b"old\n"})
    assert [cli(*words).code for words in (["diff"], ["rewind", "0"])] == [1, 1]
    start = cli("snapshot", "before").out.decode().strip()
    plant(root, new := {"a": b"new\n", "b": b""})
    assert b"-old\n+new\n" in cli("diff").out
    assert b"-new\n+old\n" in cli("rewind", start[:6], "--dry-run").out
    assert (tree_of(root), cli("rewind", start, "--path", "b").code) == (new, 0)
    assert (cli("rewind", start).code, tree_of(root), cli("diff", start).out) == (0, old, b"")
    assert [cli("undo").code, cli("undo").code, tree_of(root)] == [0, 0, new]
    assert (cli("gc", "--all", "--json").json["snapshots"], cli("log", "--json").json) == (1, [])


def test_the_log_is_one_timeline_in_which_text_stays_text(cli, saved, monkeypatch):
    monkeypatch.setenv("TXCOMMIT_AUTHOR", "agent")
    cli("snapshot", "first\x1b[2J")
    write(cli, saved, "1", "-m", "Why\x1b[2J\nand more", "--author", "person")
    cli("snapshot")
    entries = cli("log", "--json").json
    assert [(it.get("type", "commit"), it["author"]) for it in entries] == [
        ("snapshot", "agent"),
        ("commit", "person"),
        ("snapshot", "agent"),
    ]
    text = cli("log").out.decode()
    assert "by person" in text and "  | Why\\x1b[2J\n  | and more\n" in text
    assert "snapshot 'first\\x1b[2J'" in text and "\x1b" not in text


def test_undo_and_redo_walk_as_in_an_editor(cli, root, saved):
    def after(*commands):
        codes = [cli(command).code for command in commands]
        return codes[-1], tree_of(root).get("f")

    for content in "123":
        write(cli, saved, content)
    assert [after("undo"), after("undo"), after("redo")] == [(0, b"2"), (0, b"1"), (0, b"2")]
    assert [after("redo"), after("redo")] == [(0, b"3"), (1, b"3")]
    assert [after("undo", "undo", "undo"), after("undo")] == [(0, None), (1, None)]
    assert after("redo") == (0, b"1")
    write(cli, saved, "4")
    assert [after("redo"), after("undo"), after("undo")] == [(1, b"4"), (0, b"1"), (0, None)]


def test_an_undo_that_finds_its_work_done_still_counts(cli, root, saved):
    for content in "12":
        write(cli, saved, content)
    plant(root, {"f": b"1"})
    assert (cli("undo").code, tree_of(root)) == (0, {"f": b"1"})
    assert (cli("undo").code, tree_of(root)) == (0, {})
