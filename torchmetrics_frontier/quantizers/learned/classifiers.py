"""The experts of the quantizers "classifier" and "knn". They need rows and not sums, so they learn from the sample."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.hashing import Keys, priorities
from torchmetrics_frontier.quantizers.learned.experts import Scorer
from torchmetrics_frontier.quantizers.learned.folds import NUM_FOLDS, Balance, Seats, folds_of
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Reading, Views
from torchmetrics_frontier.quantizers.learned.repeats import are_repeated
from torchmetrics_frontier.quantizers.sampling import Sample

#: Each network leaves out two of the folds. They train side by side, as one batched product for each layer.
_NUM_NETWORKS = 5
_NUM_COMPONENTS, _HIDDEN = 64, 128
#: About six passes over the rows.
_MAX_BATCH_SIZE, _ROWS_PER_STEP, _MAX_STEPS = 256, 50, 600
_LEARNING_RATE, _WEIGHT_DECAY = 0.02, 0.1


class Examples(NamedTuple):
    """The sample's distinct rows as one fold, the fold that each belongs to, and their weights on the two sides."""

    reading: Reading
    folds: Tensor
    weights: Tensor

    @classmethod
    def of(cls, geometry: Geometry, columns: Tensor, sample: Sample, names: Keys, seed: int) -> Examples:
        """Repeated rows weigh next to nothing, since their copies are in every fold."""
        counts, device = sample.counts * ~are_repeated(sample) + 1e-9, columns.device
        weights = torch.from_numpy(counts.T * Balance.of(counts.sum(1), 1.0)[:2]).float().to(device)
        folds = torch.from_numpy(folds_of(priorities(names, seed))).to(device)
        return cls(Reading((columns @ geometry.axes)[None], columns[None, :, :0], columns[None]), folds, weights)


class _FittedAlready(ABC):
    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        return []

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        return self.score

    @abstractmethod
    def score(self, views: Views) -> Tensor: ...


@dataclass(frozen=True)
class Network(_FittedAlready):
    """The logits of two hidden layers on the leading components and on the columns."""

    geometry: Geometry
    layers: list[tuple[Tensor, Tensor]]

    @classmethod
    def train(cls, geometry: Geometry, examples: Examples, generator: torch.Generator) -> Network:
        inputs, pooled = _inputs(geometry, examples.reading)[0], examples.weights.sum(1)
        widths = pairwise((inputs.shape[1], _HIDDEN, _HIDDEN, 1))
        layers = [_layer(*pair, generator, inputs.device) for pair in widths]
        parameters = [parameter.requires_grad_() for layer in layers for parameter in layer]
        optimizer = torch.optim.AdamW(parameters, weight_decay=_WEIGHT_DECAY)
        batches = _batches(examples.folds.cpu(), pooled.cpu(), generator).to(inputs.device)
        for step, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(0.1 + step / 10, 1 - step / len(batches))
            optimizer.zero_grad()
            with torch.enable_grad():
                logits = _logits(layers, embedding(batch, inputs))[..., 0]
                torch.autograd.backward(
                    binary_cross_entropy_with_logits(logits, (examples.weights[:, 0] / pooled)[batch])
                )
            optimizer.step()
        by_fold = torch.arange(NUM_FOLDS, device=inputs.device) % _NUM_NETWORKS
        return cls(geometry, [(weight.detach()[by_fold], bias.detach()[by_fold]) for weight, bias in layers])

    def score(self, views: Views) -> Tensor:
        return _logits(self.layers, _inputs(self.geometry, views.reading))


@dataclass(frozen=True)
class NeighbourVote(_FittedAlready):
    """The log-odds of the sides among the √n/2 nearest rows of other folds, with all columns on one scale."""

    geometry: Geometry
    targets: Tensor
    folds: Tensor
    weights: Tensor

    @classmethod
    def train(cls, geometry: Geometry, examples: Examples, generator: torch.Generator) -> NeighbourVote:
        targets = linalg.as_targets(_on_one_scale(geometry, examples.reading)[0])
        return cls(geometry, targets, examples.folds, examples.weights)

    def score(self, views: Views) -> Tensor:
        count, votes = max(1, round(len(self.folds) ** 0.5 / 2)), []
        for fold, rows in enumerate(_on_one_scale(self.geometry, views.reading)):
            is_own = self.folds == fold
            for queries in linalg.as_queries(rows).split(256):
                nearest = (queries @ self.targets).masked_fill_(is_own, torch.inf).topk(count, largest=False).indices
                votes.append((self.weights[nearest] * ~is_own[nearest, None]).sum(1))
        return -(torch.cat(votes) + 0.5).log().diff().view(NUM_FOLDS, -1, 1)


def _on_one_scale(geometry: Geometry, reading: Reading) -> Tensor:
    assert reading.columns is not None
    return reading.columns / geometry.scaling.spreads.clamp(min=1e-20)


def _inputs(geometry: Geometry, reading: Reading) -> Tensor:
    """Halfway to whitening, small components become visible without drowning the large ones."""
    deviations, columns = geometry.variances[:_NUM_COMPONENTS].sqrt(), _on_one_scale(geometry, reading)
    axes = geometry.mixture.rotation[:_NUM_COMPONENTS].T * (deviations * deviations.mean()).rsqrt()
    # Together the columns weigh as much as the components.
    return torch.cat(
        [(reading.coordinates @ axes).clamp(-10, 10), columns * (len(deviations) / columns.shape[2]) ** 0.5], 2
    )


def _logits(layers: list[tuple[Tensor, Tensor]], values: Tensor) -> Tensor:
    # Unlike smooth activations, a ReLU rounds alike for any number of threads.
    for weight, bias in layers[:-1]:
        values = torch.baddbmm(bias, values, weight).relu()
    return torch.baddbmm(layers[-1][1], values, layers[-1][0])


def _layer(inputs: int, outputs: int, generator: torch.Generator, device: torch.device) -> tuple[Tensor, Tensor]:
    values = torch.rand(_NUM_NETWORKS, inputs + 1, outputs, generator=generator, device="cpu").to(device)
    values = (2 * values - 1) / inputs**0.5
    return values[:, 1:].clone(), values[:, :1].clone()


def _batches(folds: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
    """Rows in shape (steps, networks, batch). Each comes up as often as its weight says, in a random order."""
    size, num_steps = min(_MAX_BATCH_SIZE, 1 + len(folds) // 4), min(_MAX_STEPS, 10 + len(folds) // _ROWS_PER_STEP)
    may_see = folds % _NUM_NETWORKS != torch.arange(_NUM_NETWORKS, device="cpu")[:, None]
    totals, count = (weights * may_see).double().cumsum(1), num_steps * size
    draws = torch.searchsorted(totals, (torch.arange(count, device="cpu") + 0.5) / count * totals[:, -1:])
    draws = draws[:, torch.randperm(count, generator=generator, device="cpu")]
    return draws.view(_NUM_NETWORKS, num_steps, size).transpose(0, 1)
