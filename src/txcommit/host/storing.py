"""A transaction's calls that store it and bring it back. The format is loaded at the first call."""

from typing import TYPE_CHECKING

from msgspec import structs

from txcommit.disk.files import typed_errors
from txcommit.host.git_head import Head
from txcommit.host.keys import checked_text
from txcommit.host.restoring import Restoring
from txcommit.staging.planning import summarise
from txcommit.staging.previewing import digest_of
from txcommit.staging.request import request_digest

if TYPE_CHECKING:
    from txcommit.worktree.answers import Answers


class Storing(Restoring):
    _answers: "Answers | None"
    _head: Head | None

    def dump(self) -> bytes:
        """What is staged and all that it relies on, for `Workspace.load`. It stays open."""
        from txcommit.host import dumping
        from txcommit.staging.stored import store_tree

        with self._mutex:
            self._check_open()
            overlay, branch = self._tree.overlay, self._head and self._head.value
            dump = dumping.Dump(store_tree(self._tree), digest_of(summarise(overlay)), self._edits)
            dump.rebases, dump.branch, dump.author = self._rebases, branch or None, self._author
            dump.splits = [(*versions, [*hunks]) for versions, hunks in self._splits.items()]
            dump.reverted, dump.restored = self._reverted, sorted(self._restored)
            dump.skipped = self.skipped
            if self._answers is not None:
                dumping.store_answers(dump, self._answers, self._edits)
            return dumping.encode_dump(dump, self._context.limits)

    def _load(self, data: bytes) -> None:
        from txcommit.host import dumping
        from txcommit.staging.stored import load_tree

        try:
            dump = dumping.decode_dump(data, self._context.limits)
            with typed_errors("read the workspace"):
                load_tree(self._tree, dump.tree)
            self._answers = dumping.load_answers(dump, self._context, self._tree)
            summary = summarise(self._tree.overlay)
            self._splits = dumping.load_splits(dump, summary)
            request_digest(dump.edits)
        except (LookupError, TypeError, ValueError, AssertionError, RecursionError) as error:
            raise dumping.not_a_dump(f"{error!r}.") from error
        if digest_of(summary) != dump.digest:
            raise dumping.not_a_dump("it does not make the change that its digest names.")
        self._edits, self._rebases = dump.edits, dump.rebases
        self._author = self._author or checked_text(dump.author, "An author")
        self._reverted, self._restored = dump.reverted, set(dump.restored)
        self._skipped = [(edit, dump.skipped) for edit in dump.edits[:1]]
        if dump.branch is not None and self._head is not None:
            self._head = structs.replace(self._head, value=dump.branch, stamp=None)
