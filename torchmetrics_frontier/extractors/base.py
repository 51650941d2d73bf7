"""Runs a frozen model as fast as its device allows, without changing its rows."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.isolation import untraced
from torchmetrics_frontier._runtime.linalg import is_for_onednn, linear
from torchmetrics_frontier.data.layout import Description

Precision = Literal["auto", "float16", "float32"]
#: The most that float16 may move a probe's row, as a share of its distance from another's. It is about 0.003 for
#: DINOv2, whose rows in bfloat16 are off by 0.02 and can be told from right ones.
_TOLERANCE_OF_FLOAT16 = 0.01
#: oneDNN rearranges the weights in each call, which fewer rows do not repay.
_MIN_ROWS_FOR_ONEDNN = 256


class Extractor(nn.Module, ABC):
    """A subclass sets `model` and `_description`, and passes batches of the model's inputs to `_run`."""

    model: Any
    _description: Description

    def __init__(self, batch_size: int | None, precision: Precision, compile: bool) -> None:
        super().__init__()
        arguments.choice("precision", precision, get_args(Precision))
        self.batch_size = None if batch_size is None else arguments.integer("batch_size", batch_size, 1, 2**31)
        self.precision, self._compiles = precision, arguments.flag("compile", compile)
        self._bears_float16: bool | None = None
        #: The most values of input that may fit in the device's memory.
        self._room = sys.maxsize

    @property
    def description(self) -> Description:
        """Rows from bfloat16 weights differ visibly from those of float32, and rows from float16 do not."""
        precision = "bfloat16" if self.model.dtype == torch.bfloat16 else "float"
        return replace(self._description, settings=(*self._description.settings, ("precision", precision)))

    @untraced
    def forward(self, samples: Any) -> Tensor:
        return self._extract(samples)

    @abstractmethod
    def _extract(self, samples: Any) -> Tensor:
        """The rows of a batch as users have it."""

    @abstractmethod
    def _embed(self, inputs: Tensor) -> Tensor:
        """The model's rows, in float32."""

    @abstractmethod
    def _probe(self) -> Tensor:
        """The inputs of two fixed samples that are unlike each other, on the model's device."""

    def _run(self, inputs: Tensor) -> Tensor:
        """In smaller parts, once the device has run out of memory."""
        while True:
            parts = inputs.split(max(1, self._room // inputs[0].numel()))
            try:
                return torch.cat([self._right_rows(part) for part in parts])
            except torch.OutOfMemoryError:
                if len(parts[0]) == 1:
                    raise
                self._room = parts[0].numel() // 2

    def _right_rows(self, inputs: Tensor) -> Tensor:
        in_float16 = self._uses_float16()
        rows = self._call(inputs, in_float16, self._compiles)
        if in_float16 and (overflowed := ~rows.isfinite().all(1)).any():
            rows[overflowed] = self._call(inputs[overflowed], in_float16=False)
        return rows

    def _uses_float16(self) -> bool:
        """Not if the user has cast the model. An overflow need not show in a row, so the model is tried first."""
        is_wanted = self.model.device.type == "cuda" if self.precision == "auto" else self.precision == "float16"
        if not is_wanted or self.model.dtype != torch.float32:
            return False
        if self._bears_float16 is None:
            half, full = (self._call(self._probe(), in_float16) for in_float16 in (True, False))
            error, distance = (half - full).norm(dim=1).max(), (full[0] - full[1]).norm()
            self._bears_float16 = bool(error < _TOLERANCE_OF_FLOAT16 * distance)
        return self._bears_float16

    def _call(self, inputs: Tensor, in_float16: bool, compiled: bool = False) -> Tensor:
        device = inputs.device.type
        overrides_autocast = in_float16 or torch.is_autocast_enabled(device)
        with torch.autocast(device, torch.float16, in_float16) if overrides_autocast else nullcontext():
            if compiled:
                return torch.compile(self._embed)(inputs)
            with _LinearLayersInOneDNN() if device == "cpu" and not in_float16 else nullcontext():
                return self._embed(inputs)


class _LinearLayersInOneDNN(TorchFunctionMode):
    """On AMD's processors this makes a transformer about 1.5 times as fast."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (nn.functional.linear, torch.addmm) and len(args) == 3 and not kwargs:
            rows, weight, bias = (args[1], args[2].T, args[0]) if function is torch.addmm else args
            is_plain = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
            if is_plain and rows.shape[:-1].numel() >= _MIN_ROWS_FOR_ONEDNN and is_for_onednn(rows, len(weight)):
                return linear(rows.flatten(0, -2), weight, bias).unflatten(0, rows.shape[:-1])
        return function(*args, **kwargs or {})
