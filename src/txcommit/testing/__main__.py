"""The long run: `python -m txcommit.testing --states 1000000 --seed 1 --every --jobs 2`."""

import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from itertools import count

import click

from txcommit.testing import Effort, Report, Violation, explore
from txcommit.testing.catalogue import SCENARIOS
from txcommit.testing.generated import generated

_GENERATED = [f"generated {number}" for number in range(120)]
_NAMES = [*SCENARIOS, *_GENERATED]
# The fixed scenarios' plain crashes are the same in every round, so their effort goes elsewhere.
_FIXED = Effort(faults=0.03, meddling=0.01, crashes_after=0.05, second_crashes=0.01, subsets=50)
_EVERY = Effort(faults=1, meddling=1, crashes_after=0.01, second_crashes=0.002)
# Its eight files are all alike, and every race on each would take as long as the rest together.
_ALWAYS_SAMPLED = "enough files for two threads"
_NEW = Effort(faults=0.005, meddling=0.001, crashes_after=0.02, second_crashes=0.002, subsets=400)


def _explore(name: str, seed: int, every: bool) -> Report | str:
    every = every and name != _ALWAYS_SAMPLED
    try:
        if name in SCENARIOS:
            return explore(SCENARIOS[name], _EVERY if every else _FIXED, seed=seed)
        return explore(generated(seed * len(_GENERATED) + _GENERATED.index(name)), _NEW, seed=seed)
    except Violation as violation:
        options = f"--scenario {name!r} --seed {seed} --states 1{' --every' if every else ''}"
        return f"{violation}\nReplay it with {options}"


@click.command(context_settings={"show_default": True})
@click.option("--states", default=20_000, help="Stop after this many distinct crash states.")
@click.option("--seed", default=0, help="The first round's seed. Each later round adds one.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="How many processes to use.")
@click.option("--every", is_flag=True, help="In the first round, try every single fault and race.")
@click.option(
    "--scenario",
    "names",
    multiple=True,
    type=click.Choice(_NAMES),
    metavar="NAME",
    help="Only this one, from testing/catalogue.py, or 'generated 0' to 'generated 119'.",
)
def main(states: int, seed: int, jobs: int, every: bool, names: tuple[str, ...]) -> None:
    """Explore txcommit's scenarios, round after round. A broken promise ends it with 1."""
    total, started = Report(), time.monotonic()
    with ProcessPoolExecutor(jobs) as pool:
        for round_seed in count(seed):
            before = len(total.states)
            one = partial(_explore, seed=round_seed, every=every and round_seed == seed)
            broken = 0
            for job in as_completed(pool.submit(one, name) for name in names or _NAMES):
                if isinstance(result := job.result(), str):
                    broken += 1
                    click.echo(result, err=True)
                else:
                    total.add(result)
            click.echo(f"seed {round_seed}: {total}, {time.monotonic() - started:.0f} s")
            if broken:
                raise click.ClickException(f"A promise was broken in {broken} of the scenarios.")
            if len(total.states) >= states:
                break
            if len(total.states) == before:
                raise click.ClickException("These scenarios give no more new states.")
    click.echo("No promise was broken.")


if __name__ == "__main__":
    main()
