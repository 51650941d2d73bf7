"""64-bit keys of row contents. They pick and order samples, so results do not depend on the order of the rows."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.rows import Rows

Keys = NDArray[np.uint64]


def scramble(values: Keys) -> Keys:
    """A bijection in which every input bit moves every output bit (the SplitMix64 finalizer)."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def priorities(keys: Keys, seed: int) -> Keys:
    """A random order of the keys that depends on `seed`."""
    return scramble(keys ^ scramble(np.array([seed], np.uint64)))


def fingerprint(rows: Rows) -> tuple[Keys, int]:
    """The key of each row, and the number of rows that are not finite. Waits for the device once."""
    if not rows:
        return np.empty(0, np.uint64), 0
    if not rows.first.is_floating_point():
        return scramble(rows.as_tensor().cpu().numpy().view(np.uint64)), 0

    width, device = rows.width, rows.device
    size = min(len(rows), 2 * block_size(width, device))
    weights = _weights((width + 1) // 2, device)
    values = torch.zeros(size, 2 * len(weights), dtype=torch.float32, device=device)
    mixed = torch.empty(size, len(weights), dtype=torch.int64, device=device)
    sums = torch.empty(len(rows), dtype=torch.int64, device=device)
    totals = torch.empty(len(rows), dtype=torch.float32, device=device)

    for block, block_sums, block_totals in zip(rows.blocks(size), sums.split(size), totals.split(size), strict=True):
        count = len(block)
        torch.add(block, 0.0, out=values[:count, :width])  # turns -0.0 into 0.0
        torch.sum(values[:count], 1, out=block_totals)
        _weighted_sums(values[:count].view(torch.int64), weights, mixed[:count], block_sums)

    keys, finite_total = torch.stack([sums, totals.isfinite().long()]).cpu().numpy()
    # A total can also overflow, so it only tells when to look closely.
    non_finite = 0 if finite_total.all() else int(rows.map(_is_not_finite, size).sum())
    return scramble(keys.view(np.uint64)), non_finite


def wide_keys(blocks: Iterable[Tensor]) -> Keys:
    """The key of each row of some flat blocks, from all the digits that float64 holds."""
    sums, weights = [], None
    for block in blocks:
        words = (block.double() + 0.0).contiguous().view(torch.int64)
        weights = _weights(words.shape[1], words.device) if weights is None else weights
        sums.append(_weighted_sums(words, weights))
    return scramble(torch.cat(sums).cpu().numpy().view(np.uint64))


def _weights(count: int, device: torch.device) -> Tensor:
    factors = scramble(np.arange(count, dtype=np.uint64)) | np.uint64(1)
    return torch.from_numpy(factors.view(np.int64)).to(device)


def _weighted_sums(words: Tensor, weights: Tensor, scratch: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    # Without the shift, flipping two signs would leave the weighted sum unchanged.
    shifted = torch.bitwise_right_shift(words, 29, out=scratch)
    return torch.sum(shifted.bitwise_xor_(words).mul_(weights), 1, out=out)


def _is_not_finite(block: Tensor) -> Tensor:
    return ~block.isfinite().all(1)


def is_new(keys: Keys) -> NDArray[np.bool_]:
    """Which keys differ from the one before them."""
    return np.concatenate([np.ones(min(1, len(keys)), np.bool_), keys[1:] != keys[:-1]])


def occurrences(keys: Keys) -> NDArray[np.int64]:
    """For each key, how often it has come before."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def find(sorted_keys: Keys, keys: Keys) -> NDArray[np.int64]:
    """The index of each of `keys` among `sorted_keys`, or `len(sorted_keys)` where it is absent."""
    order, index = np.argsort(keys), np.empty(len(keys), np.int64)
    index[order] = np.searchsorted(sorted_keys, keys[order])  # in order, the search is several times as fast
    return np.where(np.append(sorted_keys, np.uint64(0))[index] == keys, index, len(sorted_keys))
