from pathlib import Path

import pytest

import txcommit
from tests.faults import Meddled
from tests.real.racing import COMMITS, COMMITTERS, WRITERS, Race
from tests.trees import plant
from txcommit.disk.files import Closing


@pytest.mark.parametrize("committer", COMMITTERS)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_racing_writer_loses_no_line(host, root, state, writer, committer, record_property):
    if weaker := host.server_status().volumes[0].weaker:
        pytest.skip(f"this file system promises less: {weaker}")
    counts = Race(root, state, WRITERS[writer], COMMITTERS[committer]).run()
    assert counts["succeeded"] >= COMMITS
    assert counts["refused"], "the writer never got in a commit's way"
    record_property("counts", dict(counts))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_committer_that_only_checks_and_renames_is_caught(root, state, writer):
    def check_then_rename(race, number):
        data, fs = race.path.read_bytes(), race.options["fs"]
        (root / "ours").write_bytes(data)
        if race.path.read_bytes() != data:
            raise txcommit.Conflict("changed")
        with Closing(fs, fs.open_path(str(root))) as folder:
            fs.replace(folder, "ours", folder, race.path.name)

    with pytest.raises(AssertionError, match="lost by attempt"):
        Race(root, state, WRITERS[writer], check_then_rename).run()


@pytest.mark.parametrize("paths", [["f"], ["f", "g"]], ids=["one_file", "many_files"])
def test_a_writer_that_read_a_rolled_back_commit_loses_no_line(root, state, paths):
    """It reads, adds a line and rewrites, twice. Its second read falls between our exchanges."""
    plant(root, dict.fromkeys(paths, b"line 0\n"))
    path, reads = root / "f", []

    def before(name, _):
        if name == "exchange":
            reads.append(path.read_bytes())
            if len(reads) == 1:
                path.write_bytes(reads[0] + b"line 1\n")

    transaction = txcommit.transaction(root, state_dir=state, fs=Meddled(before))
    for name in paths:
        transaction.write(name, b"heading\nline 0\n")
    with pytest.raises(txcommit.Conflict) as raised:
        transaction.commit()
    path.write_bytes(reads[1] + b"line 2\n")
    assert any(b"line 1\n" in Path(each).read_bytes() for each in (path, *raised.value.preserved))
