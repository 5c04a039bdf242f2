import tracemalloc

import pytest

from txcommit.edits.gitformat import binary_literal, blob_id
from txcommit.errors import InvalidPatch, LimitExceeded

OLD = bytes(range(256)) * 256
OLD_SIZE = b"\x80\x80\x04"


def binary_patch(header, payload, new=b""):
    data = binary_literal(payload).partition(b"\n")[2]
    index = b"index %s..%s 100644\n" % (blob_id(OLD), blob_id(new))
    return b"diff --git a/f b/f\n%sGIT binary patch\n%s\n%s" % (index, header, data)


def delta(instructions, new=b""):
    return binary_patch(b"delta %d" % len(instructions), instructions, new)


def test_a_copy_with_no_length_takes_64_kib(patched):
    patch = delta(OLD_SIZE + b"\x81\x80\x04" + b"\x80\x01!", OLD + b"!")
    assert patched({"f": OLD}, patch) == {"f": OLD + b"!"}


@pytest.mark.parametrize(
    ("patch", "error"),
    [
        (binary_patch(b"literal %d" % 2**50, b"x"), LimitExceeded),
        (delta(OLD_SIZE + b"\x80" * 7 + b"\x01" + b"\x80" * 9999), LimitExceeded),
        (delta(OLD_SIZE + b"\x01" + b"\x80" * 9999), InvalidPatch),
        (binary_patch(b"literal 1", bytes(20_000_000)), InvalidPatch),
        (binary_patch(b"literal 1", b"x", new=b"y"), InvalidPatch),
        (delta(OLD_SIZE + b"\x01\x00"), InvalidPatch),
        (delta(OLD_SIZE + b"\x01\x94\x01\x01"), InvalidPatch),
        (delta(OLD_SIZE + b"\x01\x91"), InvalidPatch),
        (delta(b""), InvalidPatch),
    ],
    ids=range(9),
)
def test_bad_binary_data_is_refused_before_memory_is_spent(begin, patch, error):
    tx, _ = begin({"f": OLD})
    tracemalloc.start()
    try:
        with pytest.raises(error):
            tx.apply_patch(patch)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
