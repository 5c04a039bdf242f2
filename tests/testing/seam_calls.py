"""Prints each fixed scenario's calls on the seam: `python -m tests.testing.seam_calls`.

Compare the output before and after a change that should only move code.
"""

from txcommit.testing.catalogue import SCENARIOS
from txcommit.testing.steps import stepped

if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():

        def note(step, name=name):
            print(f"{name}: {step}")
            return step.run()

        scenario.action(stepped(scenario.machine(), note))
