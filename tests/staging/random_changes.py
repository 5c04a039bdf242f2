"""Random staged work of every kind, on a small tree of text files."""

import os
from contextlib import suppress

import txcommit
from tests.trees import FOLDER, plant, tree_of

PATHS = ["a", "b", "c", "d", "d/a", "d/e", "d/e/a", "n", "n/a", "empty", "link", "binary"]


def text(chance):
    lines = [
        chance.choice([b"x\n", b"y\r\n", b"\n", b"\xe9\n"]) for _ in range(chance.randrange(60))
    ]
    return b"".join(lines) + chance.choice([b"", b"end"])


def edited(data, chance):
    lines = data.splitlines(keepends=True)
    for _ in range(chance.randint(1, 4)):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randrange(3)] = [chance.choice([b"x\n", b"new\n", b"", b"\r"])]
    return b"".join(lines)


def plant_start(root, chance):
    plant(root, {path: text(chance) for path in ("a", "b", "d/a", "d/e/a")})
    plant(root, {"empty": FOLDER, "binary": b"\0" + text(chance)})
    (root / "link").symlink_to("a")


def stage_some(tx, chance):
    for _ in range(chance.randint(1, 8)):
        path, other = chance.choice(PATHS), chance.choice(PATHS)
        with suppress(txcommit.TxCommitError):
            match chance.randrange(10):
                case 0:
                    tx.write(path, text(chance))
                case 1:
                    tx.delete(path)
                case 2 | 3:
                    tx.move(path, other)
                case 4:
                    tx.copy(path, other)
                case 5:
                    tx.chmod(path, chance.choice([0o600, 0o755]))
                case 6:
                    tx.symlink(path, "b")
                case _:
                    tx.write(path, edited(tx.read(path).data, chance))


def with_modes(root):
    return {path: (it, os.lstat(root / path).st_mode) for path, it in tree_of(root).items()}
