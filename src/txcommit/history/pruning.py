"""Forgets the oldest snapshots, and frees the contents that no other needs. Under the lock.

To forget one is only to rename its pack. Finding what is still needed means reading every
snapshot's folders, so that is left until enough has been forgotten.
"""

from contextlib import suppress

from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import Closing
from txcommit.errors import RecoveryCorrupt
from txcommit.fs import Handle
from txcommit.history.snapshots import DRAFT, PACK_BYTES, NewContents, Pack, Snapshots
from txcommit.history.trees import SKIPPED, decode_nodes
from txcommit.models import HistoryLimits

ALWAYS_KEPT = 2
"""Whatever their size: the two ends of the last turn."""
_FORGOTTEN_BEFORE_A_SWEEP = 32
# Down to this share of the quota, so that the next snapshot need not prune again.
_HEADROOM = 0.8


class Pruning:
    """`thorough`: keep no snapshot beyond the limits, not even the newest."""

    def __init__(self, store: Snapshots, limits: HistoryLimits, *, thorough: bool) -> None:
        self._store = store
        self._fs = store.fs
        self._limits = limits
        self._thorough = thorough
        self._needed: set[str] = set()

    def run(self, *, eagerly: bool) -> int:
        """Returns how many were forgotten. `eagerly`: free every byte that is not needed."""
        store, limits = self._store, self._limits
        store.refresh()
        listed = store.listed()[::-1]
        kept = listed[: max(limits.snapshots, 0)]
        is_over = sum([pack.size for pack in store.packs.values()]) > limits.snapshot_bytes
        eagerly |= is_over
        forgotten = [pack for pack in store.packs.values() if pack.record and not pack.is_snapshot]
        sweeps = eagerly or len(forgotten) >= _FORGOTTEN_BEFORE_A_SWEEP
        # What a later release's snapshot needs cannot be known.
        sweeps &= not any(pack.is_newer for pack in kept)
        if sweeps:
            kept = self._mark(kept, is_over)
        if not self._fs.exists(store.path):
            return 0
        with Closing(self._fs, self._fs.open_path(store.path)) as folder:
            for pack in listed[len(kept) :]:
                name = pack.name.removesuffix("snapshot") + "contents"
                self._fs.replace(folder, pack.name, folder, name)
                pack.name = name
            for name in self._fs.list_folder(folder):
                if name.endswith(DRAFT):
                    with suppress(FileNotFoundError):  # Its writer needs no lock to name it.
                        self._fs.remove(folder, name)
            if sweeps:
                self._sweep(folder, eagerly=eagerly)
        return len(listed) - len(kept)

    def _mark(self, packs: list[Pack], is_over: bool) -> list[Pack]:
        """Returns those that fit the quota, from the newest."""
        room = self._limits.snapshot_bytes * (_HEADROOM if is_over and not self._thorough else 1)
        for number, pack in enumerate(packs):
            more = self._more_needed_by(pack)
            places = (self._store.places.get(version) for version in more)
            room -= pack.offset + sum(_stored_size(*each) for each in places if each)
            if room < 0 and (self._thorough or number >= ALWAYS_KEPT):
                return packs[:number]
            self._needed |= more
        return packs

    def _more_needed_by(self, pack: Pack) -> set[str]:
        more: set[str] = set()
        pending = [pack.record.root] if pack.record else []
        while pending:
            node = pending.pop()
            # By its own kind, since a file can hold the very bytes of a folder's record.
            key = node.version + "/" * (node.kind == "folder")
            if node.kind not in SKIPPED and key not in self._needed and key not in more:
                more.update((key, node.version))
                if node.kind == "folder":
                    with suppress(RecoveryCorrupt):  # Nothing under it can be reached any more.
                        pending += decode_nodes(self._store.read(node.version, ""))
        return more - self._needed

    def _sweep(self, folder: Handle, *, eagerly: bool) -> None:
        store, fs = self._store, self._fs
        moved, doomed = NewContents(store), []
        for pack in [
            pack for pack in store.packs.values() if not (pack.is_snapshot or pack.is_newer)
        ]:
            places = self._needed_in(pack)
            live = sum(_stored_size(pack, place) for place in places)
            is_whole = pack.contents is not None and len(places) == len(pack.contents.sizes)
            is_worth_keeping = is_whole if eagerly else live > pack.size / 2
            # A forgotten snapshot's pack always goes, or they would pile up.
            if places and is_worth_keeping and not pack.record and pack.size > PACK_BYTES // 16:
                continue
            doomed.append(pack)
            for place in places:
                assert pack.contents is not None
                version = pack.contents.versions[place]
                with suppress(RecoveryCorrupt):
                    moved.add(version, store.read(version, ""))
        moved.write()
        barrier(fs, Barrier.PRUNE, [fs.open_folder(folder, ".")])
        for pack in doomed:
            fs.remove(folder, pack.name)
        store.refresh()

    def _needed_in(self, pack: Pack) -> list[int]:
        """Of two copies, the one that readers use."""
        versions, places = pack.contents.versions if pack.contents else [], self._store.places
        wanted = (place for place in pack.sound if versions[place] in self._needed)
        return [place for place in wanted if places.get(versions[place]) == (pack, place)]


def _stored_size(pack: Pack, place: int) -> float:
    return pack.contents.stored_size(place) if pack.contents else 0
