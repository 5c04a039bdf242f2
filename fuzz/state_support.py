"""What the record and path targets share: a simulated machine, and ways to damage a record.

After `pip install atheris`, run one with

    python fuzz/journal_reader.py NEW_CORPUS fuzz/corpus/journal_reader -max_total_time=600

An input is a list of edits to records that txcommit has just written, so a corpus stays valid when
their format changes. An error that is not a TxCommitError, a failed assertion, a hang or 2 GB of
memory is a finding.
"""

import sys
from contextlib import suppress
from functools import cache

import atheris
import msgspec

with atheris.instrument_imports(
    include=["txcommit.commit", "txcommit.history", "txcommit.host", "txcommit.staging"]
):
    import txcommit

from txcommit.journal import records
from txcommit.testing import LINUX, OtherProgram, SimulatedFileSystem
from txcommit.testing.catalogue import store_of
from txcommit.testing.outside import tree
from txcommit.testing.steps import stepped

ROOT, STATE = "/top/project", "/state"
SECRET = b"not for the workspace"
DAMAGED = {"corrupt", "version_unsupported"}
_ODD_VALUES = (
    *(None, True, 0, -1, 1, 3, 2**31, 2**63 - 1, 2**64 - 1, 1.5, [], {}, "", "\0", "0" * 16),
    *(f"{kind}-{'0' * 32}" for kind in ("f644", "f0", "d755", "l0")),
    *("committed", "aborted", "kept", "created", "deleted", "moved", "link"),
    *(b"", b".", b"..", b"/", b"\0", b"\xff", b"/outside", b"../../outside/secret", b"out/secret"),
    *(b".git/config", b".txcommit/journal", b"a/b", b"folder", b"x" * 300, b"x/" * 2000 + b"x"),
)


class Feed:
    """The input as a series of choices, which are all zero once it runs out."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def __bool__(self):
        return self._at < len(self._data)

    def take(self, size):
        self._at += size
        return self._data[self._at - size : self._at]

    def rest(self):
        return self.take(len(self._data))

    def below(self, limit):
        size = max(1, -(-(limit - 1).bit_length() // 8))
        return int.from_bytes(self.take(size), "little") % limit

    def choice(self, options):
        return options[self.below(len(options))]

    def piece(self):
        return self.take(self.below(256))


def _fields(value):
    """Each container and key in a decoded record."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _fields(value[key])


def mutate(payload, feed):
    """One edit: to the bytes, or to one field so that the rest still decodes."""
    how = feed.below(6)
    try:
        holder = [msgspec.msgpack.decode(payload)] if how else None
    except (ValueError, TypeError, OverflowError, RecursionError):
        holder = None
    if holder is None:
        at = feed.below(len(payload) + 1)
        return payload[:at] + feed.piece() + payload[at + feed.below(256) :]
    fields = list(_fields(holder))
    container, key = feed.choice(fields)
    if how == 1:
        container[key] = feed.choice(_ODD_VALUES)
    elif how == 2:
        other, other_key = feed.choice(fields)
        container[key] = msgspec.Raw(records.encode(other[other_key]))
    elif how == 3:
        piece = feed.piece()
        like = {str: piece.decode("latin-1"), int: int.from_bytes(piece[:8], "little")}
        container[key] = like.get(type(container[key]), piece)
    elif how == 4 and isinstance(container, list):
        container.insert(key, container[key])
    elif container is not holder:
        del container[key]
    return records.encode(holder[0])


def mutate_sealed(record, feed):
    """Mostly with a right checksum, so that the damage reaches the code behind it."""
    if feed.below(8) == 7:
        return mutate(record, feed)
    payload = record[len(records.seal(None)[0]) :]
    for _ in range(1 + feed.below(3)):
        payload = mutate(payload, feed)
    return b"".join(records.seal(msgspec.Raw(payload)))


def _split_record(data):
    end = 4 + int.from_bytes(data[:4], "little")
    return data[4:end], data[end:]


def _as_record(sealed):
    return len(sealed).to_bytes(4, "little") + sealed


def mutate_pack(pack, feed):
    head, rest = _split_record(pack)
    body, contents = _split_record(rest)
    part = feed.below(8)
    head = mutate_sealed(head, feed) if part == 6 else head
    body = mutate_sealed(body, feed) if part < 6 else body
    start = feed.take(4) + head if part == 7 else _as_record(head)
    return start + _as_record(body) + contents


def start_host(fs):
    return txcommit.Host(["/top"], state_dir=STATE, fs=fs)


@cache
def _planted(platform):
    fs = SimulatedFileSystem(platform)
    other = OtherProgram(fs)
    for name in ("a", "b", "gone", "moving", "folder/inner", "mount/c", "app.csproj"):
        other.write(f"{ROOT}/{name}", f"old {name}\n".encode())
    other.write(f"{ROOT}/.git/config", b"may be read, never written")
    for path in ("/outside/secret", "/top/project-2/secret"):
        other.write(path, SECRET)
    links = {"in": "folder", "out": "/outside", "up": "..", "loop": "loop", "vcs": ".git"}
    for name, target in links.items():
        other.symlink(f"{ROOT}/{name}", target)
    for serial in list(fs.disk.cached):
        other.sync(serial)
    other.mount(f"{ROOT}/mount")
    return fs


def planted(platform=LINUX):
    return _planted(platform).after_kill()


def journal_of(fs):
    return f"{store_of(fs)}/journal"


def only_file(fs, name):
    (path,) = (path for path in files_in(fs, STATE) if path.endswith(name))
    return path


@cache
def crashes(state_apart=False):
    """Machines whose host died after the commit "first": before "second", in it, and after it.

    With the state directory on another mount, the store is in the tree.
    """
    fs, snapshots = planted(), []
    if state_apart:
        other = OtherProgram(fs)
        other.remove(f"{ROOT}/.git")
        other.make_folders(STATE)
        fs.disk.sync_everything()
        other.mount(STATE)

    def watch(step):
        if step.name in ("exchange", "rename", "sync_data"):
            snapshots.append(fs.after_kill())
        return step.run()

    with start_host(stepped(fs, watch)) as host:
        first = host.open(ROOT).begin()
        first.write("a", "first\n")
        first.commit(key="first")
        snapshots[:] = [fs.after_kill()]
        second = host.open(ROOT).begin()
        for name in ("a", "b", "mount/c", "made/new"):
            second.write(name, "second\n")
        second.delete("gone")
        second.move("moving", "moved")
        second.move("folder", "renamed")
        second.commit(key="second")
        return [*snapshots, fs.after_kill()]


def files_in(fs, folder=ROOT):
    """All that is below the folder, without txcommit's own files."""
    found = tree(fs.disk.cached).items()
    return {
        path: file
        for path, file in found
        if path.startswith(f"{folder}/") and "/.txcommit" not in path
    }


def off_limits(fs):
    """All that no record and no path may make the host change."""
    return {
        path: file
        for path, file in tree(fs.disk.cached).items()
        if not f"{path}/".startswith((f"{ROOT}/", f"{STATE}/"))
        or (path.startswith(ROOT) and (".git" in path.lower().split("/") or "/app.csproj" in path))
    }


def typed_errors_only():
    return suppress(txcommit.TxCommitError)


def check_keep_releases(host):
    """Whatever the damage, `keep` gives the workspace back."""
    for _ in range(3):
        for entry in host.server_status().recovery[:1]:
            with typed_errors_only():
                host.resolve(entry.id, "keep")
    with host.open(ROOT).begin() as transaction:
        transaction.write("afterwards", "works\n")


def run(test_one_input):
    atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:]], test_one_input)
    atheris.Fuzz()
