"""Old contents, for undo."""
