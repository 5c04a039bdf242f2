"""Files as people really have them, each tested in a transaction and in `save`, as two users."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

import txcommit
from tests.files.users import ORDINARY, acting_as, is_root


@pytest.fixture
def home():
    """A folder that the ordinary user can reach, as pytest's own are not."""
    folder = Path(tempfile.mkdtemp()).resolve()
    if is_root():
        os.chown(folder, ORDINARY, ORDINARY)
    yield folder
    for inner, _, _ in os.walk(folder):
        os.chmod(inner, 0o700)
    shutil.rmtree(folder)


@pytest.fixture(params=["root", "ordinary"])
def user(request):
    if request.param == "root" and not is_root():
        pytest.skip("needs root")
    with acting_as(ORDINARY if request.param == "ordinary" else 0):
        yield request.param


@pytest.fixture
def folder(home, user, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    (home / "project").mkdir()
    return home / "project"


@pytest.fixture(params=["save", "alone", "with others"])
def change(request, folder):
    """Writes one file, by each of the three routes that there are."""

    def change(name, data, **options):
        if request.param == "save":
            txcommit.save(folder / name, data, **options)
            return
        with txcommit.transaction(folder, **options) as tx:
            tx.write(name, data)
            if request.param == "with others":
                tx.write("another", os.urandom(4))
        (folder / "another").unlink(missing_ok=True)

    change.route = request.param
    return change
