"""Counts to divergences, uncertainty and bounds. All of it is float64 NumPy, linear in the number of cells."""
