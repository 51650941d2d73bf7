"""`Features` that hold conditions, wherever samples are taken."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torchmetrics import MetricCollection

from tests import ROOT
from tests.helpers.kinds import FI, normal
from tests.helpers.trainers import loader, plain_model, trainer_with
from torchmetrics_frontier import MAUVE, Features, FrontierIntegral, compare, functional
from torchmetrics_frontier.callbacks import FrontierCallback

LABELS = torch.arange(300) % 3
REAL, FAKE = normal(300, 4) + 3 * LABELS[:, None], normal(300, 4, seed=1) + 3 * LABELS.roll(1)[:, None]
CONDITIONS = {"labels": LABELS, "vectors": LABELS[:, None] + 0.1 * normal(300, 2, seed=2)}


@pytest.mark.parametrize("kind", CONDITIONS)
def test_they_reach_every_interface_through_a_file(kind, tmp_path):
    condition = CONDITIONS[kind]
    expected = FI.expected(REAL, FAKE, real_condition=condition, fake_condition=condition)
    assert expected > 0.3
    Features(REAL, condition=condition).save(tmp_path / "real.npz")
    real, fake = Features.load(tmp_path / "real.npz"), Features.extract(FAKE, condition=condition)
    assert FI.fed(real, fake).compute() == FI.expected(tmp_path / "real.npz", fake) == expected
    reports = compare(tmp_path / "real.npz", {"a": fake}, metrics=["fi", "mauve", "fd"]).reports["a"]
    assert (reports["fi"].value, reports["mauve"].value) == (expected, functional.mauve(REAL, FAKE))

    fakes, metric = iter(FAKE.split(64)), FrontierIntegral(condition_feature=None if kind == "labels" else torch.clone)
    callback = FrontierCallback(lambda *_: next(fakes), metric, reference=real, condition=lambda batch: batch[1])
    trainer_with(pl, callback).validate(plain_model(pl), loader(REAL, condition), verbose=False)
    assert callback.reports["val/fi"].value == expected


def test_only_some_members_of_a_collection_keep_them():
    collection = MetricCollection({"a": MAUVE(), "b": FrontierIntegral()})
    FI.feed(collection.update, Features(REAL, condition=LABELS), Features(FAKE, condition=LABELS))
    expected = FI.expected(REAL, FAKE, real_condition=LABELS, fake_condition=LABELS)
    assert collection.compute() == {"a": functional.mauve(REAL, FAKE), "b": expected}


def test_a_subset_keeps_each_row_with_its_condition():
    many = Features(torch.cat([REAL + 0.01 * FAKE, FAKE]), condition=torch.cat([LABELS, LABELS.roll(1)]))
    table = compare(
        Features(normal(300, 4, seed=5) + 3 * LABELS[:, None], condition=LABELS), {"a": many, "b": many[:200]}
    )
    assert table.reports["a"]["fi"].value < 0.03


def test_a_side_without_them_is_refused_until_the_other_has_none():
    real = Features(REAL, condition=LABELS)
    with pytest.raises(ValueError, match="`reference` has and `a` has not"):
        compare(real, {"a": FAKE})
    assert FI.expected(real.with_condition(None), FAKE) == FI.expected(REAL, FAKE)
    with pytest.raises(ValueError, match="300 samples and 2 conditions"):
        Features(REAL, condition=[0, 1])


def test_subfolders_are_classes_by_their_names(shell):
    for folder, seeds in (("val", ("real", "out/a", "out/b")), ("swapped", ("out/a", "real"))):
        for name, source in zip(("cat", "dog", "07"), seeds, strict=False):
            shutil.copytree(source, Path(folder, name))
    assert shell("extract val val.npz --model none --classes")[0] == 0
    assert Features.load("val.npz").condition.rows[0] == 7
    status, output, _ = shell("compare val.npz swapped --classes --json - --html page.html")
    classes = json.loads(output)["reports"]["swapped"]["fi"]["classes"]
    assert (status, classes["07"]["value"], classes["cat"]["value"] > 0.05) == (0, 1, True)
    assert "<th>cat</th>" in Path("page.html").read_text(encoding="utf-8")
    assert "--no-classes" in shell("compare val.npz swapped")[2]
    assert shell("compare val.npz out/a --no-classes")[0] == 0
    assert "00000.png is in none" in shell("compare val.npz out/a --classes")[2]


def test_the_saved_format_with_conditions_and_files_opens():
    features = Features.load(ROOT / "tests/data/features_v2_folder.npz")
    names = [features.condition.label_names[label] for label in features.condition.rows.tolist()]
    assert names == [name.split("/")[0] for name, _ in features.listing.files] == ["cat", "cat", "dog", "dog"]
    assert np.array_equal(features.rows.flatten(1)[:, 0] * 255, [0, 1, 2, 3])
