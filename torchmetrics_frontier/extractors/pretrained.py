"""Loads a frozen model through transformers."""

import os
from typing import Any

import torch

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.exceptions import needs_extra
from torchmetrics_frontier._runtime.isolation import seeded

ModelName = str | os.PathLike[str]


def load_model(name: ModelName) -> tuple[Any, set[str]]:
    """The model in float32 and eval mode, and the names of the weights that its checkpoint lacks."""
    with needs_extra("models"):
        from transformers import AutoModel
    with seeded(CPU, 0):
        model, loading = AutoModel.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    return model.eval().requires_grad_(False), set(loading["missing_keys"])
