import shlex
import subprocess
import time

from txcommit import Check


def shell(script, name="command", **options):
    return Check(name, ["/bin/sh", "-c", script], **options)


def counted(tally, script="true", **options):
    """A command that adds a line to `tally` each time that it really runs."""
    return shell(f"echo >> {shlex.quote(str(tally))}; {script}", **options)


def times_run(tally):
    return tally.read_text().count("\n") if tally.exists() else 0


def lingering(pid_file, **options):
    """A command that never ends, and has a grandchild that ignores SIGTERM."""
    child = f"trap '' TERM; echo $$ > {pid_file}.new; mv {pid_file}.new {pid_file}; exec sleep 60"
    return shell(f"echo started; sh -c {shlex.quote(child)} & wait", **options)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_dead(pid_file):
    command = ["ps", "-o", "stat=", "-p", pid_file.read_text().strip()]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z")


def states(report):
    return {result.name: result.state for result in report.results}
