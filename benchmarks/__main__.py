"""Measures everything. With --write, puts the tables and the chart in docs/."""

import argparse
import os
import platform
import re
from importlib import import_module
from pathlib import Path

from benchmarks import (
    commits,
    counts,
    django_upgrade,
    growth,
    interfaces,
    snapshots,
    worktree,
)

DOCS = Path(__file__).parents[1] / "docs"
# The frameworks come last, since their many objects would slow every garbage collection.
PARTS = ["commits", "calls", "django", "interfaces", "worktree", "snapshots", "growth", "agents"]


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = platform.release().split("-")[0]
    name = processor[1] if processor else platform.machine()
    return f"{os.cpu_count()} cores of {name}, Linux {kernel}, Python {platform.python_version()}"


def draw(chart):
    import matplotlib

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "txcommit"})
    from matplotlib.figure import Figure

    kinds = list(dict.fromkeys(kind for kind, _ in chart))
    figure = Figure(figsize=(2.6 * len(kinds), 3.2), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    labels = [f"{files:,}" for files in commits.SIZES]
    for panel, kind in zip(panels, kinds, strict=True):
        ours, floor = zip(*(chart[kind, files] for files in commits.SIZES), strict=True)
        panel.bar(labels, floor, color="#dde3ea", label="system calls alone")
        panel.bar_label(
            panel.bar(labels, ours, 0.55, color="#1f5fa8", label="txcommit"), fmt="%.1f"
        )
        panel.axhline(1, color="#b3412c", linewidth=1, label="atomicwrites loop")
        panel.set(title=kind, xlabel="files in the commit")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("times as fast")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


def write(part, text):
    page = DOCS / "speed.md"
    start, end = f"<!-- {part} -->\n", f"<!-- end of {part} -->"
    before, _, rest = page.read_text().partition(start)
    page.write_text(before + start + text + end + rest.partition(end)[2])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {PARTS}; by default all")
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--scale", type=float, default=1, help="more or fewer turns for commits")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    chart = {}
    measure = {
        "commits": lambda: [
            commits.by_file_system(options.scale, chart),
            commits.by_interface(options.scale),
        ],
        "calls": lambda: [counts.measure()],
        "django": lambda: [django_upgrade.measure()],
        "interfaces": lambda: [interfaces.measure()],
        "worktree": worktree.measure,
        "snapshots": snapshots.measure,
        "agents": lambda: import_module("benchmarks.agents").measure(),
        "growth": growth.measure,
    }
    for part in options.parts or PARTS:
        text = "\n".join(table.markdown() for table in measure[part]())
        print(text)
        if options.write:
            write(part, text)
            write("machine", f"Measured on {machine()}.\n")
    if chart and options.write:
        draw(chart)


if __name__ == "__main__":
    main()
