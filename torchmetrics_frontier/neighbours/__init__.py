"""The share of generated samples that copy a training row.

pool the real rows → find each fake's neighbours → mark the suspects → compare training with held-out rows
"""
