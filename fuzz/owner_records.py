"""A dead host's owner record or a dead save's marker is followed or reported, whatever it is."""

from state_support import (
    ROOT,
    STATE,
    Feed,
    check_keep_releases,
    crashes,
    files_in,
    mutate_sealed,
    off_limits,
    run,
    start_host,
    typed_errors_only,
)

import txcommit
from txcommit.host.owners import decode_owner, workspace_id
from txcommit.testing import OtherProgram


def test_one_input(data):
    feed = Feed(data)
    fs, as_marker = feed.choice(crashes()).after_kill(), feed.below(4) == 3
    other = OtherProgram(fs)
    ((path, file),) = files_in(fs, f"{STATE}/owners").items()
    record, problem = mutate_sealed(file.data, feed), None
    try:
        decode_owner(record)
    except (txcommit.RecoveryCorrupt, txcommit.RecoveryVersionUnsupported) as error:
        problem = error.code
    other.write(f"{STATE}/saves/{workspace_id(ROOT)}" if as_marker else path, record)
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
