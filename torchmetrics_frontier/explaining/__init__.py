"""Findings in words, for tables and texts."""
