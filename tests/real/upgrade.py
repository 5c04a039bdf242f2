"""Opens what an earlier release left: python -m tests.real.upgrade THAT_RELEASE/src

That release commits and saves, and is killed before each of its writes in turn. This one then
recovers each place. `tests/commit/test_version_1.py` does the same for a few frozen samples.
"""

import argparse
import logging
import os
import subprocess
import sys
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory

import txcommit
from tests.faults import dying_before_write, is_killed
from tests.real.processes import new_process_fs
from tests.real.workloads import MANY_FILES, WORKLOADS, Place, check_retry, planted


def place_for(tops, workload, apart, number):
    name = f"{workload.name}-{apart}-{number}"
    return tops[0] / name, tops[apart] / name / "state"


def crash_everywhere(tops):
    """Runs on the earlier release. Generations 1 and 2 return, and 3 is killed."""
    for workload, apart in product(WORKLOADS.values(), (0, 1)):
        for number in count(1):
            folder, state = place_for(tops, workload, apart, number)
            place = planted(folder, workload, state=state)
            for generation in (1, 2):
                workload.advance(place, generation, new_process_fs())
            if not is_killed(workload.advance, place, 3, dying_before_write(number)):
                break


def check_history(place, workload, standing):
    """Every commit is listed, answers for its key, and can be reverted."""
    with place.host() as host:
        workspace = host.open(place.project)
        receipts = workspace.history()
        assert len(receipts) == standing, f"{len(receipts)} of {standing} commits are listed"
        if workload is MANY_FILES:
            found = [workspace.outcome(workload.key(each)).receipt for each in (3, 2, 1)]
            assert found == [None] * (3 - standing) + receipts
        for generation, receipt in zip(reversed(range(standing)), receipts, strict=True):
            workspace.revert(receipt.id).commit()
            workload.generation_in(place, [generation], "a revert")


def check(place, workload, retry):
    with place.host() as host:
        workload.touch(place, host)
        standing = workload.generation_in(place, [2, 3], "P1")
        for entry in host.recover():
            assert workload.in_place and entry.state == "preserved", f"unfinished: {entry}"
    if retry and (standing == 2 or workload is MANY_FILES):
        check_retry(place, workload, standing := 3)
    if workload.folder.startswith("project/"):
        check_history(place, workload, standing)
    left = [*place.leftovers(), *place.state.glob("history/*/*.p*")]
    assert not left, f"left behind: {left}"


def check_everywhere(tops):
    for workload, apart in product(WORKLOADS.values(), (0, 1)):
        for number in count(1):
            folder, state = place_for(tops, workload, apart, number)
            if not folder.exists():
                break
            try:
                check(Place(folder, state), workload, retry=(number + apart) % 2)
            except Exception as error:
                error.add_note(f"In {folder.name}")
                raise
        assert number > 2, "nothing was killed"
        print(f"{workload.name}, state on {('this', 'another')[apart]} mount: {number - 1} places")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="the folder that holds its txcommit package")
    parser.add_argument("--crash-in", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    source = options.source.resolve()
    is_earlier = Path(txcommit.__file__).is_relative_to(source)
    assert is_earlier == bool(options.crash_in), f"running {txcommit.__file__}"
    if options.crash_in:
        crash_everywhere(options.crash_in)
        return
    logging.getLogger("txcommit").disabled = True
    with TemporaryDirectory(dir="/dev/shm") as memory, TemporaryDirectory() as disk:
        tops = [Path(memory).resolve(), Path(disk).resolve()]
        command = [sys.executable, "-m", __spec__.name, source, "--crash-in", *tops]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": str(source)}, check=True)
        check_everywhere(tops)


if __name__ == "__main__":
    main()
