"""What the patch and edit targets share: a tree in memory, and the way they start.

Run one with `python fuzz/patch_unified.py NEW_CORPUS fuzz/corpus/patch_unified -max_total_time=600`
after `pip install atheris`. An error that is not a TxCommitError, or a hang, is a finding.
"""

import posixpath
import sys

import atheris

with atheris.instrument_imports(include=["txcommit.edits"]):
    from txcommit.edits.lsp import apply_workspace_edit, as_json
    from txcommit.edits.patch import apply_patch
    from txcommit.edits.replace import replace
    from txcommit.edits.text import decode, encode

from txcommit.errors import AlreadyExists, NotAFile, NotFound, TxCommitError

__all__ = ["apply_workspace_edit", "as_json", "decode", "encode", "replace"]

FILES = {
    "f": b"a\nb\nc\n\na\nb\n",
    "d/crlf": b"a\r\nb\r\nc",
    "d/mixed": "\ufeffa\r\n😀b\n\tc\r".encode(),
    "wide": "\ufeffa\r\né\r\n".encode("utf-16-le"),
    "latin": b"a\n\xe9\n",
    "empty": b"",
    "bin": bytes(range(256)),
}
ENCODINGS = (None, "latin-1", "cp932", "utf-16")


class MemoryTree:
    """Files are bytes and links are text. Folders are implied, and links are not followed."""

    def __init__(self, files=FILES):
        self.entries = {**files, "link": "f"}

    def _key(self, path):
        return posixpath.normpath(path).lstrip("/")

    def _get(self, path, kind):
        if self.kind(path) != kind:
            raise (NotAFile if self.kind(path) else NotFound)(path)
        return self.entries[self._key(path)]

    def kind(self, path):
        key = self._key(path)
        if key in self.entries:
            return "link" if isinstance(self.entries[key], str) else "file"
        return "folder" if any(name.startswith(f"{key}/") for name in self.entries) else None

    def mode(self, path):
        return 0o644

    def read(self, path):
        return self._get(path, "file")

    def read_link(self, path):
        return self._get(path, "link")

    def same(self, first, second):
        return self._key(first) == self._key(second)

    def write(self, path, data):
        self.entries[self._key(path)] = data

    symlink = write

    def set_executable(self, path, executable):
        self.read(path)

    def delete(self, path, *, recursive=True):
        if self.entries.pop(self._key(path), None) is None:
            raise NotFound(path)

    def move(self, source, destination):
        self.lift(source)(destination)

    def copy(self, source, destination):
        if self.kind(destination):
            raise AlreadyExists(destination)
        self.write(
            destination, self._get(source, "link" if self.kind(source) == "link" else "file")
        )

    def repository_prefix(self):
        return ""

    def size_at_top(self, path):
        return None

    def lift(self, source):
        entry = self.entries.get(self._key(source))
        self.delete(source)

        def put_down(destination):
            if self.kind(destination):
                raise AlreadyExists(destination)
            self.write(destination, entry)

        return put_down

    def prune(self, path):
        pass


def try_patch(patch, **options):
    """The patched tree, or None if the patch was refused with a typed error."""
    tree = MemoryTree()
    try:
        apply_patch(tree, patch, max_file_bytes=1 << 20, **options)
    except TxCommitError:
        return None
    return tree


def run(test_one_input):
    atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:]], test_one_input)
    atheris.Fuzz()
