import tempfile
from pathlib import Path

import pytest

from tests.platforms.folding import exfat, ignores_case


@pytest.fixture(scope="session")
def folding_volume(tmp_path_factory):
    """A real folder that ignores case: on Linux an exFAT image, elsewhere the system's own."""
    folder = tmp_path_factory.mktemp("folding").resolve()
    if ignores_case(folder):
        yield folder
    else:
        with exfat(folder) as mounted:
            yield mounted


@pytest.fixture
def folding_root(folding_volume):
    return Path(tempfile.mkdtemp(dir=folding_volume))
