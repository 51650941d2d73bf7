"""Samples with conditions."""

from torchmetrics_frontier import functional as F


def value_of(case, function=F.frontier_integral, **options):
    (real, of_real), (fake, of_fake), _ = case
    return float(function(real, fake, real_condition=of_real, fake_condition=of_fake, **options))
