"""FD, KID, PRDC and the metrics of other packages, in `compare`, the callback and the shell."""

import json
from unittest import mock

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torchmetrics import MeanMetric, Metric
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from tests.helpers.kinds import normal, noted
from tests.helpers.trainers import loader, plain_model, trainer_with
from torchmetrics_frontier import FrontierIntegral, compare, functional
from torchmetrics_frontier.callbacks import FrontierCallback
from torchmetrics_frontier.metrics.guests import FrechetDistance, KernelDistance

pytestmark = pytest.mark.filterwarnings("ignore:.*will save all extracted features")
REAL, FAKE = normal(400, 12), 1.2 * normal(400, 12, seed=1) + 0.3
NAMES = ["fi", "fd", "kid", "prdc"]


def fid_on(network, width=12):
    network.num_features = width
    return FrechetInceptionDistance(network)


def result_of(metric, real=REAL, fake=FAKE):
    metric.update(real, real=True)
    metric.update(fake, real=False)
    return metric.compute()


class MeanGap(Metric):
    higher_is_better = False

    def __init__(self):
        super().__init__()
        self.add_state("gap", torch.zeros(()), "sum")

    def update(self, x, real):
        self.gap += x.mean(1).sum() * (-1 if real else 1)

    def compute(self):
        return self.gap / 400


def test_all_four_come_from_one_extraction_and_equal_their_sources():
    feature, state = mock.Mock(side_effect=torch.tanh), torch.get_rng_state()
    reports = compare(REAL, {"a": FAKE}, feature=feature, metrics=NAMES, batch_size=400).reports["a"]
    assert (feature.call_count, state.equal(torch.get_rng_state())) == (2, True)
    assert reports["fd"].value == pytest.approx(float(result_of(fid_on(nn.Tanh()))), rel=1e-5)
    kid = result_of(KernelInceptionDistance(nn.Tanh(), subset_size=400))[0]
    assert reports["kid"].value == pytest.approx(float(kid), rel=1e-3)
    assert reports["prdc"].value == functional.prdc(REAL.tanh(), FAKE.tanh())


def test_kid_draws_subsets_of_many_rows():
    real, fake = normal(1200, 4), normal(1100, 4, seed=1) + 0.5
    report = compare(real, {"a": fake}, metrics="kid").reports["a"]["kid"]
    mean, spread = result_of(KernelInceptionDistance(nn.Identity()), real, fake)
    assert (report.value, report.spread) == pytest.approx((float(mean), float(spread)), abs=float(spread) / 2)


def test_a_large_offset_leaves_fd_alone():
    far = compare(REAL.double() + 1.7e9, {"a": FAKE.double() + 1.7e9}, metrics="fd").reports["a"]["fd"]
    assert far.value == pytest.approx(float(result_of(fid_on(nn.Identity()))), rel=1e-4)


@pytest.mark.parametrize("cls", [FrechetDistance, KernelDistance])
def test_ranks_give_the_value_of_one(ranks, cls):
    size = ranks.size

    def task(rank):
        return float(result_of(cls(), REAL.tensor_split([0, 150][1 - size :])[rank], FAKE[rank::size]))

    assert ranks.run(task) == pytest.approx([float(result_of(cls()))] * ranks.size, rel=1e-5)


def test_another_metric_gets_the_rows_unless_it_has_a_network():
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(12, 5)), (40 * REAL).byte().view(-1, 3, 2, 2)
    network.register_forward_pre_hook(lambda _, inputs: inputs[0] / 255 if inputs[0].dtype == torch.uint8 else None)
    metrics = {"gap": MeanGap(), "fid": fid_on(network, 5)}
    table = compare(images, {"a": images // 2}, feature=lambda batch: batch.flatten(1) / 2, metrics=metrics)
    assert not any(metric.update_called for metric in metrics.values())
    assert table.reports["a"]["gap"].value == pytest.approx(((images // 2) / 2 - images / 2).mean().item(), rel=1e-4)
    assert table.reports["a"]["fid"].value == pytest.approx(
        float(result_of(metrics["fid"], images, images // 2)), rel=1e-3
    )


@pytest.mark.parametrize(
    ("metrics", "rows", "message"),
    [
        (["fid"], REAL, "must be one of 'fi'"),
        (["prdc", "fi"], REAL, "four values"),
        (MeanMetric(), REAL, r"update\(x, real\)"),
        ("fd", normal(12, 9000), "8,192 columns"),
        ("kid", torch.arange(50), "category labels"),
    ],
)
def test_mistakes_are_refused(metrics, rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(rows, {"a": rows}, metrics=metrics)


def test_a_diverged_model_has_nan_in_each():
    table, _ = noted(lambda: compare(REAL, {"nan": FAKE / 0, "huge": FAKE * 1e15}, metrics=["kid", "fd", "prdc"]))
    assert table.to_pandas().loc["nan"].drop("remark").isna().all()
    assert ("not finite" in table.causes["nan"], "kid gives" in table.causes["huge"]) == (True, True)


def test_the_callback_logs_them_from_one_extraction():
    feature, fakes = mock.Mock(side_effect=torch.tanh), iter(FAKE.split(64))
    callback = FrontierCallback(lambda *_: next(fakes), [*NAMES, MeanGap()], feature=feature)
    (logged,) = trainer_with(pl, callback).validate(plain_model(pl), loader(REAL), verbose=False)
    assert feature.call_count == 14
    row = compare(REAL, {"a": FAKE}, feature=torch.tanh, metrics=[*NAMES, MeanGap()]).to_pandas().loc["a"]
    expected = {name: row[name.removeprefix("prdc_")] for name in ("fi", "fd", "kid", "meangap", "prdc_recall")}
    assert {name: logged[f"val/{name}"] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_the_callbacks_feature_never_passes_a_metric_by():
    with pytest.raises(ValueError, match="Give them to the objects"):
        FrontierCallback(print, ["fd", FrontierIntegral()], feature=torch.tanh)


def test_the_shell_has_them(shell):
    np.save("real.npy", REAL)
    np.save("fake.npy", FAKE)
    output = shell("compare real.npy fake.npy --metrics fd kid prdc --json -")[1]
    assert json.loads(output)["reports"] == compare(REAL, {"fake.npy": FAKE}, metrics=NAMES[1:]).to_dict()["reports"]
