import errno
import threading

import pytest

from txcommit.fs.parallel import MAX_THREADS, flush_all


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
