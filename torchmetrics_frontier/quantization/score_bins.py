"""Cells as quantile bins of an estimate of p/q, which is what the oracle partition bins by.

The estimate is cross-fitted: a row's key puts it in a fold, and it is scored by a model that saw only the other
folds. So a model that memorizes its training rows finds no difference where there is none.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.hashing import Keys, priorities
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantization.geometric import GeometricQuantizer
from torchmetrics_frontier.quantization.protocol import Plan
from torchmetrics_frontier.quantization.sampling import Sample

_NUM_FOLDS = 4
_BLOCK = 512


class Classifier(nn.Module):
    """The logit of a small network that is trained to tell the sides apart."""

    centre: Tensor
    spread: Tensor

    def __init__(self, points: Tensor, real_share: Tensor, weights: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        points = points.float()
        self.register_buffer("centre", linalg.quantile(points, 0.5))
        spread = linalg.quantile((points - self.centre).abs(), 0.7)
        # Halfway to whitening: small components become visible without drowning the large ones.
        self.register_buffer("spread", (spread * spread.mean()).sqrt().clamp(min=1e-12))
        self.network = nn.Sequential(
            nn.Linear(points.shape[1], 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 1)
        ).to(points.device)
        num_steps = min(600, 50 + len(points) // 20)
        optimizer = torch.optim.AdamW(self.parameters(), 5e-3, weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, num_steps)
        batches = torch.multinomial(weights.cpu(), num_steps * 256, replacement=True).to(points.device)
        with torch.enable_grad():
            for batch in batches.split(256):
                optimizer.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(self(points[batch]), real_share[batch]).backward()
                optimizer.step()
                schedule.step()

    def forward(self, points: Tensor) -> Tensor:
        logits: Tensor = self.network(((points.float() - self.centre) / self.spread).clamp(-10, 10))
        return logits[:, 0]


class NeighbourVote(nn.Module):
    """The real side's share of the weight among the √n/2 nearest rows."""

    targets: Tensor
    weights: Tensor
    real_weights: Tensor

    def __init__(self, points: Tensor, real_share: Tensor, weights: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("targets", linalg.as_targets(points, torch.promote_types(dtype, torch.float32)))
        self.register_buffer("weights", weights)
        self.register_buffer("real_weights", weights * real_share)
        self.num_neighbours = max(1, round(len(points) ** 0.5 / 2))

    def forward(self, points: Tensor) -> Tensor:
        squares = linalg.as_queries(points, self.targets.dtype) @ self.targets
        neighbours = squares.topk(self.num_neighbours, largest=False).indices
        return self.real_weights[neighbours].sum(1) / self.weights[neighbours].sum(1)


@dataclass(frozen=True)
class _Run:
    seed: int
    scorers: list[nn.Module]
    edges: list[Tensor]

    def predict(self, points: Rows, keys: Keys) -> Integers:
        cells, folds = np.empty(len(points), np.int64), _folds(keys, self.seed)
        for fold, (scorer, edges) in enumerate(zip(self.scorers, self.edges, strict=True)):
            positions = np.flatnonzero(folds == fold)
            if len(positions):
                scores = Rows([points.take(positions)]).map(scorer.to(points.first.device), _BLOCK)
                cells[positions] = torch.bucketize(scores, edges.to(scores.device)).cpu().numpy()
        return cells


@dataclass(frozen=True)
class Bins:
    """The fitted scorers and bin edges of every run and fold."""

    num_cells: int
    runs: list[_Run]

    def predict(self, points: Rows, keys: Keys) -> Integers:
        return np.stack([run.predict(points, keys) for run in self.runs])


@dataclass(frozen=True)
class ScoreBins(GeometricQuantizer):
    """Cross-fits a `scorer`, which is built from points, their real shares and their weights."""

    is_blind = False
    scorer: Callable[[Tensor, Tensor, Tensor, torch.dtype], nn.Module]

    def rows_needed(self, num_cells: int) -> int:
        return max(32768, 4 * num_cells)

    def draw(self, points: Tensor, sample: Sample, plan: Plan, dtype: torch.dtype) -> Bins:
        device = points.device
        # Both sides get the same total weight, however unequal their sizes.
        balanced = sample.set_weights / sample.set_weights.sum(1, keepdims=True).clip(min=1e-9)
        real, fake = torch.from_numpy(balanced).to(device, torch.float32)
        levels = torch.arange(1, plan.num_cells, device=device) / plan.num_cells
        runs = []
        for seed in np.random.SeedSequence(plan.seed).generate_state(plan.num_runs).tolist():
            run, folds = _Run(seed, [], []), torch.from_numpy(_folds(sample.keys, seed)).to(device)
            for fold in range(_NUM_FOLDS):
                seen = folds != fold
                # Only a handful of distinct rows can leave either part empty.
                seen, unseen = (part if part.any() else ~part for part in (seen, ~seen))
                with seeded(device, seed, fold):
                    scorer = self.scorer(points[seen], (real / (real + fake))[seen], (real + fake)[seen], dtype)
                scores = Rows([points[unseen]]).map(scorer, _BLOCK).sort().values
                run.scorers.append(scorer)
                run.edges.append(scores[(levels * len(scores)).long()])
            runs.append(run)
        return Bins(plan.num_cells, runs)


def _folds(keys: Keys, seed: int) -> Integers:
    return (priorities(keys, seed) % np.uint64(_NUM_FOLDS)).astype(np.int64)
