"""The in-memory tree that a patch or a workspace edit is applied to."""

from collections.abc import Callable
from typing import Literal, Protocol

Kind = Literal["file", "link", "folder"]


class Tree(Protocol):
    """A staged tree, as one staging call sees it.

    Paths are the sender's own: relative with `/`, or absolute. The tree checks and normalises
    them and raises the typed errors. If the call raises, the tree forgets all that it did.
    """

    def kind(self, path: str) -> Kind | None:
        """What is at `path`, without following a link in its last part."""

    def mode(self, path: str) -> int | None:
        """The file's permission bits, or None for a new file that will get the default ones."""

    def read(self, path: str) -> bytes:
        """The file's bytes, through links. Raises NotFound or NotAFile."""

    def read_link(self, path: str) -> str:
        """The link's target. Raises NotFound or NotAFile."""

    def same(self, first: str, second: str) -> bool:
        """Whether two paths are spellings of one place."""

    def write(self, path: str, data: bytes) -> None:
        """Create or overwrite the file, through links, making missing folders."""

    def symlink(self, path: str, target: str) -> None:
        """Create a link or retarget one. Raises AlreadyExists over a file."""

    def set_executable(self, path: str, executable: bool) -> None:
        """Give the execute bit to all who may read, or take it from all, as git does."""

    def delete(self, path: str, *, recursive: bool = True) -> None:
        """Delete a file, link or folder. A folder with entries needs `recursive`."""

    def move(self, source: str, destination: str) -> None:
        """Move a file, link or folder with its metadata. Raises AlreadyExists."""

    def copy(self, source: str, destination: str) -> None:
        """Make a new file or link like `source`, and no more open. Raises AlreadyExists."""

    def lift(self, path: str) -> Callable[[str], None]:
        """Half a move: take a file or link away. The result puts it down, once, at a free path."""

    def prune(self, path: str) -> None:
        """Delete the folders above the deleted or moved `path` that are now empty, as git does."""

    def repository_prefix(self) -> str:
        """The workspace's path from the top of its git checkout, such as `src/app`.

        It has no slash at either end, and is empty at the top or outside any checkout.
        """

    def size_at_top(self, path: str) -> int | None:
        """The size of what has this path from the top of the checkout, or None if nothing has."""
