"""A progress bar for long work on a terminal. A commit's is fed by the calls on the seam."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

from txcommit.cli.output import Stream, counted
from txcommit.fs import FileSystem, native

DELAY_S = 0.5
_REFRESH_S = 0.1
# In the order of a commit. A later phase also makes the calls of the earlier ones.
_PHASES = {
    "open_file": "Reading",
    "write": "Writing",
    "exchange": "Replacing",
}


class _Counting:
    """The native file system, noting how far the work has come."""

    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        call: Callable[..., Any] = getattr(native(), name)

        def counting(*arguments: Any, **options: Any) -> Any:
            self._calls[name] += 1
            return call(*arguments, **options)

        setattr(self, name, counting if name in _PHASES else call)
        return counting if name in _PHASES else call

    def describe(self) -> str:
        name = next((name for name in reversed(_PHASES) if self._calls[name]), None)
        return f"{_PHASES[name]}: {counted(self._calls[name], 'step')}" if name else "Working"


@contextmanager
def progress(stream: Stream) -> Iterator[FileSystem | None]:
    """The file system to work with. Nothing else may print until the block ends."""
    counting = _Counting()
    with progress_bar(stream, counting.describe):
        yield cast(FileSystem, counting) if stream.can_draw else None


@contextmanager
def progress_bar(stream: Stream, describe: Callable[[], str]) -> Iterator[None]:
    finished = threading.Event()
    drawing = threading.Thread(target=_draw, args=(describe, finished), daemon=True)
    with ExitStack() as stack:
        if stream.can_draw:
            drawing.start()
            stack.callback(drawing.join)
            stack.callback(finished.set)
        yield


def _draw(describe: Callable[[], str], finished: threading.Event) -> None:
    if finished.wait(DELAY_S):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    bar = Progress(
        BarColumn(),
        TimeElapsedColumn(),
        "{task.description}",
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(describe(), total=None)
    with suppress(OSError), bar:  # The terminal may go away, and the commit goes on.
        while not finished.wait(_REFRESH_S):
            bar.update(task, description=describe(), refresh=True)
