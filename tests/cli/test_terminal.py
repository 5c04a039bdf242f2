import re

from tests.cli.running import NEW, on_terminal
from tests.trees import tree_of
from txcommit.cli.exits import Exit

CONTROLS = "\x1b]0;title\x07\x9b2J\u202e\r[red]"
ESCAPED = rb"\x1b]0;title\x07\x9b2J\u202e\r[red]"
NO_BAR = "import txcommit.cli.progress as progress; progress.DELAY_S = 600"


def test_a_diff_is_coloured(root, patch):
    _, seen = on_terminal(root, "apply", "--dry-run", patch)
    assert b"\x1b[31m-one\x1b[0m\n\x1b[32m+ONE\x1b[0m\n" in seen
    assert b"\x1b[1m--- a/b" in seen


def test_controls_in_names_content_keys_and_messages_stay_text(root, saved):
    edit = saved({"op": "create", "path": CONTROLS + "\n", "data": CONTROLS})
    for arguments in (["apply", edit, "--key", CONTROLS], ["show"], ["log", f"--{CONTROLS}"]):
        _, seen = on_terminal(root, *arguments, prelude=NO_BAR, NO_COLOR="1")
        assert ESCAPED in seen
        assert re.fullmatch(rb"[ -~\n]*", seen)


def test_with_no_file_it_does_not_wait_for_the_keyboard(root):
    code, seen = on_terminal(root, "apply")
    assert (code, b"Name a file" in seen) == (Exit.USAGE, True)


def test_short_work_has_no_progress_bar(root, patch):
    code, seen = on_terminal(root, "apply", patch, prelude=NO_BAR)
    assert (code, seen[:9], tree_of(root)) == (0, b"Committed", NEW)


def test_long_work_has_a_progress_bar_that_is_then_cleared(root, patch):
    prelude = (
        "import threading, rich.progress, tests.faults, txcommit.cli.progress as progress\n"
        "drawn, refresh = threading.Event(), rich.progress.Progress.refresh\n"
        "def noting(bar):\n"
        "    refresh(bar)\n"
        "    if 'Replacing' in bar.tasks[0].description: drawn.set()\n"
        "rich.progress.Progress.refresh = noting\n"
        "slow = tests.faults.at_call('exchange', 2, lambda: drawn.wait(30))\n"
        "progress.DELAY_S, progress.native = 0, lambda: slow"
    )
    code, seen = on_terminal(root, "apply", patch, prelude=prelude)
    assert (code, tree_of(root)) == (0, NEW)
    assert re.search(rb"(?s)Replacing.*\x1b\[2KCommitted", seen)
