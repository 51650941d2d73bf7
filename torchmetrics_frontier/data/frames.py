"""Brings the rows of all ranks into one frame: one order of columns, one precision, and float32 without loss.

float32 keeps seven digits. A column of timestamps differs only beyond those, so it is measured from its median.
The columns of a table are put on one scale.
All sets are also rounded as the coarsest one has been.

Rounded values recur, which would give a perfect model away unless the other side is rounded too. Half precision is
stored as float32, and users cast it too, so only the values can tell.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.hashing import wide_keys
from torchmetrics_frontier.data.layout import BYTES, Layout, common_layout
from torchmetrics_frontier.data.rows import Floats, Integers, Rows, allocate, stored_dtype

#: The medians are read from so many rows. Their keys choose them, so order and ranks do not matter.
_PROBED_ROWS = 63
#: A value that is this near the median, relative to its size, is under a hundred steps of float32 away from it.
_NEAR = 2.0**-17
#: A column is moved if more than this share of the values that are not its median are near it, and would be rounded.
_BLURRED_SHARE = 0.1
#: A column whose usual size is beyond this, or below its inverse, is scaled to it. That leaves room for its tails.
_LARGEST = 2.0**100
#: Images in [0, 1] or [-1, 1] stay within this, also with a generator's overshoot, and so do normalized ones.
_UNIT_IMAGES = 4.0
#: Small whole numbers are taken for pixels if there are so many in a row, and some reach this level.
_FEWEST_PIXELS, _BRIGHT = 64, 128
_FLOAT32_MAX = torch.finfo(torch.float32).max
#: Coarsest first.
_PRECISIONS = (torch.bfloat16, torch.float16, torch.float32)
#: Fewer different rows that a precision holds exactly are round numbers, and no sign of rounding.
_ROWS_TO_SHOW_ROUNDING = 8
#: Neither half precision has these last bits of a float32.
_BEYOND_HALF = 2**13 - 1
#: The precisions that hold some samples exactly, each with the keys of a few different rows that show it.
Evidence = dict[torch.dtype, set[int]]


@dataclass(frozen=True, eq=False)
class Frame:
    """x ↦ scale·(x − origin) in float32, after samples are rounded to `precision`. Ordinary rows are only cast."""

    layout: Layout
    origin: Floats | None = None
    scale: Floats | None = None
    precision: torch.dtype | None = None

    def __call__(self, rows: Rows) -> Rows:
        """Rows that are in this frame already are not copied."""
        rows = rows.arranged(self.layout)
        dtype = torch.int64 if self.layout.is_labels else torch.float32
        if not rows or (
            self.scale is None and self.precision is None and all(batch.dtype == dtype for batch in rows.batches)
        ):
            return rows
        output, start = allocate((len(rows), rows.width), dtype, rows.device), 0
        for block in _blocks(rows):
            output[start : start + len(block)] = self._moved(block)
            start += len(block)
        return Rows([output], self.layout, rows.groups)

    def _moved(self, block: Tensor) -> Tensor:
        if self.precision is not None:
            samples, conditions = block.tensor_split([self.layout.sample_width], 1)
            block = torch.cat([rounded(samples, self.precision), conditions], 1)
        if self.scale is not None:
            block = (block if self.origin is None else _minus(block, self.origin)) * torch.as_tensor(
                self.scale, device=block.device
            )
        if block.dtype == torch.float64 and not block.abs().amax() <= _FLOAT32_MAX:
            # Casting would turn an enormous value into one that is not finite.
            return torch.where(block.isinf(), block, block.clamp(-_FLOAT32_MAX, _FLOAT32_MAX))
        return block


def agree_on_frame(rows: Mapping[str, Rows], world: World, fitted: Frame | None = None) -> Frame:
    """One frame for sets that are compared. Every rank must call it. Cells that were `fitted` before keep theirs."""
    by_rank = world.gather(lambda: {name: _Form.of(part, len(rows) > 1) for name, part in rows.items() if part})
    held = {
        f"`{name}`" + (f" on rank {rank}" if world.size > 1 else ""): of_rank[name]
        for name in rows
        for rank, of_rank in enumerate(by_rank)
        if name in of_rank
    }
    layouts = {place: form.layout for place, form in held.items()}
    precision = coarsest([[own[name].evidence for own in by_rank if name in own] for name in rows])
    if fitted is not None:
        layout = common_layout({"the fitted `quantizer`": fitted.layout} | layouts)
        return Frame(layout, fitted.origin, fitted.scale, precision)
    frame = Frame(common_layout(layouts))
    _require_one_scale(rows, by_rank, world)
    if any(form.is_wide for form in held.values()):
        frame = _fit([part.arranged(frame.layout) for part in rows.values() if part], frame.layout, world)
    if "real" in rows and frame.layout.has_names:
        frame = replace(frame, scale=_on_one_scale(rows["real"].arranged(frame.layout), frame, world))
    return replace(frame, precision=precision)


def _on_one_scale(real: Rows, frame: Frame, world: World) -> Floats:
    """A table's columns have units of their own. This gives each real one a mean absolute deviation of about 1."""
    width = frame.layout.width

    def mean(centre: Floats, is_absolute: bool) -> Floats:
        def own() -> tuple[Floats, int]:
            offsets = (_minus(block, centre).nan_to_num(0, 0, 0) for block in _blocks(real))
            sums = ((part.abs() if is_absolute else part).sum(0).cpu().numpy() for part in offsets)
            return sum(sums, np.zeros(width)), len(real)

        totals, counts = zip(*world.gather(own), strict=True)
        return np.asarray(np.sum(totals, 0) / max(1, sum(counts)))

    origin = np.zeros(width) if frame.origin is None else frame.origin
    centre = origin + mean(origin, is_absolute=False)
    deviations = mean(centre, is_absolute=True)
    is_scaled = (deviations > 1e-14 * np.abs(centre)) & (np.arange(width) < frame.layout.sample_width)
    # In a few bits, so that the order of the sums changes nothing.
    fractions, exponents = np.frexp(np.where(is_scaled, deviations, 1))
    return np.where(
        is_scaled, 1 / np.ldexp((64 * fractions).round() / 64, exponents), 1 if frame.scale is None else frame.scale
    )


