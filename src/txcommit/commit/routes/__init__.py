"""The ways in which a path changes, one to a module."""
