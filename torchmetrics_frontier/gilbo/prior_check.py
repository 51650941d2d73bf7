"""Refuses latents that plainly do not follow the declared prior.

An encoder could learn such a mismatch without looking at the samples, and GILBO would report it as information.
"""

import math

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier import linalg
from torchmetrics_frontier.gilbo.priors import Prior

_FALSE_ALARM = 1e-9
#: Rounding latents to bfloat16 moves a CDF by less than this.
_ROUNDING = 0.01


def check_support(latents: Tensor, prior: Prior) -> None:
    """Allow for rounding to bfloat16, and nothing more."""
    low, high = prior.bounds()
    if ((latents < low - low.abs() / 128) | (latents > high + high.abs() / 128)).any():
        raise ValueError(
            f"The latents do not follow the declared prior: they range from {latents.min():.3g} to "
            f"{latents.max():.3g}, outside its support from {low.min():.3g} to {high.max():.3g}."
        )


def check_distribution(latents: Tensor, prior: Prior) -> None:
    """Compare statistics of distinct latents with those of the prior's own draws, by Kolmogorov-Smirnov tests."""
    count = max(1000, min(20_000, 2**22 // prior.dims))
    latents, reference, pilot = latents[:count], prior.sample(count), prior.sample(count)
    centre = linalg.quantile(pilot[:1000], 0.5)
    scale = linalg.quantile((pilot[:1000] - centre).abs(), 0.7).clamp(min=1e-30)
    given, drawn = (((rows - centre) / scale).clamp(-1e6, 1e6) for rows in (latents, reference))

    def shape(rows: Tensor) -> Tensor:
        return (rows.abs().mean(1) / rows.square().mean(1).sqrt()).nan_to_num()[:, None]

    _compare("their distance from the centre", given.norm(dim=1, keepdim=True), drawn.norm(dim=1, keepdim=True))
    _compare("coordinate {}", given, drawn)
    if prior.is_factorized:
        _compare("the mean of their coordinates", given.mean(1, keepdim=True), drawn.mean(1, keepdim=True))
    if 1 < prior.dims <= 1024:
        _compare("the weight of their tails", shape(given), shape(drawn))
        # Half of the rows pick the directions to look in, and the other half are tested.
        picking, tested = given[::2].clamp(-10, 10), given[1::2]
        axes = linalg.principal_axes(picking, torch.float64)[1][:, [0, -1]]
        # The floor hides rounding along a direction in which the prior itself is flat, as on a simplex.
        along = [(rows @ axes).abs().clamp(min=0.05) for rows in (tested, drawn)]
        _compare("the correlation between their coordinates", *along)


def _compare(statistic: str, given: Tensor, drawn: Tensor) -> None:
    effective = len(given) * len(drawn) / (len(given) + len(drawn))
    limit = _ROUNDING + math.sqrt(math.log(2 * given.shape[1] / _FALSE_ALARM) / (2 * effective))
    columns = zip(*(np.sort(rows.T.contiguous().cpu().numpy()) for rows in (given, drawn)), strict=True)
    for index, (ours, theirs) in enumerate(columns):
        gaps = [
            np.searchsorted(ours, ours, side) / len(ours) - np.searchsorted(theirs, ours, side) / len(theirs)
            for side in ("left", "right")
        ]
        if np.abs(gaps).max() > limit:
            found, expected = (" to ".join(f"{q:.3g}" for q in np.quantile(v, [0.05, 0.95])) for v in (ours, theirs))
            raise ValueError(
                f"The latents do not follow the declared prior in {statistic.format(index)}: on the prior's scale, "
                f"the central 90% run from {found} instead of {expected}. Pass the prior that they were drawn from, "
                "and feed them before any scaling, truncation or normalization."
            )
