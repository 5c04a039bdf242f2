"""Crash-test txcommit, or a host built on it, on a simulated file system."""
