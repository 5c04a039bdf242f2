import errno
import signal
import subprocess
import sys
import threading
import time

import pytest

from txcommit.fs.parallel import MAX_THREADS, flush_all, side_by_side


class Handles:
    def __init__(self):
        self.open, self.most_open = set(), 0

    def draw(self, count):
        for handle in range(count):
            self.open.add(handle)
            self.most_open = max(self.most_open, len(self.open))
            yield handle


@pytest.mark.parametrize("count", [0, 1, 2, 32, 33, 1000])
def test_each_handle_is_flushed_once_while_open_and_few_are_open_at_once(count):
    handles, flushed = Handles(), []

    def flush(handle):
        flushed.append((handle, handle in handles.open))

    flush_all(handles.draw(count), flush, handles.open.remove, 32)
    assert sorted(flushed) == [(handle, True) for handle in range(count)]
    assert not handles.open
    assert handles.most_open <= 32


def test_flushes_run_side_by_side():
    handles, together, arrived = Handles(), threading.Barrier(MAX_THREADS, timeout=60), []
    flush_all(
        handles.draw(MAX_THREADS),
        lambda _: arrived.append(together.wait()),
        handles.open.remove,
        128,
    )
    assert sorted(arrived) == list(range(MAX_THREADS))


@pytest.mark.parametrize("failing", [0, 15, 31, 32, 99])
def test_any_failed_flush_fails_the_barrier_and_leaks_nothing(failing):
    handles = Handles()

    def flush(handle):
        if handle == failing:
            raise OSError(errno.EIO, "failed")

    with pytest.raises(OSError, match="failed"):
        flush_all(handles.draw(100), flush, handles.open.remove, 32)
    assert not handles.open


def test_an_interrupt_while_drawing_leaks_nothing():
    handles = Handles()

    def interrupted():
        yield from handles.draw(40)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        flush_all(interrupted(), lambda _: None, handles.open.remove, 32)
    assert not handles.open


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_ctrl_c_waits_for_the_other_thread():
    done = []

    def theirs():
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        done.append(True)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            side_by_side(lambda: None, theirs)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert done


def test_a_finaliser_can_commit_as_the_interpreter_exits(root):
    script = """if True:
        import sys, txcommit
        workspace = txcommit.Host([sys.argv[1]]).open(sys.argv[1])

        class Editor:
            def save(self, data, workspace=workspace):
                with workspace.begin() as tx:
                    tx.write("a", data)
                    tx.write("b", data)

            def __del__(self):
                self.save(b"last")

        editor = Editor()
        editor.save(b"first")
    """
    subprocess.run([sys.executable, "-c", script, root], check=True, timeout=60)
    assert (root / "a").read_bytes() == (root / "b").read_bytes() == b"last"
