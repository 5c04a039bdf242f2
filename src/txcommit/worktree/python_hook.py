"""Makes Python import from a private copy whatever it would import from the workspace.

An editable install names the workspace by its real path, in a .pth file or an import hook. This
file is put on a command's PYTHONPATH as `sitecustomize`, which Python runs after those. So it runs
in the project's interpreter: it uses the standard library alone, and nothing newer than 3.7.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

SETTINGS_FILE = "settings"


class Redirect:
    """Turns a path in the workspace into the same path in the copy."""

    def __init__(self, root: str, copy: str, left_out: Iterable[str]) -> None:
        self.root, self.copy = os.path.normpath(root), os.path.normpath(copy)
        self._left_out = {os.path.normpath(path) for path in left_out}

    def dump(self) -> bytes:
        return os.fsencode("\0".join([self.root, self.copy, *self._left_out]))

    def __call__(self, path: str, even_if_missing: bool = False) -> str:
        """The path itself if it is relative, lies elsewhere, or was left out of the copy."""
        if not isinstance(path, str) or not os.path.isabs(path):
            return path
        moved = self._moved(os.path.normpath(path), even_if_missing)
        return moved or self._moved(os.path.realpath(path), even_if_missing) or path

    def _moved(self, path: str, even_if_missing: bool) -> str | None:
        rest = above = _below(self.root, path)
        if rest is None:
            return None
        moved = os.path.join(self.copy, rest) if rest else self.copy
        while above and above not in self._left_out:
            above = os.path.dirname(above)
        if above:  # Of an ignored folder, the copy has the files that were staged or asked for.
            is_own = _below(self.copy, os.path.realpath(moved)) is not None
            return moved if is_own and os.path.isfile(moved) else None
        return moved if even_if_missing or os.path.lexists(path) or os.path.lexists(moved) else None


def _below(folder: str, path: str) -> str | None:
    start = os.path.join(folder, "")
    is_below = os.path.normcase(path + os.sep).startswith(os.path.normcase(start))
    return path[len(start) :] if is_below else None


class _Finder:
    """Asks Python's other finders, and redirects both the question and the answer."""

    def __init__(self, redirect: Redirect) -> None:
        self._redirect = redirect
        self._asking: set[tuple[int, str]] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        # Some finders ask all the others in their turn, this one too.
        if (get_ident(), name) in self._asking:
            return None
        self._asking.add((get_ident(), name))
        try:
            return self._find(name, None if path is None else [*map(self._redirect, path)], target)
        finally:
            self._asking.discard((get_ident(), name))

    def _find(self, name: str, path: list[str] | None, target: Any) -> ModuleSpec | None:
        is_deleted = False
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec = self._in_copy(spec)
                if spec is not None:
                    return spec
                is_deleted = True
        # What a build made, such as an extension module, is ignored by git and not in the copy.
        spec = PathFinder.find_spec(name, self._originals(sys.path if path is None else path))
        if spec is not None and self._in_copy(spec) is spec:
            return spec
        if is_deleted:
            raise ModuleNotFoundError(f"No module named {name!r} after the change", name=name)
        return None

    def _in_copy(self, spec: ModuleSpec) -> ModuleSpec | None:
        """None if the change deletes the module."""
        if spec.has_location and spec.origin:
            moved = self._redirect(spec.origin)
            if moved == spec.origin:
                return spec
            return spec_from_file_location(spec.name, moved) if os.path.exists(moved) else None
        given = list(spec.submodule_search_locations or ())
        folders = [*map(self._redirect, given)]
        if folders != given:  # A namespace package.
            spec.submodule_search_locations = folders
            return spec if any(map(os.path.exists, folders)) else None
        return spec

    def _originals(self, folders: Iterable[str]) -> list[str]:
        """The workspace's own folders, for those that are in the copy."""
        root, copy = self._redirect.root, self._redirect.copy
        rests = (_below(copy, os.path.realpath(str(folder))) for folder in folders)
        return [os.path.join(root, rest) for rest in rests if rest is not None]

    def find_distributions(self, context: Any) -> Iterator[Any]:
        """For importlib.metadata: the .egg-info beside the code is ignored by git too."""
        folders = self._originals(context.path)
        for finder in sys.meta_path if folders else ():
            if hasattr(finder, "find_distributions"):
                yield from finder.find_distributions(type(context)(name=context.name, path=folders))


def _install(here: str) -> None:
    with open(os.path.join(here, SETTINGS_FILE), "rb") as file:
        root, copy, *left_out = os.fsdecode(file.read()).split("\0")
    redirect = Redirect(root, copy, left_out)
    sys.path[:] = [redirect(folder) for folder in sys.path if folder != here]
    sys.meta_path.insert(0, _Finder(redirect))
    # A .pth file may have imported from the workspace already.
    for name, module in list(sys.modules.items()):
        origin = getattr(module, "__file__", None)
        if (
            origin
            and _below(root, origin)
            and os.path.isfile(origin)
            and redirect(origin) != origin
        ):
            del sys.modules[name]


def _run_the_hidden_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    try:
        import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    try:
        _install(os.path.dirname(__file__))
    except Exception as error:  # Python would report it, and go on with the workspace's code.
        sys.exit(f"txcommit could not redirect imports to the copy: {error!r}")
    _run_the_hidden_sitecustomize()
