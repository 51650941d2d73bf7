"""A small network, which finds the shapes that moments miss."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding
from torch.optim.adamw import adamw

from torchmetrics_frontier.quantizers.learned.geometry import Views
from torchmetrics_frontier.quantizers.learned.task import Task

#: Each network leaves out two of the folds. They train side by side, as one batched product for each layer.
_NUM_NETWORKS = 5
_NUM_COMPONENTS = 64
_MAX_BATCH_SIZE = 256
#: About six passes over the rows.
_ROWS_PER_STEP = 50
_LEARNING_RATE = 0.02
#: AdamW's usual settings, with a strong decay.
_ADAMW: dict[str, Any] = {"weight_decay": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_ADAMW |= {"fused": True, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class Network:
    """The logits of two hidden layers on the leading components and on the columns, if it has scales for those."""

    component_scales: Tensor
    column_scales: Tensor
    layers: list[tuple[Tensor, Tensor]]

    def __call__(self, views: Views, folds: Tensor) -> Tensor:
        inputs, scores = self.inputs(views), views.leading.new_empty(len(folds))
        for index in range(_NUM_NETWORKS):
            is_left_out = folds % _NUM_NETWORKS == index
            scores[is_left_out] = self.activations(inputs[is_left_out][None], slice(index, index + 1))[-1][0, 0]
        return scores[:, None]

    def inputs(self, views: Views) -> Tensor:
        components = (views.leading[:, :_NUM_COMPONENTS] * self.component_scales).clamp(-10, 10)
        return torch.cat(
            [components, views.columns[:, : len(self.column_scales)] * self.column_scales, views.with_conditions], 1
        )

    def activations(self, inputs: Tensor, networks: slice = slice(None)) -> list[Tensor]:
        """From the inputs to the logits, each in shape (networks, units, rows)."""
        values = [inputs.mT]
        # Unlike smooth activations, a ReLU rounds alike for any number of threads.
        for weight, bias in self.layers[:-1]:
            values.append(torch.baddbmm(bias[networks], weight[networks], values[-1]).relu_())
        weight, bias = self.layers[-1]
        return [*values, torch.baddbmm(bias[networks], weight[networks], values[-1])]

    def gradients(self, inputs: Tensor, real_shares: Tensor) -> list[Tensor]:
        """Of the mean cross-entropy, for each weight and bias. On such small layers autograd is a third slower."""
        *values, logits = self.activations(inputs)
        errors, gradients = (logits.sigmoid() - real_shares[:, None]) / real_shares.numel(), list[Tensor]()
        for depth in reversed(range(len(self.layers))):
            gradients[:0] = errors @ values[depth].mT, errors.sum(2, keepdim=True)
            if depth:
                errors = (self.layers[depth][0].mT.contiguous() @ errors).mul_(values[depth].sign())
        return gradients


@dataclass(frozen=True)
class NetworkLearner:
    hidden: int
    max_steps: int
    sees_columns: bool

    def __call__(self, task: Task) -> Network:
        # Halfway to whitening: small components become visible without drowning the large ones.
        deviations = task.geometry.variances[:_NUM_COMPONENTS].sqrt()
        # Together the columns weigh as much as the components.
        weights = task.geometry.columns.weights
        column_scales = (len(deviations) / len(weights)) ** 0.5 / weights if self.sees_columns else weights[:0]
        network = Network((deviations * deviations.mean()).rsqrt(), column_scales, [])
        inputs = network.inputs(task.views)
        widths = pairwise((inputs.shape[1], self.hidden, self.hidden, 1))
        network = replace(network, layers=[_layer(*pair, task) for pair in widths])

        num_steps = min(self.max_steps, 10 + len(inputs) // _ROWS_PER_STEP)
        parameters = [parameter for layer in network.layers for parameter in layer]
        # The steps are so small that an optimizer object would add a good part to their time.
        means, squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
        counts, real_shares = [inputs.new_zeros(()) for _ in parameters], task.real / task.weights
        for step, batch in enumerate(_batches(task, num_steps)):
            gradients = network.gradients(embedding(batch, inputs), real_shares.take(batch))
            rate = _LEARNING_RATE * min(0.1 + step / 10, 1 - step / num_steps)
            adamw(parameters, gradients, means, squares, [], counts, lr=rate, **_ADAMW)
        return network


def _layer(inputs: int, outputs: int, task: Task) -> tuple[Tensor, Tensor]:
    values = torch.rand(_NUM_NETWORKS, inputs + 1, outputs, generator=task.generator, device="cpu").to(task.real)
    values = (2 * values - 1) / inputs**0.5
    return values[:, 1:].mT.contiguous(), values[:, :1].mT.contiguous()


def _batches(task: Task, num_steps: int) -> Tensor:
    """Rows in shape (steps, networks, batch). Each comes up as often as its weight says, in a random order."""
    size = min(_MAX_BATCH_SIZE, len(task.folds) // 4)
    may_see = task.folds.cpu() % _NUM_NETWORKS != torch.arange(_NUM_NETWORKS, device="cpu")[:, None]
    totals, count = (task.weights.cpu() * may_see).double().cumsum(1), num_steps * size
    draws = torch.searchsorted(totals, (torch.arange(count, device="cpu") + 0.5) / count * totals[:, -1:])
    draws = draws[:, torch.randperm(count, generator=task.generator, device="cpu")]
    return draws.view(_NUM_NETWORKS, num_steps, size).transpose(0, 1).to(task.folds.device)
