"""`txcommit serve` in a process that is killed at the moment that the first argument names."""

import os
import signal
import sys
import time
from functools import partial

import txcommit
from tests.faults import at_call, dying_at
from txcommit.cli import main

commit = txcommit.Transaction.commit


def commit_and_die(*arguments, **options):
    commit(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)


def send(name):
    os.kill(os.getpid(), signal.Signals[name])
    time.sleep(0.2)


when = sys.argv.pop(1)
if when == "before the reply":
    txcommit.Transaction.commit = commit_and_die
elif when == "mid-commit":
    txcommit.Host = partial(txcommit.Host, fs=dying_at("exchange", 11))
else:
    txcommit.Host = partial(txcommit.Host, fs=at_call("exchange", 11, partial(send, when)))
main()
