"""No path, however spelt, reads outside the workspace or changes what is off limits.

An input is a platform's letter, then lines such as `move<TAB>from<TAB>to`.
"""

import os

from state_support import ROOT, SECRET, off_limits, planted, run, start_host, typed_errors_only

from txcommit.staging.paths import check_recorded
from txcommit.testing import LINUX, MACOS, WINDOWS

PLATFORMS = {b"m": MACOS, b"w": WINDOWS}


def stage(transaction, operation, path, second):
    match operation[:1]:
        case "r":
            assert transaction.read(path).data != SECRET, "P6"
        case "d":
            transaction.delete(path)
        case "m":
            transaction.move(path, second)
        case "s":
            transaction.symlink(path, second)
        case "c":
            transaction.chmod(path, 0o700)
        case _:
            transaction.write(path, "written\n")


def test_one_input(data):
    fs = planted(PLATFORMS.get(data[:1], LINUX))
    protected = off_limits(fs)
    with start_host(fs) as host:
        transaction = host.open(ROOT).begin()
        for line in os.fsdecode(data[1:]).split("\n")[:8]:
            operation, path, second, *_ = *line.split("\t"), "", ""
            with typed_errors_only():
                stage(transaction, operation, path, second)
            with typed_errors_only():
                check_recorded(fs, path)
                assert os.path.normpath(f"{ROOT}/{path}") == f"{ROOT}/{path}"
        with typed_errors_only():
            transaction.commit()
        assert not host.server_status().recovery
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)
