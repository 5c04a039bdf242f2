"""Crash-test txcommit, or a host built on it, on a simulated file system."""

from txcommit.testing.examiner import Effort, Report
from txcommit.testing.explorer import explore
from txcommit.testing.machine import LINUX, MACOS, WINDOWS, Platform
from txcommit.testing.outside import OtherProgram
from txcommit.testing.promises import Violation
from txcommit.testing.scenario import Scenario
from txcommit.testing.simulated import SimulatedFileSystem

__all__ = [
    "LINUX",
    "MACOS",
    "WINDOWS",
    "Effort",
    "OtherProgram",
    "Platform",
    "Report",
    "Scenario",
    "SimulatedFileSystem",
    "Violation",
    "explore",
]
