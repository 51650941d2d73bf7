"""Reads texts as strings or as token ids, so that one text gives the same ids in either form."""

from collections.abc import Mapping
from typing import Any

import torch


class TokenReader:
    """Gives each text's first tokens between those that the model expects around it, `max_length` in all."""

    def __init__(self, tokenizer: Any, max_length: int, pad_token_id: int | None, lowers_case: bool) -> None:
        self.tokenizer, self.pad_token_id, self.lowers_case = tokenizer, pad_token_id, lowers_case
        bare, wrapped = self._encode(["a"])[0], tokenizer("a")["input_ids"]
        start = next(place for place in range(len(wrapped)) if wrapped[place : place + len(bare)] == bare)
        self.opening, self.closing = wrapped[:start], wrapped[start + len(bare) :]
        self.room = max_length - len(self.opening) - len(self.closing)
        if self.room < 1:
            raise ValueError(f"`max_length={max_length}` leaves no room beside the model's special tokens.")
        starts = tokenizer.bos_token_id, tokenizer.cls_token_id, tokenizer.eos_token_id, 0
        self.start_token = next(token for token in starts if token is not None)

    def __call__(self, texts: Any) -> list[list[int]]:
        if isinstance(texts, str):
            raise TypeError("`texts` must be a list of strings, got one string.")
        masks = None
        if isinstance(texts, Mapping):
            texts, masks = texts["input_ids"], texts.get("attention_mask")
        texts = list(texts)
        if any(isinstance(text, str) for text in texts):
            bodies = self._encode([self._string(text, index) for index, text in enumerate(texts)])
        else:
            bodies = [self._body(self._ids(text, index, masks)) for index, text in enumerate(texts)]
        return [self.opening + body[: self.room] + self.closing or [self.start_token] for body in bodies]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return list(self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])

    def _string(self, text: Any, index: int) -> str:
        if not isinstance(text, str):
            raise _mixed(text, index)
        return text.rstrip().lower() if self.lowers_case else text.rstrip()

    def _ids(self, text: Any, index: int, masks: Any) -> list[int]:
        if not hasattr(text, "__len__"):
            raise _mixed(text, index)
        ids = (text if isinstance(text, torch.Tensor) else torch.tensor(text)).cpu()
        ids = ids[0] if ids.ndim == 2 and len(ids) == 1 else ids  # as a tokenizer returns one text
        if ids.ndim != 1 or (len(ids) and ids.is_floating_point()):
            raise _mixed(text, index)
        if masks is not None:
            ids = ids[torch.as_tensor(masks[index]).cpu().bool().flatten()]
        elif self.pad_token_id is not None:
            ids = ids[ids != self.pad_token_id]
        return ids.tolist()

    def _body(self, ids: list[int]) -> list[int]:
        """Without the special tokens around the text, and without white space at its end."""
        ids = ids[len(self.opening) :] if ids[: len(self.opening)] == self.opening else ids
        ids = ids[: len(ids) - len(self.closing)] if ids[len(ids) - len(self.closing) :] == self.closing else ids
        if len(ids) == self.room:  # it has been cut, so this is not where its text ends
            return ids
        while ids and 0 <= ids[-1] < len(self.tokenizer) and (end := self.tokenizer.decode(ids[-1:])) != end.rstrip():
            ids = ids[:-1] + self._encode([end.rstrip()])[0]
        return ids


def _mixed(text: Any, index: int) -> TypeError:
    return TypeError(f"Texts must be all strings or all sequences of token ids, got {text!r} at {index}.")
