"""Runs a commit off the event loop, so that cancelling never leaves it unknown."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def run_to_completion(work: Callable[[], T]) -> T:
    """A cancellation stops the work before it starts, or else is raised once it has ended."""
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
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise cancelled from future.exception()
