"""Peers take turns in one run, so that a slow moment of the machine hits them all."""

import os
import statistics
import time
from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def add(self, *cells):
        self.rows.append([str(cell) for cell in cells])
        print("  " + " | ".join(self.rows[-1]), flush=True)

    def markdown(self):
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        body = "\n".join("| " + " | ".join(line) + " |" for line in lines)
        return f"### {self.title}\n\n{self.note}\n\n{body}\n"


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def in_turns(peers, *, turns, each_turn, warm_up=1, between_turns=os.sync):
    """Each peer's times. A turn has several rounds, so that a peer pays for what it left dirty."""
    times = {name: [] for name in peers}
    for action in peers.values():
        for _ in range(warm_up):
            action()
    for _ in range(turns):
        for name, action in peers.items():
            between_turns()
            times[name] += [timed(action) for _ in range(each_turn)]
    return times


def means(times):
    return {name: statistics.fmean(samples) for name, samples in times.items()}


def p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[98]


def ms(seconds):
    value = seconds * 1000
    return f"{value:,.0f} ms" if value >= 100 else f"{value:.3g} ms"


def times_as_fast(ours, theirs):
    ratio = theirs / ours
    return f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"
