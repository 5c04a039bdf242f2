import pytest

from tests.real.images import KINDS
from tests.real.power_cuts import MOMENTS, Series

pytestmark = [
    pytest.mark.parametrize("flush_log", [False, True], ids=["log_lost", "log_flushed"]),
    pytest.mark.parametrize("kind", KINDS),
]


class NoBarriers:
    def __init__(self, fs):
        self._fs = fs

    def __getattr__(self, name):
        return getattr(self._fs, name)

    def sync(self, handles):
        for handle in handles:
            self._fs.close(handle)

    def sync_data(self, file):
        pass


def test_power_cuts_keep_the_promises(make_image, kind, flush_log):
    seed = 2 * KINDS.index(kind) + flush_log
    counts = Series(make_image(kind), flush_log=flush_log, seed=seed).run(len(MOMENTS))
    assert counts["cuts"] >= len(MOMENTS)
    assert counts["commits"] and counts["in a compaction"]


def test_a_seam_without_barriers_is_caught(make_image, kind, flush_log):
    series = Series(make_image(kind), flush_log=flush_log, seed=0, wrap=NoBarriers)
    with pytest.raises(AssertionError, match=r"^P[137]: "):
        series.run(3, moments=["return"])
