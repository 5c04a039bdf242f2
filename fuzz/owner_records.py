"""A dead host's owner record or a dead save's marker is followed or reported, whatever it is."""

from state_support import (
    ROOT,
    STATE,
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

import txcommit
from txcommit.commit.location import path_id
from txcommit.host.owners import decode_owner
from txcommit.testing import OtherProgram


def test_one_input(data):
    feed = Feed(data)
    fs, as_marker = feed.choice(crashes()).after_kill(), feed.below(4) == 3
    other = OtherProgram(fs)
    path = only_file(fs, ".owner")
    record, problem = mutate_sealed(other.read(path), feed), None
    try:
        decode_owner(record)
    except (txcommit.RecoveryCorrupt, txcommit.RecoveryVersionUnsupported) as error:
        problem = error.code
    other.write(f"{STATE}/saves/{path_id(ROOT)}" if as_marker else path, record)
    protected = off_limits(fs)
    with start_host(fs) as host:
        codes = {entry.code for entry in host.server_status(detail="full").recovery}
        if problem and not as_marker:
            assert problem in codes and other.read(path) == record, "P8"
        assert host.open(ROOT).outcome("first").state == "committed"
        check_keep_releases(host)
    with typed_errors_only():
        txcommit.read(f"{ROOT}/a", state_dir=STATE, fs=fs)
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)
