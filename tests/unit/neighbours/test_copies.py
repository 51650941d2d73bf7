"""The share of fakes that copy the training set."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from scipy.spatial import KDTree
from torch.utils.data import DataLoader, TensorDataset

from tests.helpers.copies import HELD_OUT, NEW, WIDE_TRAIN, report_of
from tests.helpers.kinds import COPIES, FI, TRAIN, normal, noted
from tests.helpers.shell import value_in
from tests.helpers.trainers import in_group, loader, plain_model
from torchmetrics_frontier import CopyRate, FrontierIntegral, compare, plotting
from torchmetrics_frontier import functional as F
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.callbacks import FrontierCallback
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import prepare
from torchmetrics_frontier.neighbours.search import Pool, Search


@pytest.mark.parametrize(("step", "noise"), [(1e4, 0.0), (1e4, 0.01), (1e12, 0.0)])
def test_copies_are_found_beside_a_column_of_a_few_large_values(step, noise):
    table = torch.cat([step * (torch.arange(3000) % 4)[:, None], normal(3000, 7)], 1)
    train, held_out, new = table.split([2000, 500, 500])
    assert report_of(train[:500] + noise * normal(500, 8, seed=1), train, held_out).value == 1
    assert report_of(new, train, held_out).value < 0.05


def test_copies_are_found_among_fakes_that_have_diverged():
    fake = torch.cat([WIDE_TRAIN[:100] + 0.1 * NEW[:100], 1e4 + NEW[100:]])
    assert report_of(fake).value == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e4)])
def test_the_search_is_exact(scale, offset):
    train, held_out, queries = (rows * scale + offset for rows in normal(6200, 5).split([4100, 900, 1200]))
    world = World(train.device)
    sets = prepare({"train": Rows(train.split(700)), "real": Rows([held_out])}, world)
    search = Search.of(Pool.of(sets, world), sets, world)
    found = torch.cat([rows for _, rows in search.rows_at(search.nearest(queries, 8))])
    expected, _ = KDTree(torch.cat([train, held_out]).double()).query(queries.double(), 8)
    assert (found.double() - queries[:, None]).norm(dim=2).numpy() == pytest.approx(expected, rel=1e-3)


def test_a_collapse_onto_one_training_row_counts_every_copy():
    report = report_of(torch.cat([WIDE_TRAIN[7].expand(200, -1), NEW[:300]]))
    assert (report.value, report.closest_pairs[0]) == (pytest.approx(0.4), ((0, 0), 7, 0, 0))


@pytest.mark.parametrize("rounding", [0, 1e-6])
def test_rows_that_both_sets_share_are_reported_and_are_no_copies(rounding):
    held_out = torch.cat([HELD_OUT, WIDE_TRAIN[:200] + rounding * normal(200, 32)])
    report = report_of(torch.cat([WIDE_TRAIN[100:250], NEW[:350]]), held_out=held_out)
    assert (report.value, report.num_shared) == (pytest.approx(0.1), 200)
    assert min(pair.train for pair in report.closest_pairs) >= 200
    assert "200 held-out rows are training rows too" in str(report)


def test_a_held_out_set_that_is_not_held_out_gives_nan():
    report, (note,) = noted(lambda: report_of(NEW, held_out=WIDE_TRAIN[:500]))
    assert np.isnan(report.value)
    assert "500 of the 500 held-out rows are training rows too" in note


def test_labels_and_other_widths_are_refused():
    with pytest.raises(ValueError, match="category labels"):
        F.copy_rate(torch.arange(50), torch.arange(50), train=torch.arange(50))
    with pytest.raises(ValueError, match="`train` has rows of width 6"):
        F.copy_rate(HELD_OUT, NEW, train=TRAIN)


def test_the_closest_pairs_are_shown_side_by_side():
    train, fake = WIDE_TRAIN.view(-1, 1, 4, 8), NEW.view(-1, 1, 4, 8).clone()
    fake[[40, 3]] = train[[2999, 11]] + torch.tensor([0.01, 0.1]).view(2, 1, 1, 1)
    report = report_of(fake, TensorDataset(train))
    assert [(pair.fake.position, pair.train) for pair in report.closest_pairs[:2]] == [(40, 2999), (3, 11)]
    assert report.closest_pairs[0].distance == pytest.approx(0.01 * 32**0.5, rel=1e-3)
    _, axes = plotting.plot_copies(report, TensorDataset(train), fake)
    assert np.allclose(axes[0, 1].images[0].get_array(), axes[1, 1].images[0].get_array(), atol=1e-5)


def test_a_new_feature_is_applied_to_the_training_set():
    metric = CopyRate(TRAIN)
    COPIES.feed(metric.update, normal(*TRAIN.shape, seed=5), TRAIN[:100])
    assert metric.compute() > 0.9
    metric.feature = torch.neg
    assert metric.compute() < 0.1


def test_the_training_set_is_extracted_once():
    calls = []
    metric = CopyRate(iter(TRAIN.split(100)), lambda batch: calls.append(1) or batch.tanh())
    for seed in range(2):
        FI.feed(metric.update, *COPIES.data(seed=seed))
        assert metric.clone().compute() == COPIES.expected(*COPIES.data(seed=seed), feature=torch.tanh)
        metric.reset()
    assert len(calls) == 5 + 2 * 2


@pytest.mark.parametrize("kind", ["whole", "loader", "iterator", "own shards", "own datasets", "own loaders"])
def test_ranks_split_the_training_set_and_agree_on_the_pairs(groups, kind):
    held_out, fake = COPIES.data()

    def task(rank):
        own = TRAIN.chunk(2)[rank]
        train = {
            "whole": TRAIN,
            "loader": DataLoader(TRAIN, 64),
            "iterator": iter(TRAIN.split(64)),
            "own shards": own,
            "own datasets": TensorDataset(own),
            "own loaders": DataLoader(own, 64),
        }[kind]
        metric = COPIES.fed(held_out[rank::2], fake[rank::2], train=train)
        return metric.report(), len(metric.training_set._rows)

    alone = COPIES.fed(held_out, fake).report()
    for report, num_held in groups[2].run(task):
        assert (report.value, report.stderr, report.num_train, num_held) == (alone.value, alone.stderr, 500, 250)
        pairs = [(rank + 2 * position, train) for (rank, position), train, *_ in report.closest_pairs]
        assert pairs == [(pair.fake.position, pair.train) for pair in alone.closest_pairs]


def test_the_checkpoint_is_from_before_the_model_began_to_copy(groups, tmp_path):
    def sample(model, n):
        if model.current_epoch >= 2:
            return WIDE_TRAIN[torch.randint(3000, (n,))] + 0.05 * torch.randn(n, 32)
        return torch.randn(n, 32) + [0.4, 0.2][model.current_epoch]

    def task(rank):
        checkpoints = [
            pl.callbacks.ModelCheckpoint(tmp_path / m, "{epoch}", f"val/{m}") for m in ("fi", "fi_and_copies")
        ]
        callbacks = [FrontierCallback(sample, [FrontierIntegral(), CopyRate(WIDE_TRAIN)]), *checkpoints]
        _, trainer = in_group(
            "pytorch_lightning", rank, 2, callbacks=callbacks, max_epochs=4, enable_checkpointing=True
        )
        trainer.fit(plain_model(pl), loader(HELD_OUT), loader(HELD_OUT))
        return [int(checkpoint.best_model_path[-6]) for checkpoint in checkpoints], float(
            trainer.callback_metrics["val/copy_rate"]
        )

    for (by_fi, by_sum), last_rate in groups[2].run(task):
        assert (by_fi >= 2, by_sum, last_rate) == (True, 1, pytest.approx(1))


def test_compare_and_the_shell_take_the_training_set(shell):
    sets = {"train": WIDE_TRAIN, "val": HELD_OUT, "copier": WIDE_TRAIN[:500], "honest": NEW + 0.2}
    table = compare(HELD_OUT, {name: sets[name] for name in ("copier", "honest")}, train=WIDE_TRAIN)
    assert [table.reports[model]["copy_rate"].value for model in table.ranking] == pytest.approx([0, 1], abs=0.005)
    assert str(table).splitlines()[2].endswith("  copies its training data")
    for name, rows in sets.items():
        np.save(name, rows)
    output = shell("compare val.npy copier.npy honest.npy --train train.npy --json -")[1]
    assert value_in(output, "copier.npy", "copy_rate") == table.reports["copier"]["copy_rate"].value
    assert compare(HELD_OUT, sets, metrics=CopyRate(WIDE_TRAIN)).plot()[0].axes
