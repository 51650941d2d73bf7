"""Finds the precision that one of several sets has been rounded to.

Rounded values recur, which would give a perfect model away unless the other side is rounded too. Half precision is
stored as float32, and users cast it too, so only the values can tell.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier.data.hashing import wide_keys

#: Coarsest first.
_PRECISIONS = (torch.bfloat16, torch.float16, torch.float32)
#: Fewer different rows that a precision holds exactly are round numbers, and no sign of rounding.
_ROWS_TO_SHOW_ROUNDING = 8
#: Neither half precision has these last bits of a float32.
_BEYOND_HALF = 2**13 - 1

#: The precisions that hold some samples exactly, each with the keys of a few different rows that show it.
Evidence = dict[torch.dtype, set[int]]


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
