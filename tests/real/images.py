"""File systems in loop images, which a test may fill or cut the power of."""

import errno
import fcntl
import os
import shutil
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

KINDS = ("ext4", "xfs")
# EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN are both _IOR('X', 125, __u32), with the same flags.
_SHUTDOWN = 0x8004587D
_LOG_FLUSH, _NO_LOG_FLUSH = 1, 2
_LOOP_MAJOR = 7
_SYSTEM_ROOT = "/"
_MKFS = {
    "ext4": ["mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-I", "256", "-E", "lazy_journal_init"],
    "xfs": ["mkfs.xfs", "-q"],
}
# mkfs.xfs refuses less. The file is sparse.
_SIZE_BYTES = {"ext4": 64 << 20, "xfs": 300 << 20}
BLOCK_BYTES = 4096


class NotOurImage(Exception):
    pass


def check_own_image(descriptor, image_file):
    """Raise unless `descriptor` is open on the file system inside `image_file`.

    Shutting down any other file system can take the whole machine with it.
    """
    device = os.fstat(descriptor).st_dev
    if device == os.stat(_SYSTEM_ROOT).st_dev:
        raise NotOurImage("it is the root file system")
    if os.major(device) != _LOOP_MAJOR:
        raise NotOurImage("it is not on a loop device")
    backing = Path(f"/sys/dev/block/{_LOOP_MAJOR}:{os.minor(device)}/loop/backing_file")
    backing_file = backing.read_text().removesuffix("\n")
    if backing_file != str(image_file):
        raise NotOurImage(f"its loop device holds {backing_file!r}")


def _run(*command):
    subprocess.run(command, check=True, capture_output=True)


class Image:
    """A new file system of its own, in a new `folder`. Once mounted it is at `path`."""

    def __init__(self, folder, kind, inodes=None):
        self.kind = kind
        self.file = folder.resolve() / "disk"
        self.path = folder.resolve() / "mounted"
        self.path.mkdir(parents=True)
        with open(self.file, "xb") as file:
            file.truncate(_SIZE_BYTES[kind])
        _run(*_MKFS[kind], *(["-N", str(inodes)] if inodes else []), self.file)

    def mount(self):
        _run("mount", "-t", self.kind, "-o", "loop", self.file, self.path)

    def remount(self):
        _run("umount", self.path)
        self.mount()

    def discard(self):
        if os.path.ismount(self.path):
            _run("umount", "--lazy", self.path)
        self.file.unlink()

    @contextmanager
    def _checked(self):
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            check_own_image(descriptor, self.file)
            yield descriptor
        finally:
            os.close(descriptor)

    def cut_power(self, *, flush_log):
        """Nothing more reaches the disk. With `flush_log`, names first get ahead of their data."""
        flags = struct.pack("I", _LOG_FLUSH if flush_log else _NO_LOG_FLUSH)
        with self._checked() as descriptor:
            fcntl.ioctl(descriptor, _SHUTDOWN, flags)

    @contextmanager
    def full(self, of, room=0):
        """Use up all "blocks" or all "inodes" but `room` of them."""
        with self._checked(), tempfile.TemporaryDirectory(dir=self.path) as filler:
            (_use_up_blocks if of == "blocks" else _use_up_inodes)(Path(filler), room)
            yield


def _fits(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return False
    return True


def _use_up_blocks(filler, room):
    with open(filler / "room", "wb") as spare, open(filler / "rest", "wb") as rest:
        if room:
            os.posix_fallocate(spare.fileno(), 0, room * BLOCK_BYTES)
        # Blocks that were freed lately come back only with the log's next commit.
        os.fsync(rest.fileno())
        disk = os.statvfs(filler)
        size, step = 0, max(disk.f_bavail - 16, 1) * BLOCK_BYTES
        while step >= BLOCK_BYTES:
            if _fits(os.posix_fallocate, rest.fileno(), size, step):
                size += step
                step = min(step, 8 * BLOCK_BYTES)
            else:
                step = min(step // 2, 8 * BLOCK_BYTES)
        spare.truncate(0)
        os.fsync(spare.fileno())


def _use_up_inodes(filler, room):
    count = 0
    while _fits(os.mknod, filler / str(count)):
        count += 1
    for number in range(room):
        (filler / str(number)).unlink()


@cache
def why_no_images(kind):
    """Why this machine cannot mount such an image, or None if it can."""
    if os.geteuid() != 0:
        return "mounting a loop image needs root"
    if not shutil.which(_MKFS[kind][0]):
        return f"{_MKFS[kind][0]} is not installed"
    with tempfile.TemporaryDirectory() as folder:
        image = Image(Path(folder), kind)
        try:
            image.mount()
        except subprocess.CalledProcessError as error:
            return f"cannot mount an {kind} image: {error.stderr.decode().strip()}"
        finally:
            image.discard()
    return None
