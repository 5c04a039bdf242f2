"""Whatever an undo pack holds, listing, showing and reverting work or give a typed error."""

from state_support import (
    ROOT,
    STATE,
    Feed,
    crashes,
    files_in,
    mutate_pack,
    off_limits,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.testing import OtherProgram


def test_one_input(data):
    feed = Feed(data)
    fs = crashes()[-1].after_kill()
    path, file = max(each for each in files_in(fs, STATE).items() if each[0].endswith(".pack"))
    commit_id = path.split("-")[-2]
    OtherProgram(fs).write(path, mutate_pack(file.data, feed))
    protected = off_limits(fs)
    with start_host(fs) as host:
        workspace = host.open(ROOT)
        workspace.history()
        with typed_errors_only():
            assert isinstance(workspace.show(commit_id).diff, str)
        with typed_errors_only():
            workspace.revert(commit_id).commit()
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)
