"""A tour on a scratch copy of Python's own `json` package: preview, commit, crash, recover."""

import json
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path

import txcommit
from txcommit.fs import native

FILES = ["__init__.py", "decoder.py", "encoder.py"]


class StopsHalfway:
    """The real file system, except that it hangs after replacing one file."""

    def __init__(self, halfway):
        self.halfway, self.replacements = halfway, 0

    def __getattr__(self, name):
        return getattr(native(), name)

    def exchange(self, *arguments):
        self.replacements += 1
        if self.replacements == 2:
            self.halfway.set()
            time.sleep(60)
        native().exchange(*arguments)


def add_headers(project, state, halfway):
    tx = txcommit.transaction(project, state_dir=state, fs=StopsHalfway(halfway))
    for name in FILES:
        tx.write(name, "# Reviewed.\n" + tx.read(name).text)
    tx.commit(key="add-headers")


def with_header(project):
    return [name for name in FILES if (project / name).read_bytes().startswith(b"# Reviewed.")]


def main(project, state):
    shutil.copytree(Path(json.__file__).parent, project, copy_function=shutil.copyfile)

    print("1. Stage a refactoring, and preview it.\n")
    with txcommit.transaction(project, state_dir=state) as tx:
        tx.move("scanner.py", "lexer.py")
        tx.replace("decoder.py", "from json import scanner", "from json import lexer as scanner")
        print(tx.preview().diff)
    print(f"2. Committed: {', '.join(f'{file.path} {file.kind}' for file in tx.receipt.files)}.")

    halfway = multiprocessing.Event()
    child = multiprocessing.Process(target=add_headers, args=(project, state, halfway))
    child.start()
    halfway.wait(60)
    child.kill()
    child.join()
    print(f"3. Killed a commit of {len(FILES)} files. Changed so far: {with_header(project)}.")

    with txcommit.Host([project], state_dir=state) as host:
        outcome = host.open(project).outcome("add-headers")
    print(f"4. Recovered. Changed now: {with_header(project)}. Its key says: {outcome.state}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "json"), Path(scratch, "state"))
