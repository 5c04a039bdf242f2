"""Commits that nobody wrote out: random edits, made valid against the plain model."""

import posixpath
import stat
from collections.abc import Iterable
from random import Random

from txcommit.testing import catalogue
from txcommit.testing.catalogue import FAT, FILES, LONG, NFS, committing
from txcommit.testing.machine import LINUX, MACOS, WINDOWS
from txcommit.testing.model import Edit, applied, under
from txcommit.testing.outside import Tree, tree
from txcommit.testing.scenario import ROOT, Scenario

Wish = tuple[str, str, str]
"""An operation and two names. It becomes an edit if it is valid when its turn comes."""
NAMES = ["a", "b", "d/c", "g", "d", "d/e", "d/e/f", "a/g", "n/m"]
OPS = ["write", "write", "move", "delete", "chmod", "symlink"]


def generated(seed: int) -> Scenario:
    random = Random(seed)
    wishes = [
        (random.choice(OPS), random.choice(NAMES), random.choice(NAMES))
        for _ in range(random.randint(3, 12))
    ]
    model = tree(Scenario(lambda fs: None, FILES).machine().disk.cached)
    return committing(
        *edits_for(wishes, model, 0),
        key=random.choice(["key", None]),
        fresh=random.random() < 0.2,
        platform=random.choice([LINUX, LINUX, LINUX, MACOS, WINDOWS, NFS, FAT]),
    )


def edits_for(wishes: Iterable[Wish], model: Tree, commit_number: int) -> list[Edit]:
    edits: list[Edit] = []
    for number, wish in enumerate(wishes):
        data = b"commit %d, edit %d\n" % (commit_number, number)
        data += LONG if (commit_number + number) % 4 == 0 else b""
        if edit := _edit_for(wish, applied(model, ROOT, edits), data):
            edits.append(edit)
    return edits


def _edit_for(wish: Wish, model: Tree, data: bytes) -> Edit | None:
    def kind(name: str) -> int | None:
        file = model.get(f"{ROOT}/{name}")
        return file and stat.S_IFMT(file.mode)

    def is_free(name: str) -> bool:
        parent = posixpath.dirname(name)
        return not kind(name) and (not parent or kind(parent) == stat.S_IFDIR or is_free(parent))

    op, name, other = wish
    if op == "write" and (kind(name) == stat.S_IFREG or is_free(name)):
        return catalogue.write(name, data)
    if op == "move" and kind(name) and is_free(other) and not under(other, name):
        return catalogue.move(name, other)
    if op == "delete" and kind(name):
        return catalogue.delete(name)
    if op == "chmod" and kind(name) == stat.S_IFREG:
        return catalogue.chmod(name, model[f"{ROOT}/{name}"].mode & 0o777 ^ 0o111)
    return catalogue.symlink(name, "nowhere") if op == "symlink" and is_free(name) else None
