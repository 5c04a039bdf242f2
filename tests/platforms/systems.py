"""Which system this is, and marks for tests that need what only some have."""

import ctypes
import sys

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
REPLACEMENT = "displace" if WINDOWS else "exchange"
"""The call on the seam that gives a file its new content."""

windows_only = pytest.mark.skipif(not WINDOWS, reason="needs Windows")
macos_only = pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS")


def not_under_wine(reason):
    return pytest.mark.skipif(WINE, reason=f"under Wine 8, {reason}")


needs_pydantic = not_under_wine("pydantic does not load")


def store_of(root, state):
    """The folder that holds the workspace's journal, wherever this system puts it. Else None."""
    found = [*state.glob("projects/*/store/journal"), *root.glob(".txcommit/journal")]
    assert len(found) <= 1
    return found[0].parent if found else None
