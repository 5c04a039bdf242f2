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


def split_record(data):
    end = 4 + int.from_bytes(data[:4], "little")
    return data[4:end], data[end:]


def as_record(sealed):
    return len(sealed).to_bytes(4, "little") + sealed


def test_one_input(data):
    feed = Feed(data)
    fs = crashes()[-1].after_kill()
    path, file = max(files_in(fs, f"{STATE}/history").items())
    commit_id = path.split("-")[-2]
    head, rest = split_record(file.data)
    body, contents = split_record(rest)
    part = feed.below(8)
    head = mutate_sealed(head, feed) if part == 6 else head
    body = mutate_sealed(body, feed) if part < 6 else body
    start = feed.take(4) + head if part == 7 else as_record(head)
    OtherProgram(fs).write(path, start + as_record(body) + contents)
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
