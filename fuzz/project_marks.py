"""Whatever a folder's mark or its copy holds, the host stays in bounds and can commit again."""

from state_support import (
    ROOT,
    Feed,
    check_keep_releases,
    crashes,
    mutate_sealed,
    off_limits,
    only_file,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.testing import OtherProgram


def test_one_input(data):
    feed = Feed(data)
    fs, of_the_copy = feed.choice(crashes(bool(feed.below(2)))).after_kill(), feed.below(4) == 3
    mark = mutate_sealed(fs.read_mark(ROOT), feed)
    if of_the_copy:
        OtherProgram(fs).write(only_file(fs, "/mark"), mark)
    else:
        fs.write_mark(fs.open_path(ROOT), mark)
    protected = off_limits(fs)
    with start_host(fs) as host:
        host.server_status(detail="full")
        with typed_errors_only():
            state = host.open(ROOT).outcome("first").state
            assert state == "committed" or not of_the_copy, "P7"
        check_keep_releases(host)
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)
