"""`txcommit serve` in a process that is killed at the moment that the first argument names."""

import os
import signal
import sys
from functools import partial

import txcommit
from tests.faults import dying_at
from txcommit.cli import main

commit = txcommit.Transaction.commit


def commit_and_die(*arguments, **options):
    commit(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)


if sys.argv.pop(1) == "mid-commit":
    txcommit.Host = partial(txcommit.Host, fs=dying_at("exchange", 11))
else:
    txcommit.Transaction.commit = commit_and_die
main()
