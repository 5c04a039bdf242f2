"""Every crash of what is particular to a platform, on the simulated file system."""

from dataclasses import replace

from txcommit.testing import WINDOWS, Effort, explore
from txcommit.testing.catalogue import committing, move, write

QUICK = Effort(faults=0.02, meddling=0, crashes_after=0, second_crashes=0.01, subsets=2)


class Altered:
    def __init__(self, fs):
        self._fs = fs

    def __getattr__(self, name):
        return getattr(self._fs, name)


class DeafToCase(Altered):
    """As ext4 with casefold, and Wine: renaming to another spelling does nothing."""

    def replace(self, folder, name, to_folder, to_name):
        if folder != to_folder or name.lower() != to_name.lower():
            self._fs.replace(folder, name, to_folder, to_name)


def test_a_folder_respelled_in_two_renames_survives_every_crash():
    scenario = committing(move("d/e", "d/E"), write("d/E/f"), platform=WINDOWS)
    explore(replace(scenario, action=lambda fs: scenario.action(DeafToCase(fs))), QUICK)
