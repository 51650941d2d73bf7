"""Runs every Python snippet of the manual. A page's snippets share their names."""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader

import torchmetrics_frontier
from tests import ROOT
from tests.helpers.trainers import Trainable
from torchmetrics_frontier import callbacks, extractors, functional, plotting, reports

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
#: Its code is that of an example, and runs as one.
TUTORIAL = ROOT / "docs/tutorial.md"


def snippets(page, needs):
    found = re.findall(r"(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [code for marker, code in found if marker == needs]


class ReadersModel(Trainable, pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.decoder = nn.Sequential(nn.Linear(16, 64), nn.Sigmoid(), nn.Unflatten(1, (1, 8, 8)))

    def sample(self, n):
        return self.decoder(torch.randn(n, 16, device=self.device))

    def validation_step(self, batch, _):
        pass


def texts():
    counted = [f"There were {count} of them." for count in range(120)]
    return {"human_texts": counted[::2], "sampled_texts": counted[1::2], "greedy_texts": ["and and " * 4] * 60}


def language_model():
    ids = torch.randint(1000, (64, 16))
    items = [{"input_ids": row, "labels": row} for row in ids]
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, pad_token_id=50256))
    return {"language_model": model, "train_texts": items[:16], "val_texts": items[16:]}


def chose_by_fi(_):
    state = json.loads(Path("outputs/trainer/checkpoint-6/trainer_state.json").read_text(encoding="utf-8"))
    return state["best_metric"] == min(entry["eval_fi"] for entry in state["log_history"] if "eval_fi" in entry)


def finds_both_faults(names):
    table = names["table"]
    return table.ranking == ["good", "unrelated", "copies"] and table.findings["unrelated"][0].subject == (
        "age",
        "income",
    )


#: By page and what it needs: the names that it takes as given, and what it says of its result.
INPUTS = {("language-models.md", "hub"): texts, ("hugging-face.md", "hub"): language_model}
CLAIMS = {
    ("language-models.md", "hub"): lambda names: names["table"].best == "sampling",
    ("hugging-face.md", "hub"): chose_by_fi,
    ("tables.md", ""): finds_both_faults,
    ("restoration.md", ""): lambda names: names["metric"].compute() < 0.005,
    ("from-fid.md", ""): lambda names: functional.frontier_integral(names["real"], names["fake"]) > 0.5,
}


@pytest.mark.parametrize(
    ("page", "needs"),
    [
        pytest.param(page, needs, id=f"{page.name} {needs}", marks=marks)
        for needs, marks in (("", ()), ("hub", pytest.mark.hub))
        for page in PAGES
        if snippets(page, needs) and page != TUTORIAL
    ],
)
def test_snippets_run(page, needs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    batches = DataLoader(torch.rand(12 if needs else 128, 1, 8, 8), 32)
    names = {"model": ReadersModel(), "train_loader": batches, "val_loader": batches}
    names |= INPUTS.get((page.name, needs), dict)()
    for code in snippets(page, needs):
        # The pages ask for as many samples as a paper needs.
        exec(compile(code.replace("num_samples=5000", "num_samples=12"), page.name, "exec"), names)
    assert "trainer" not in names or 0 <= names["trainer"].callback_metrics["val/fi"] <= 1
    assert CLAIMS.get((page.name, needs), bool)(names)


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
def test_the_inception_snippets_run(tmp_path):
    subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", tmp_path, "torch-fidelity"])
    (code,) = snippets(ROOT / "docs/features.md", "inception")
    (of_fid,) = snippets(ROOT / "docs/comparing.md", "inception")
    of_fid += "assert list(table.reports['ours']) == ['fd', 'kid']\n"
    program = f"{INCEPTION_SETUP}{of_fid}{code}print(tuple(metric.metric_state['real'][0].shape))"
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert output.strip() == b"(2, 2048)"


def test_links_resolve():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_tutorial_shows_the_code_of_its_script():
    script = (ROOT / "examples/tutorial.py").read_text(encoding="utf-8").split('"""')[2]
    assert "".join(snippets(TUTORIAL, "")).split() == script.split()


@pytest.mark.parametrize("module", [torchmetrics_frontier, functional, reports, extractors, callbacks, plotting])
def test_the_api_pages_cover_all_that_is_public(module):
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    listed = re.findall(r"^::: (\S+)", pages, re.MULTILINE)
    for name in module.__all__:
        if not inspect.ismodule(public := getattr(module, name)):
            assert {module.__name__, f"{module.__name__}.{name}", f"{public.__module__}.{name}"} & set(listed)
            assert public.__doc__


@pytest.mark.parametrize("name", sorted(set(reports.__all__) - {"FittedQuantizer"}))
def test_docstrings_explain_every_field_of_the_reports(name):
    cls = getattr(reports, name)
    fields = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
    explained = re.findall(r"^ +(\w+): ", "".join(base.__doc__ or "" for base in cls.__mro__), re.MULTILINE)
    assert {field for field in fields if not field.startswith("_")} <= set(explained)
