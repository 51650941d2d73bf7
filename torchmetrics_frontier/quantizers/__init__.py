"""Rows to cells to counts: fit on a sample, count everywhere."""
