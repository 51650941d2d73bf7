"""Several training runs of one model: their mean, and how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np
import torch
from scipy.special import stdtr

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.neighbours.prdc import PARTS
from torchmetrics_frontier.two_sample.uncertainty import Difference, Influences

_AVERAGED = ("value", "sharp", "coarse", "missing", "excess", "by_blur", "curve", "coarse_curve", *PARTS)


class Runs:
    """The samples of one model from several training seeds, to be passed to `compare` in place of one source.

    The model's row then has the mean over the runs, and its errors and differences cover their spread.

    Args:
        sources: Each run's samples, as any source that `compare` takes.

    Example:
        >>> import torch
        >>> from torchmetrics_frontier import compare
        >>> real, *seeds = torch.randn(4, 500, 4, generator=torch.Generator().manual_seed(0))
        >>> len(compare(real, {"ours": Runs(*seeds)}, metrics="fd").runs["ours"])
        3
    """

    def __init__(self, *sources: Any) -> None:
        if not sources:
            raise ValueError("`Runs` needs the samples of at least one run.")
        if len(sources) == 1 and isinstance(sources[0], list | tuple):
            raise TypeError("`Runs` takes each run as an argument of its own. Unpack a list, as in `Runs(*seeds)`.")
        self.sources = sources


def error_of_mean(values: Sequence[float]) -> float:
    """The standard error, from the values' spread alone."""
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def mean_report[SomeReport](reports: Sequence[SomeReport]) -> SomeReport:
    """The first run's report, with the mean of each value and curve."""
    first: Any = reports[0]
    if len(reports) == 1:
        return reports[0]
    means = {name: _mean([getattr(r, name) for r in reports]) for name in _AVERAGED if name in vars(first)}
    by_field: dict[str, Any] = {name: [vars(report)[name] for report in reports] for name in vars(first)}
    if "stderr" in by_field:
        means["stderr"] = max(error_of_mean(by_field["value"]), _mean(by_field["stderr"]) / math.sqrt(len(reports)))
    if getattr(first, "p_value", None) is not None:  # by Bonferroni's rule, since the runs share their reference
        means["p_value"] = float(np.minimum(1, len(reports) * np.min(by_field["p_value"])))
    averaged: SomeReport = replace(first, **means)
    return averaged


def _mean(values: Sequence[Any]) -> Any:
    if isinstance(values[0], torch.Tensor):
        return torch.stack(list(values)).mean(0)
    if isinstance(values[0], tuple):
        parts = [_mean(part) for part in zip(*values, strict=False)]
        return type(values[0])(*parts) if hasattr(values[0], "_fields") else tuple(parts)
    return float(np.mean(values))


@dataclass(frozen=True)
class Integrals:
    """One model's frontier integral in each run.

    The runs' spread shows all noise but what they share, such as that of the reference. The influences show that: it is
    what remains of one run's variance once half the variance between two runs is taken off.
    """

    values: Sequence[float]
    influences: Sequence[Influences]

    @property
    def stderr(self) -> float:
        shared = np.mean([_variance(run) for run in self.influences]) - self._unshared()
        return math.sqrt(np.maximum(0, shared) + self._of_spread())

    def minus(self, other: Integrals) -> Difference:
        """By Welch's test, with the shared noise as known."""
        value = float(np.mean(self.values) - np.mean(other.values))
        pairs = [ours.minus(theirs) for ours, theirs in product(self.influences, other.influences)]
        if len(pairs) == 1:
            return Difference.of(value, pairs[0], World(CPU))
        shared = np.mean([_variance(pair) for pair in pairs]) - self._unshared() - other._unshared()
        variance = float(np.maximum(0, shared)) + self._of_spread() + other._of_spread()
        if variance == 0:
            return Difference(value, 0.0, float(value == 0))
        doubt = sum((side._of_spread() / variance) ** 2 / max(1, len(side.values) - 1) for side in (self, other))
        stderr = math.sqrt(variance)
        return Difference(value, stderr, float(2 * stdtr(1 / max(doubt, 1e-12), -abs(value) / stderr)))

    def _of_spread(self) -> float:
        return error_of_mean(self.values) ** 2 if len(self.values) > 1 else 0.0

    def _unshared(self) -> float:
        between = [_variance(first.minus(second)) for first, second in combinations(self.influences, 2)]
        return float(np.mean(between)) / 2 if between else 0.0


def _variance(influences: Influences) -> float:
    return influences.stderr(World(CPU)) ** 2
