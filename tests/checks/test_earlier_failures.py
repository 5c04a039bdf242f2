"""A suite that fails without the change too."""

import sys

import pytest

import txcommit
from tests.checks.helpers import counted, shell, states, times_run
from tests.trees import plant
from txcommit.checks.failures import fails_less

SUITE = "".join(
    f"def test_{n}():\n    assert {'ok' if n == 4 else 'bad'}_{n}\n" for n in range(1, 5)
)
PYTEST = txcommit.Check(
    "pytest", [sys.executable, "-m", "pytest", "-q"], env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
)


def test_a_command_runs_with_nothing_staged_and_blocks_nothing(checked):
    tx = checked(shell("false", patterns=["*.py"]), "python").begin()
    report = tx.validate()
    assert (states(report), report.blocking) == ({"command": "failed", "python": "skipped"}, ())
    tx.commit()


def test_one_test_of_three_can_be_fixed_but_none_broken(checked, root):
    plant(root, {"test_it.py": b"ok_4 = True\n" + SUITE.encode()})
    tx = checked(PYTEST).begin()
    tx.replace("test_it.py", "bad_2", "True")
    tx.replace("test_it.py", "bad_3", "True")
    tx.replace("test_it.py", "ok_4 = True", "ok_4 = False")
    with pytest.raises(txcommit.ValidationFailed, match="already failed before"):
        tx.validate_and_commit()
    tx.undo()
    tx.undo()
    tx.insert("test_it.py", 0, "# Every line moves down.")
    report = tx.validate()
    (result,) = report.results
    assert (result.state, result.failed_before, result.improved) == ("failed", True, True)
    tx.commit()


def test_the_same_failure_still_blocks_and_the_earlier_one_is_run_once(checked, tally):
    tx = checked(counted(tally, "echo FAILED one; exit 1")).begin()
    for content in ("first", "second"):
        tx.write("f", content)
        report = tx.validate()
        assert (report.results[0].failed_before, report.blocking) == (True, ("command",))
    assert times_run(tally) == 3


def test_a_failure_that_the_change_brings_is_not_an_earlier_one(checked):
    (tx := checked(shell("test ! -e f")).begin()).write("f", "")
    (result,) = tx.validate().results
    assert (result.state, result.failed_before) == ("failed", False)


@pytest.mark.parametrize(
    ("one", "two", "three", "tally"),
    [
        (
            "FAILED t.py::t[1] - assert 0",
            "FAILED t.py::t[2] - assert 0",
            "FAILED t.py::t[3]",
            "{} failed",
        ),
        ("FAIL: test_1 (T)", "ERROR: test_2 (T)", "FAIL: test_3 (T)", "FAILED (failures={})"),
        ("a.py:{}: error: x", "a.py:9: error: x", "b.py:1: error: x", "Found {} errors in 1 file"),
        ("a.py:{}:1: F401 os", "a.py:7:1: F401 re", "a.py:8:1: F401 io", "Found {} errors."),
        (
            "/p/a.js\n  {}:1  error  x",
            "  9:1  error  y",
            "/p/b.js\n  9:1  error  y",
            "✖ {} problems",
        ),
        (
            "F401 os\n --> a.py:{}:8",
            "F401 re\n --> a.py:2:8",
            "F401 re\n --> b.py:2:8",
            "Found {} errors.",
        ),
        (
            "[warn] a.js",
            "[warn] b.js",
            "[warn] c.js",
            "[warn] Code style issues found in {} files.",
        ),
        ("not ok {} - one", "not ok 5 - two", "not ok 6 - three", "# fail {}"),
        ("--- FAIL: TestA (0.0{}s)", "--- FAIL: TestB (0.00s)", "--- FAIL: TestC (0.00s)", "FAIL"),
        ("  ✕ one ({} ms)", "  ✕ two (1 ms)", "  ✕ three (1 ms)", "Tests: {} failed, 3 total"),
    ],
)
def test_only_fewer_failures_and_no_new_one_is_better(one, two, three, tally):
    def output(*lines):
        return "\n".join([*lines, tally]).replace("{}", str(len(lines)))

    before = output(one, two)
    assert fails_less(output(one), before)
    for now in (before, output(three), output(one, three), "Segmentation fault"):
        assert not fails_less(now, before)


@pytest.mark.parametrize(
    "now",
    [
        "FAILED a\nFAILED c - got 2 errors\n2 failed, 1 passed in 0.1s",
        "FAILED a\n",
        "FAILED a\nNameError: x\n1 failed in 0.1s",
    ],
)
def test_a_new_failure_or_an_early_end_is_not_better(now):
    assert not fails_less(now, "FAILED a\nFAILED b\n2 failed, 1 passed in 0.1s")


def test_an_earlier_failure_with_an_outside_cause_lets_nothing_through(checked, tmp_path):
    (down := tmp_path / "down").touch()
    script = (
        f"test -e {down} && echo FAILED a; test -e {down} -o -e f && echo FAILED b && exit 1; :"
    )
    tx = checked(shell(script)).begin()
    tx.validate()
    down.unlink()
    tx.write("f", "")
    assert tx.validate().blocking == ("command",)
