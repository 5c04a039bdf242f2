"""Whatever an undo pack holds, listing, showing and reverting work or give a typed error."""

from state_support import (
    ROOT,
    STATE,
    Feed,
    crashes,
    files_in,
    mutate_sealed,
    off_limits,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.testing import OtherProgram


def test_one_input(data):
    feed = Feed(data)
    fs = crashes()[-1].after_kill()
    path, file = max(files_in(fs, f"{STATE}/history").items())
    commit_id = path.split("-")[-2]
    end = 4 + int.from_bytes(file.data[:4], "little")
    head, body = file.data[4:end], file.data[end:]
    part = feed.below(8)
    head = mutate_sealed(head, feed) if part == 6 else head
    body = mutate_sealed(body, feed) if part < 6 else body
    length = feed.take(4) if part == 7 else len(head).to_bytes(4, "little")
    OtherProgram(fs).write(path, length + head + body)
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
