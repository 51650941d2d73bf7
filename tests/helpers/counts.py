"""Counts with known values."""

REAL, FAKE = [30, 10, 5, 3, 1, 1, 0, 0], [4, 12, 20, 0, 2, 1, 1, 0]
