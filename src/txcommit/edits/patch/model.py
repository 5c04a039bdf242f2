"""What a patch says, once it is parsed."""

from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

_OPPOSITE = bytes.maketrans(b"+-", b"-+")
_IN_OLD = bytes.maketrans(b" -+", b"\1\1\0")
_IN_NEW = bytes.maketrans(b" -+", b"\1\0\1")


class Hunk(Struct, dict=True):
    """Lines, each with a sign in `signs`. One that was marked as having no newline has none."""

    signs: bytes
    lines: list[bytes]
    patch_line: int
    # How many lines of the file come before the hunk, if its header says.
    old_start: int | None = None
    new_start: int | None = None
    counts_are_right: bool = False
    # Empty lines at the end that may be context, or may only set the hunk off from the next.
    loose_lines: int = 0

    @cached_property
    def old(self) -> list[bytes]:
        return list(compress(self.lines, self.signs.translate(_IN_OLD)))

    @cached_property
    def new(self) -> list[bytes]:
        return list(compress(self.lines, self.signs.translate(_IN_NEW)))

    @property
    def name(self) -> str:
        return f"The hunk at line {self.patch_line} of the patch"

    def reversed(self) -> "Hunk":
        signs = self.signs.translate(_OPPOSITE)
        return replace(self, signs=signs, old_start=self.new_start, new_start=self.old_start)

    def without_loose_lines(self) -> "Hunk":
        kept = len(self.lines) - self.loose_lines
        return replace(self, signs=self.signs[:kept], lines=self.lines[:kept], loose_lines=0)


class BinaryHunk(NamedTuple):
    is_delta: bool
    size: int
    deflated: bytes


class End(Struct):
    """One side of a file's patch. A file that is created or deleted still has both names."""

    name: str = ""
    # The name as the patch gives it, before any folders are dropped.
    label: str = ""
    exists: bool = True
    mode: int | None = None
    blob_id: bytes = b""
    # What turns the other side's bytes into this side's.
    binary: BinaryHunk | None = None


class FilePatch(Struct):
    old: End = field(default_factory=End)
    new: End = field(default_factory=End)
    hunks: list[Hunk] = field(default_factory=list)
    relation: Literal["same", "rename", "copy", "uncopy"] = "same"
    has_git_header: bool = False
    # It has dates, or a line such as `diff -ru a/f b/f` or `Index: f` above it.
    has_program_marks: bool = False
    # What happened to the patch after it was written.
    was_crlf: bool = False
    was_utf16: bool = False
    ends_mid_line: bool = False

    @property
    def has_index(self) -> bool:
        return bool(self.old.blob_id)

    @property
    def is_from_program(self) -> bool:
        return self.has_index or (
            self.has_program_marks and all(hunk.counts_are_right for hunk in self.hunks)
        )

    @property
    def may_create(self) -> bool:
        """Whether it only adds lines to nothing, which some tools write for a new file."""
        hunks = self.hunks
        return len(hunks) == 1 and not (self.has_index or hunks[0].old or hunks[0].old_start)

    @property
    def is_binary(self) -> bool:
        return bool(self.old.binary or self.new.binary)

    @property
    def path(self) -> str:
        return self.old.name if self.old.exists else self.new.name

    def reversed(self) -> "FilePatch":
        return replace(
            self,
            old=self.new,
            new=self.old,
            hunks=[hunk.reversed() for hunk in self.hunks],
            relation="uncopy" if self.relation == "copy" else self.relation,
        )
