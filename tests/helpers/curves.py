"""Checks of curves."""

import torch


def area_under(curve):
    heights = curve.lambdas * curve.diversity_error + (1 - curve.lambdas) * curve.quality_error
    return float(2 * torch.trapezoid(heights, curve.lambdas))
