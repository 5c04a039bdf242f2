import itertools

import pytest

import txcommit
from tests.edits.trees import read_tree, write_tree


@pytest.fixture
def begin(tmp_path):
    """Opens a transaction on a new folder with these files, and gives both."""
    base = tmp_path.resolve() / "trees"
    base.mkdir()
    numbers = itertools.count()
    with txcommit.Host(roots=[base], state_dir=tmp_path / "state") as host:

        def begin(files):
            root = write_tree(base / str(next(numbers)), files)
            return host.open(root).begin(), root

        yield begin


@pytest.fixture
def patched(begin):
    """The files after a patch is committed."""

    def patched(files, patch, **options):
        tx, root = begin(files)
        tx.apply_patch(patch, **options)
        tx.commit()
        return read_tree(root)

    return patched
