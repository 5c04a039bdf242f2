"""The command as a child process, on pipes or on a terminal."""

import os
import pty
import subprocess
import sys
import tty
from contextlib import suppress
from pathlib import Path

PATCH = b"--- a/a\n+++ b/a\n@@ -1 +1 @@\n-one\n+ONE\n--- a/b\n+++ b/b\n@@ -1 +1 @@\n-two\n+TWO\n"
OLD = {"a": b"one\n", "b": b"two\n"}
NEW = {"a": b"ONE\n", "b": b"TWO\n"}
_CHECKOUT = Path(__file__).parents[2]


def command(root, *arguments, prelude=""):
    """`prelude` is code that runs in the child first."""
    script = f"{prelude}\nfrom txcommit.cli import main; main()"
    return [sys.executable, "-c", script, "-C", str(root), *map(str, arguments)]


def spawn(root, *arguments, prelude="", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(command(root, *arguments, prelude=prelude), cwd=_CHECKOUT, **options)


def on_terminal(root, *arguments, prelude="", **environment):
    """The exit code, and every byte that reached the terminal."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    with subprocess.Popen(
        command(root, *arguments, prelude=prelude),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=_CHECKOUT,
        env={**inherited, "TERM": "xterm", **environment},
    ) as child:
        os.close(theirs)
        seen = b""
        with suppress(OSError):  # Linux reports the child's end as EIO.
            while chunk := os.read(ours, 65536):
                seen += chunk
    os.close(ours)
    return child.returncode, seen
