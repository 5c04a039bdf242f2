"""Whatever a snapshot holds, every use of it works or gives a typed error."""

from functools import cache

import msgspec
from state_support import (
    ROOT,
    STATE,
    Feed,
    files_in,
    mutate,
    mutate_pack,
    off_limits,
    planted,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.history.snapshots import NewContents, Snapshots
from txcommit.plan import version_of
from txcommit.testing import OtherProgram


@cache
def after_a_snapshot():
    with start_host(fs := planted()) as host:
        host.open(ROOT).snapshot("label")
    OtherProgram(fs).write(f"{ROOT}/a", b"changed\n")
    OtherProgram(fs).remove(f"{ROOT}/folder")
    return fs


def add_one_with_another_root(fs, folder, feed):
    """Its checksums are right, so that the damage reaches the code behind them."""
    store = Snapshots(fs, folder)
    store.refresh()
    record = store.listed()[0].record
    data = store.read(record.root.version, "")
    for _ in range(1 + feed.below(3)):
        data = mutate(data, feed)
    contents = NewContents(store)
    contents.add(version_of(data), data)
    root = msgspec.structs.replace(record.root, version=version_of(data))
    contents.write(msgspec.structs.replace(record, id=fs.token(), root=root))


def test_one_input(data):
    feed, fs = Feed(data), after_a_snapshot().after_kill()
    ((path, file),) = (it for it in files_in(fs, STATE).items() if it[0].endswith(".snapshot"))
    if feed.below(3):
        add_one_with_another_root(fs, path.rpartition("/")[0], feed)
    else:
        OtherProgram(fs).write(path, mutate_pack(file.data, feed))
    protected = off_limits(fs)
    with start_host(fs) as host:
        workspace = host.open(ROOT)
        latest = workspace.timeline()[0].id
        with typed_errors_only():
            assert isinstance(workspace.changes(latest).diff, str)
        with typed_errors_only():
            workspace.rewind(latest).commit()
        sound = workspace.snapshot().id
        workspace.prune_history()
        assert not workspace.changes(sound).files
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)
