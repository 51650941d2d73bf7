"""Readers of users' files. Each gives the number of samples at once, and reads any range of them in batches."""
