"""Commit changes to many source files as one durable transaction."""
