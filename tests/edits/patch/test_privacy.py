"""However a patch makes a private file again, it stays private."""

import os

import pytest

from tests.edits.trees import read_tree

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Needs permission bits.")

COPY = "diff --git a/key b/new\ncopy from key\ncopy to new\n"
CHANGE = "--- a/key\n+++ b/{}\n@@ -1 +1 @@\n-secret\n+other\n"
RENAME = "diff --git a/{0} b/{1}\nrename from {0}\nrename to {1}\n"
DELETE = "--- a/key\n+++ /dev/null\n@@ -1 +0,0 @@\n-secret\n"
CREATE = "--- /dev/null\n+++ b/{}\n@@ -0,0 +1 @@\n+secret\n"
ENVELOPE = "*** Begin Patch\n*** Delete File: key\n*** Add File: {}\n+secret\n*** End Patch\n"
SECRET, OTHER, PUBLIC = b"secret\n", b"other\n", {"public": b"p\n"}


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (COPY, PUBLIC | {"key": SECRET, "new": SECRET}),
        (COPY + CHANGE.format("new"), PUBLIC | {"key": SECRET, "new": OTHER}),
        (
            "diff --git a/key b/key\n" + CHANGE.format("key") + COPY,
            PUBLIC | {"key": OTHER, "new": SECRET},
        ),
        (RENAME.format("key", "moved") + COPY, PUBLIC | {"moved": SECRET, "new": SECRET}),
        (
            RENAME.format("public", "p") + COPY.replace("new", "public"),
            {"p": b"p\n", "key": SECRET, "public": SECRET},
        ),
        *(
            (patch.format(name), PUBLIC | {name: SECRET})
            for patch in (DELETE + CREATE, ENVELOPE)
            for name in ("new", "key/inner", "key")
        ),
        (CREATE.format("new") + DELETE, PUBLIC | {"new": SECRET}),
    ],
)
def test_mode_and_owner_follow_the_bytes(begin, patch, expected):
    tx, root = begin(PUBLIC | {"key": SECRET})
    (root / "key").chmod(0o600)
    if os.geteuid() == 0:
        os.chown(root / "key", 1234, 1234)
    original = (root / "key").stat()
    tx.apply_patch(patch)
    tx.commit()
    assert read_tree(root) == expected
    for name, data in expected.items():
        found = (root / name).stat()
        is_alike = (found.st_mode, found.st_uid) == (original.st_mode, original.st_uid)
        assert is_alike == (data in (SECRET, OTHER))
