"""A FUSE file system that passes calls through to a folder, and tells the lies that it is given.

    python server.py FOLDER MOUNT_POINT RACED_NAME [LIE ...]

It speaks version 7.31 of the protocol in <linux/fuse.h>, lets the kernel cache nothing, and
unmounts when its standard input ends. `volume.py` lists the lies.
"""

import ctypes
import errno
import itertools
import os
import shutil
import stat
import struct
import sys
import threading
import time

libc = ctypes.CDLL(None, use_errno=True)

OPERATIONS = {
    1: "lookup", 3: "getattr", 4: "setattr", 5: "readlink", 6: "symlink", 9: "mkdir", 10: "unlink",
    11: "rmdir", 12: "rename", 13: "link", 14: "open", 15: "read", 16: "write", 17: "statfs",
    18: "release", 26: "init", 27: "opendir", 28: "readdir", 29: "releasedir", 35: "create",
    45: "rename2",
}  # fmt: skip
UNANSWERED = {2, 36, 42}  # FORGET, INTERRUPT and BATCH_FORGET
HEADER = struct.Struct("IIQQ16x")
MAX_WRITE = 128 << 10
ROOT = 1
NOREPLACE, EXCHANGE = 1, 2
SET_MODE, SET_UID, SET_GID, SET_SIZE, SET_MTIME, SET_MTIME_NOW = 1, 2, 4, 8, 32, 256
BIG_WRITES, DIRECT_IO, MNT_DETACH = 32, 1, 2
SECOND = 10**9


