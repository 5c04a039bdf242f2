"""Fingerprints, folder handles, barriers and small file operations on the seam."""
