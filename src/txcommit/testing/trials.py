"""What every run of one scenario starts from, and is judged against."""

from collections.abc import Callable
from random import Random
from typing import Any

from txcommit import InvalidConfig
from txcommit.fs.protocol import FileSystem
from txcommit.testing.examiner import Effort, Examiner, attempt
from txcommit.testing.model import under
from txcommit.testing.outside import Tree, tree
from txcommit.testing.promises import Known, Promises, differences, users_files
from txcommit.testing.scenario import ROOT, STATE_DIR, Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import Around, Step, stepped


def _rehearse(scenario: Scenario) -> Tree:
    """What the action leaves. Refuses one that would pass, or fail, for nothing."""
    before = tree(scenario.machine().disk.cached)
    results = []
    for _ in range(2):
        scenario.action(fs := scenario.machine())
        results.append(users_files(after := tree(fs.disk.cached)))
    touched = differences(after, before)
    if not touched or not (scenario.key or differences(results[0], users_files(before))):
        raise InvalidConfig(
            "The action changes no simulated file. It must commit, and pass `fs=` on to txcommit."
        )
    for path in touched:
        if not under(path, STATE_DIR) and not under(path, ROOT):
            raise InvalidConfig(
                f"The action writes {path!r}. Keep its files under {ROOT!r}, and pass "
                f"state_dir={STATE_DIR!r}."
            )
    marks = scenario.machine().read_mark
    for path in before.keys() & after.keys() - {scenario.workspace}:
        if fs.read_mark(path) != marks(path) or f"{path}/.txcommit/journal" in touched:
            raise InvalidConfig(f"The action commits elsewhere. Pass workspace={path!r}.")
    if varying := differences(*results):
        raise InvalidConfig(f"The action must do the same each time, yet {varying} differ.")
    return results[0]


class Trials:
    def __init__(self, scenario: Scenario, effort: Effort, seed: int) -> None:
        self.scenario = scenario
        self.effort = effort
        self.random = Random(seed)
        self.known = Known((f"with seed {seed}",))
        self.start = scenario.machine()
        old = users_files(tree(self.start.disk.cached))
        shaky = differences(old, users_files(tree(self.start.disk.stored)))
        new = scenario.expected(old) if scenario.expected else _rehearse(scenario)
        self.changed = differences(old, new)
        self.promises = Promises(scenario, old, new, shaky)
        self.examiner = Examiner(scenario, self.promises, effort, self.random)

    def restart(self, fs: FileSystem) -> None:
        self.examiner.restart(fs).close()

    def steps_of(
        self,
        action: Callable[[FileSystem], object],
        fs: SimulatedFileSystem,
        around: Around | None = None,
    ) -> list[Step]:
        """Run it on a copy of the machine."""
        steps: list[Step] = []

        def note(step: Step) -> Any:
            steps.append(step)
            return around(step) if around else step.run()

        attempt(action, stepped(fs.after_kill(), note), self.known)
        return steps
