"""Pure functions from bytes and an edit to bytes. Nothing here does I/O."""
