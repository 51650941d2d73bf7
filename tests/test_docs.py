"""Runs every Python snippet of the manual. A page's snippets share their names."""

import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader

import torchmetrics_frontier
from tests.test_lightning import Trainable
from torchmetrics_frontier import callbacks, extractors, functional, plotting, reports

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page, needs):
    found = re.findall(r"(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [code for marker, code in found if marker == needs]


class ReadersModel(Trainable, pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.decoder = nn.Sequential(nn.Linear(16, 64), nn.Sigmoid(), nn.Unflatten(1, (1, 8, 8)))

    def sample(self, n):
        return self.decoder(torch.randn(n, 16))

    def validation_step(self, batch, _):
        pass


@pytest.mark.parametrize(
    ("page", "needs"),
    [
        pytest.param(page, needs, id=f"{page.name} {needs}", marks=marks)
        for needs, marks in (("", ()), ("hub", pytest.mark.hub))
        for page in PAGES
        if snippets(page, needs)
    ],
)
def test_snippets_run(page, needs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    batches = DataLoader(torch.rand(12 if needs else 128, 1, 8, 8), 32)
    names = {"model": ReadersModel(), "train_loader": batches, "val_loader": batches}
    for code in snippets(page, needs):
        exec(compile(code, page.name, "exec"), names)
    assert "trainer" not in names or 0 <= names["trainer"].callback_metrics["val/fi"] <= 1


#: The network is real, but its weights are random, and torchvision, which it does not use, is absent.
INCEPTION_SETUP = """
import sys, torch, unittest.mock as mock
for name in ("", ".datasets", ".transforms", ".transforms.functional", ".models"):
    sys.modules["torchvision" + name] = mock.MagicMock(CIFAR10=object, CIFAR100=object, STL10=object)
from torch_fidelity import feature_extractor_inceptionv3 as inception
inception.load_state_dict_from_url = mock.Mock()
inception.FeatureExtractorInceptionV3.load_state_dict = mock.Mock()
for name in [name for name in sys.modules if name.startswith("torchvision")]:
    del sys.modules[name]
"""


@pytest.mark.hub
def test_the_inception_snippet_runs(tmp_path):
    subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", tmp_path, "torch-fidelity"])
    (code,) = snippets(ROOT / "docs/features.md", "inception")
    program = f"{INCEPTION_SETUP}{code}print(tuple(metric.metric_state['real'][0].shape))"
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert output.strip() == b"(2, 2048)"


def test_links_resolve():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_api_page_names_all_that_is_public_with_true_signatures():
    quoted = re.findall(r"`(\w+)(?:\((.*?)\))?`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    modules = torchmetrics_frontier, functional, reports, extractors, callbacks, plotting
    public = {name: getattr(module, name) for module in modules for name in module.__all__}
    assert public.keys() - {name for name, _ in quoted} == set()
    for name, listed in quoted:
        if name in public and listed:
            parameters = inspect.signature(public[name]).parameters
            for argument, _ in re.findall(r"(?:^|, )([a-z_]+)(=|,|$)", listed.replace(", ", ",, ")):
                assert argument in parameters, f"{name} has no {argument}"


@pytest.mark.parametrize("cls", [reports.FrontierIntegralReport, reports.GILBOReport, reports.Cell])
def test_the_api_page_names_every_field_of_the_reports(cls):
    section = (ROOT / "docs/api.md").read_text(encoding="utf-8").partition("## Reports")[2]
    assert {field.name for field in dataclasses.fields(cls)} <= set(re.findall(r"`(\w+)`", section))
