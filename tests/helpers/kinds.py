"""One way to make, feed and read every public metric, so that the contract tests cover them all."""

import warnings
from dataclasses import dataclass, field

import torch

from torchmetrics_frontier import (
    GILBO,
    MAUVE,
    PRD,
    PRDC,
    CopyRate,
    DivergenceFrontier,
    FrontierIntegral,
    FrontierWarning,
    functional,
)

#: The learner's sums round differently when they are split over ranks, which can move a row to the next bin.
ROUNDING = 1e-3


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def noted(call):
    """The result of `call`, and the messages of the package's warnings during it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    return result, [str(warning.message) for warning in caught if warning.category is FrontierWarning]


@dataclass(frozen=True)
class Kind:
    """Data is a pair of tensors of equal length: the two sides, or samples and their latents."""

    cls: type
    function: object
    options: dict = field(default_factory=dict)

    @property
    def is_paired(self):
        return self.cls is GILBO

    @property
    def tolerance(self):
        """Between one process and several."""
        return ROUNDING if self.cls in (FrontierIntegral, DivergenceFrontier) else 1e-5 if self.is_paired else 1e-14

    def with_seed(self, seed):
        """As options. PRDC draws nothing, and so takes none."""
        return {} if self.cls is PRDC else {"seed": seed}

    def make(self, **options):
        return self.cls(**self.options | options)

    def data(self, n=300, seed=0):
        first, second = normal(2, n, 6, seed=seed)
        if self.cls is CopyRate:  # a number of copies that depends on the seed and on the part of the rows
            is_copy = normal(n, 1, seed=seed + 1) > 0.5
            return first, torch.where(is_copy, TRAIN[torch.arange(n) % 500] + 0.01 * second, second)
        return (0.5 * first + second, second) if self.is_paired else (first, second + 0.5)

    def feed(self, update, first, second):
        if self.is_paired:
            return [update(first, second)]
        return [update(first, real=True), update(second, real=False)]

    def fed(self, first, second, **options):
        metric = self.make(**options)
        self.feed(metric.update, first, second)
        return metric

    def expected(self, first, second, **options):
        return float(self.function(first, second, **self.options | options))


TWO_SAMPLE = [
    Kind(FrontierIntegral, functional.frontier_integral),
    Kind(DivergenceFrontier, functional.divergence_frontier, {"summary": "midpoint"}),
    Kind(MAUVE, functional.mauve),
    Kind(PRD, functional.prd, {"summary": "f_beta"}),
]
FI = TWO_SAMPLE[0]
SHARP = Kind(FrontierIntegral, functional.frontier_integral, {"blur": False})
PAIRED = Kind(GILBO, functional.gilbo, {"prior": "normal", "max_steps": 10})
TRAIN = normal(500, 6, seed=99)
COPIES = Kind(CopyRate, functional.copy_rate, {"train": TRAIN})
BALLS = Kind(PRDC, functional.prdc, {"summary": "density"})
KINDS = [*TWO_SAMPLE, PAIRED, COPIES, BALLS]
