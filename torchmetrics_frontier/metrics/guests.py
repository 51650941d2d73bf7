"""torchmetrics' own metrics, run on rows that are extracted once and checked like those of the others."""

import copy
import inspect
import math
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric
lazy from torchmetrics.image.fid import FrechetInceptionDistance
lazy from torchmetrics.image.kid import KernelInceptionDistance

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier._runtime.serialization import Report
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.layout import BYTES, Layout
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SIDES, notes_on_repeats, prepare
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.sided import SidedMetric
from torchmetrics_frontier.two_sample.pipeline import require_scorable

#: The Fréchet distance holds several squares of this side in float64, and takes minutes to decompose one.
_WIDEST_ROWS = 8192
#: torchmetrics' defaults for KID, which follow its paper.
_NUM_SUBSETS, _SUBSET_SIZE = 100, 1000


@dataclass(frozen=True, eq=False)
class ValueReport(Report):
    """The result of the Fréchet distance, of KID, or of another metric of torchmetrics.

    Attributes:
        name: The metric's name.
        value: What it computes, or the first if that is a pair.
        spread: The second of such a pair, which for KID is the standard deviation over its subsets. Otherwise NaN.
        num_real: The real rows, over all ranks.
        num_fake: Likewise the fake rows.
    """

    name: str
    value: float = math.nan
    spread: float = math.nan
    num_real: int = 0
    num_fake: int = 0

    def __str__(self) -> str:
        return f"{self.name}: {self.value:.4g}\n  rows: {self.num_real:,} real, {self.num_fake:,} fake"


@dataclass(frozen=True)
class Valued:
    notes: list[str]
    report: ValueReport


class Guest(SidedMetric[Valued]):
    """Brings the rows of all ranks to the first, and feeds them to a new metric in an order of their own."""

    higher_is_better: bool | None = False
    #: Enough for fast products.
    _batch_size = 4096

    def __init__(self, feature: Feature | None = None, *, reset_real_features: bool = True, seed: int = 0) -> None:
        options = {"feature": feature, "seed": arguments.seed(seed)}
        super().__init__(options, (self.short_name, seed), reset_real_features, DEFAULT_MAX_BYTES)

    @abstractmethod
    def _new_metric(self, real: Tensor, fake: Tensor) -> Metric:
        """One that suits these rows."""

    def _as_input(self, batch: Tensor, layout: Layout) -> Tensor:
        return batch

    def compute(self) -> Tensor:
        return as_output(self.report().value, self.device)

    def report(self) -> ValueReport:
        with self._fitted() as (valued, _):
            return valued.report

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Valued:
        sets = prepare(rows, world)
        layout, notes = sets["real"].layout, notes_on_repeats(sets)
        self._check_streams(dict.fromkeys(SIDES, layout), {})
        sizes = ValueReport(self.short_name, num_real=sets["real"].size, num_fake=sets["fake"].size)

        def own(side: str) -> list[tuple[Keys, Tensor]]:
            # As they were fed, since a guest need not be blind to the offset of a frame.
            counted = np.flatnonzero(sets[side].shard.is_counted)
            fed = Rows(
                batch.to(torch.float64 if rows[side].is_wide else torch.float32)
                for batch in rows[side].arranged(layout).batches
            )
            return [(sets[side].shard.keys[counted], fed.take(counted))] if len(counted) else []

        def score(by_rank: list[list[list[tuple[Keys, Tensor]]]]) -> tuple[float, float]:
            real, fake = (_by_key([part for parts in side for part in parts]) for side in zip(*by_rank, strict=True))
            with seeded(world.device, self.seed):
                return self._run(real, fake.to(real.dtype), layout)

        try:
            require_scorable(sets)
            value, spread = world.reduce(lambda: [own(side) for side in SIDES], score)
            if not math.isfinite(value):
                raise UnscorableError(f"{self.short_name} gives {value} for these rows")
        except UnscorableError as error:
            return Valued([str(error), *notes], sizes)
        return Valued(notes, replace(sizes, value=value, spread=spread))

    def _run(self, real: Tensor, fake: Tensor, layout: Layout) -> tuple[float, float]:
        metric = self._new_metric(real, fake).to(real.device)
        metric.distributed_available_fn = lambda: False  # it has the rows of all ranks
        for rows, is_real in ((real, True), (fake, False)):
            for batch in rows.split(self._batch_size):
                metric.update(self._as_input(batch, layout), real=is_real)
        result: Any = metric.compute()
        numbers = list(result) if isinstance(result, tuple) else [result, math.nan]
        if len(numbers) != 2 or not all(isinstance(n, Tensor | float) and getattr(n, "ndim", 0) == 0 for n in numbers):
            raise TypeError(f"{type(metric).__name__} must compute a scalar, or one with its spread; got {result!r}.")
        return float(numbers[0]), float(numbers[1])

    def _unscored(self, notes: list[str]) -> Valued:
        return Valued(notes, ValueReport(self.short_name))


