"""Samples as users have them, to rows, their keys, and named sets of them across ranks."""
