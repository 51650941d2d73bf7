"""How a language model's states become one row: at the last token, or as a sentence-transformers model declares."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from torchmetrics_frontier.extractors.pretrained import ModelName, refusal

#: From the states in shape (n, L, d), and which of them are no padding, in shape (n, L, 1).
_MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "lasttoken": lambda states, mask: states.take_along_dim(mask.sum(1, keepdim=True) - 1, 1)[:, 0],
    "cls": lambda states, mask: states[:, 0],
    "mean": lambda states, mask: states.masked_fill(~mask, 0.0).sum(1) / mask.sum(1),
    "max": lambda states, mask: states.masked_fill(~mask, -torch.inf).amax(1),
}
_OLDER_KEYS = {"lasttoken": "lasttoken", "cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


@dataclass(frozen=True)
class Pooling:
    """The defaults are MAUVE's protocol. `max_length` and `lowers_case` are what the model expects of its texts."""

    mode: str = "lasttoken"
    unit_length: bool = False
    max_length: int = sys.maxsize
    lowers_case: bool = False

    @classmethod
    def of(cls, model: ModelName, architectures: Sequence[str]) -> Pooling:
        # A sentence-transformers checkpoint has no head, so one that generates text needs no proof of being none.
        generates = any(name.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")) for name in architectures)
        steps = {step["type"].rpartition(".")[2]: step["path"] for step in _read(model, "modules.json", generates)}
        if not steps:
            return cls()
        if not {"Transformer", "Pooling"} <= steps.keys() <= {"Transformer", "Pooling", "Normalize"}:
            raise refusal(model, f"only sentence-transformers itself can run its steps {list(steps)}")
        settings = _read(model, f"{steps['Pooling']}/config.json")
        chosen = [key.removeprefix("pooling_mode_") for key, is_on in settings.items() if is_on is True]
        modes = settings.get("pooling_mode") or [_OLDER_KEYS.get(key, key) for key in chosen if key != "include_prompt"]
        modes = [modes] if isinstance(modes, str) else modes
        if len(modes) != 1 or modes[0] not in _MODES:
            raise refusal(model, f"only sentence-transformers itself can pool by {modes}")
        texts = _read(model, "sentence_bert_config.json")
        return cls(
            modes[0], "Normalize" in steps, texts.get("max_seq_length") or sys.maxsize, bool(texts.get("do_lower_case"))
        )

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        rows = _MODES[self.mode](states.float(), mask[:, :, None])
        return torch.nn.functional.normalize(rows) if self.unit_length else rows


def _read(model: ModelName, file: str, may_be_unknown: bool = False) -> Any:
    """One of the model's JSON files, which is empty if it has none."""
    try:
        path = Path(model, file) if Path(model).is_dir() else Path(hf_hub_download(str(model), file))
    except errors.LocalEntryNotFoundError as error:
        # A mirror may say that there is none with a bare 404, which the library takes for an outage.
        is_absent = isinstance(cause := error.__cause__, errors.HfHubHTTPError) and cause.response.status_code == 404
        if may_be_unknown or is_absent or try_to_load_from_cache(str(model), file) is not None:
            return {}
        raise ValueError(
            f"The cache does not say whether the model {str(model)!r} has a {file}, which sets its pooling. "
            "Load it once while online, or pass the folder that holds it."
        ) from error
    except errors.EntryNotFoundError:
        return {}
    return json.loads(path.read_bytes()) if path.exists() else {}
