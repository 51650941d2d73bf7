"""Cells as bins of a cross-fitted estimate of ln p/q, which is what the best partition bins by.

    geometry → views → experts → stack → bins

The geometry never looks at the sides, so its views also serve an exact test. Each expert scores a row with a fit that
left out the row's fold, and a logistic regression stacks those scores.
"""
