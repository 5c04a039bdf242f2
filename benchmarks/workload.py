"""Source-like files, five to a folder, in which each round changes one line."""

import itertools
from pathlib import Path

FILE_BYTES = 8192


def source(size, seed=0):
    lines = (b"    value_%d = compute(%d, 'item')\n" % (n, n * 7 + seed) for n in itertools.count())
    text = b"".join(itertools.islice(lines, size // 30))[: size - 1]
    return text + b"\n"


class Project:
    def __init__(self, root, files):
        self.root = Path(root)
        self.names = [f"package_{n // 5}/module_{n}.py" for n in range(files)]
        self.paths = [str(self.root / name) for name in self.names]
        self.round = 0
        self._body = source(FILE_BYTES - 32)
        for number, path in enumerate(self.paths):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(self.content(number))

    def content(self, number):
        return b"# file %08d, round %08d\n" % (number, self.round) + self._body

    def next_contents(self):
        self.round += 1
        return [self.content(number) for number in range(len(self.names))]

    def verify(self):
        """A peer that wrote nothing must not win."""
        for number, path in enumerate(self.paths):
            assert Path(path).read_bytes() == self.content(number), path
