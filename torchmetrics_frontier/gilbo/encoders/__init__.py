"""Distributions of the latents given a sample, and how they are fitted."""
