"""Whatever a stored transaction holds, it loads or gets a typed error, within the authority."""

from functools import cache
from unittest.mock import ANY, patch

from state_support import (
    ROOT,
    SECRET,
    Feed,
    mutate_sealed,
    off_limits,
    planted,
    run,
    start_host,
    typed_errors_only,
)


@cache
def stored():
    with start_host(planted()) as host:
        tx = host.open(ROOT).begin()
        tx.write("a", "one\n" + "same\n" * 9)
        tx.move("folder", "renamed")
        tx.copy("b", "made/copy")
        tx.chmod("b", 0o600)
        tx.delete("gone")
        tx.symlink("link", "b")
        tx.grep("same"), tx.glob("*"), tx.stat("b")
        tx.drop("link")
        return tx.dump()


def test_one_input(data):
    fs, forged = planted(), mutate_sealed(stored(), Feed(data))
    protected = off_limits(fs)
    with start_host(fs) as host, typed_errors_only():
        with patch("txcommit.host.storing.digest_of", return_value=ANY):  # A forger would match it.
            tx = host.open(ROOT).load(forged)
        assert SECRET not in tx.preview().diff_bytes
        assert all(file.hunks for file in tx.preview().files) and isinstance(tx.edits, list)
        tx.commit(key="key")
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)
