"""The `txcommit` command. It uses the public API and the file-system seam alone."""

import gc
import sys
from typing import NoReturn

from txcommit.cli.app import run

__all__ = ["main"]

_ALLOCATIONS_PER_COLLECTION = 100_000


def main() -> NoReturn:
    # Nearly all that a run builds lives until its end, so looking for garbage is wasted time.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
