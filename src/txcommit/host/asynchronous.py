"""Between threads and event loops. `asyncio` is slow to import, so it is loaded only when used."""

import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
# A loop that runs no callback for this long is taken to be waiting for the calling thread.
_BLOCKED_S = 10.0


class CannotWait(Exception):
    """The event loop cannot run while this thread waits for it."""


def running_loop() -> "AbstractEventLoop | None":
    with suppress(KeyError, AttributeError, RuntimeError):
        loop: AbstractEventLoop = sys.modules["asyncio"].get_running_loop()
        return loop
    return None


def wait_for(
    start: Callable[[], Coroutine[Any, Any, None]], loop: "AbstractEventLoop | None"
) -> None:
    """Run a coroutine from plain code: on `loop` if that is running, or else on a new one."""
    import asyncio

    if running_loop() is not None:
        raise CannotWait
    if loop is None or not loop.is_running():
        # With a factory, the thread's current event loop stays as it is.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(start())
        return
    from concurrent.futures import CancelledError

    responds = threading.Event()
    loop.call_soon_threadsafe(responds.set)
    if not responds.wait(_BLOCKED_S):
        raise CannotWait
    future = asyncio.run_coroutine_threadsafe(start(), loop)
    try:
        with suppress(CancelledError):  # The loop is shutting down, and no answer will come.
            future.result()
    finally:
        future.cancel()


async def run_to_completion(work: Callable[[], T], hurry: Callable[[], None] | None = None) -> T:
    """A cancellation stops the work before it starts, or else is raised once it has ended.

    `hurry` is then called first, to ask the work to end soon.
    """
    import asyncio

    gate = threading.Lock()

    def unless_cancelled() -> list[T]:
        return [work()] if gate.acquire(blocking=False) else []

    future = asyncio.get_running_loop().run_in_executor(None, unless_cancelled)
    try:
        return (await asyncio.shield(future))[0]
    except asyncio.CancelledError as cancelled:
        if gate.acquire(blocking=False):
            raise
        if hurry is not None:
            hurry()
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise cancelled from future.exception()
