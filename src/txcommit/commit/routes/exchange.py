"""Puts each step's new content at its path, and checks what that displaced."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from stat import S_IMODE, S_ISLNK

from txcommit.commit.revalidate import busy, conflict, what_happened
from txcommit.commit.routes import in_place
from txcommit.commit.step import BACKUP, MOVED_OUT, Site, Step, parents
from txcommit.disk.files import Closing, handles_under, typed
from txcommit.disk.fingerprint import Seen, observe
from txcommit.disk.folders import GONE
from txcommit.errors import IoError
from txcommit.fs import FileSystem, Handle
from txcommit.journal.records import Place

_COPY_BYTES = 8 << 20


def land_all(site: Site, steps: Sequence[Step]) -> None:
    for position, step in enumerate(steps):
        try:
            if not land(site, step):
                back_up(site, steps[position:])
                land(site, step)
        except OSError as error:
            if error.errno in GONE or error.errno == errno.EEXIST:
                what = "created" if error.errno == errno.EEXIST else "moved or deleted"
                raise conflict({step.path: what}) from error
            if error.errno == errno.EXDEV and step.old.startswith("d"):
                raise IoError(
                    f"This file system cannot rename the folder {step.path!r}, as overlayfs cannot "
                    "one from a container's image. Nothing was committed. Move or delete the "
                    "files in it one by one instead.",
                    paths=[step.path],
                    action="fix_edit",
                ) from error
            raise typed(error, "replace", step.path) from error


def land(site: Site, step: Step) -> bool:
    """False, with nothing changed, where the file system has no exchange and no backup is made."""
    fs, folder = site.fs, site.folders.get(step.parent)
    if step.place is Place.RESPELL or step.old.startswith("d"):
        site.folders.release(step.path, respelling=step.place is Place.RESPELL)
    if step.place is Place.RESPELL:
        respell(site, step, step.name, step.spelling)
        return True
    if not step.old:
        fs.rename(site.slot_folder(step), step.slot, folder, step.name)
        step.leftovers = ()
        return True
    check_original(fs, folder, step)
    if step.place is Place.IN_PLACE:
        in_place.write_new(site, step)
        return True
    suffix = swap_in(site, step)
    if suffix is None:
        return False
    check_displaced(fs, site.slot_folder(step), step, suffix)
    step.leftovers = (suffix,)
    return True


def check_original(fs: FileSystem, folder: Handle, step: Step) -> None:
    """Look once more before touching the path."""
    # Before an exchange a glance will do: the exact check comes after it, on what came out.
    then = step.validated
    if then is not None and step.place is not Place.IN_PLACE and not step.backed_up:
        now = fs.stat(folder, step.name)
        if now is not None and now.st_ctime_ns == then.st_ctime_ns and now.st_ino == then.st_ino:
            return
    expect(step, step.old, observe(fs, folder, step.name, writers=True))


def check_displaced(fs: FileSystem, slots: Handle, step: Step, suffix: str) -> None:
    """Nobody can reach it by its path any more, so this look misses no write that came before."""
    expect(step, step.old, observe(fs, slots, step.slot + suffix, writers=True))


def expect(step: Step, fingerprint: str, seen: Seen) -> None:
    if seen.fingerprint != fingerprint:
        raise conflict({step.path: what_happened(fingerprint, seen.fingerprint)})
    if seen.busy:
        raise busy(step.path)


def swap_in(site: Site, step: Step) -> str | None:
    """Use the strongest means there is. Returns the suffix under which the original now lies."""
    fs, folder, slots = site.fs, site.folders.get(step.parent), site.slot_folder(step)
    if not step.new:
        fs.replace(folder, step.name, slots, step.slot + MOVED_OUT)
        return MOVED_OUT
    if step.backed_up:
        fs.replace(slots, step.slot, folder, step.name)
        return BACKUP
    try:
        fs.exchange(slots, step.slot, folder, step.name)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
    else:
        return ""
    if not renames_over(step):
        fs.replace(folder, step.name, slots, step.slot + MOVED_OUT)
        fs.rename(slots, step.slot, folder, step.name)
        return MOVED_OUT
    if step.old[0] == step.new[0] == "f":
        try:
            fs.displace(slots, step.slot, folder, step.name, step.slot + MOVED_OUT)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
        else:
            return MOVED_OUT
    return None


def renames_over(step: Step) -> bool:
    """Whether a plain rename can put the new entry over the old one."""
    return step.place is not Place.IN_PLACE and {step.old[:1], step.new[:1]} <= {"f", "l"}


def back_up(site: Site, steps: Sequence[Step]) -> None:
    """Keep the originals of the first step and all like it on its mount, which has no exchange."""
    fs, folders, first = site.fs, site.folders, steps[0]
    mount = fs.mount(folders.get(first.parent))
    here = {parent for parent in parents(steps) if fs.mount(folders.get(parent)) == mount}
    # Links are backed up on their own: `displace` may yet serve the files.
    kinds = first.old[0] == first.new[0] == "f"
    chosen = [
        step
        for step in steps
        if step.parent in here
        and renames_over(step)
        and not step.backed_up
        and (kinds or "l" in (step.old[0], step.new[0]))
    ]
    for step in chosen:
        duplicate(site, step, BACKUP)
        step.backed_up = True
    # Without this barrier a crash could keep a rename and lose the only way back from it.
    secure_slots(site, chosen, BACKUP)


def secure_slots(site: Site, steps: Sequence[Step], suffix: str) -> None:
    files = (handles_under(site.fs, site.slot_folder(step), step.slot + suffix) for step in steps)
    site.fs.sync(chain(chain.from_iterable(files), slot_folders(site, steps)))


def slot_folders(site: Site, steps: Sequence[Step]) -> Iterator[Handle]:
    siblings = [step for step in steps if step.place is Place.SIBLING]
    yield from site.folders.for_barrier(parents(siblings))
    if len(siblings) < len(steps):
        yield site.fs.open_folder(site.slots, ".")


def duplicate(site: Site, step: Step, suffix: str) -> bool:
    """Give what is at the path a second name beside the slot (True) or, failing that, a copy."""
    fs, folder, slots = site.fs, site.folders.get(step.parent), site.slot_folder(step)
    name = step.slot + suffix
    if step.place is not Place.IN_PLACE:
        try:
            fs.hard_link(folder, step.name, slots, name)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
        else:
            return True
    stat = fs.stat(folder, step.name)
    if stat is not None and S_ISLNK(stat.st_mode):
        fs.make_link(slots, name, fs.read_link(folder, step.name))
        return False
    with (
        Closing(fs, fs.open_file(folder, step.name)) as source,
        Closing(fs, fs.create_file(slots, name, 0o600)) as copy,
    ):
        offset = 0
        while chunk := fs.read(source, _COPY_BYTES, offset):
            fs.write(copy, chunk, offset)
            offset += len(chunk)
        if step.place is not Place.IN_PLACE:
            with suppress(PermissionError):  # Then it is not the original, and fails its check.
                fs.copy_metadata(source, copy, S_IMODE(fs.fstat(source).st_mode))
    return False


def respell(site: Site, step: Step, present: str, wanted: str) -> None:
    fs, folder = site.fs, site.folders.get(step.parent)
    fs.replace(folder, present, folder, wanted)
    if wanted not in fs.list_folder(folder):
        # Linux takes both spellings for one entry, and so does nothing.
        fs.replace(folder, present, site.slot_folder(step), step.slot + MOVED_OUT)
        fs.rename(site.slot_folder(step), step.slot + MOVED_OUT, folder, wanted)


def secure_paths(site: Site, steps: Sequence[Step]) -> None:
    """One barrier for all that a dead process, or a rollback, did at these steps' paths."""

    def overwritten() -> Iterator[Handle]:
        for step in steps:
            if step.place is Place.IN_PLACE:
                folder = site.folders.find(step.parent)
                if folder is not None:
                    yield from handles_under(site.fs, folder, step.name)

    site.fs.sync(chain(overwritten(), site.folders.for_barrier(parents(steps))))