class _OfVectors(Guest):
    def _check_streams(self, layouts: Mapping[str, Layout], lengths: Mapping[str, int]) -> None:
        super()._check_streams(layouts, lengths)
        if any(layout.is_labels for layout in layouts.values()):
            raise ValueError(f"Integers of shape (n,) are category labels, which {self.short_name!r} cannot compare.")


class FrechetDistance(_OfVectors):
    """torchmetrics' FID, on any rows."""

    short_name = "fd"

    def _check_streams(self, layouts: Mapping[str, Layout], lengths: Mapping[str, int]) -> None:
        super()._check_streams(layouts, lengths)
        if (width := max((layout.width for layout in layouts.values()), default=0)) > _WIDEST_ROWS:
            raise ValueError(f"'fd' takes rows of up to {_WIDEST_ROWS:,} columns, got {width:,}. Use an extractor.")

    def _new_metric(self, real: Tensor, fake: Tensor) -> Metric:
        return FrechetInceptionDistance(_Centred(real.mean(0)))


class _Centred(nn.Module):
    """The distance is blind to an offset, but torchmetrics' sums of squares would lose their digits to a large one."""

    def __init__(self, centre: Tensor) -> None:
        super().__init__()
        self.centre, self.num_features = centre.double(), len(centre)

    def forward(self, rows: Tensor) -> Tensor:
        return rows - self.centre


class KernelDistance(_OfVectors):
    """torchmetrics' KID, on any rows."""

    short_name = "kid"

    def _new_metric(self, real: Tensor, fake: Tensor) -> Metric:
        size = min(_SUBSET_SIZE, len(real), len(fake))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*will save all extracted features")
            return KernelInceptionDistance(nn.Identity(), 1 if len(real) == len(fake) == size else _NUM_SUBSETS, size)


class UsersMetric(Guest):
    """Any metric with `update(x, real)`. One with a network of its own gets the samples, and any other the rows."""

    _borrowed = ("feature", "metric")
    #: It may pass them through its network.
    _batch_size = 64

    def __init__(self, metric: Metric, feature: Feature | None, reset_real_features: bool) -> None:
        name = type(metric).__name__
        if "real" not in inspect.signature(metric.update).parameters:
            raise TypeError(f"A metric must have `update(x, real)` to compare two sides, but {name} has not.")
        if metric.update_called:
            raise ValueError(f"The {name} has been fed already. Pass a new one.")
        network = getattr(metric, getattr(metric, "feature_network", ""), None)
        has_network = isinstance(network, nn.Module) and any(True for _ in network.parameters())
        super().__init__(None if has_network else feature, reset_real_features=reset_real_features)
        self.metric, self._recipe, self.takes_samples = metric, id(metric), has_network
        # torchmetrics refuses to set `higher_is_better`, which it takes for a constant of the class.
        vars(self).update(short_name=name.lower(), higher_is_better=metric.higher_is_better)

    def _new_metric(self, real: Tensor, fake: Tensor) -> Metric:
        return copy.deepcopy(self.metric)

    def _as_input(self, batch: Tensor, layout: Layout) -> Tensor:
        dtype = torch.uint8 if layout.extractor == BYTES else torch.int64 if layout.is_labels else batch.dtype
        return batch.view(-1, *layout.shape).to(dtype)


def _by_key(parts: list[tuple[Keys, Tensor]]) -> Tensor:
    keys, rows = zip(*parts, strict=True)
    return Rows(rows).take(np.argsort(np.concatenate(keys)))
