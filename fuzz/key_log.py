"""Whatever the key log holds, no key is given another's receipt, and none commits twice."""

from state_support import (
    ROOT,
    Feed,
    check_keep_releases,
    crashes,
    files_in,
    only_file,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.testing import OtherProgram
from txcommit.testing.catalogue import store_of


def test_one_input(data):
    feed = Feed(data)
    fs, store_is_lost = crashes()[-1].after_kill(), feed.below(2)
    other, path = OtherProgram(fs), only_file(fs, "/key-log")
    log = other.read(path)
    at = feed.below(len(log) + 1)
    damaged = log[:at] + feed.piece() + log[at + feed.below(256) :]
    other.write(path, damaged)
    if store_is_lost:
        other.remove(store_of(fs))
    files = files_in(fs)
    with start_host(fs) as host:
        workspace = host.open(ROOT)
        for key in ("first", "second"):
            outcome = workspace.outcome(key)
            assert outcome.receipt is None or outcome.receipt.key == key, "P7"
            assert outcome.state in ("committed", "unknown" if store_is_lost else ""), "P7"
            with typed_errors_only():
                workspace.apply([{"op": "write", "path": "again", "data": key}], key=key)
        assert files_in(fs) == files, "P7"
        assert workspace.outcome("never used").state != "committed", "P7"
        check_keep_releases(host)


if __name__ == "__main__":
    run(test_one_input)
