"""The `django/` trees of two releases, fetched with pip."""

import subprocess
import sys
import zipfile
from pathlib import Path

from platformdirs import user_cache_path

OLD, NEW = "4.2", "5.2"


def release(version):
    """Each file's bytes, by its path."""
    cache = user_cache_path("txcommit-benchmarks") / f"django-{version}"
    if not list(cache.glob("*.whl")):
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", cache]
        subprocess.run([sys.executable, "-m", "pip", *download, f"django=={version}"], check=True)
    with zipfile.ZipFile(next(cache.glob("*.whl"))) as wheel:
        names = [name for name in wheel.namelist() if name.startswith("django/")]
        return {name: wheel.read(name) for name in names if not name.endswith("/")}


def unpack(files, root):
    for name, data in files.items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def folders_of(files):
    return {parent.as_posix() for name in files for parent in Path(name).parents} - {"."}


def holds_exactly(root, files):
    found = {path.relative_to(root).as_posix(): path for path in Path(root, "django").rglob("*")}
    return set(found) | {"django"} == set(files) | folders_of(files) and all(
        found[name].read_bytes() == data for name, data in files.items()
    )


class Upgrade:
    def __init__(self, old, new):
        self.writes = {name: data for name, data in new.items() if old.get(name) != data}
        self.deletions = sorted(old.keys() - new.keys())
        self.emptied = sorted(folders_of(old) - folders_of(new), reverse=True)
        self.changed = len(self.writes) + len(self.deletions)

    def stage(self, tx):
        for name in [*self.deletions, *self.emptied]:
            tx.delete(name)
        for name, data in self.writes.items():
            tx.write(name, data)
        return tx
