"""The workspace as a whole tree: the one scanner, searches, and the copy that programs run in."""
