"""Loads a frozen model through transformers."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
lazy from transformers import AutoModel
lazy from transformers.activations import NewGELUActivation
lazy from transformers.utils import logging

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier._runtime.isolation import plain_float32, seeded
from torchmetrics_frontier.data.layout import Description

ModelName = str | os.PathLike[str]
#: Checkpoints may lack these parts, and no features are taken from them then.
_OPTIONAL_WEIGHTS = ("pooler", "mask_token", "num_batches_tracked")


@contextmanager
def built_on_the_cpu(extractor: torch.nn.Module) -> Iterator[None]:
    """Loads and checks an extractor there, and then moves it to torch's default device, if that can hold weights."""
    device = torch.get_default_device()
    with plain_float32():
        yield
        extractor.to(CPU if device.type == "meta" else device)


def load_model(name: ModelName) -> tuple[Any, set[str]]:
    """The model in float32 and eval mode, and the names of the optional weights that its checkpoint lacks."""
    require_extra("models", "transformers")
    with seeded(CPU, 0), _quiet():
        model, loading = AutoModel.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    absent = set(loading["missing_keys"])
    optional = [*_OPTIONAL_WEIGHTS, "decoder."] if model.config.is_encoder_decoder else _OPTIONAL_WEIGHTS
    if needed := sorted(key for key in absent if not any(part in key for part in optional)):
        raise refusal(name, f"its checkpoint lacks {len(needed)} of its weights, such as {needed[0]!r}")
    for module in model.modules():
        for key, child in module.named_children():
            if isinstance(child, NewGELUActivation):  # the same formula, in one pass where that takes eight
                setattr(module, key, torch.nn.GELU("tanh"))
    return model.eval().requires_grad_(False), absent


def describe(kind: str, name: ModelName, model: Any, absent: set[str], **settings: Any) -> Description:
    """The checksum adds up the bits of the weights, so that it does not depend on how transformers names them."""
    weights = (weight for key, weight in model.named_parameters() if key not in absent and weight.is_floating_point())
    total = sum(int(weight.float().numpy().view(np.uint32).sum(dtype=np.uint64)) for weight in weights)
    location = os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)
    return Description(kind, location, hashlib.sha256(str(total).encode()).hexdigest()[:16], tuple(settings.items()))


def refusal(name: ModelName, reason: str) -> ValueError:
    return ValueError(f"The model {os.fspath(name)!r} cannot be used: {reason}. Pass your own function as `feature=`.")


@contextmanager
def _quiet() -> Iterator[None]:
    """Draw no progress bar into a file, and leave out the table of unused weights, which `load_model` checks itself."""
    verbosity, hides_bars = logging.get_verbosity(), logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    logging.set_verbosity_error()
    if hides_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()
