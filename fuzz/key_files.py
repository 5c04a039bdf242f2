"""Whatever the key files hold, asking and committing give an answer or a typed error."""

from functools import cache

from state_support import (
    ROOT,
    Feed,
    check_keep_releases,
    mutate_sealed,
    planted,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.testing import OtherProgram
from txcommit.testing.outside import tree


def key(number):
    """Long, so that a few commits fill the journal."""
    return f"{number} ".ljust(1000, "\N{GRINNING FACE}")


def commit(workspace, number):
    transaction = workspace.begin()
    transaction.write("a", f"{number}\n")
    transaction.commit(key=key(number))


def key_files(fs):
    return sorted(path for path in tree(fs.disk.cached) if path.endswith((".index", ".receipts")))


@cache
def about_to_compact_again():
    fs, number = planted(), -1
    with start_host(fs) as host:
        while len(key_files(fs)) < 3:
            before, number = fs.after_kill(), number + 1
            commit(host.open(ROOT), number)
    return before, number


def test_one_input(data):
    feed = Feed(data)
    machine, number = about_to_compact_again()
    fs = machine.after_kill()
    other, path = OtherProgram(fs), feed.choice(key_files(fs))
    other.write(path, mutate_sealed(other.read(path), feed))
    with start_host(fs) as host:
        workspace = host.open(ROOT)
        host.server_status(detail="full")
        with typed_errors_only():
            receipt = workspace.outcome(key(0)).receipt
            assert receipt is None or receipt.key == key(0)
        for each in (0, number):
            with typed_errors_only():
                commit(workspace, each)
        check_keep_releases(host)


if __name__ == "__main__":
    run(test_one_input)
