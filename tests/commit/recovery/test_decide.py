"""Every combination of recovery's inputs, against the rules that make it safe."""

from itertools import product
from typing import get_args, get_type_hints

from txcommit.commit.recovery.decide import Verdict, decide, lacks_original, position, positions
from txcommit.commit.routes.facts import Facts

CHOICES = [get_args(hint) or (False, True) for hint in get_type_hints(Facts).values()]
ALL_FACTS = [Facts(*each) for each in product(*CHOICES)]
CASES = list(product(ALL_FACTS, (False, True)))


def test_a_step_whose_content_still_waits_is_never_finished():
    for facts, prepared in CASES:
        if facts.action != "respell" and (facts.waiting or facts.captured):
            assert not position(facts, prepared).can_finish, facts


def test_a_step_that_displaced_somebodys_work_is_never_finished():
    for facts, prepared in CASES:
        if facts.action == "replace" and facts.displaced != "intact":
            assert not position(facts, prepared).can_finish, facts


def test_matching_content_alone_never_finishes_a_step():
    for facts in ALL_FACTS:
        if facts.action == "overwrite" or (facts.action == "create" and not facts.stamped):
            assert not position(facts, prepared=False).can_finish, facts


def test_a_later_change_is_never_undone_unasked():
    for facts, prepared in CASES:
        found = position(facts, prepared)
        # Taking back a respelling or a drain only renames, and never over anything.
        harmless = facts.action in ("respell", "drain")
        may_be_torn = harmless or (facts.action == "overwrite" and facts.stamped)
        if facts.at_path == "other" and found.begun and not may_be_torn:
            assert not found.can_roll_back, facts


def test_a_step_that_nobody_else_touched_never_asks():
    for facts, prepared in CASES:
        ours = facts.at_path == "new" and (prepared or facts.stamped) and not lacks_original(facts)
        obstructed = facts.action == "drain" and facts.displaced != "none"
        if (facts.at_path == "old" or ours) and not obstructed:
            assert position(facts, prepared).can_roll_back, facts


def test_nothing_is_undone_unasked_beside_a_path_whose_original_is_gone():
    gone = Facts("replace", "new", False, "none", False, False)
    for facts, prepared in CASES:
        steps = positions([gone, facts], prepared)
        assert (decide(steps, undoing=False) is Verdict.ASK) == steps[1].begun, facts


def test_a_folder_that_is_half_drained_is_taken_back_unless_something_is_in_its_way():
    for facts, prepared in CASES:
        if facts.action == "drain":
            steps = [position(facts, prepared)]
            wanted = Verdict.ROLL_BACK if facts.displaced == "none" else Verdict.ASK
            assert decide(steps, undoing=False) is wanted, facts


def test_a_step_is_touched_just_when_it_waits_at_a_path_that_is_no_longer_old():
    for facts, prepared in CASES:
        found = position(facts, prepared)
        waits = not found.begun and found.can_roll_back and facts.action != "respell"
        assert found.touched == (waits and facts.at_path != "old"), facts


def test_later_work_on_a_waiting_path_asks_just_when_another_step_has_landed():
    edited = Facts("replace", "other", True, "none", False, False)
    for facts, prepared in CASES:
        steps = positions([edited, facts], prepared)
        if steps[1].can_roll_back:
            assert (decide(steps, undoing=False) is Verdict.ASK) == steps[1].can_finish, facts


def test_the_verdict_on_any_two_steps():
    for first, second, prepared in product(ALL_FACTS, ALL_FACTS, (False, True)):
        steps = positions([first, second], prepared)
        finished = all(step.can_finish for step in steps)
        blocked = not all(step.can_roll_back for step in steps) and any(
            step.begun for step in steps
        )
        blocked |= any(step.touched for step in steps) and any(step.can_finish for step in steps)
        assert (decide(steps, undoing=False) is Verdict.FINISH) == finished
        assert decide(steps, undoing=True) is (Verdict.ASK if blocked else Verdict.ROLL_BACK)


def test_a_commit_without_steps_needs_its_mark():
    assert decide([], undoing=False) is Verdict.ROLL_BACK
