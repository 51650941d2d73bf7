"""GILBO: priors, encoders, fitting and diagnostics. Latents and samples are flattened to rows throughout."""
