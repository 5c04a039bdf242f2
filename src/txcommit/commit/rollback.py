"""Takes steps back, going by the disk alone, so that a live failure and a recovery do the same."""

from collections.abc import Sequence

from txcommit.commit.routes.route import Route, is_race, secure_paths
from txcommit.commit.step import SUFFIXES, WorkArea
from txcommit.disk.barrier import Barrier

_ATTEMPTS_AGAINST_A_RACE = 20


def roll_back(area: WorkArea, routes: Sequence[Route], *, resumed: bool) -> None:
    """`resumed`: an earlier attempt may have restored a file and then failed to sync it."""
    for route in reversed(routes):
        route.leftovers = SUFFIXES
        area.folders.release(route.step.path)
        for attempts_left in reversed(range(_ATTEMPTS_AGAINST_A_RACE)):
            try:
                route.take_back(route.inspect(), resumed=resumed)
                break
            except OSError as error:
                if not is_race(error) or not attempts_left:
                    raise
    secure_paths(Barrier.ROLL_BACK, area, routes)
