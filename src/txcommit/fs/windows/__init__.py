"""The seam on Windows."""
