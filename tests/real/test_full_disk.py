"""A disk that really is full, with a little more room each time until the work fits."""

from itertools import count

import pytest

from tests.real.workloads import (
    CRASHES,
    WORKLOADS,
    check_before_recovery,
    check_retry,
    crashed,
    planted,
    recover_and_check,
    reply_of,
    try_recovery,
)

SHORTAGES = [("ext4", "blocks"), ("ext4", "inodes"), ("xfs", "blocks")]
MOST_ROOM = 400
# An overwrite has its backup in the state directory, and any save can do without that.
NEED_NO_ROOM = {("linked_save", "files"), ("linked_save", "state"), ("save", "state")}


def rooms(kind):
    """XFS reserves tens of blocks for each operation, so single blocks change nothing there."""
    return range(0, MOST_ROOM, 1 if kind == "ext4" else 16)


def layouts(image, tmp_path, on_image):
    """Each is a folder for the files and a state directory."""
    for number in count():
        small, large = image.path / str(number), tmp_path.resolve() / str(number)
        files, state = (large if on_image == other else small for other in ("state", "files"))
        yield files, state / "state"


@pytest.mark.parametrize("on_image", ["both", "files", "state"])
@pytest.mark.parametrize(("kind", "short_of"), SHORTAGES)
def test_a_commit_on_a_full_disk_is_whole_or_refused(
    make_image, tmp_path, kind, short_of, on_image
):
    image = make_image(kind, inodes=256 if short_of == "inodes" else None)
    folders = layouts(image, tmp_path, on_image)
    for workload in WORKLOADS.values():
        folder, state = next(folders)
        place = planted(folder, workload, state=state)
        # The first commit also sets everything up; the second finds a journal.
        for generation in (1, 2):
            for room in rooms(kind):
                with image.full(short_of, room):
                    reply = reply_of(place, workload, generation)
                    check_before_recovery(place, workload, generation, reply)
                    try_recovery(place, workload)
                    check_before_recovery(place, workload, generation, reply)
                if recover_and_check(place, workload, generation, reply) == generation:
                    break
            else:
                pytest.fail(f"{workload.name} never fitted")
            if generation == 1 and (workload.name, on_image) not in NEED_NO_ROOM:
                assert room > 0, f"the disk was not full for {workload.name}"


@pytest.mark.parametrize(("kind", "short_of"), SHORTAGES)
def test_recovery_on_a_full_disk_finishes_or_says_that_it_has_not(make_image, kind, short_of):
    image = make_image(kind, inodes=256 if short_of == "inodes" else None)
    for crash in CRASHES:
        place, workload = crashed(image.path / crash, crash)
        for room in rooms(kind):
            with image.full(short_of, room), place.host() as host:
                workload.check_whole(place, 2)
                states = {entry.state for entry in host.server_status().recovery}
            if states <= {"preserved"}:
                workload.generation_in(place, [1, 2], "P1, with nothing unfinished in the status")
                break
            assert states <= {"pending", "preserved"}
        recover_and_check(place, workload, 2, None)
        check_retry(place, workload, 2)
