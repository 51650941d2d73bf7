"""Metrics inside a module under `torch.compile`."""

import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torchmetrics import MetricCollection

from tests.helpers.kinds import FI
from tests.helpers.tiny_models import vision_model
from tests.helpers.trainers import QUIET, loader
from torchmetrics_frontier import MAUVE, FrontierIntegral
from torchmetrics_frontier.extractors import ImageFeatures


class Graphs(list):
    """A backend that notes the operations of each graph that it is given."""

    def __call__(self, graph, _):
        self.append([node.name for node in graph.graph.nodes if node.op.startswith("call")])
        return graph


@pytest.fixture
def graphs():
    torch.compiler.reset()
    yield Graphs()
    torch.compiler.reset()


def test_nothing_in_a_metric_or_its_function_is_traced(kind, graphs):
    metric, data = kind.make(), kind.data(120)

    @torch.compile(backend=graphs)
    def step(first, second):
        kind.feed(metric.update, first.neg(), second)

    @torch.compile(backend=graphs)
    def finish(first, second):
        values = metric.compute(), metric.report().value, kind.function(first, second, **kind.options)
        metric.reset()
        return values

    for first, second in zip(*(side.split(10) for side in data), strict=True):
        step(-first, second)
    assert list(map(float, finish(*data))) == pytest.approx([kind.expected(*data)] * 3)
    assert graphs == [["neg"]]


@pytest.mark.parametrize("collects", [False, True])
def test_a_compiled_lightning_module_logs_the_value(graphs, collects):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            metric = FrontierIntegral(nn.Tanh())
            self.metrics = MetricCollection({"fi": metric, "mauve": MAUVE(metric.feature)}) if collects else metric

        def validation_step(self, batch, _):
            self.metrics.update(batch[0], real=True)
            self.metrics.update(batch[1].neg(), real=False)
            self.log_dict(self.metrics if collects else {"fi": self.metrics})

    real, fake = FI.data()
    (logged,) = pl.Trainer(**QUIET).validate(torch.compile(Model(), backend=graphs), loader(real, -fake), verbose=False)
    assert logged["fi"] == pytest.approx(FI.expected(real.tanh(), fake.tanh()), abs=1e-5)
    assert {name for graph in graphs for name in graph} <= {"neg", "empty", "tensor"}


def test_an_extractor_compiles_its_model_if_asked_and_only_then(graphs, tmp_path, monkeypatch):
    images, folder, compile = torch.rand(40, 3, 20, 20), vision_model("vit", tmp_path), torch.compile
    expected = compile(ImageFeatures(folder), backend=graphs)(images)
    assert not graphs
    monkeypatch.setattr(torch, "compile", lambda function: compile(function, backend=graphs))
    metric = FrontierIntegral(ImageFeatures(folder, compile=True))
    for _ in range(3):
        metric.update(images, real=True)
    torch.testing.assert_close(torch.cat(metric.metric_state["real"]), expected.repeat(3, 1))
    assert len(graphs) == 2  # for full batches, and for any size
