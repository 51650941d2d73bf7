"""Refuses latents that plainly do not follow the declared prior.

An encoder could learn such a mismatch without looking at the samples, and GILBO would report it as information.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.information.priors import Prior

_FALSE_ALARM = 1e-9
#: Rounding latents to bfloat16 moves a CDF by less than this.
_ROUNDING = 0.01


def check_support(latents: Tensor, prior: Prior) -> None:
    """Allow for rounding to bfloat16, and nothing more."""
    low, high = prior.bounds
    if ((latents < low - low.abs() / 128) | (latents > high + high.abs() / 128)).any():
        raise ValueError(
            f"The latents do not follow the declared prior: they range from {latents.min():.3g} to "
            f"{latents.max():.3g}, outside its support from {low.min():.3g} to {high.max():.3g}."
        )


def check_distribution(latents: Tensor, groups: Integers, prior: Prior) -> None:
    """Compare statistics of the latents with those of the prior's own draws, by Kolmogorov-Smirnov tests.

    Equal latents share a number in `groups`, and count as one draw.
    """
    count = max(1000, min(20_000, 2**22 // prior.dims))
    sizes = np.bincount(groups[:count])
    num_draws = float(sizes.sum() ** 2 / np.square(sizes).sum())
    pilot = prior.sample(1000)
    centre = linalg.quantile(pilot, 0.5)
    scale = linalg.quantile((pilot - centre).abs(), 0.7).clamp(min=1e-30)
    given, drawn = (((rows - centre) / scale).clamp(-1e6, 1e6) for rows in (latents[:count], prior.sample(count)))

    statistics: dict[str, Callable[[Tensor], Tensor]] = {
        "their distance from the centre": lambda rows: rows.square().sum(1, keepdim=True).sqrt(),
        "coordinate {}": lambda rows: rows,
    }
    if prior.is_factorized and prior.dims > 1:
        statistics["the mean of their coordinates"] = lambda rows: rows.mean(1, keepdim=True)
        statistics["the weight of their tails"] = _flatness
    for name, statistic in statistics.items():
        _compare(name, statistic(given), statistic(drawn), num_draws)
    if 1 < prior.dims <= 1024:
        # Half of the rows pick the directions to look in, and the other half are tested.
        picking, tested = given.chunk(2)
        axes = linalg.principal_axes(picking.clamp(-10, 10), torch.float64)[1][:, [0, -1]]
        # The floor hides rounding along a direction in which the prior itself is flat, as on a simplex.
        ours, theirs = ((rows @ axes).abs().clamp(min=0.05) for rows in (tested, drawn))
        _compare("the correlation between their coordinates", ours, theirs, num_draws / 2)


def _flatness(rows: Tensor) -> Tensor:
    return (rows.abs().mean(1) / rows.square().mean(1).sqrt()).nan_to_num()[:, None]


def _compare(statistic: str, given: Tensor, drawn: Tensor, num_draws: float) -> None:
    from scipy.stats import ks_2samp  # slow to import

    effective = num_draws * len(drawn) / (num_draws + len(drawn))
    limit = _ROUNDING + math.sqrt(math.log(2 * given.shape[1] / _FALSE_ALARM) / (2 * effective))
    columns = [rows.T.cpu().numpy() for rows in (given, drawn)]
    # Two one-sided tests give the two-sided statistic, without its costly p-value.
    gaps = np.maximum(*(ks_2samp(*columns, side, "asymp", axis=1).statistic for side in ("less", "greater")))
    if (gaps > limit).any():
        index = int(np.argmax(gaps > limit))
        found, expected = (" to ".join(f"{q:.3g}" for q in np.quantile(v[index], [0.05, 0.95])) for v in columns)
        raise ValueError(
            f"The latents do not follow the declared prior in {statistic.format(index)}: on the prior's scale, "
            f"the central 90% run from {found} instead of {expected}. Pass the prior that they were drawn from, "
            "and feed them before any scaling, truncation, normalization or rounding that makes many of them equal."
        )
