"""Real processes, forked from this one because starting Python costs more than a commit does."""

import ctypes
import multiprocessing
import os
import signal
import traceback

import filelock  # noqa: F401  (txcommit imports it at its first lock: once here, not in each child)

from txcommit.fs import native

PATIENCE_S = 120
"""Only a hang takes this long, however loaded the machine is."""
CHANGING_CALLS = frozenset(
    {"create_file", "write", "truncate", "set_mode", "make_folder", "make_link", "hard_link"}
    | {"rename", "replace", "exchange", "remove", "remove_folder", "sync", "sync_data"}
    | {"write_mark"}
)
_PR_SET_PDEATHSIG = 1


def new_process_fs():
    """txcommit remembers for each seam object what it has synced and which folders it has seen."""
    return type(native())()


def shared_numbers(count):
    """Zeros that children share, with no lock that a killed child could keep."""
    return multiprocessing.RawArray("q", count)


class Child:
    """Runs `work(pipe)`. As a context manager it kills and reaps the process at the end."""

    def __init__(self, work):
        self.pipe, theirs = multiprocessing.Pipe()
        self.exit_code = None
        self.pid = os.fork()
        if not self.pid:
            code = 1
            try:
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                self.pipe.close()
                work(theirs)
                code = 0
            except BaseException:
                theirs.send(ChildFailed(traceback.format_exc()))
            finally:
                os._exit(code)
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.pipe.close()

    def receive(self):
        """The next message, or None once the child is gone."""
        assert self.pipe.poll(PATIENCE_S), "the child hangs"
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionResetError):
            return None
        if isinstance(message, ChildFailed):
            raise message
        return message

    def messages(self):
        return list(iter(self.receive, None))

    def wait_until_stopped(self):
        """False if it has ended instead."""
        event = os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return event.si_code == os.CLD_STOPPED

    def wait(self):
        if self.exit_code is None:
            self.exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.exit_code

    def kill(self):
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGKILL)
        self.wait()


class ChildFailed(Exception):
    """Holds the child's traceback."""


def stop_self():
    os.kill(os.getpid(), signal.SIGSTOP)
