"""Sample sets to a report: the path, the papers' presets and the uncertainty."""
