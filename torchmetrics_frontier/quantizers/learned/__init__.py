"""Cells as bins of a cross-fitted estimate of ln p/q, at each level of blur. `learner.py` has the whole method."""