def _require_one_scale(rows: Mapping[str, Rows], by_rank: list[dict[str, _Form]], world: World) -> None:
    """Floats may run from 0 to 255 too, so only their values tell whether they are on the scale of 8-bit images."""
    in_bytes = {name: all(own[name].may_be_bytes for own in by_rank if name in own) for name in rows}
    if len(set(in_bytes.values())) < 2:
        return

    def largest(part: Rows) -> float:
        return max(
            (float(block[:, : part.layout.sample_width].float().abs().amax()) for block in _blocks(part)), default=0.0
        )

    sizes = dict(zip(rows, np.max(world.gather(lambda: [*map(largest, rows.values())]), 0), strict=True))
    for first, second in product(in_bytes, repeat=2):
        if in_bytes[first] and not in_bytes[second] and 0 < sizes[second] <= _UNIT_IMAGES and sizes[first] >= _BRIGHT:
            raise ValueError(
                f"Images on two scales do not compare, but `{first}` has 8-bit values up to {sizes[first]:g} and "
                f"`{second}` none beyond {sizes[second]:.2g}. Divide the 8-bit ones by 255, or in a shell add "
                "`--value-range 0 1`."
            )


class _Form(NamedTuple):
    """One rank's part of a set."""

    layout: Layout
    is_wide: bool
    evidence: Evidence

    @property
    def may_be_bytes(self) -> bool:
        are_small_and_whole = self.evidence.get(torch.bfloat16) == set() and not self.layout.extractor.model
        return self.layout.extractor == BYTES or (are_small_and_whole and self.layout.sample_width >= _FEWEST_PIXELS)

    @classmethod
    def of(cls, rows: Rows, is_compared: bool) -> _Form:
        samples = (block[:, : rows.layout.sample_width] for block in _blocks(rows))
        return cls(
            rows.layout,
            rows.is_wide,
            evidence_of(samples, rows.is_wide) if is_compared and not rows.layout.is_labels else {},
        )


def _fit(parts: list[Rows], layout: Layout, world: World) -> Frame:
    def lowest(probes: list[dict[int, Floats]]) -> dict[int, Floats]:
        pooled = ChainMap(*probes)
        return {key: pooled[key] for key in sorted(pooled)[:_PROBED_ROWS]}

    probe = np.stack([*world.reduce(lambda: lowest([_probe(part) for part in parts]), lowest).values()])
    probe = np.nan_to_num(probe, posinf=0.0, neginf=0.0)
    median = np.quantile(probe, 0.5, 0, method="lower")
    origin = np.zeros(layout.width)
    suspects = np.flatnonzero((np.abs(probe - median) < _NEAR * np.abs(median)).mean(0) > _BLURRED_SHARE / 2)
    if len(suspects):
        blurred, differing = np.sum(world.gather(lambda: _count_blurred(parts, suspects, median[suspects])), 0)
        origin[suspects] = np.where(blurred > _BLURRED_SHARE * differing, median[suspects], 0.0)

    size = np.quantile(np.abs(probe - origin), 0.9, 0, method="lower")
    size = np.where(size > 0, size, 1.0)
    scale = size.clip(1 / _LARGEST, _LARGEST) / size
    return Frame(layout, origin, scale) if origin.any() or (scale != 1).any() else Frame(layout)


