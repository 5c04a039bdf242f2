from functools import partial

import pytest

from tests.real.images import KINDS
from tests.real.power_cuts import MOMENTS, Series
from tests.real.workloads import STORES

pytestmark = [
    pytest.mark.parametrize("flush_log", [False, True], ids=["log_lost", "log_flushed"]),
    pytest.mark.parametrize("kind", KINDS),
    pytest.mark.parametrize("store", STORES),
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


def test_power_cuts_keep_the_promises(make_image, store, kind, flush_log):
    seed = 4 * STORES.index(store) + 2 * KINDS.index(kind) + flush_log
    series = Series(partial(make_image, kind), store, flush_log=flush_log, seed=seed)
    counts = series.run(len(MOMENTS))
    assert counts["cuts"] >= len(MOMENTS)
    assert counts["commits"] and counts["in a compaction"]


def test_a_seam_without_barriers_is_caught(make_image, store, kind, flush_log):
    series = Series(partial(make_image, kind), store, flush_log=flush_log, seed=0, wrap=NoBarriers)
    with pytest.raises(AssertionError, match=r"^P[137]: "):
        series.run(3, moments=["return"])
