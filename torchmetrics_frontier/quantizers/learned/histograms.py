"""The expert for single columns. It finds flags, integers, clipping and shapes, which no moment of whole rows shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers.learned.columns import NUM_CODES, shapes_of_codes
from torchmetrics_frontier.quantizers.learned.experts import Scorer, shrunk
from torchmetrics_frontier.quantizers.learned.folds import NUM_FOLDS, Balance, Seats, without_each_fold
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Views
from torchmetrics_frontier.quantizers.learned.mixture import times

#: Under blur, so many columns are looked at, each at so many points.
_NUM_BLURRED, _NUM_POINTS = 4, 128
#: The values of one code spread over about this share of their column's deviation.
_SPREAD_OF_A_CODE = 0.1


@dataclass(frozen=True)
class Histograms:
    """Two scores from the columns' codes: of their smooth shapes, and of the whole histograms of those that stand out.

    Under blur, only the few columns that stand out most are scored, by their histograms with that blur.
    """

    geometry: Geometry

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        codes = views.reading.codes
        assert codes is not None
        length, device = codes.shape[2] * NUM_CODES, codes.device
        # Rows that do not count go to a third side.
        lots = torch.arange(0, 3 * NUM_FOLDS, 3, device=device)[:, None] + seats.sides.where(seats.weights > 0, 2)
        starts = torch.arange(0, length, NUM_CODES, dtype=torch.int32, device=device)
        index = codes.int().add_(starts).add_(lots.int()[..., None], alpha=length)
        return [linalg.group_counts(index.flatten(), 3 * NUM_FOLDS * length).view(NUM_FOLDS, 3, -1, NUM_CODES)[:, :2]]

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        pooled, others = sums[0].sum((0, 1)), without_each_fold(sums[0])
        width, noise = len(pooled), balance.noise * (1 - 1 / NUM_FOLDS)
        differences, sizes = balance.difference(others), balance.total(others)
        differences -= differences[:, :1].sum(2, keepdim=True) / pooled[0].sum() * pooled

        shapes = shapes_of_codes(pooled)
        along = differences.transpose(0, 1).bmm(shapes).transpose(0, 1) / noise**0.5
        slopes = shrunk(along, torch.eye(shapes.shape[2], device=pooled.device).repeat(width, 1))
        smooth = slopes.transpose(0, 1).bmm(shapes.mT).transpose(0, 1)

        # About the largest χ² that chance gives among so many columns (Laurent and Massart 2000).
        degrees, surprise = (pooled > 0).sum(1, keepdim=True), math.log(1 + width)
        by_chance = degrees + 2 * (degrees * surprise).sqrt() + 2 * surprise
        trust = (1 - by_chance / (differences.square() / (noise * pooled + 1e-3)).sum(2, keepdim=True)).relu()
        tables = torch.stack([smooth, _log_ratios(differences, sizes + 2) * trust], 3).flatten(0, 2)
        starts = torch.arange(0, len(tables), NUM_CODES, dtype=torch.int32, device=pooled.device).view(NUM_FOLDS, 1, -1)
        under_blur = self._under_blur(torch.stack([differences, sizes], 3), trust)

        def score(views: Views) -> Tensor:
            codes = views.reading.codes
            if codes is None:
                return pad(under_blur(views), (1, 0))
            index = codes.int().add_(starts).flatten(0, 1)
            return embedding_bag(index, tables, mode="sum").view(NUM_FOLDS, -1, 2)

        return score

    def _under_blur(self, histograms: Tensor, trust: Tensor) -> Scorer:
        geometry, stride = self.geometry, self.geometry.coding.stride
        trust, chosen = trust.mT.topk(min(_NUM_BLURRED, trust.shape[1]))
        chosen = chosen[:, 0]
        histograms = histograms[torch.arange(NUM_FOLDS, device=chosen.device)[:, None], chosen].flatten(0, 1)
        # Values are in units of each column's grid, which reaches as far again beyond its codes as they span.
        values = geometry.coding.values[chosen]
        steps = (_NUM_POINTS / 4) / values.abs().amax(2, keepdim=True).clamp(min=1e-12)
        axes = (geometry.axes[::stride][chosen] * steps).mT
        points = torch.arange(_NUM_POINTS, device=chosen.device)[:, None] - (_NUM_POINTS - 1) / 2
        squares = (points - (values * steps).flatten(0, 1)[:, None]).square() / -2
        spreads = (_SPREAD_OF_A_CODE * geometry.scaling.spreads[::stride][chosen][..., None] * steps).square()
        spreads, gains = (spreads.view(-1, 1, 1) + 0.25), steps.square().view(-1, 1, 1)

        def score(views: Views) -> Tensor:
            blurred = (squares / spreads.add(gains, alpha=views.noise)).clamp_(min=-30).exp_().bmm(histograms)
            ratios = _log_ratios(blurred[..., 0], blurred[..., 1] + 1).view(NUM_FOLDS, -1, _NUM_POINTS)
            index = times(views.reading.coordinates, axes).mT.add_(_NUM_POINTS / 2).clamp_(0, _NUM_POINTS - 1).long()
            return trust.bmm(ratios.gather(2, index)).mT

        return score


def _log_ratios(differences: Tensor, sizes: Tensor) -> Tensor:
    return (differences / sizes).clamp_(-0.999, 0.999).atanh_()
