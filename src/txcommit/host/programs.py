"""A transaction's calls that let a program, or the caller's own code, edit a copy of the tree."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from txcommit.disk.files import typed_errors
from txcommit.host.asynchronous import run_to_completion
from txcommit.host.context import Context
from txcommit.models import Check, Checkpoint, RunResult
from txcommit.staging.draft import Draft
from txcommit.staging.paths import StrPath
from txcommit.staging.planning import summarise
from txcommit.staging.request import Edit
from txcommit.staging.tree import StagedTree

if TYPE_CHECKING:
    from pathlib import Path

    from txcommit.worktree.copy import Copy
    from txcommit.worktree.items import Inputs

_COPYING = "copy the workspace"


class Programs(Draft):
    """All that they need is imported at the first call, so that a plain commit never loads it."""

    _context: Context
    last_run: RunResult | None = None
    """What the latest `run` or `checkout` staged, and what it did not."""

    def _ask_to_run(self, command: Check) -> None:
        raise NotImplementedError

    def run(
        self,
        command: Sequence[StrPath],
        *,
        ok: Iterable[int] = (0,),
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        include_ignored: Sequence[str] = (),
        stdin: int | None = None,
        on_output: Callable[[str], None] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> RunResult:
        """Run a program in a private copy of the staged tree, and stage what it changed."""
        from txcommit.worktree.program import Program, Stopped

        def stop() -> None:
            self._check_open()
            if checkpoint is not None:
                checkpoint()

        program = Program(command, ok, timeout, env, stop)
        self._check_may_copy()
        if self._tree.overlay.staged:
            self._ask_to_run(Check("run", tuple(program.words), env=program.env))
        try:
            with self._copy(include_ignored, program.checkpoint) as (inputs, copy):
                exit_code = program.run(inputs, copy, on_output, stdin)
                request = {"op": "run", "command": program.words, "env": program.env}
                return self._adopt(
                    inputs, copy, {"request": request}, exit_code, program.log.text()
                )
        except Stopped as stopped:
            raise program.failure(str(stopped)) from stopped.__cause__

    async def run_async(self, command: Sequence[StrPath], **options: Any) -> RunResult:
        """As `run`, in a thread. A cancellation is raised once the program has been killed."""
        cancelled, theirs = threading.Event(), options.pop("checkpoint", None)

        def checkpoint() -> None:
            if cancelled.is_set():
                raise InterruptedError
            if theirs is not None:
                theirs()

        run = partial(self.run, command, checkpoint=checkpoint, **options)
        return await run_to_completion(run, cancelled.set)

    @contextmanager
    def checkout(self, *, include_ignored: Sequence[str] = ()) -> Iterator["Path"]:
        """A private copy of the staged tree. Unless the block raises, its changes are staged."""
        from pathlib import Path

        self._check_may_copy()
        with self._copy(include_ignored, self._check_open) as (inputs, copy):
            yield Path(copy.path(inputs.base[:-1]))
            self._adopt(inputs, copy, {}, 0, "")

    def _check_may_copy(self) -> None:
        self._check_open()
        self._context.policy.check_may_write()

    @contextmanager
    def _copy(
        self, include_ignored: Sequence[str], checkpoint: Checkpoint
    ) -> Iterator[tuple["Inputs", "Copy"]]:
        from txcommit.worktree.inputs import gather
        from txcommit.worktree.layer import Layer
        from txcommit.worktree.pool import borrowed
        from txcommit.worktree.program import wanted_by

        source, wanted = self._context.source(), wanted_by(include_ignored)
        with self._mutex:
            layer = Layer.of(summarise(self._tree.overlay))
        with ExitStack() as stack:
            # Not around the caller's own code, whose errors stay its own.
            with typed_errors(_COPYING):
                inputs = gather(source, layer, wanted, checkpoint, loose_files=True)
                copy = stack.enter_context(borrowed(source, inputs, checkpoint))
            yield inputs, copy

    def _adopt(
        self, inputs: "Inputs", copy: "Copy", edit: Edit, exit_code: int, output: str
    ) -> RunResult:
        from txcommit.worktree.adoption import Adoption
        from txcommit.worktree.changes import Changes

        with typed_errors("read the copy"):
            changes = Changes(self._context.source(), inputs, copy)
        parts: list[Edit] = []
        changed: set[str] = set()

        def stage(part: Edit) -> None:
            parts.append(part)
            getattr(self, part["op"])(**{name: it for name, it in part.items() if name != "op"})

        def change(tree: StagedTree) -> None:
            adoption = Adoption(inputs, copy, tree, stage)
            with tree.as_known():
                adoption.adopt(changes)
            changed.update(adoption.changed)

        with self._mutex:
            undone = list(self._undone)
            self._stage({"op": "run", "parts": parts, **edit}, change)
            if not parts:  # A run of the tests between an undo and a redo loses nothing.
                self._undone = undone
        skipped, ignored = changes.skipped, tuple(changes.ignored)
        self.last_run = RunResult(
            exit_code,
            output,
            tuple(sorted(changed)),
            ignored,
            skipped,
            tuple(changes.written_through),
        )
        return self.last_run
