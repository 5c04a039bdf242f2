"""Runs one turn of any agent, shows what it changed, and asks whether to keep that.

    python turns.py COMMAND [ARGUMENT...]

The command works in the current folder, and may change files by any means.
"""

import subprocess
import sys

import txcommit


def take_turn(workspace, command):
    """Returns the ids of the snapshots before and after it, even if it fails half way."""
    start = workspace.snapshot(f"before {command[0]}")
    try:
        subprocess.run(command, cwd=workspace.root, check=False)
    except KeyboardInterrupt:
        print("The turn was interrupted.")
    return start.id, workspace.snapshot(f"after {command[0]}").id


def main(command):
    with txcommit.Host(["."], for_user=True) as host:
        workspace = host.open(".", author="agent")
        turn = take_turn(workspace, command)
        for file in workspace.changes(*turn).files:
            print(f"{file.kind} {file.path!r} (+{file.added} -{file.removed})")
        # The user may go on editing while this waits. Those edits stay.
        if input("Take this turn back? [y/N] ").strip().lower() == "y":
            try:
                receipt = workspace.rewind(*turn).commit(message="Take the turn back")
            except txcommit.Conflict as error:
                sys.exit(f"No file was changed. {error}")
            print(f"Taken back. To have it again: txcommit undo {receipt.id}")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
