"""Random trees with executable files, and git as the judge of diffs."""

import os
import subprocess
from typing import NamedTuple

from tests.trees import Link, mode_of, plant, tree_of


class Executable(NamedTuple):
    data: bytes


def write_tree(root, files):
    root.mkdir(parents=True)
    executables = {name: e.data for name, e in files.items() if isinstance(e, Executable)}
    plant(root, files | executables)
    for name in executables:
        (root / name).chmod(0o755)
    return root


def read_tree(root):
    return {
        name: Executable(entry)
        if isinstance(entry, bytes) and mode_of(root / name) & 0o100
        else entry
        for name, entry in tree_of(root).items()
    }


def git(folder, *arguments, stdin=None, check=True):
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
    }
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=environment, input=stdin, capture_output=True
    )
    assert not (check and done.returncode), done.stderr
    return done


def git_history(folder, trees, message=b"Change"):
    """A bare repository in which the tags v0, v1 and so on are successive commits of the trees."""
    folder.mkdir()
    git(folder, "init", "--bare", "--template=")
    stream = []
    for number, files in enumerate(trees):
        stream.append(b"commit refs/tags/v%d\ncommitter A <a@example.org> 1 +0000\n" % number)
        stream.append(b"data %d\n%s\n" % (len(message), message))
        stream.append(b"from refs/tags/v%d\ndeleteall\n" % (number - 1) if number else b"")
        for name, entry in files.items():
            mode, data = b"100644", entry
            if isinstance(entry, Link):
                mode, data = b"120000", os.fsencode(entry)
            elif isinstance(entry, Executable):
                mode, data = b"100755", entry.data
            quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
            stream.append(b'M %s inline "%s"\ndata %d\n%s\n' % (mode, quoted, len(data), data))
    git(folder, "fast-import", stdin=b"".join(stream))
    return folder


_NAMES = ["a", "b", "c.py", "d e", "é", 'q"\\', "t\tn\n", "\udcff", "x b", "-- y", "end "]
_LINES = [b"", b"}", b"- ", b"-- a/f", b"++ b/f", b"@@ -1 +1 @@", b"```", b"\\ x", b"\xff", b"a\rb"]


def random_lines(random, count, ending=b"\n"):
    return [
        (random.choice(_LINES) if random.random() < 0.4 else b"line %d" % random.randrange(200))
        + (ending or random.choice([b"\n", b"\r\n"]))
        for _ in range(count)
    ]


def random_data(random):
    kind = random.random()
    if kind < 0.15:
        return b"\0" + random.randbytes(random.choice([0, 40, 3000]))
    ending = random.choice([b"\n", b"\n", b"\r\n", None])
    data = b"".join(random_lines(random, random.choice([0, 1, 5, 40]), ending))
    return b"\xef\xbb\xbf" * (kind > 0.9) + (data[:-1] if random.random() < 0.2 else data)


def mutated(random, data):
    lines = data.splitlines(keepends=True)
    for _ in range(random.randint(1, 3)):
        at = random.randint(0, len(lines))
        lines[at : at + random.randrange(3)] = random_lines(random, random.randrange(3))
    return b"".join(lines)


def _put(files, name, entry):
    for other in list(files):
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            del files[other]
    files[name] = entry


def random_successor(random, before):
    """`before` with files added, edited, deleted, moved, copied, swapped and made executable."""
    files = dict(before)
    for _ in range(random.randint(3, 10)):
        fresh = "/".join(random.choices(_NAMES, k=random.randint(1, 2)))
        step = random.choice(["add", "add", "link", "edit", "edit", "delete", "move", "copy", "x"])
        name = random.choice(sorted(files) or [fresh])
        entry = files.get(name)
        if step == "link":
            _put(files, random.choice([name, fresh]), Link(f"target{random.randrange(3)}"))
        elif step == "add" or entry is None:
            _put(files, fresh, random_data(random))
        elif step == "delete":
            del files[name]
        elif step in ("move", "copy"):
            if step == "move":
                del files[name]
                if fresh in files:
                    files[name] = files[fresh]
            is_edited = isinstance(entry, bytes) and random.random() < 0.5
            _put(files, fresh, mutated(random, entry) if is_edited else entry)
        elif isinstance(entry, bytes):
            files[name] = Executable(entry) if step == "x" else mutated(random, entry)
        elif isinstance(entry, Executable):
            files[name] = entry.data if step == "x" else Executable(mutated(random, entry.data))
    return files


def random_history(random, length):
    trees = [random_successor(random, random_successor(random, {}))]
    while len(trees) < length:
        if (files := random_successor(random, trees[-1])) != trees[-1]:
            trees.append(files)
    return trees
