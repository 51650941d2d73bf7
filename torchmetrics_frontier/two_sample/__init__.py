"""Sample sets to a report: the pipeline, the papers' presets and the uncertainty."""
