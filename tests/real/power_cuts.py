"""Cuts the power under a committing process: python -m tests.real.power_cuts --cuts 1000

It needs root. Each cut shuts down a loop image that this program made, and nothing else.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import count, product
from pathlib import Path

from tests.faults import Meddled
from tests.real.images import KINDS, Image, why_no_images
from tests.real.processes import CHANGING_CALLS, Child, stop_self
from tests.real.workloads import (
    MANY_FILES,
    STORES,
    WORKLOADS,
    check_retry,
    planted,
    recover_and_check,
)

# Where a process is stopped for the cut. "call" is a random changing call on the seam, and "time"
# a random moment. After "death" it is killed instead, and the cut falls in the next one's recovery.
MOMENTS = ("call", "time", "compaction", "return", "death", "call")
CUTS_IN_ONE_PLACE = 12


class Fuse:
    """Stops the process at its `calls`th changing call, counting from when it is lit."""

    def __init__(self, calls, *, lit=True):
        self._calls = calls
        self._lit = lit

    def __call__(self, name, arguments):
        if name == "create_file" and arguments[1].endswith(".receipts"):
            self._lit = True  # A compaction begins.
        if self._lit and name in CHANGING_CALLS:
            self._calls -= 1
            if self._calls == 0:
                stop_self()


class Series:
    """Cuts in one place. The files, the journal and the state live on from cut to cut.

    For a store in the tree the state directory gets a second image, and both lose power together.
    """

    def __init__(self, make_image, store, *, flush_log, seed, wrap=lambda fs: fs):
        self._images = [make_image() for _ in range(1 if store == "in_state" else 2)]
        self._store = store
        self._flush_log = flush_log
        self._random = random.Random(seed)
        self._wrap = wrap
        self.counts = Counter()

    def run(self, cuts, moments=MOMENTS):
        for number in range(cuts):
            if number % CUTS_IN_ONE_PLACE == 0:
                self._start_afresh()
            self._round(moments[number % len(moments)])
        return self.counts

    def _start_afresh(self):
        folders = [image.path / "place" for image in self._images]
        for folder in filter(Path.exists, folders):
            shutil.rmtree(folder)
        layout = {"state": folders[-1] / "state", "checkout": self._store == "in_checkout"}
        self._place = planted(folders[0], *WORKLOADS.values(), **layout)
        self._remount()
        self._standing = dict.fromkeys(WORKLOADS, 0)
        self._receipts = {}

    def _round(self, moment):
        flying = self._commit_until_cut(moment)
        self.counts["rounds"] += 1
        self._check_before_recovery(flying)
        if flying and moment != "death" and self._random.random() < 0.3:
            self._cut_recovery()
            self._check_before_recovery(flying)
        self._check_recovery(flying)

    def _work(self, pipe, fuse, names):
        fs = self._wrap(Meddled(fuse))
        for name in names:
            generation = self._standing[name] = self._standing[name] + 1
            pipe.send((name, "began", None))
            receipt_id = WORKLOADS[name].advance(self._place, generation, fs)
            pipe.send((name, "returned", receipt_id))
        stop_self()

    def _commit_until_cut(self, moment):
        """Returns the workload whose commit had begun and not returned, if there is one."""
        chance = self._random
        names = chance.choices(
            list(WORKLOADS), k=chance.randint(1, 4) if moment == "return" else 12
        )
        fuse = Fuse(chance.randint(1, 150) if moment in ("call", "death") else -1)
        if moment == "compaction":
            names, fuse = [MANY_FILES.name] * 100, Fuse(chance.randint(1, 13), lit=False)
        with Child(lambda pipe: self._work(pipe, fuse, names)) as child:
            if moment == "time":
                child.pipe.poll(None)
                time.sleep(chance.uniform(0, 0.02))
                os.kill(child.pid, signal.SIGSTOP)
            stopped = child.wait_until_stopped()
            if stopped and moment != "death":
                self._cut()
            child.kill()
            messages = child.messages()
        assert stopped
        if moment == "death":
            self._cut_recovery()
        else:
            self._remount()
        flying = None
        for name, event, receipt_id in messages:
            flying = WORKLOADS[name] if event == "began" else None
            if event == "returned":
                self.counts["commits"] += 1
                self._standing[name] += 1
                if receipt_id:
                    self._receipts[MANY_FILES.key(self._standing[name])] = receipt_id
        if moment == "compaction":
            assert flying, "the journal was never compacted"
            self.counts["in a compaction"] += 1
        self.counts[f"in {flying.name}" if flying else "between commits"] += 1
        return flying

    def _cut(self):
        for image in self._images:
            image.cut_power(flush_log=self._flush_log)
        self.counts["cuts"] += 1

    def _remount(self):
        for image in self._images:
            image.remount()

    def _cut_recovery(self):
        fuse = Fuse(self._random.randint(1, 16))

        def recover(pipe):
            self._place.host(self._wrap(Meddled(fuse))).close()
            pipe.send("recovered")
            stop_self()

        with Child(recover) as child:
            assert child.wait_until_stopped(), child.messages()
            self._cut()
            child.kill()
            self.counts["after a recovery" if child.messages() else "in a recovery"] += 1
        self._remount()

    def _check_before_recovery(self, flying):
        for name, workload in WORKLOADS.items():
            if workload is flying:
                workload.check_whole(self._place, self._standing[name] + 1)
            else:
                workload.generation_in(self._place, [self._standing[name]], "P3")

    def _check_recovery(self, flying):
        place, standing = self._place, self._standing
        if flying:
            before = standing[flying.name]
            standing[flying.name] = recover_and_check(place, flying, before + 1, None, WORKLOADS)
            self.counts["ended old" if standing[flying.name] == before else "ended new"] += 1
        else:
            generation = standing["save"]
            recover_and_check(place, WORKLOADS["save"], generation, "committed", WORKLOADS)
        if standing[MANY_FILES.name]:
            check_retry(place, MANY_FILES, standing[MANY_FILES.name])
            assert place.stores() == [self._store]
        with place.host() as host:
            workspace = host.open(place.project)
            for key, receipt_id in self._receipts.items():
                receipt = workspace.outcome(key).receipt
                assert receipt and receipt.id == receipt_id, f"P7: {key!r} is forgotten"
        self._check_before_recovery(None)


def _mounted(stack, kind):
    image = Image(Path(stack.enter_context(tempfile.TemporaryDirectory())), kind)
    stack.callback(image.discard)
    image.mount()
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cuts", type=int, default=1000, help="at least this many in all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if reason := next(filter(None, map(why_no_images, KINDS)), None):
        sys.exit(f"Cannot cut the power here: {reason}.")
    settings = list(product(KINDS, STORES, (False, True)))
    total, start = Counter(), time.monotonic()
    for seed, (kind, store, flush_log) in zip(count(options.seed * len(settings)), settings):
        with ExitStack() as stack:
            series = Series(partial(_mounted, stack, kind), store, flush_log=flush_log, seed=seed)
            counts = series.run(-(-options.cuts // len(settings)))
        print(f"{kind}, {store}, {'with' if flush_log else 'no'} log flush: {counts['cuts']} cuts")
        total += counts
    for what, number in sorted(total.items()):
        print(f"{number:8} {what}")
    print(f"No violation in {total['cuts']} cuts, {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
