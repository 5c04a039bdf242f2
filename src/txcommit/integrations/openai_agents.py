"""The editor behind the OpenAI Agents SDK's `ApplyPatchTool`."""

import asyncio
import re

from agents import ApplyPatchOperation, ApplyPatchResult

from txcommit import AlreadyExists, InvalidPatch, InvalidPath, TxCommitError
from txcommit.integrations.tools import FileTools, explain, printable

__all__ = ["PatchEditor"]

_TRAILER = re.compile(r"^\*\*\* End Patch\s*\Z", re.MULTILINE)
_MARKER = re.compile(r"^\*\*(?!\* End of File).*", re.MULTILINE)


def _envelope(verb: str, operation: ApplyPatchOperation) -> str:
    """It can touch only the paths that the operation names, which are what was approved."""
    for path in filter(None, (operation.path, operation.move_to)):
        if path != path.strip() or "\n" in path or path.endswith("***"):
            raise InvalidPath(f"Give the path {path!r} bare, on one line.", paths=[path])
    diff = "" if verb == "Delete" else _TRAILER.sub("", operation.diff or "")
    if marker := _MARKER.search(diff):
        raise InvalidPatch(
            f"The diff has the line {marker[0][:120]!r}. Send just one file's lines, each starting "
            "with '+', '-', a space or '@@'."
        )
    move = f"*** Move to: {operation.move_to}\n" if operation.move_to else ""
    ending = "" if diff.endswith("\n") or not diff else "\n"
    return (
        f"*** Begin Patch\n*** {verb} File: {operation.path}\n{move}{diff}{ending}*** End Patch\n"
    )


class PatchEditor(FileTools):
    """An `ApplyPatchEditor`. Its operations arrive one at a time, and a `turn` joins them."""

    # The tool has no way to read. A diff's context shows what its sender saw.
    _require_read = False

    async def create_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        return await self._start("Add", "Created", operation)

    async def update_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        return await self._start("Update", "Updated", operation)

    async def delete_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        return await self._start("Delete", "Deleted", operation)

    async def _start(
        self, verb: str, done: str, operation: ApplyPatchOperation
    ) -> ApplyPatchResult:
        if self._transaction is not None:  # Staging waits for no disk, check or approver.
            return self._perform(verb, done, operation)
        return await asyncio.to_thread(self._perform, verb, done, operation)

    def _perform(self, verb: str, done: str, operation: ApplyPatchOperation) -> ApplyPatchResult:
        try:
            with self._editing() as view:
                view.apply([{"op": "apply_patch", "patch": _envelope(verb, operation)}])
        except AlreadyExists as error:
            told = f"AlreadyExists: {error.paths[0]!r} exists. Update it, or delete it first."
            return ApplyPatchResult("failed", printable(told))
        except TxCommitError as error:
            return ApplyPatchResult("failed", explain(error))
        moved = f", and moved it to {operation.move_to!r}" if operation.move_to else ""
        return ApplyPatchResult("completed", printable(f"{done} {operation.path!r}{moved}."))