def checked(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def names(body):
    return body.split(b"\0")[:-1]


class Passthrough:
    """Each method takes a node and the request's body, and returns the reply's body."""

    def __init__(self, folder, raced, lies):
        self.raced, self.lies = raced, lies
        # A handle for each inode ever met, so that no number is used twice.
        self.handles = {ROOT: os.open(folder, os.O_PATH)}
        self.nodes = {}
        self.listings = {}
        self.counter = itertools.count(time.time_ns())
        self.numbers = {ROOT: next(self.counter)}

    def path(self, node, *name):
        return b"/".join([b"/proc/self/fd/%d" % self.handles[node], *name])

    def new_path(self, node, name):
        """Another machine takes the raced name after the kernel has seen that it is free."""
        path = self.path(node, name)
        if name == self.raced and not os.path.lexists(path):
            self.raced = None
            with open(path, "xb") as file:
                file.write(b"raced")
        return path

    def attributes(self, node):
        s = os.fstat(self.handles[node])
        renumbered = self.lies & {"inodes_by_lookup", "inodes_by_mount"}
        times = [divmod(each, SECOND) for each in (s.st_atime_ns, s.st_mtime_ns, s.st_ctime_ns)]
        seconds, nanoseconds = zip(*times, strict=True)
        number = self.numbers[node] if renumbered else s.st_ino
        rest = s.st_mode, s.st_nlink, s.st_uid, s.st_gid, s.st_rdev, s.st_blksize, 0
        return struct.pack("6Q10I", number, s.st_size, s.st_blocks, *seconds, *nanoseconds, *rest)

    def entry(self, node):
        return struct.pack("Q32x", node) + self.attributes(node)

    def find(self, path):
        number = os.lstat(path).st_ino
        if number not in self.nodes:
            self.nodes[number] = len(self.handles) + 1
            self.handles[self.nodes[number]] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        node = self.nodes[number]
        if node not in self.numbers or "inodes_by_lookup" in self.lies:
            self.numbers[node] = next(self.counter)
        return self.entry(node)

    def init(self, node, body):
        return struct.pack("4I4xII36x", 7, 31, 0, BIG_WRITES, MAX_WRITE, 1)

    def lookup(self, node, body):
        return self.find(self.path(node, *names(body)))

    def getattr(self, node, body):
        return bytes(16) + self.attributes(node)

    def setattr(self, node, body):
        valid, size, seconds, nanoseconds, mode, uid, gid = struct.unpack_from(
            "I12xQ16xQ12xI4xI4xII", body
        )
        path = self.path(node)
        if "modes_ignored" not in self.lies:
            if valid & (SET_UID | SET_GID):
                os.chown(path, uid if valid & SET_UID else -1, gid if valid & SET_GID else -1)
            if valid & SET_MODE:
                os.chmod(path, stat.S_IMODE(mode))
        if valid & SET_SIZE:
            os.truncate(path, size)
        if valid & SET_MTIME:
            mtime_ns = time.time_ns() if valid & SET_MTIME_NOW else seconds * SECOND + nanoseconds
            os.utime(path, ns=(mtime_ns, mtime_ns))
        return self.getattr(node, b"")

    def statfs(self, node, body):
        s = os.statvfs(self.path(ROOT))
        counts = s.f_blocks, s.f_bfree, s.f_bavail, s.f_files, s.f_ffree
        return struct.pack("5Q3I28x", *counts, s.f_bsize, s.f_namemax, s.f_frsize)

    def readlink(self, node, body):
        return os.readlink(b"", dir_fd=self.handles[node])

    def symlink(self, node, body):
        name, target = names(body)
        os.symlink(target, path := self.new_path(node, name))
        return self.find(path)

    def mkdir(self, node, body):
        os.mkdir(path := self.new_path(node, *names(body[8:])), *struct.unpack_from("I", body))
        return self.find(path)

    def unlink(self, node, body):
        os.unlink(self.path(node, *names(body)))

    def rmdir(self, node, body):
        os.rmdir(self.path(node, *names(body)))

    def rename(self, node, body):
        self.rename2(node, body[:8] + bytes(8) + body[8:])

    def rename2(self, node, body):
        to_node, flags = struct.unpack_from("QI", body)
        name, to_name = names(body[16:])
        if "exchange_renames" in self.lies:
            flags &= ~EXCHANGE
        if "noreplace_replaces" in self.lies:
            flags &= ~NOREPLACE
        checked(libc.renameat2(0, self.path(node, name), 0, self.new_path(to_node, to_name), flags))

    def link(self, node, body):
        (source,) = struct.unpack_from("Q", body)
        if "link_does_nothing" in self.lies:
            return self.entry(source)
        path = self.new_path(node, *names(body[8:]))
        if "link_copies" not in self.lies:
            os.link(self.path(source), path, src_dir_fd=self.handles[ROOT], follow_symlinks=True)
        elif stat.S_ISLNK(os.fstat(self.handles[source]).st_mode):
            os.symlink(self.readlink(source, b""), path)
        else:
            open(path, "xb").close()
            shutil.copy(self.path(source), path)
        return self.find(path)

    def open(self, node, body):
        (flags,) = struct.unpack_from("I", body)
        return struct.pack("QI4x", os.open(self.path(node), flags & os.O_ACCMODE), DIRECT_IO)

    def create(self, node, body):
        flags, mode = struct.unpack_from("II", body)
        path = self.new_path(node, *names(body[16:]))
        file = os.open(path, flags & (os.O_ACCMODE | os.O_EXCL | os.O_TRUNC) | os.O_CREAT, mode)
        return self.find(path) + struct.pack("QI4x", file, DIRECT_IO)

    def read(self, node, body):
        file, offset, size = struct.unpack_from("QQI", body)
        return os.pread(file, size, offset)

    def write(self, node, body):
        file, offset = struct.unpack_from("QQ", body)
        return struct.pack("I4x", os.pwrite(file, body[40:], offset))

    def release(self, node, body):
        os.close(*struct.unpack_from("Q", body))

    def opendir(self, node, body):
        return struct.pack("Q8x", next(self.counter))

    def readdir(self, node, body):
        handle, offset, size = struct.unpack_from("QQI", body)
        if offset == 0:
            self.listings[handle] = os.listdir(self.path(node))
        reply = b""
        for following, name in enumerate(self.listings[handle][offset:], offset + 1):
            # Neither the inode's number nor its type is told, so the caller asks with stat.
            record = struct.pack("QQII", 0xFFFFFFFF, following, len(name), 0) + name
            record += bytes(-len(record) % 8)
            if len(reply) + len(record) > size:
                break
            reply += record
        return reply

    def releasedir(self, node, body):
        self.listings.pop(struct.unpack_from("Q", body)[0], None)


def serve(device, system):
    while True:
        try:
            request = os.read(device, MAX_WRITE + 4096)
            _, opcode, unique, node = HEADER.unpack_from(request)
            if opcode not in UNANSWERED:
                code, body = answer(system, opcode, node, request[HEADER.size :])
                os.write(device, struct.pack("IiQ", 16 + len(body), -code, unique) + body)
        except FileNotFoundError:  # The caller was killed, and its request is gone.
            continue
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.ECONNABORTED):
                raise
            return


def answer(system, opcode, node, body):
    if opcode not in OPERATIONS:
        return errno.ENOSYS, b""  # The kernel then does without, as for fsync and flush.
    try:
        return 0, getattr(system, OPERATIONS[opcode])(node, body) or b""
    except OSError as error:
        return error.errno, b""


def main(folder, point, raced, *lies):
    os.umask(0)
    system = Passthrough(folder, os.fsencode(raced), set(lies))
    device = os.open("/dev/fuse", os.O_RDWR)
    options = b"fd=%d,rootmode=40000,user_id=0,group_id=0" % device
    checked(libc.mount(b"lying", os.fsencode(point), b"fuse", 0, options))
    try:
        threading.Thread(target=serve_or_abort, args=(device, system), daemon=True).start()
        print("mounted", flush=True)
        sys.stdin.read()
    finally:
        checked(libc.umount2(os.fsencode(point), MNT_DETACH))


def serve_or_abort(device, system):
    """After a fault in this file, calls on the mount fail and do not hang."""
    try:
        serve(device, system)
    finally:
        os.close(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
