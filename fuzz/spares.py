"""A spare that has outlived its store is followed or reported, whatever it holds."""

from functools import cache

from state_support import (
    ROOT,
    STATE,
    Feed,
    check_keep_releases,
    crashes,
    files_in,
    mutate,
    mutate_pack,
    off_limits,
    only_file,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.testing import OtherProgram


@cache
def machines():
    def has_a_spare(fs):
        return any(path.endswith("/spare") for path in files_in(fs, STATE))

    return [*filter(has_a_spare, crashes(state_apart=True))]


def test_one_input(data):
    feed = Feed(data)
    fs, how = feed.choice(machines()).after_kill(), feed.choice(["keep", "restore", "finish"])
    other, path = OtherProgram(fs), only_file(fs, "/spare")
    other.write(path, (mutate if feed.below(4) == 3 else mutate_pack)(other.read(path), feed))
    other.clean(ROOT)
    protected = off_limits(fs)
    with start_host(fs) as host:
        entries = host.server_status(detail="full").recovery
        for key in ("first", "second"):
            with typed_errors_only():
                host.open(ROOT).outcome(key)
        for entry in entries:
            with typed_errors_only():
                host.resolve(entry.id, how)
        check_keep_releases(host)
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)
