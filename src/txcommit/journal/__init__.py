"""The journal: its byte format, its file, and what its records add up to."""
