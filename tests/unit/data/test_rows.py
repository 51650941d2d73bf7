"""Stored rows against a plain list of the batches that were fed."""

import pickle

import numpy as np
import pytest
import torch

from torchmetrics_frontier import FrontierIntegral
from torchmetrics_frontier.data.hashing import find
from torchmetrics_frontier.data.rows import Rows


def numbered(start, stop):
    return torch.arange(start, stop, dtype=torch.float32)[:, None].repeat(1, 4)


@pytest.mark.parametrize("seed", range(5))
def test_rows_never_change_whichever_of_them_are_extended(seed, monkeypatch):
    monkeypatch.setattr("torchmetrics_frontier.data.rows._MAX_SLAB_BYTES", 1000)
    rng, versions = np.random.default_rng(seed), [(Rows(), torch.empty(0, 4))]
    for step in range(200):
        rows, expected = versions[-1 if rng.random() < 0.9 else rng.integers(len(versions))]
        batch = numbered(100 * step, 100 * step + rng.integers(90)).to(
            rng.choice([torch.float32] * 9 + [torch.float64])
        )
        versions.append((rows.extended(Rows([batch])), torch.cat([expected, batch])))
        batch.zero_()
    for rows, expected in versions[1:]:
        assert len(rows) == len(expected)
        assert not rows or rows.as_tensor().double().equal(expected.double())


def test_many_small_batches_are_held_in_few_blocks_with_a_bounded_reserve(monkeypatch):
    monkeypatch.setattr("torchmetrics_frontier.data.rows._MAX_SLAB_BYTES", 16_000)
    rows = Rows()
    for batch in numbered(0, 5000).split(3):
        rows = rows.extended(Rows([batch]))
        assert sum(held.untyped_storage().nbytes() for held in rows.batches) <= rows.nbytes + 16_000
    assert len(rows.batches) <= 8


def test_the_reserve_is_never_saved():
    metric = FrontierIntegral()
    metric.persistent(True)
    for batch in numbered(0, 300).split(100):
        metric.update(batch, real=True)
    handed_out = [*metric.metric_state["real"], metric.state_dict()["real"]]
    handed_out += pickle.loads(pickle.dumps(metric)).store.streams["real"].rows.batches
    assert all(batch.untyped_storage().nbytes() == batch.nbytes for batch in handed_out)


def test_rows_that_were_fed_in_inference_mode_can_be_added_to_outside_it():
    metric, batches = FrontierIntegral(), numbered(0, 30).split(10)
    with torch.inference_mode():
        for batch in batches[:2]:
            metric.update(batch, real=True)
    metric.update(batches[2], real=True)
    assert torch.cat(metric.metric_state["real"]).equal(numbered(0, 30))


def test_rows_are_taken_in_any_order():
    rows, positions = numbered(0, 9000).view(-1, 2, 2), np.random.default_rng(0).integers(9000, size=7000)
    assert Rows(rows.split([5, 7000, 1995])).take(positions).equal(rows.flatten(1)[positions])


def test_keys_are_found_in_any_order():
    assert find(np.array([2, 5, 9], np.uint64), np.array([9, 0, 2, 9, 10, 5], np.uint64)).tolist() == [2, 3, 0, 2, 3, 1]
