"""Modules that record how they are used."""

from torch import nn

from tests.helpers.kinds import normal


class Extractor(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        self.weight, self.dropout, self.calls = nn.Parameter(normal(6, 5, seed=seed)), nn.Dropout(), 0

    def forward(self, batch):
        self.calls += 1
        return self.dropout(batch @ self.weight)