def _probe(rows: Rows) -> dict[int, Floats]:
    """The distinct rows of the lowest keys."""
    keys, positions = np.unique(wide_keys(_blocks(rows)), return_index=True)
    batches, starts = rows.batches, np.cumsum([0, *map(len, rows.batches)])
    probe = {}
    for key, position in zip(keys[:_PROBED_ROWS].tolist(), positions, strict=False):
        index = np.searchsorted(starts, position, "right") - 1
        probe[key] = batches[index][position - starts[index]].flatten().cpu().double().numpy()
    return probe


def _count_blurred(parts: list[Rows], columns: Integers, medians: Floats) -> Integers:
    """For each of the `columns`, its values that float32 would blur, and all that differ from its median."""
    counts = np.zeros((2, len(columns)), np.int64)
    for block in (block.to(stored_dtype(block, part.layout))[:, columns] for part in parts for block in _blocks(part)):
        offsets = _minus(block, medians)
        is_near = (offsets != 0) & (offsets.abs() < _NEAR * torch.from_numpy(np.abs(medians)).to(offsets))
        is_rounded = _minus(block.float(), medians) != offsets
        counts += torch.stack([is_near & is_rounded, offsets != 0]).sum(1).cpu().numpy()
    return counts


def _minus(block: Tensor, origin: Floats) -> Tensor:
    """In float64. Integers are subtracted as such first, since it cannot hold the largest of them."""
    offsets = torch.from_numpy(origin).to(block.device)
    if block.is_floating_point():
        return block.double() - offsets
    whole = offsets.clamp(-(2.0**63), np.nextafter(2.0**63, 0)).long()
    return (block.long() - whole).double() - (offsets - whole.double())


def _blocks(rows: Rows) -> Iterator[Tensor]:
    """Unlike `Rows.blocks`, these never join batches, which may differ in dtype."""
    for batch in rows.batches:
        yield from batch.reshape(len(batch), -1).split(block_size(rows.width, batch.device))


def evidence_of(blocks: Iterable[Tensor], is_wide: bool) -> Evidence:
    """From flat samples. The first row nearly always ends the search."""
    evidence: Evidence = {dtype: set() for dtype in _PRECISIONS}
    if not is_wide:
        evidence[torch.float32] = set(range(_ROWS_TO_SHOW_ROUNDING))
    for block in blocks:
        if block.dtype == torch.float32 and (block[0].cpu().numpy().view(np.uint32) & _BEYOND_HALF).any():
            evidence = {dtype: keys for dtype, keys in evidence.items() if dtype == torch.float32}
        if not (tested := [dtype for dtype in evidence if is_wide or dtype != torch.float32]):
            break
        values = _as_float(block)
        for dtype in tested:
            if not values.float().to(dtype).to(values).equal(values):
                del evidence[dtype]
            elif len(evidence[dtype]) < _ROWS_TO_SHOW_ROUNDING:
                # Small whole numbers are exact in any precision, and so say nothing.
                is_telling = ((values != values.round()) | (values.abs() > 2 / torch.finfo(dtype).eps)).any(1)
                evidence[dtype].update(np.unique(wide_keys([values[is_telling]]))[:_ROWS_TO_SHOW_ROUNDING].tolist())
    return evidence


def coarsest(by_set: Sequence[Sequence[Evidence]]) -> torch.dtype | None:
    """The precision that one set has been rounded to and another has not, from the evidence of their parts."""
    for dtype in _PRECISIONS:
        exact = [parts for parts in by_set if all(dtype in part for part in parts)]
        if any(len(set().union(*(part[dtype] for part in parts))) >= _ROWS_TO_SHOW_ROUNDING for parts in exact):
            return dtype if len(exact) < len(by_set) else None
    return None


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    """In a dtype that holds the `values`. Those beyond the range of `dtype` stay as they are."""
    values = _as_float(values)
    nearest = values.float().to(dtype)
    return torch.where(nearest.isinf(), values, nearest)


def _as_float(values: Tensor) -> Tensor:
    is_narrow = values.dtype.itemsize < 4 or values.dtype == torch.float32
    return values.float() if is_narrow else values.double()
