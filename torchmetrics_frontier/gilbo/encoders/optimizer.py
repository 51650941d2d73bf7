"""Adam along the principal axes of each layer's gradient, which needs a fraction of plain Adam's steps."""

from collections.abc import Iterable

import torch
from torch import Tensor

#: A short memory of the gradient suits a run of a few hundred steps.
_BETAS = (0.8, 0.99)
#: The axes are renewed after so many steps, and at each power of two before. Their sums fade by `_MEMORY` each time.
_INTERVAL, _MEMORY = 16, 0.5
#: Finding the axes of a layer with more inputs would take longer than the steps that it saves.
_MOST_INPUTS = 512


class RotatedAdam:
    """AdamW on W·Q for each weight matrix W, where Q holds the eigenvectors of the recent sums of GᵀG.

    This is the one-sided form of SOAP (Vyas et al. 2024). Vectors do not decay, and nothing waits for the device.
    """

    def __init__(self, weights: Iterable[Tensor], learning_rate: float, decay: float) -> None:
        weights = list(weights)
        self.matrices = [weight for weight in weights if weight.ndim == 2 and weight.shape[1] <= _MOST_INPUTS]
        self.rotated = [matrix.detach().clone(memory_format=torch.contiguous_format) for matrix in self.matrices]
        self.axes = [torch.eye(matrix.shape[1], device=matrix.device) for matrix in self.matrices]
        self.sums = [torch.zeros_like(axes) for axes in self.axes]
        stand_ins = dict(zip(self.matrices, self.rotated, strict=True))
        decaying = [stand_ins.get(weight, weight) for weight in weights if weight.ndim > 1]
        self.adam = torch.optim.AdamW(decaying, learning_rate, _BETAS, weight_decay=decay, fused=True)
        self.adam.add_param_group({"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0})
        self.param_groups, self.num_steps = self.adam.param_groups, 0

    def step(self) -> None:
        self.num_steps += 1
        for matrix, rotated, axes, sums in zip(self.matrices, self.rotated, self.axes, self.sums, strict=True):
            assert matrix.grad is not None
            if self.num_steps < _INTERVAL or self.num_steps % 4 == 0:
                sums.addmm_(matrix.grad.T, matrix.grad)
            if self.num_steps % _INTERVAL == 0 or self.num_steps.bit_count() == 1:
                self._turn(matrix, rotated, axes, sums)
            rotated.grad = matrix.grad @ axes
        self.adam.step()
        for matrix, rotated, axes in zip(self.matrices, self.rotated, self.axes, strict=True):
            torch.mm(rotated, axes.T, out=matrix.detach())

    def _turn(self, matrix: Tensor, rotated: Tensor, axes: Tensor, sums: Tensor) -> None:
        """One power step. Both moments turn along, or momentum would meet a tiny second moment and wreck the layer."""
        turned = torch.linalg.qr(torch.addmm((1e-6 * sums.max() + 1e-20) * axes, sums, axes)).Q
        torch.mm(matrix.detach(), turned, out=rotated)
        if state := self.adam.state[rotated]:
            change = axes.T @ turned
            state.update(exp_avg=state["exp_avg"] @ change, exp_avg_sq=state["exp_avg_sq"] @ change.square())
        axes.copy_(turned)
        sums.mul_(_MEMORY)
