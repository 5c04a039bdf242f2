"""How often an envelope is refused or lands in the wrong place: `python -m benchmarks.envelopes`.

Each Python file that changed between two Django releases becomes an envelope, in several styles.
Every envelope describes the real change, so the right result is the newer file.
"""

import re
import tempfile
from collections import Counter
from difflib import SequenceMatcher
from pathlib import Path

import txcommit
from benchmarks.django_trees import NEW, OLD, release, unpack

DEFINITION = re.compile(r"\s*(?:async def|def|class) ")
# Lines of context, what follows `@@`, and what is done to the chunks.
STYLES = {
    "3 lines of context": (3, None, None),
    "3 lines, anchor": (3, "anchor", None),
    "1 line": (1, None, None),
    "1 line, anchor": (1, "anchor", None),
    "1 line, line numbers": (1, "numbers", None),
    "No context": (0, None, None),
    "No context, anchor": (0, "anchor", None),
    "1 line, chunks in reverse order": (1, None, "reverse"),
    "1 line, indented 4 spaces too little": (1, None, "dedent"),
}


def enclosing_definition(lines, at):
    depth = min((len(line) - len(line.lstrip()) for line in lines[at : at + 1]), default=0)
    for line in reversed(lines[:at]):
        if line.strip() and (own := len(line) - len(line.lstrip())) < depth:
            if DEFINITION.match(line):
                return line.strip()
            depth = own + line.lstrip().startswith(")")
    return ""


def chunk(old, new, group, header, damage):
    start, end = group[0][1], group[-1][2]
    if start == end and start:
        # An addition needs at least the line before it.
        start -= 1
        group = [("equal", start, end, 0, 0), *group]
    lines = []
    for tag, i, i_end, j, j_end in group:
        lines += [(" " if tag == "equal" else "-", line) for line in old[i:i_end]]
        lines += [("+", line) for line in new[j:j_end] if tag != "equal"]
    if damage == "dedent" and all(line.startswith("    ") or line == "\n" for _, line in lines):
        lines = [(sign, line.removeprefix("    ")) for sign, line in lines]
    after = ""
    if header == "anchor":
        after = enclosing_definition(old, start)
    elif header == "numbers":
        after = f"-{start + 1},{end - start} +{start + 1} @@"
    return f"@@ {after}\n" + "".join(sign + line for sign, line in lines)


def main():
    before, after = release(OLD), release(NEW)
    names = [n for n in before if n.endswith(".py") and before[n] and after.get(n, b"") != b""]
    names = [name for name in names if before[name] != after[name]]
    results = {style: Counter() for style in STYLES}
    with tempfile.TemporaryDirectory() as folder:
        unpack({name: before[name] for name in names}, root := Path(folder, "w"))
        with txcommit.Host([root], state_dir=Path(folder, "state")) as host:
            for name in names:
                old, new = (side[name].decode().splitlines(True) for side in (before, after))
                groups = {
                    n: list(SequenceMatcher(None, old, new).get_grouped_opcodes(n))
                    for n in (0, 1, 3)
                }
                for style, (context, header, damage) in STYLES.items():
                    chunks = [chunk(old, new, group, header, damage) for group in groups[context]]
                    body = "".join(chunks[:: -1 if damage == "reverse" else 1])
                    patch = f"*** Begin Patch\n*** Update File: {name}\n{body}*** End Patch\n"
                    results[style][outcome(host.open(root), patch, name, after[name])] += 1
    print(f"{len(names)} files\n\n| Style | Right | Refused | Wrong |\n|---|---|---|---|")
    for style, counts in results.items():
        print(f"| {style} | {counts['right']} | {counts['refused']} | {counts['wrong']} |")


def outcome(workspace, patch, name, wanted):
    tx = workspace.begin()
    try:
        tx.apply_patch(patch)
        return "right" if tx.read(name).data == wanted else "wrong"
    except txcommit.TxCommitError:
        return "refused"
    finally:
        tx.rollback()


if __name__ == "__main__":
    main()
