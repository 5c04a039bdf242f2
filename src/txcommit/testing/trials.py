"""What every run of one scenario starts from, and is judged against."""

from collections.abc import Callable
from random import Random
from typing import Any

from txcommit.fs.protocol import FileSystem
from txcommit.testing.examiner import Effort, Examiner, attempt
from txcommit.testing.outside import tree
from txcommit.testing.promises import Known, Promises, differences, users_files
from txcommit.testing.scenario import Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import Around, Step, stepped


class Trials:
    def __init__(self, scenario: Scenario, effort: Effort, seed: int) -> None:
        self.scenario = scenario
        self.effort = effort
        self.random = Random(seed)
        self.known = Known((f"with seed {seed}",))
        self.start = scenario.machine()
        old = users_files(tree(self.start.disk.cached))
        shaky = differences(old, users_files(tree(self.start.disk.stored)))
        if scenario.expected:
            new = scenario.expected(old)
        else:
            scenario.action(fs := self.start.after_kill())
            new = users_files(tree(fs.disk.cached))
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
