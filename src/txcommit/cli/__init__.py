"""The `txcommit` command. It uses the public API and the file-system seam alone."""

import gc
import sys
from typing import NoReturn

from txcommit.cli.app import run

__all__ = ["main"]


def main() -> NoReturn:
    # Modules live until the end, so neither a collection nor the exit need walk through them.
    gc.freeze()
    sys.exit(run(sys.argv[1:]))
