"""Saving and loading a metric inside a module."""

import io

import torch
from torch import nn


def saved(metric):
    metric.persistent(True)
    torch.save(nn.ModuleList([metric]).state_dict(), buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


def loaded(metric, state):
    nn.ModuleList([metric]).load_state_dict(state)
    return metric
